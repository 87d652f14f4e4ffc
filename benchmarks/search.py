"""Benchmark `/predict` of `neighbors` over HTTP (.npy) against faiss' flat index in-process."""

import io
import subprocess
from functools import partial

import numpy as np
import orjson

from benchmarks import peers
from benchmarks.harness import (
    NPY,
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

N_NEIGHBORS, N_QUERIES, N_SINGLE_QUERIES = 10, 4_000, 200
FAISS_SCRIPT = f"""
import io, json, statistics, sys, timeit, faiss, numpy as np
X, queries = np.split(np.load(io.BytesIO(sys.stdin.buffer.read())), [-{N_QUERIES}])
index = faiss.IndexFlatL2(X.shape[1])
index.add(X)
search = lambda rows: index.search(rows, {N_NEIGHBORS})[1]
single_rows = queries[:{N_SINGLE_QUERIES}, None]
workloads = lambda: list(map(search, single_rows)), lambda: search(queries)
seconds = [statistics.median(timeit.repeat(run, number=1, repeat=3)) for run in workloads]
print(json.dumps([seconds, search(queries).tolist()]))
"""
CASES = {
    "50k × 384 embeddings": (50_000, 384, 200),
    "50k × 384, no groups": (50_000, 384, 1),
    "20k × 128, no groups": (20_000, 128, 1),
    "200k × 16": (200_000, 16, 10),
}


def benchmark_search(server, python, n_rows, n_features, n_groups):
    """Yield each workload's name, both times, and the fraction of identical neighbours."""
    X = make_blobs(n_rows + N_QUERIES, n_features, n_groups, center_std=1).astype(np.float32)
    if n_features > 100:
        X /= np.linalg.norm(X, axis=1, keepdims=True)
    options = {"n_neighbors": N_NEIGHBORS, "scale": "none"}
    model = fit_over_http(server, encode_npy(X[:n_rows]), "neighbors", **options)
    predict = partial(
        send_request, server.port, "/predict", content_type=NPY, accept=NPY, model_id=model["id"]
    )
    bodies = [encode_npy(row[None]) for row in X[n_rows:][:N_SINGLE_QUERIES]]
    workloads = {
        "one row": lambda: list(map(predict, bodies)),
        f"{N_QUERIES:,} rows": partial(predict, encode_npy(X[n_rows:])),
    }
    seconds, results = time_interleaved(workloads)
    stdout = subprocess.check_output([python, "-c", FAISS_SCRIPT], input=encode_npy(X))
    peer_seconds, peer_neighbors = orjson.loads(stdout)
    neighbors = np.load(io.BytesIO(results[f"{N_QUERIES:,} rows"]))[:, :N_NEIGHBORS]
    agreement = np.mean(neighbors == peer_neighbors)
    for name, peer_total, count in zip(seconds, peer_seconds, [N_SINGLE_QUERIES, 1], strict=True):
        yield name, seconds[name] / count, peer_total / count, agreement


def run_benchmarks(name_filter):
    if not (python := peers.find_python("faiss")):
        return
    print_header("Index, queries", "Latentia", "faiss", "Ratio", "Identical neighbours")
    with start_latentia() as server:
        for case in filter(lambda name: name_filter in name, CASES):
            for name, seconds, peer_seconds, agreement in benchmark_search(
                server, python, *CASES[case]
            ):
                durations = map(format_duration, (seconds, peer_seconds))
                print_row(
                    f"{case}, {name}",
                    *durations,
                    f"{peer_seconds / seconds:.1f}×",
                    f"{agreement:.2%}",
                )
