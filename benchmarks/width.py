"""Benchmark all methods, endpoints and formats with default settings, at several table sizes."""

import io
from functools import partial

import orjson
import polars as pl
from latentia_client import Client

from benchmarks.harness import (
    JSON,
    NPY,
    RequestRejectedError,
    encode_json,
    encode_npy,
    fit_over_http,
    format_duration,
    make_blobs,
    print_header,
    print_row,
    send_request,
    start_latentia,
    time_interleaved,
)
from benchmarks.serving import ARROW
from methods.registry import METHODS

SHAPES = [(300, 5), (2_000, 200), (20_000, 12)]
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"


def write_to_bytes(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def iter_cases(server, X):
    """Yield `(name, prepare)` for each case. `prepare()` returns the workload to time."""
    port, body = server.port, encode_npy(X)
    frame = pl.DataFrame(X)

    def build_predict_workload(method, rows):
        return partial(send_request, port, "/predict", encode_npy(rows), NPY, model_id=method)

    for method in METHODS:
        if method == "cfa":  # CFA requires a model specification and has a separate benchmark.
            continue
        yield (
            f"`/fit` {method}",
            lambda method=method: partial(fit_over_http, server, body, method, name=method),
        )
        yield f"`/predict` {method}, one row", partial(build_predict_workload, method, X[:1] + 0.1)
        yield (
            f"`/predict` {method}, as many new rows",
            partial(build_predict_workload, method, X + 0.1),
        )
    formats = {
        "JSON rows": (JSON, lambda: encode_json({"data": X})),
        "JSON records": (JSON, lambda: orjson.dumps({"data": frame.to_dicts()})),
        "CSV": ("text/csv", lambda: write_to_bytes(frame.write_csv)),
        "xlsx": (XLSX, lambda: write_to_bytes(frame.write_excel)),
        "Parquet": ("application/vnd.apache.parquet", lambda: write_to_bytes(frame.write_parquet)),
        "Arrow": (ARROW, lambda: write_to_bytes(frame.write_ipc)),
    }
    for name, (media_type, write) in formats.items():
        yield (
            f"`/transform` pca, {name}",
            lambda write=write, media_type=media_type: partial(
                send_request, port, "/transform", write(), media_type, model_id="pca"
            ),
        )
    client = Client(server.url)
    yield "Client `fit` pca, pandas", lambda: partial(client.fit, frame.to_pandas(), "pca")
    yield "Client `predict` pca, pandas", lambda: partial(client.predict, "pca", frame.to_pandas())
    yield "`/diagnose`", lambda: partial(send_request, port, "/diagnose", body, NPY)
    for method in ("pca", "kmeans"):
        yield (
            f"Report of {method}",
            lambda method=method: partial(send_request, port, f"/models/{method}/report"),
        )
    yield "`/models`", lambda: partial(send_request, port, "/models")


def time_best_of_two(name, prepare):
    """Return the formatted minimum of two runs, or the first run if it exceeds 2 seconds."""
    try:
        workload = {name: prepare()}
        seconds = time_interleaved(workload, rounds=1)[0][name]
    except RequestRejectedError:
        return "rejected"
    return format_duration(
        seconds if seconds > 2 else min(seconds, time_interleaved(workload, rounds=1)[0][name])
    )


def run_benchmarks(name_filter):
    print_header("Request", *(f"{n_rows:,} × {n_features}" for n_rows, n_features in SHAPES))
    times = {}
    with start_latentia() as server:
        for shape in SHAPES:
            X = make_blobs(*shape, n_groups=4, seed=7)
            for method in ("pca", "kmeans"):
                fit_over_http(server, encode_npy(X), method, name=method)
            for name, prepare in (case for case in iter_cases(server, X) if name_filter in case[0]):
                times.setdefault(name, []).append(time_best_of_two(name, prepare))
    for name, cells in times.items():
        print_row(name, *cells)
