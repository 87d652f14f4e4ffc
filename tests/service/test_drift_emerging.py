"""Drift of embeddings: one feature per vector, and emerging groups."""

import numpy as np
import pandas as pd
import pytest

from methods.drift.comparison import SourceRows, detect_drift
from methods.drift.emerging import find_emerging_groups
from methods.numerics.sparse import to_sparse
from methods.pipeline.fitting import fit_model
from methods.preprocessing.table import Table
from methods.preprocessing.vectors import build_vector_table
from schemas.limits import Limits
from schemas.requests import FitOptions
from tests.support.api import assert_status

CENTERS = np.random.default_rng(0).normal(size=(12, 200))
KNOWN_TOPICS = np.repeat(np.arange(10), 40)
NEW_TOPICS = np.r_[KNOWN_TOPICS[::2], [10] * 40, [11] * 25]


def make_embeddings(topics, seed):
    X = CENTERS[topics] + 0.7 * np.random.default_rng(seed).normal(size=(len(topics), 200))
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def test_an_embedding_matrix_is_one_feature_and_new_topics_emerge(api):
    model = api.fit("pca", make_embeddings(KNOWN_TOPICS, 1))
    drift = assert_status(api.try_apply("/drift", model, make_embeddings(KNOWN_TOPICS, 2)))
    assert (drift["drifted"], list(drift["features"]), drift["emerging"]) == (
        False,
        ["embedding"],
        [],
    )
    drift = assert_status(api.try_apply("/drift", model, make_embeddings(NEW_TOPICS, 3)))
    assert [group["size"] for group in drift["emerging"]] == [40, 25]
    assert [set(NEW_TOPICS[group["examples"]]) for group in drift["emerging"]] == [{10}, {11}]
    assert "The largest of 2 emerging groups has 40 rows (15.1%)." in drift["verdict"]


def test_examples_have_labels_and_texts_in_json_and_html(api):
    model = api.fit("pca", [{"vector": row} for row in make_embeddings(KNOWN_TOPICS, 1).tolist()])
    vectors = [None, *make_embeddings(NEW_TOPICS, 3).tolist()]
    records = [
        {"id": f"t{index}", "body": f"<b> about topic {topic}", "vector": vector}
        for index, (topic, vector) in enumerate(zip([0, *NEW_TOPICS], vectors, strict=True))
    ]
    body = {"model_id": model["id"], "data": records}
    group = assert_status(api.post("/drift", json=body))["emerging"][0]
    assert (group["feature"], group["size"]) == ("vector", 40)
    assert set(group["examples"]) < {f"t{index}" for index in range(201, 241)}
    assert group["texts"] == ["<b> about topic 10"] * 5
    page = api.post("/drift", json=body, headers={"Accept": "text/html"}).text
    assert "about topic 11" in page
    assert "<b>" not in page


def test_a_sample_reports_the_sizes_and_indices_of_its_source():
    model = fit_model(Table(make_embeddings(KNOWN_TOPICS, 1)), FitOptions(method="pca"), Limits())
    source = SourceRows(10 * len(NEW_TOPICS), 10 * np.arange(len(NEW_TOPICS)))
    group = detect_drift(model, Table(make_embeddings(NEW_TOPICS, 3)), Limits(), source).emerging[0]
    assert group.size == 400
    assert set(group.examples) < set(range(2_000, 2_400, 10))


def test_a_sparse_matrix_is_one_feature_and_new_topics_emerge():
    def make_counts(topics, seed):
        rates = 0.8 * (np.arange(1_200) // 20 == topics[:, None]) + 0.002
        return build_vector_table(to_sparse(np.random.default_rng(seed).poisson(rates)))

    model = fit_model(make_counts(KNOWN_TOPICS, 1), FitOptions(method="pca"), Limits())
    drift = detect_drift(model, make_counts(KNOWN_TOPICS, 2), Limits())
    assert (drift.drifted, len(drift.features), drift.emerging) == (False, 1, [])
    groups = detect_drift(model, make_counts(NEW_TOPICS, 3), Limits()).emerging
    assert [set(NEW_TOPICS[group.examples]) for group in groups] == [{10}, {11}]


def test_weights_define_the_training_population(api):
    topics = np.r_[KNOWN_TOPICS, [10] * 40]
    records = [
        {"vector": row, "w": 1.5 * (topic != 10)}
        for row, topic in zip(make_embeddings(topics, 1).tolist(), topics.tolist(), strict=True)
    ]
    model = api.fit("pca", records, weights="w")
    new_records = [{"vector": row} for row in make_embeddings(topics, 2).tolist()]
    [group] = assert_status(api.try_apply("/drift", model, new_records))["emerging"]
    assert group["size"] == 40


def test_a_table_without_vectors_has_no_groups(api):
    rows = pd.DataFrame(CENTERS.T[:, :3], columns=list("abc"))
    assert assert_status(api.try_apply("/drift", api.fit("pca", rows), rows))["emerging"] is None


@pytest.mark.parametrize("n_levels", [2, 100])
def test_exchangeable_rows_rarely_form_a_group_even_with_ties(n_levels):
    rng = np.random.default_rng(0)
    samples = rng.integers(0, n_levels, (50, 2, 150, 2), np.int8)
    # At a rate of 0.01, three or more of 50 have a probability of 0.014.
    assert sum(bool(find_emerging_groups(*pair)) for pair in samples) < 3


def test_new_texts_of_known_topics_form_no_group(api):
    words = np.array(
        [
            "".join(letters)
            for letters in np.random.default_rng(0).choice(list("abcdefghijklmnop"), (1_500, 6))
        ]
    )

    def make_records(topics, seed):
        rng = np.random.default_rng(seed)
        indices = np.hstack(
            [
                20 * topics[:, None] + rng.integers(0, 20, (len(topics), 10)),
                rng.integers(300, 1_500, (len(topics), 20)),
            ]
        )
        return [{"body": " ".join(row)} for row in words[indices]]

    topics = KNOWN_TOPICS % 4
    model = api.fit("pca", make_records(topics, 1), preprocess={"text": ["body"]})
    drift = assert_status(api.try_apply("/drift", model, make_records(topics, 2)))
    assert (drift["features"]["body"]["drifted"], drift["emerging"]) == (False, [])


def test_examples_have_texts_in_a_script_without_spaces(api):
    model = api.fit("pca", [{"vector": row} for row in make_embeddings(KNOWN_TOPICS, 1).tolist()])
    records = [
        {"sent": "Mon 5 Jan 2026 10:00", "body": "我的银行卡丢了", "vector": vector}
        for vector in make_embeddings(NEW_TOPICS, 3).tolist()
    ]
    group = assert_status(api.try_apply("/drift", model, records))["emerging"][0]
    assert group["texts"] == ["我的银行卡丢了"] * 5
