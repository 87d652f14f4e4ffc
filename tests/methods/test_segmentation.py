"""`/fit` gives usable segments for `recommended.segmentation`, and `/diagnose` names their kind."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

from methods.diagnostics import diagnose, segmentation
from schemas.diagnosis import DiagnoseOptions
from schemas.limits import Limits
from tests.support.api import assert_status, get_warning_codes
from tests.support.data import get_shared_path
from tests.support.in_process import make_table

N_ROWS = 240
RNG = np.random.default_rng(0)
GROUPS = np.arange(N_ROWS) % 3
NOISE = pd.DataFrame(RNG.normal(size=(N_ROWS, 4)), columns=list("abcd"))
BLOBS = NOISE + 9 * np.eye(3, 4)[GROUPS]
ANSWERS = pd.DataFrame(
    np.array(["red", "green", "blue"])[
        np.where(RNG.random((N_ROWS, 7)) < 0.7, GROUPS[:, None], RNG.integers(0, 3, (N_ROWS, 7)))
    ],
    columns=list("pqrstuv"),
)
FLAG = RNG.random(N_ROWS) < 0.4
RARE_AMOUNT = np.where(RNG.random(N_ROWS) < 0.08, RNG.uniform(1500, 2500, N_ROWS), 0).round()
DISTANCES = pd.DataFrame(cdist(BLOBS[:30], BLOBS[:30])).add_prefix("object")


def post_table(api, path, table, **members):
    data = table.astype(object).where(table.notna(), None).to_dict("records")
    return api.post(path, json={"data": data, **members})


def diagnose_and_fit(api, table, **options):
    """Return the diagnosis, and the labels that `/fit` gives for its segmentation."""
    diagnosis = assert_status(post_table(api, "/diagnose", table, **options))
    body = diagnosis["recommended"]["segmentation"]
    model = assert_status(post_table(api, "/fit", table, **body, return_output=True), 201)
    sizes = model["summary"]["sizes"]
    assert (sizes, model["features"]) == tuple(
        map(diagnosis["segments"].get, ["sizes", "features"])
    )
    assert 2 <= len(sizes) <= 8
    assert min(sizes) >= 0.05 * len(table)
    return diagnosis, np.array(model["output"]["labels"])


@pytest.mark.parametrize(
    ("table", "method"),
    [
        (NOISE, "kmeans"),
        (NOISE[:5], "kmeans"),
        (NOISE.assign(store=RNG.choice(["north", "south"], N_ROWS)), "latent_class"),
        (NOISE.mask(np.eye(4, dtype=bool)[np.arange(N_ROWS) % 4]), "latent_class"),
        (pd.concat([NOISE[2:], 1e4 * NOISE[:2]]), "latent_class"),
    ],
    ids=["numbers", "five rows", "mixed", "no complete row", "outliers"],
)
def test_table_without_groups_gets_a_partition(api, table, method):
    diagnosis, _ = diagnose_and_fit(api, table)
    assert diagnosis["recommended"]["segmentation"]["method"] == method
    assert diagnosis["segments"]["kind"] == "partition"
    assert "a useful partition, not natural groups" in " ".join(diagnosis["advice"])


@pytest.mark.parametrize(
    ("table", "method"),
    [
        (BLOBS, "kmeans"),
        (ANSWERS, "latent_class"),
        (DISTANCES, "hierarchical"),
        (DISTANCES.where(np.tri(30, k=-1, dtype=bool)), "hierarchical"),
    ],
    ids=["numbers", "categories", "distances", "triangle"],
)
def test_natural_groups_are_the_segments(api, table, method):
    diagnosis, labels = diagnose_and_fit(api, table)
    assert diagnosis["recommended"]["segmentation"]["method"] == method
    assert diagnosis["segments"]["kind"] == "natural"
    assert "They are natural groups." in " ".join(diagnosis["advice"])
    assert adjusted_rand_score(GROUPS[: len(table)], labels) > 0.9


def test_wide_table_with_outliers_is_reduced_for_latent_classes(api):
    X = np.random.default_rng(0).normal(size=(60, 120))
    X[:2] *= 1000
    diagnosis, _ = diagnose_and_fit(api, pd.DataFrame(X).add_prefix("gene"))
    body = diagnosis["recommended"]["segmentation"]
    assert (body["method"], body["preprocess"]["reduce"]["method"]) == ("latent_class", "pca")


def test_skewed_amounts_get_log_and_incomplete_rows_get_a_segment(api):
    amounts = np.exp(5 + 1.5 * NOISE)
    amounts.loc[:30, "a"] = np.nan
    diagnosis, labels = diagnose_and_fit(api, amounts)
    preprocess = diagnosis["recommended"]["segmentation"]["preprocess"]
    assert preprocess == {"log": list("abcd"), "missing": "median"}
    assert np.bincount(labels).sum() == N_ROWS


def test_each_segment_has_a_twentieth_of_the_weight(api):
    weights = np.where(GROUPS == 2, 0.01, 1.5)
    _, labels = diagnose_and_fit(api, BLOBS.assign(w=weights), weights="w")
    assert np.bincount(labels, weights).min() >= 0.05 * weights.sum()


@pytest.mark.parametrize("column", [FLAG.astype(int), RARE_AMOUNT], ids=["flag", "mostly zero"])
def test_one_discrete_column_makes_neither_groups_nor_segments(api, column):
    diagnosis, labels = diagnose_and_fit(api, NOISE[["a", "b"]].assign(amount=column))
    assert diagnosis["recommended"]["clustering"] is None
    assert adjusted_rand_score(column > 0, labels) < 0.8


def test_groups_that_a_flag_also_marks_stay_a_clustering(api):
    table = NOISE.add(8 * FLAG, axis=0).assign(member=FLAG.astype(int))
    diagnosis, labels = diagnose_and_fit(api, table)
    assert (diagnosis["n_groups"], diagnosis["segments"]["kind"]) == (2, "partition")
    assert labels.max() > 1


def test_candidate_from_a_sample_is_verified_on_all_rows(api, monkeypatch):
    monkeypatch.setattr(segmentation, "N_SCREENING_ROWS", 60)
    diagnosis = diagnose(make_table(NOISE), DiagnoseOptions(), Limits())
    body = diagnosis.recommended.segmentation.model_dump()
    model = assert_status(post_table(api, "/fit", NOISE, **body), 201)
    assert model["summary"]["sizes"] == diagnosis.segments.sizes


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        (ANSWERS[["p"]], "only repeat 'p'"),
        (pd.DataFrame({"a": [1.5, 7.0, *[0] * 98], "b": [3.0, 2.5, *[0] * 98]}), "under 5%"),
        (BLOBS.corr(), "correlation matrix"),
    ],
    ids=["one category", "nearly identical rows", "correlations"],
)
def test_segmentation_is_null_with_a_reason_if_none_exists(api, table, reason):
    diagnosis = assert_status(post_table(api, "/diagnose", table))
    assert (diagnosis["recommended"]["segmentation"], diagnosis["segments"]) == (None, None)
    assert reason in diagnosis["unavailable"]["segments"]


def test_count_at_the_search_limit_is_reported_as_such(api):
    centers = 30 * np.transpose(np.divmod(np.arange(81), 9)).repeat(6, axis=0)
    table = pd.DataFrame(centers + np.random.default_rng(0).normal(size=centers.shape))
    diagnosis = assert_status(post_table(api, "/diagnose", table.add_prefix("x")))
    assert "max_clusters_reached" in get_warning_codes(diagnosis)
    assert "only the limit of the search" in " ".join(diagnosis["advice"])


def test_adult_is_not_split_on_whether_an_amount_is_zero(api):
    diagnosis, _ = diagnose_and_fit(api, pd.read_csv(get_shared_path("data/adult.csv"), nrows=2000))
    assert diagnosis["recommended"]["clustering"] is None
    assert diagnosis["recommended"]["segmentation"]["method"] == "latent_class"
