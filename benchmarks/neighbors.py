"""Benchmark t-SNE, UMAP, DBSCAN, HDBSCAN and Ward's linkage over HTTP against libraries."""

import io
import subprocess
import timeit
from functools import partial

import numpy as np
import openTSNE
import orjson
from scipy.spatial.distance import cdist
from sklearn.cluster import DBSCAN, HDBSCAN
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors

from benchmarks import peers
from benchmarks.fits import time_against_peer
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
)

N_NEIGHBORS = 10
"""The neighbourhood size for measuring neighbour recall."""
FAST_HDBSCAN_SCRIPT = """
import io, sys, time, numpy as np, fast_hdbscan
X = np.load(io.BytesIO(sys.stdin.buffer.read()))
# fast_hdbscan's min_samples excludes the point itself.
model = fast_hdbscan.HDBSCAN(min_cluster_size=int(sys.argv[1]), min_samples=9)
model.fit(X[:1000])
start_time = time.perf_counter()
labels = model.fit_predict(X)
print([time.perf_counter() - start_time, labels.tolist()])
"""
FASTCLUSTER_SCRIPT = """
import io, sys, time, numpy as np, fastcluster
X = np.load(io.BytesIO(sys.stdin.buffer.read()))
start_time = time.perf_counter()
merges = fastcluster.linkage_vector(X, "ward")
print([time.perf_counter() - start_time, merges[-200:, 2].tolist()])
"""
UMAP_SCRIPT = """
import io, sys, time, timeit, warnings, numpy as np, umap
warnings.simplefilter("ignore")
X = np.load(io.BytesIO(sys.stdin.buffer.read()))
fit = lambda: umap.UMAP(compatibility_layout=False).fit(X[:-1])
model = fit()  # Compiles.
if sys.argv[1] == "fit":
    seconds = timeit.repeat(fit, number=1, repeat=3)
else:
    seconds = timeit.repeat(lambda: model.transform(X[-1:]), number=1, repeat=51)
print([float(np.median(seconds)), model.embedding_.tolist()])
"""


def build_fit_workload(server, X, method, **params):
    return partial(fit_over_http, server, encode_npy(X), method, scale="none", **params)


def transform_over_http(server, model, body):
    return np.load(
        io.BytesIO(send_request(server.port, "/transform", body, NPY, NPY, model_id=model["id"]))
    )


def format_label_agreement(server, model, X, peer_labels):
    labels = orjson.loads(
        send_request(server.port, "/predict", encode_npy(X), NPY, model_id=model["id"])
    )["labels"]
    return f"adjusted Rand index {adjusted_rand_score(labels, peer_labels):.3f}"


def find_neighbors(reference_points, X=None, k=N_NEIGHBORS):
    return (
        NearestNeighbors(n_neighbors=k).fit(reference_points).kneighbors(X, return_distance=False)
    )


def compute_neighbor_recall(input_neighbors, embedding_neighbors):
    return (input_neighbors[:, :, None] == embedding_neighbors[:, None]).any(axis=2).mean()


