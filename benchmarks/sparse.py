"""Benchmark the PCA of a sparse matrix against scikit-learn's ARPACK solver."""

from functools import partial

import numpy as np
import orjson
from scipy import sparse
from sklearn.decomposition import PCA

from benchmarks.harness import (
    format_duration,
    print_header,
    print_row,
    send_request,
    start_latentia,
    time_interleaved,
)
from service.codecs.tables.formats import NPZ
from tests.support.sparse import encode_npz, make_counts

SHAPE, N_COMPONENTS = (120_000, 40_000), 40
CASES = {
    "Counts of 30 topics": lambda: make_counts(*SHAPE, n_topics=30)[0],
    "Uniform noise": lambda: sparse.random_array(SHAPE, density=7e-4, format="csr", rng=0),
}


def run_benchmarks(name_filter):
    print_header("Case", "Latentia", "scikit-learn", "Ratio", "Largest error of a variance")
    with start_latentia() as server:
        for name, make_matrix in CASES.items():
            if name_filter not in name:
                continue
            X = make_matrix()
            options = {"method": "pca", "n_components": N_COMPONENTS}
            workloads = {
                "ours": partial(send_request, server.port, "/fit", encode_npz(X), NPZ, **options),
                "peer": partial(PCA(N_COMPONENTS, svd_solver="arpack", random_state=0).fit, X),
            }
            seconds, results = time_interleaved(workloads)
            variances = orjson.loads(results["ours"])["summary"]["explained_variance"]
            print_row(
                f"{name}, {X.shape[0]:,} × {X.shape[1]:,}, {X.nnz:,} non-zero",
                *map(format_duration, seconds.values()),
                f"{seconds['peer'] / seconds['ours']:.1f}",
                f"{np.abs(variances / results['peer'].explained_variance_ - 1).max():.3%}",
            )
