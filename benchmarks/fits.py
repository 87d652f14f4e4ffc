"""Benchmark fits over HTTP (.npy bodies) against in-process libraries, including their scaling."""

import subprocess
import tempfile
from functools import partial

import numpy as np
import orjson
from scipy.spatial.distance import pdist
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA, KernelPCA
from sklearn.isotonic import IsotonicRegression
from sklearn.manifold import MDS
from sklearn.preprocessing import StandardScaler
from threadpoolctl import ThreadpoolController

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
from methods.pipeline.fitting import fit_model
from methods.preprocessing.table import Table
from schemas.limits import Limits
from schemas.requests import FitOptions

_blas = ThreadpoolController()

FACTOR_ANALYZER_SCRIPT = """
import sys, time, numpy as np
from factor_analyzer import FactorAnalyzer
X = np.load(sys.argv[1])
start_time = time.perf_counter()
model = FactorAnalyzer(10, rotation="varimax", method="minres").fit(X)
print(time.perf_counter() - start_time)
np.save(sys.argv[1], model.loadings_)
"""


def standardize(X):
    return StandardScaler().fit_transform(X)


def time_against_peer(latentia_workload, peer_workload, rounds=3):
    seconds, results = time_interleaved(
        {"latentia": latentia_workload, "peer": peer_workload}, rounds
    )
    return seconds["latentia"], seconds["peer"], results["latentia"], results["peer"]


def benchmark_kmeans(server, n_rows, n_features, k, center_std=2):
    X = make_blobs(n_rows, n_features, k, center_std=center_std)
    *seconds, document, estimator = time_against_peer(
        partial(fit_over_http, server, encode_npy(X), "kmeans", n_clusters=k),
        lambda: KMeans(k, random_state=0).fit(standardize(X)),
    )
    return *seconds, f"inertia {document['summary']['inertia'] / estimator.inertia_ - 1:+.2%}"


def with_one_blas_thread(workload):
    """Limit BLAS to one thread during `workload`, as the service does."""

    def run_with_limit(*arguments):
        with _blas.limit(limits=1):
            return workload(*arguments)

    return run_with_limit


@with_one_blas_thread
def fit_in_process(X, options):
    return fit_model(Table(X), options, Limits())


def benchmark_pca(server, over_http, shape=(200_000, 100)):
    X = make_blobs(*shape, 10)
    options = FitOptions(method="pca", params={"n_components": 10})
    *seconds, model, estimator = time_against_peer(
        partial(fit_over_http, server, encode_npy(X), "pca", n_components=10)
        if over_http
        else partial(fit_in_process, X, options),
        lambda: PCA(10).fit(standardize(X)),
        rounds=5,
    )
    summary = model["summary"] if over_http else model.document.summary
    max_error = np.abs(summary["explained_variance"] / estimator.explained_variance_ - 1).max()
    return *seconds, f"variances within {max_error:.0e}"


def benchmark_kernel_pca(server):
    X = make_blobs(5_000, 20, 10)
    *seconds, document, estimator = time_against_peer(
        partial(fit_over_http, server, encode_npy(X), "kernel_pca", n_components=10, gamma=0.05),
        lambda: KernelPCA(10, kernel="rbf", gamma=0.05, eigen_solver="arpack").fit(standardize(X)),
    )
    max_error = np.abs(document["summary"]["eigenvalues"] / estimator.eigenvalues_ - 1).max()
    return *seconds, f"eigenvalues within {max_error:.0e}"


def benchmark_mds(server, n_rows, metric, n_features=10, center_std=2):
    X = make_blobs(n_rows, n_features, 5, center_std=center_std)
    *seconds, document, peer_embedding = time_against_peer(
        partial(
            fit_over_http,
            server,
            encode_npy(X),
            "mds",
            algorithm="smacof" if metric else "nonmetric",
        ),
        lambda: MDS(metric_mds=metric, init="classical_mds", n_init=1).fit_transform(
            standardize(X)
        ),
    )
    embedding = orjson.loads(
        send_request(server.port, "/transform", encode_npy(X), NPY, model_id=document["id"])
    )["data"]
    latentia_stress, peer_stress = (
        compute_stress(pdist(standardize(X)), pdist(points), metric)
        for points in (embedding, peer_embedding)
    )
    return *seconds, f"stress {latentia_stress:.4f} against {peer_stress:.4f}"


