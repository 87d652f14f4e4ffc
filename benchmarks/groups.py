"""Measure the adjusted Rand index of clustering with default parameters on labelled tables.

`GROUPS_SEED` seeds the table generators. Seeds 0 to 2 and 10 to 13 were used for tuning.
"""

import io
import os
import subprocess
from collections import defaultdict

import numpy as np
import orjson
from sklearn.cluster import HDBSCAN
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

from benchmarks import peers
from benchmarks.group_tables import iter_labelled_tables, iter_null_tables
from benchmarks.hard_tables import iter_hard_tables
from benchmarks.harness import encode_json, print_header, print_row, send_request, start_latentia

SEED = int(os.environ.get("GROUPS_SEED", "20"))
PLSCAN_SCRIPT = """
import io, sys, numpy as np, fast_hdbscan
tables = np.load(io.BytesIO(sys.stdin.buffer.read())).values()
print([fast_hdbscan.PLSCAN().fit_predict(X).tolist() for X in tables])
"""


def get_recommended_fit(server, X):
    diagnosis = orjson.loads(send_request(server.port, "/diagnose", encode_json({"data": X})))
    return diagnosis["recommended"]["clustering"]


def fit_labels(server, X, fit_request):
    """Return the labels from `fit_request`, or one cluster for all rows if it is None."""
    if fit_request is None:
        return np.zeros(len(X))
    body = encode_json(fit_request | {"data": X, "return_output": True})
    return orjson.loads(send_request(server.port, "/fit", body))["output"]["labels"]


def run_plscan(python, tables):
    np.savez(buffer := io.BytesIO(), *map(scale, tables))
    process = subprocess.run(
        [python, "-c", PLSCAN_SCRIPT], input=buffer.getvalue(), stdout=subprocess.PIPE, check=True
    )
    return orjson.loads(process.stdout)


def run_benchmarks(name_filter):
    cases = [(False, *case) for case in iter_labelled_tables(SEED)] + list(iter_hard_tables(SEED))
    cases = sorted((case for case in cases if name_filter in case[2]), key=lambda case: case[0])
    null_tables = [X for name, X in iter_null_tables(SEED) if name_filter in name]
    if not cases:
        return
    tables = [X for *_, X, _ in cases]
    with start_latentia() as server:
        labels_by_method = {
            "Recommended": [fit_labels(server, X, get_recommended_fit(server, X)) for X in tables]
        }
        labels_by_method["`hdbscan`"] = [
            fit_labels(server, X, {"method": "hdbscan"}) for X in tables
        ]
        n_not_clustered = sum(get_recommended_fit(server, X) is None for X in null_tables)
    labels_by_method["HDBSCAN, scikit-learn"] = [
        HDBSCAN(copy=True).fit_predict(scale(X)) for X in tables
    ]
    if python := peers.find_python("fast_hdbscan"):
        labels_by_method["PLSCAN, fast_hdbscan"] = run_plscan(python, tables)

    scores = defaultdict(lambda: defaultdict(list))
    for (is_held_out, kind, *_, true_labels), *labels in zip(
        cases, *labels_by_method.values(), strict=True
    ):
        table_scores = [
            adjusted_rand_score(true_labels, predicted_labels) for predicted_labels in labels
        ]
        scores["Held out" if is_held_out else "Tuned on"][kind].append(table_scores)
    print_header("Use", "Tables", "Count", *labels_by_method)
    for split, scores_by_kind in scores.items():
        scores_by_kind["**All**"] = [
            table_scores for kind_scores in scores_by_kind.values() for table_scores in kind_scores
        ]
        for kind, kind_scores in scores_by_kind.items():
            print_row(
                split,
                kind,
                len(kind_scores),
                *(f"{mean:.2f}" for mean in np.mean(kind_scores, axis=0)),
            )
    print(
        f"\nNo clustering is recommended for {n_not_clustered} of {len(null_tables)} tables "
        "without groups."
    )
