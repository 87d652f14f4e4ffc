"""Measure how well the defaults recover the topics of embedding vectors, by adjusted Rand index."""

from pathlib import Path

import numpy as np
import orjson
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize

from benchmarks.harness import encode_json, print_header, print_row, send_request, start_latentia

TICKETS_PATH = Path(__file__).parents[2] / "shared/labelled/tickets.npy"


def iter_cases():
    digits, digit_labels = load_digits(return_X_y=True)
    yield "Digits", normalize(digits), digit_labels
    if not TICKETS_PATH.exists():
        return
    X, rng = np.load(TICKETS_PATH).astype(float), np.random.default_rng(1)
    topics = pd.factorize(pd.read_csv(TICKETS_PATH.with_suffix(".csv"))["label"])[0]
    yield "Tickets", X, topics
    for n_topics in (5, 10, 20, 40):
        for name, min_fraction in ("balanced", 1), ("unbalanced", 0.2):
            fractions = np.zeros(topics.max() + 1)
            selected = rng.choice(len(fractions), n_topics, replace=False)
            fractions[selected] = np.geomspace(1, min_fraction, n_topics)
            is_kept = rng.random(len(X)) < fractions[topics]
            yield f"Tickets, {name}", X[is_kept], topics[is_kept]


def post_json(server, path, body):
    return orjson.loads(send_request(server.port, path, encode_json(body)))


def run_benchmarks(name_filter):
    print_header("Case", "Topics", "Recommended", "Held-out rows", "hdbscan", "k-means, true k")
    with start_latentia() as server:
        for name, X, topics in iter_cases():
            if name_filter not in name:
                continue
            is_new = np.random.default_rng(0).random(len(X)) < 0.15
            rows, expected, n_topics = X[~is_new], topics[~is_new], len(set(topics))
            body = post_json(server, "/diagnose", {"data": rows})["recommended"]["clustering"]
            recommended, hdbscan = (
                post_json(server, "/fit", options | {"data": rows, "return_output": True})
                for options in (
                    body or {"method": "kmeans", "params": {"n_clusters": 1}},
                    {"method": "hdbscan"},
                )
            )
            new = post_json(server, "/predict", {"model_id": recommended["id"], "data": X[is_new]})
            results = (
                (expected, recommended["output"]["labels"]),
                (topics[is_new], new["labels"]),
                (expected, hdbscan["output"]["labels"]),
                (expected, KMeans(n_topics, n_init=3, random_state=0).fit_predict(rows)),
            )
            print_row(
                f"{name}, {len(rows):,} rows",
                str(n_topics),
                *(f"{adjusted_rand_score(*pair):.2f} ({len(set(pair[1]))})" for pair in results),
            )
    print("\nThe number of distinct labels is in brackets.")
