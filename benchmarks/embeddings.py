"""Benchmark k-means and PCA of float32 embeddings against faiss, superkmeans and scikit-learn."""

import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import orjson
from sklearn.decomposition import PCA

from benchmarks import peers
from benchmarks.fits import fit_in_process, with_one_blas_thread
from benchmarks.harness import (
    NPY,
    encode_npy,
    fit_over_http,
    format_duration,
    print_header,
    print_row,
    send_request,
    start_latentia,
    time_interleaved,
)
from methods.numerics.nearest_center import (
    CompiledNearestCenterSearch,
)
from methods.preprocessing.table import Table
from schemas.limits import Limits
from schemas.requests import FitOptions

PEER_SCRIPT = """
import sys, time, faiss, numpy as np, superkmeans
name, k, rows_path, centers_path = sys.argv[1:]
X, k = np.load(rows_path), int(k)
if name == "labels":
    index = faiss.IndexFlatL2(X.shape[1])
    index.add(np.load(centers_path))
    index.search(X[:1000], 1)
start_time = time.perf_counter()
if name == "labels":
    result = index.search(X[:20_000], 1)[1][:, 0]
elif name == "faiss":
    (model := faiss.Kmeans(X.shape[1], k, max_points_per_centroid=len(X))).train(X)
    result = model.centroids
else:
    all_rows = {"sampling_fraction": 1.0, "max_points_per_cluster": len(X)}
    result = superkmeans.SuperKMeans(k, X.shape[1], **all_rows).train(X)
print(time.perf_counter() - start_time)
np.save(rows_path + ".result.npy", result)
"""


def make_embeddings(n_rows):
    """Return unit vectors of shape (n_rows, dimension), each a noisy mix of two base vectors.

    The base vectors are 4,000 synthetic ones, or the .npy file at the path in `EMBEDDINGS`.
    """
    rng = np.random.default_rng(0)
    if "EMBEDDINGS" in os.environ:
        base_vectors = np.load(os.environ["EMBEDDINGS"])
    else:  # Topic clusters, with the variance decay of sentence embeddings.
        topics, deviations = rng.normal(size=(100, 384)), rng.normal(size=(4_000, 384))
        base_vectors = (rng.choice(topics, len(deviations)) + deviations) / np.sqrt(
            np.arange(10, 394)
        )
        base_vectors = base_vectors @ np.linalg.qr(rng.normal(size=(384, 384)))[0]
        base_vectors /= np.linalg.norm(base_vectors, axis=1, keepdims=True)
    X = 0.7 * rng.choice(base_vectors, n_rows) + 0.3 * rng.choice(base_vectors, n_rows)
    X += rng.normal(scale=0.02, size=X.shape)
    return (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32)


class PeerProcess:
    """Runs `PEER_SCRIPT` in a subprocess, which reports its elapsed time."""

    def __init__(self, *arguments):
        self.arguments, self.times = [*map(str, arguments)], []

    def __call__(self):
        command = [peers.find_python("faiss"), "-c", PEER_SCRIPT, *self.arguments]
        self.times.append(float(subprocess.check_output(command)))
        return np.load(self.arguments[2] + ".result.npy")

    @property
    def seconds(self):
        return np.median(self.times)


def print_comparison(name, latentia_seconds, peer_name, peer_seconds, quality):
    print_row(
        name,
        format_duration(latentia_seconds),
        peer_name,
        format_duration(peer_seconds),
        f"{peer_seconds / latentia_seconds:.1f}×",
        quality,
    )


def benchmark_kmeans(server, X, rows_path, k):
    peer_processes = {
        name: PeerProcess(name, k, rows_path, "") for name in ("faiss", "superkmeans")
    }
    workload = partial(fit_over_http, server, encode_npy(X), "kmeans", n_clusters=k)
    seconds, results = time_interleaved({"latentia": workload, **peer_processes})
    for name, peer in peer_processes.items():
        peer_inertia = (
            CompiledNearestCenterSearch(results[name].astype(float))
            .query(X)
            .squared_distances.sum()
        )
        quality = f"inertia {results['latentia']['summary']['inertia'] / peer_inertia - 1:+.2%}"
        print_comparison(f"k-means, k={k:,}", seconds["latentia"], name, peer.seconds, quality)


def benchmark_labels(server, X, rows_path):
    new_rows, centers_path = X[:20_000], rows_path.with_name("centers.npy")
    document = fit_over_http(server, encode_npy(X), "kmeans", n_clusters=1024)
    model = fit_in_process(X, FitOptions(method="kmeans", params={"n_clusters": 1024}))
    np.save(centers_path, np.array(document["summary"]["centers"], np.float32))
    peer = PeerProcess("labels", 1024, rows_path, centers_path)
    workloads = {
        "excluding the upload": with_one_blas_thread(
            lambda: model.predict(Table(new_rows), Limits())
        ),
        "full request": partial(
            send_request,
            server.port,
            "/predict",
            encode_npy(new_rows),
            NPY,
            model_id=document["id"],
        ),
    }
    seconds, results = time_interleaved(workloads | {"peer": peer}, rounds=5)
    agreement = np.mean(orjson.loads(results["full request"])["labels"] == results["peer"])
    for name in workloads:
        title = f"Labels for 20,000 rows, k=1,024, {name}"
        print_comparison(title, seconds[name], "faiss", peer.seconds, f"{agreement:.2%} identical")


def benchmark_pca(server, X, rows_path):
    workloads = {
        "excluding the upload": partial(
            fit_in_process, X, FitOptions(method="pca", params={"n_components": 64})
        ),
        "full request": partial(fit_over_http, server, encode_npy(X), "pca", n_components=64),
    }
    seconds, results = time_interleaved(workloads | {"peer": lambda: PCA(64).fit(X)}, rounds=5)
    exact_variances = PCA(64).fit(X.astype(float)).explained_variance_
    latentia_error, peer_error = (
        np.abs(variances / exact_variances - 1).max()
        for variances in (
            results["full request"]["summary"]["explained_variance"],
            results["peer"].explained_variance_,
        )
    )
    for name in workloads:
        quality = f"variances within {latentia_error:.0e}, against {peer_error:.0e}"
        print_comparison(
            f"PCA, 64 components, {name}", seconds[name], "scikit-learn", seconds["peer"], quality
        )


CASES = {f"k={k}": partial(benchmark_kmeans, k=k) for k in (64, 256, 1024)} | {
    "labels": benchmark_labels,
    "PCA": benchmark_pca,
}


def run_benchmarks(name_filter):
    if not peers.find_python("faiss"):
        return
    X = make_embeddings(100_000)
    print_header("Task", "Latentia", "Peer", "Peer time", "Ratio", "Quality")
    with start_latentia() as server, tempfile.TemporaryDirectory() as directory:
        np.save(rows_path := Path(directory, "rows.npy"), X)
        for name, case in CASES.items():
            if name_filter in name:
                case(server, X, rows_path)
