"""Compare the topics that k-means finds in raw texts with scikit-learn's, given the true k."""

from pathlib import Path

import numpy as np
import orjson
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize

from benchmarks.harness import encode_json, print_header, print_row, send_request, start_latentia

ROOT = Path(__file__).parents[1]
TICKETS_PATH = ROOT.parent / "shared/labelled/tickets.csv"


def iter_cases():
    examples = pd.read_csv(ROOT / "examples/tickets.csv")
    yield "Example tickets", examples.body, examples.label
    if TICKETS_PATH.exists():
        tickets, rng = pd.read_csv(TICKETS_PATH), np.random.default_rng(1)
        for k in (10, 20, 40, 77):
            subset = tickets[tickets.label.isin(rng.choice(tickets.label.unique(), k, False))]
            yield "BANKING77", subset.text, subset.label


def cluster_with_latentia(server, texts, k):
    body = {"method": "kmeans", "params": {"n_clusters": k}, "preprocess": {"text": ["body"]}}
    body |= {"data": [{"body": text} for text in texts], "return_output": True}
    labels = orjson.loads(send_request(server.port, "/fit", encode_json(body)))["output"]["labels"]
    return [-1 if label is None else label for label in labels]


def cluster_with_scikit_learn(texts, k):
    X = TruncatedSVD(100, random_state=0).fit_transform(TfidfVectorizer().fit_transform(texts))
    return KMeans(k, n_init=10, random_state=0).fit_predict(normalize(X))


def run_benchmarks(name_filter):
    print_header("Case", "ARI", "ARI, scikit-learn")
    with start_latentia() as server:
        for name, texts, truth in iter_cases():
            if name_filter not in name:
                continue
            k = truth.nunique()
            results = cluster_with_latentia(server, texts, k), cluster_with_scikit_learn(texts, k)
            scores = (f"{adjusted_rand_score(truth, labels):.3f}" for labels in results)
            print_row(f"{name}, {len(texts):,} texts, k = {k}", *scores)
