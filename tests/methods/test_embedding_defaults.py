"""The defaults of `/diagnose` and HDBSCAN for embedding vectors."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.preprocessing import normalize

from methods.numerics.partition_score import PartitionScorer
from tests.support.api import assert_status, get_warning_codes

DIGITS, DIGIT_LABELS = normalize(load_digits().data), load_digits().target
NOISE = normalize(np.random.default_rng(0).normal(size=(300, 32)))


def post_rows(api, path, X, **members):
    response = api.post(path, json={"data": X.tolist()} | members)
    return assert_status(response, 201) if path == "/fit" else assert_status(response)


def make_spherical_topics(n_topics, n_rows, n_dimensions, noise):
    rng = np.random.default_rng(0)
    centers, topics = rng.normal(size=(n_topics, n_dimensions)), np.arange(n_rows) % n_topics
    return normalize(rng.normal(centers[topics], noise)), topics


def test_score_is_silhouette_times_modularity():
    X, labels = DIGITS[:200], DIGIT_LABELS[:200]
    neighbors = cdist(X, X).argsort(axis=1)[:, 1:11]
    random_fraction = np.mean(labels[:, None] == labels)
    modularity = np.mean(labels[neighbors] == labels[:, None]) - random_fraction**0.5
    expected = silhouette_score(X, labels) * modularity
    assert PartitionScorer(X, X).compute_score(labels) == pytest.approx(expected, rel=1e-4)


def test_recommended_map_beats_kmeans_with_true_k(api):
    order = np.random.default_rng(0).permutation(len(DIGITS))
    rows, new_rows = order[:800], order[800:1100]
    diagnosis = post_rows(api, "/diagnose", DIGITS[rows])
    body = diagnosis["recommended"]["clustering"]
    assert "reduce" in body["preprocess"]
    assert "reduce=" in diagnosis["advice"][-1]
    model = post_rows(api, "/fit", DIGITS[rows], return_output=True, **body)
    assert len(model["summary"]["sizes"]) == diagnosis["n_groups"]
    peer = KMeans(10, n_init=10, random_state=0).fit(DIGITS[rows])
    new_labels = post_rows(api, "/predict", DIGITS[new_rows], model_id=model["id"])["labels"]
    for indices, labels in (rows, model["output"]["labels"]), (new_rows, new_labels):
        peer_score = adjusted_rand_score(DIGIT_LABELS[indices], peer.predict(DIGITS[indices]))
        assert adjusted_rand_score(DIGIT_LABELS[indices], labels) > peer_score + 0.05
    segments = post_rows(api, "/fit", DIGITS[rows], **diagnosis["recommended"]["segmentation"])
    assert segments["summary"]["sizes"] == diagnosis["segments"]["sizes"]


@pytest.mark.parametrize("noise", [0.5, 2.2])
def test_spherical_topics_get_kmeans(api, noise):
    X = make_spherical_topics(8, 400, 96, noise)[0]
    diagnosis = post_rows(api, "/diagnose", X)
    assert (diagnosis["recommended"]["clustering"]["method"], diagnosis["n_groups"]) == (
        "kmeans",
        8,
    )


def test_random_unit_vectors_have_no_clusters(api):
    assert post_rows(api, "/diagnose", NOISE)["recommended"]["clustering"] is None
    assert "one_cluster" in get_warning_codes(post_rows(api, "/fit", NOISE, method="hdbscan"))


def test_vector_gets_no_factor_or_dimension_advice(api):
    records = [
        {
            "embedding": row.tolist() if index % 10 else None,
            "size": index % 17,
            "twice": index % 17 * 2,
        }
        for index, row in enumerate(DIGITS[:150])
    ]
    diagnosis = assert_status(api.post("/diagnose", json={"data": records}))
    advice = " ".join(diagnosis["advice"])
    assert "factor_analysis" not in advice
    assert "embedding[" not in advice
    assert diagnosis["n_factors"] is None
    assert "vector" in diagnosis["unavailable"]["n_factors"]
    assert diagnosis["constant"] == []
    assert diagnosis["duplicate"] == [{"feature": "twice", "follows_from": ["size"]}]


def test_default_hdbscan_finds_topics_and_its_parameters_reproduce_them(api):
    X, expected = DIGITS[:800], DIGIT_LABELS[:800]
    model = post_rows(api, "/fit", X, method="hdbscan", return_output=True)
    labels = model["output"]["labels"]
    peer_labels = KMeans(10, n_init=10, random_state=0).fit_predict(X)
    assert adjusted_rand_score(expected, labels) > adjusted_rand_score(expected, peer_labels)
    repeated = post_rows(
        api, "/fit", X, method="hdbscan", params=model["params"], return_output=True
    )
    assert_array_equal(repeated["output"]["labels"], labels)


def test_explicit_hdbscan_parameter_disables_selection(api):
    model = post_rows(api, "/fit", DIGITS[:300], method="hdbscan", params={"min_cluster_size": 15})
    assert model["params"] == {
        "min_cluster_size": 15,
        "min_samples": 10,
        "cluster_selection_method": "eom",
        "assign_noise": False,
    }


def test_text_gets_a_working_segmentation_and_no_reduction(api):
    rng = np.random.default_rng(0)
    vocabularies = np.array(
        [[f"{topic}{letter}" for letter in "abcdefghijkl"] for topic in ("card", "loan", "fee")]
    )
    topics = np.arange(90) % 3
    data = [{"body": " ".join(rng.choice(vocabularies[topic], 8))} for topic in topics]
    request = {"data": data, "preprocess": {"text": ["body"]}}
    recommended = assert_status(api.post("/diagnose", json=request))["recommended"]
    assert recommended["reduction"] is None
    request = recommended["segmentation"] | {"data": data, "return_output": True}
    labels = assert_status(api.post("/fit", json=request), 201)["output"]["labels"]
    assert adjusted_rand_score(topics, labels) == 1
