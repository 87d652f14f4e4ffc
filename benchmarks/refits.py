"""Measure how many rows keep their label when a model is refitted with a third more rows."""

from pathlib import Path

import numpy as np
import orjson
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.metrics.cluster import contingency_matrix
from sklearn.preprocessing import scale

from benchmarks.harness import encode_json, print_header, print_row, send_request, start_latentia

TICKETS_PATH = Path(__file__).parents[2] / "shared/labelled/tickets.npy"


def iter_cases():
    if TICKETS_PATH.exists():
        yield "Support tickets", np.load(TICKETS_PATH).astype(float), 77
    yield "Digits", load_digits().data, 20
    yield "Breast cancer", scale(load_breast_cancer().data), 5
    yield "Uniform", np.random.default_rng(0).random((4_000, 3)), 20


def fit_kmeans(server, X, k, previous="none"):
    body = {"method": "kmeans", "params": {"n_clusters": k}, "preprocess": {"scale": "none"}}
    body |= {"data": X, "previous": previous, "return_output": True}
    return orjson.loads(send_request(server.port, "/fit", encode_json(body)))


def run_benchmarks(name_filter):
    print_header(
        "Case", "Kept", "Kept, scikit-learn", "Kept, fresh fit", "Inertia", "Inertia, scikit-learn"
    )
    with start_latentia() as server:
        for name, X, k in iter_cases():
            if name_filter not in name:
                continue
            X, n_old = np.random.default_rng(0).permutation(X), len(X) * 3 // 4
            old = fit_kmeans(server, X[:n_old], k)
            new, fresh = fit_kmeans(server, X, k, old["id"]), fit_kmeans(server, X, k)
            peer = KMeans(k, init=old["summary"]["centers"]).fit(X)
            old_labels = np.array(old["output"]["labels"])
            overlaps = contingency_matrix(old_labels, fresh["output"]["labels"][:n_old])
            kept_fractions = (
                np.mean(old_labels == new["output"]["labels"][:n_old]),
                np.mean(old_labels == peer.labels_[:n_old]),
                overlaps[linear_sum_assignment(overlaps, maximize=True)].sum() / n_old,
            )
            inertias = np.array([new["summary"]["inertia"], peer.inertia_])
            print_row(
                f"{name}, {len(X):,} × {X.shape[1]}, k = {k}",
                *(f"{fraction:.1%}" for fraction in kept_fractions),
                *(f"{ratio:.3f}" for ratio in inertias / fresh["summary"]["inertia"]),
            )
    print("\nInertias are relative to the fresh fit's, whose clusters are matched optimally.")