def compute_stress(dissimilarities, distances, metric):
    """Return normalized stress if `metric`, else Kruskal's stress-1 from isotonic regression."""
    if metric:
        return np.linalg.norm(distances - dissimilarities) / np.linalg.norm(dissimilarities)
    disparities = IsotonicRegression().fit_transform(dissimilarities, distances)
    return np.linalg.norm(distances - disparities) / np.linalg.norm(distances)


def benchmark_factor_analysis(server):
    if not (python := peers.find_python("factor_analyzer")):
        return None
    rng = np.random.default_rng(0)
    loadings = np.eye(10)[np.arange(300) % 10] * rng.uniform(0.4, 0.8, (300, 1))
    X = rng.normal(size=(2_000, 10)) @ loadings.T + rng.normal(size=(2_000, 300)) * 0.7

    def run_peer():
        with tempfile.NamedTemporaryFile(suffix=".npy") as file:
            np.save(file.name, X)
            seconds = subprocess.check_output(
                [python, "-Wignore", "-c", FACTOR_ANALYZER_SCRIPT, file.name]
            )
            return float(seconds), np.load(file.name)

    workload = partial(fit_over_http, server, encode_npy(X), "factor_analysis", n_components=10)
    seconds, _, document, (peer_seconds, peer_loadings) = time_against_peer(workload, run_peer)
    max_error = np.abs(
        document["summary"]["communalities"] - np.square(peer_loadings).sum(axis=1)
    ).max()
    return seconds, peer_seconds, f"communalities within {max_error:.0e}"


CASES = {
    "k-means 200k × 32, k=50": (3, partial(benchmark_kmeans, n_rows=200_000, n_features=32, k=50)),
    "k-means 1M × 8, k=16": (3, partial(benchmark_kmeans, n_rows=1_000_000, n_features=8, k=16)),
    "PCA 200k × 100, the fit itself": (2, partial(benchmark_pca, over_http=False)),
    "PCA 200k × 100, the whole request": (None, partial(benchmark_pca, over_http=True)),
    "Kernel PCA 5,000 rows, 10 components": (3, benchmark_kernel_pca),
    "Metric MDS 2,000 rows": (20, partial(benchmark_mds, n_rows=2_000, metric=True)),
    "Non-metric MDS 1,000 rows": (20, partial(benchmark_mds, n_rows=1_000, metric=False)),
    "Factor analysis 300 variables": (50, benchmark_factor_analysis),
    "k-means 200k × 32, k=50, no groups": (
        3,
        partial(benchmark_kmeans, n_rows=200_000, n_features=32, k=50, center_std=0),
    ),
    "k-means 200k × 32, k=50, far groups": (
        3,
        partial(benchmark_kmeans, n_rows=200_000, n_features=32, k=50, center_std=10),
    ),
    "k-means 2,000 × 10, k=5": (None, partial(benchmark_kmeans, n_rows=2_000, n_features=10, k=5)),
    "k-means 20,000 × 12, k=4": (
        None,
        partial(benchmark_kmeans, n_rows=20_000, n_features=12, k=4),
    ),
    "k-means 5,000 × 384, k=20": (
        None,
        partial(benchmark_kmeans, n_rows=5_000, n_features=384, k=20),
    ),
    "PCA 2,000 × 4,000, where scikit-learn approximates": (
        None,
        partial(benchmark_pca, over_http=True, shape=(2_000, 4_000)),
    ),
    "Metric MDS 2,000 rows, nearly flat": (
        20,
        partial(benchmark_mds, n_rows=2_000, metric=True, n_features=3, center_std=8),
    ),
}


def run_benchmarks(name_filter):
    print_header("Fit", "Latentia", "Peer", "Ratio", "Target", "Quality against the peer")
    with start_latentia() as server:
        for name, (target, case) in CASES.items():
            if name_filter in name and (result := case(server)):
                latentia_seconds, peer_seconds, quality = result
                ratio = f"{peer_seconds / latentia_seconds:.1f}×"
                print_row(
                    name,
                    format_duration(latentia_seconds),
                    format_duration(peer_seconds),
                    ratio,
                    f"{target}×" if target else "",
                    quality,
                )