def compute_kl_divergence(P, Y):
    """Return the exact Kullback-Leibler divergence of embedding `Y` from affinities `P`."""
    chunks = np.array_split(Y, 1 + len(Y) // 100)
    normalizer = sum((1 / (1 + cdist(chunk, Y, "sqeuclidean"))).sum() for chunk in chunks) - len(Y)
    return P.data @ np.log(P.data * normalizer * (1 + np.square(Y[P.row] - Y[P.col]).sum(axis=1)))


def make_embeddings(n_rows):
    """Return 384-D unit vectors in 60 clusters, with a 20-D signal subspace."""
    X = make_blobs(n_rows, 20, 60) @ np.random.default_rng(1).normal(size=(20, 384))
    X += np.random.default_rng(2).normal(scale=4, size=X.shape)
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def benchmark_tsne(server, make_table):
    X = make_table()
    peer_workload = partial(openTSNE.TSNE(n_jobs=-1, random_state=0).fit, X)
    *seconds, model, peer_embedding = time_against_peer(
        build_fit_workload(server, X, "tsne"), peer_workload, rounds=1
    )
    embeddings, input_neighbors = (
        (transform_over_http(server, model, encode_npy(X)), np.array(peer_embedding)),
        find_neighbors(X),
    )
    exact_neighbors = NearestNeighbors(n_neighbors=90).fit(X).kneighbors()
    index = openTSNE.nearest_neighbors.PrecomputedNeighbors(*exact_neighbors[::-1])
    P = openTSNE.affinity.PerplexityBasedNN(knn_index=index).P.tocoo()
    return (
        *seconds,
        "divergence {:.3f} against {:.3f}; neighbour recall {:.1%} against {:.1%}".format(
            *(compute_kl_divergence(P, Y) for Y in embeddings),
            *(compute_neighbor_recall(input_neighbors, find_neighbors(Y)) for Y in embeddings),
        ),
    )


def benchmark_tsne_transform(server):
    X, new_rows = np.split(make_blobs(23_000, 12, 10), [3_000])
    model, peer_embedding = (
        build_fit_workload(server, X, "tsne")(),
        openTSNE.TSNE(n_jobs=-1, random_state=0).fit(X),
    )
    *seconds, new_embedding, peer_new_embedding = time_against_peer(
        partial(transform_over_http, server, model, encode_npy(new_rows)),
        partial(peer_embedding.transform, new_rows),
        rounds=1,
    )
    embeddings = (
        (transform_over_http(server, model, encode_npy(X)), new_embedding),
        (np.array(peer_embedding), np.array(peer_new_embedding)),
    )
    recalls = (
        compute_neighbor_recall(find_neighbors(X, new_rows), find_neighbors(*pair))
        for pair in embeddings
    )
    return *seconds, "neighbour recall {:.1%} against {:.1%}".format(*recalls)


def benchmark_umap(server, make_table, operation="fit"):
    """Time a fit, or the transform of one held-out row, against umap-learn's fastest fit mode."""
    if not (python := peers.find_python("umap")):
        return None
    table = make_table().astype(np.float32)
    stdout = subprocess.check_output(
        [python, "-c", UMAP_SCRIPT, operation], input=encode_npy(table)
    )
    peer_seconds, peer_embedding = orjson.loads(stdout)
    X, new_row = np.split(table, [-1])
    workload, rounds = build_fit_workload(server, X, "umap"), 3
    model = workload()
    if operation == "transform":
        workload, rounds = partial(transform_over_http, server, model, encode_npy(new_row)), 51
    seconds = np.median(timeit.repeat(workload, number=1, repeat=rounds))
    embeddings = transform_over_http(server, model, encode_npy(X)), peer_embedding
    input_neighbors = find_neighbors(X)
    recalls = (compute_neighbor_recall(input_neighbors, find_neighbors(Y)) for Y in embeddings)
    return seconds, peer_seconds, "neighbour recall {:.1%} against {:.1%}".format(*recalls)


def benchmark_dbscan(server, *shape):
    X = make_blobs(*shape, center_std=4)
    # Choose eps so that 80% of the rows are core points.
    eps = np.quantile(np.sort(cdist(X[:200], X))[:, 4], 0.8)
    workload = build_fit_workload(server, X, "dbscan", eps=eps)
    *seconds, model, peer_labels = time_against_peer(
        workload, partial(DBSCAN(eps, n_jobs=-1).fit_predict, X), rounds=2
    )
    return *seconds, format_label_agreement(server, model, X, peer_labels)


def benchmark_hdbscan(server, *shape):
    X = make_blobs(*shape, center_std=4)
    workload = build_fit_workload(server, X, "hdbscan", min_cluster_size=100, min_samples=10)
    peer_workload = partial(HDBSCAN(100, 10, copy=True, n_jobs=-1).fit_predict, X)
    *seconds, model, peer_labels = time_against_peer(workload, peer_workload, rounds=2)
    return *seconds, format_label_agreement(server, model, X, peer_labels)


def benchmark_fast_hdbscan(server, *shape):
    if not (python := peers.find_python("fast_hdbscan")):
        return None
    X = make_blobs(*shape, center_std=4)
    workload = build_fit_workload(server, X, "hdbscan", min_cluster_size=300, min_samples=10)
    peer_workload = partial(
        subprocess.check_output, [python, "-c", FAST_HDBSCAN_SCRIPT, "300"], input=encode_npy(X)
    )
    seconds, _, model, stdout = time_against_peer(workload, peer_workload, rounds=1)
    peer_seconds, peer_labels = orjson.loads(stdout)
    return seconds, peer_seconds, format_label_agreement(server, model, X, peer_labels)


def benchmark_ward(server, *shape):
    if not (python := peers.find_python("fastcluster")):
        return None
    X = make_blobs(*shape, center_std=4)
    workload = build_fit_workload(server, X, "hierarchical", n_clusters=10)
    peer_workload = partial(
        subprocess.check_output, [python, "-c", FASTCLUSTER_SCRIPT], input=encode_npy(X)
    )
    seconds, _, model, stdout = time_against_peer(workload, peer_workload, rounds=1)
    peer_seconds, peer_heights = orjson.loads(stdout)
    difference = np.abs(np.divide(model["summary"]["merge_heights"], peer_heights) - 1).max()
    return seconds, peer_seconds, f"relative difference in heights {difference:.0e}"


CASES = {
    "t-SNE 20k × 50, openTSNE": (benchmark_tsne, partial(make_blobs, 20_000, 50, 10)),
    "t-SNE 300 × 5, openTSNE": (benchmark_tsne, partial(make_blobs, 300, 5, 3)),
    "t-SNE of the digits, openTSNE": (benchmark_tsne, lambda: load_digits().data),
    "t-SNE 5,000 × 384 embeddings, openTSNE": (benchmark_tsne, partial(make_embeddings, 5_000)),
    "t-SNE, placing 20k × 12 new rows, openTSNE": (benchmark_tsne_transform,),
    "UMAP 15k × 384 embeddings, umap-learn": (benchmark_umap, partial(make_embeddings, 15_001)),
    "UMAP 100k × 50, umap-learn": (benchmark_umap, partial(make_blobs, 100_001, 50, 10)),
    "UMAP of the digits, umap-learn": (benchmark_umap, lambda: load_digits().data),
    "UMAP 15k × 384, placing one new row, umap-learn": (
        benchmark_umap,
        partial(make_embeddings, 15_001),
        "transform",
    ),
    "DBSCAN 100k × 3, scikit-learn": (benchmark_dbscan, 100_000, 3, 10),
    "DBSCAN 20k × 12, scikit-learn": (benchmark_dbscan, 20_000, 12, 10),
    "DBSCAN 20k × 13, scikit-learn": (benchmark_dbscan, 20_000, 13, 10),
    "DBSCAN 10k × 200, no groups, scikit-learn": (benchmark_dbscan, 10_000, 200, 1),
    "HDBSCAN 4,500 × 10, scikit-learn": (benchmark_hdbscan, 4_500, 10, 10),
    "HDBSCAN 100k × 2, fast_hdbscan": (benchmark_fast_hdbscan, 100_000, 2, 10),
    "HDBSCAN 20k × 50, fast_hdbscan": (benchmark_fast_hdbscan, 20_000, 50, 10),
    "Ward 30k × 12, fastcluster": (benchmark_ward, 30_000, 12, 10),
    "Ward 30k × 12, no groups, fastcluster": (benchmark_ward, 30_000, 12, 1),
}


def run_benchmarks(name_filter):
    print_header("Task, peer", "Latentia", "Peer", "Ratio", "Quality against the peer")
    with start_latentia() as server:
        for name, (case, *arguments) in CASES.items():
            if name_filter in name and (result := case(server, *arguments)):
                latentia_seconds, peer_seconds, quality = result
                print_row(
                    name,
                    format_duration(latentia_seconds),
                    format_duration(peer_seconds),
                    f"{peer_seconds / latentia_seconds:.1f}×",
                    quality,
                )
