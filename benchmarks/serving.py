"""Benchmark requests per second with wrk, against the fastest peer model server."""

import re
import statistics
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import (
    JSON,
    NPY,
    encode_json,
    encode_npy,
    fit_over_http,
    print_header,
    print_row,
    start_latentia,
)
from benchmarks.model_servers import ModelServer, start_peer_servers
from benchmarks.peer_servers.pipeline import TRAINING_ROWS, pipeline

ARROW = "application/vnd.apache.arrow.file"
ROUNDS, DURATION_SECONDS = 3, 2
WRK_SCRIPT = """
wrk.method = "POST"
wrk.body = io.open("{file}", "rb"):read("*a")
wrk.headers["Content-Type"] = "{media_type}"
wrk.headers["Accept"] = "{media_type}"
"""


def measure_throughput(port, path, body, media_type=JSON, n_connections=None):
    with tempfile.TemporaryDirectory() as directory:
        body_path, script_path = Path(directory, "body"), Path(directory, "post.lua")
        body_path.write_bytes(body)
        script_path.write_text(WRK_SCRIPT.format(file=body_path, media_type=media_type))
        connections_flag = f"-c{n_connections or (2 if len(body) > 2**20 else 8)}"
        command = [
            "wrk",
            "-t1",
            connections_flag,
            f"-d{DURATION_SECONDS}s",
            "--timeout=30s",
            "-s",
            script_path,
        ]
        report = subprocess.check_output([*command, f"http://127.0.0.1:{port}{path}"], text=True)
    assert "Non-2xx" not in report, report
    return float(re.search(r"Requests/sec:\s+(\S+)", report)[1])


def deploy_latentia_model(server):
    model_id = fit_over_http(server, encode_npy(TRAINING_ROWS), "pca", n_components=10, name="pca")[
        "id"
    ]

    def build_members(X):
        return {"model_id": model_id, "data": X}

    return ModelServer(
        "Latentia", server.port, "/transform", build_members, lambda response: response["data"]
    )


def make_test_rows(n_rows):
    return np.random.default_rng(1).normal(size=(n_rows, 64)) * np.arange(1, 65)


def assert_servers_match_sklearn(servers):
    rows = make_test_rows(5)
    for server in servers:
        scores = np.abs(np.reshape(server.transform(rows), (5, 10)))
        np.testing.assert_allclose(scores, np.abs(pipeline.transform(rows)), atol=1e-8)


def _build_latentia_requests(latentia_server, rows):
    """Return `(path, body, media type, target speedup)` by case name."""
    cases = {}
    for path in ("/transform", "/predict"):
        cases[f"`{path}` JSON"] = (
            path,
            encode_json(latentia_server.build_members(rows)),
            JSON,
            3 if len(rows) < 1e4 else 2,
        )
        if path == "/predict":
            records = [
                {f"x{index}": cell for index, cell in enumerate(row)} for row in rows.tolist()
            ]
            # Target: records are at most 1.5 times slower than rows.
            target = round(cases["`/predict` JSON"][-1] / 1.5, 1)
            cases["`/predict` JSON records"] = (
                path,
                encode_json(latentia_server.build_members(records)),
                JSON,
                target,
            )
            records_with_id = [
                {"id": f"row {index}"} | record for index, record in enumerate(records)
            ]
            body = encode_json(latentia_server.build_members(records_with_id))
            cases["`/predict` JSON records with an id"] = (path, body, JSON, target)
        if len(rows) >= 1e4:
            arrow = pl.DataFrame(rows).write_ipc(None).getvalue()
            cases[f"`{path}` .npy"] = (f"{path}?model_id=pca", encode_npy(rows), NPY, 8)
            cases[f"`{path}` Arrow"] = (f"{path}?model_id=pca", arrow, ARROW, 8)
    return cases


def run_benchmarks(name_filter):
    with start_latentia() as server, start_peer_servers() as peer_servers:
        latentia_server = deploy_latentia_model(server)
        assert_servers_match_sklearn([latentia_server, *peer_servers])
        print("All servers agree with scikit-learn to 1e-8. Requests per second:\n")
        print_header(
            "Request", "Latentia", *(peer.name for peer in peer_servers), "Ratio", "Target"
        )
        for n_rows, n_connections in [(1, None), (100, None), (10_000, None), (10_000, 1)]:
            if name_filter not in ("", "one caller" if n_connections else str(n_rows)):
                continue
            rows = make_test_rows(n_rows)
            cases = _build_latentia_requests(latentia_server, rows)
            if n_connections:
                cases = {
                    f"{name}, one caller": cases[name] for name in cases if name[-4:] == "JSON"
                }
            loads = {name: (latentia_server.port, *case[:3]) for name, case in cases.items()}
            loads |= {
                peer.name: (peer.port, peer.path, encode_json(peer.build_members(rows)))
                for peer in peer_servers
            }
            rounds = [
                {
                    name: measure_throughput(*load, n_connections=n_connections)
                    for name, load in loads.items()
                }
                for _ in range(ROUNDS)
            ]
            median_rates = {
                name: statistics.median(round_rates[name] for round_rates in rounds)
                for name in loads
            }
            peer_rates = [median_rates[peer.name] for peer in peer_servers]
            for name, (*_, target) in cases.items():
                rate_cells = (
                    f"{value:,.{int(value < 100)}f}" for value in [median_rates[name], *peer_rates]
                )
                print_row(
                    f"{name}, {n_rows:,} × 64",
                    *rate_cells,
                    f"{median_rates[name] / max(peer_rates):.1f}×",
                    f"{target}×",
                )
