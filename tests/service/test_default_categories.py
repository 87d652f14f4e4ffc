"""Categorical columns are features by default, and a missing category does not drop the row."""

import io
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

from tests.support.api import assert_error, assert_status, get_warning_codes
from tests.support.tables import read_training_set

CASES = Path(__file__).parents[1] / "cases"
N_ROWS = 120
VOTES = [f"vote{index}" for index in range(6)]
JOBS = dict(enumerate(["clerk", "driver", "farmer", "nurse", "teacher"], 1))


@pytest.fixture
def frame():
    """Two parties that vote differently. A tenth of the votes are missing."""
    rng = np.random.default_rng(0)
    party = np.arange(N_ROWS) % 2
    votes = np.where(party[:, None] ^ (rng.random((N_ROWS, 6)) < 0.03), "yes", "no")
    frame = pd.DataFrame(votes, columns=VOTES).mask(rng.random(votes.shape) < 0.1)
    return frame.assign(income=rng.normal(size=N_ROWS), truth=np.array(["left", "right"])[party])


def post_csv(api, path, frame, **fields):
    return api.post(path, files={"file": ("a.csv", frame.to_csv(index=False))}, data=fields)


def fit_csv(api, frame, method="pca", **fields):
    return assert_status(post_csv(api, "/fit", frame, method=method, **fields), 201)


def apply_csv(api, path, model, frame):
    return assert_status(post_csv(api, path, frame, model_id=model["id"]))


def get_features(frame, **options):
    return read_training_set(frame.to_csv(index=False), **options).schema.features


def test_table_of_only_categories_keeps_all_rows(api, frame):
    frame = frame.drop(columns="income")
    model = fit_csv(api, frame, "kmeans", n_clusters="2")
    assert (model["features"], model["n_samples"]) == (VOTES, N_ROWS)
    assert model["column_roles"]["truth"]["role"] == "class"
    assert (
        adjusted_rand_score(frame.truth, apply_csv(api, "/predict", model, frame)["labels"]) > 0.9
    )


@pytest.mark.parametrize(("n_numeric", "is_used"), [(2, True), (3, False)])
def test_categories_must_be_half_of_usable_columns(frame, n_numeric, is_used):
    numeric = {f"size{i}": frame.income * (i + 1) for i in range(n_numeric)}
    table = frame[["vote0", "truth"]].assign(is_member=frame.income > 0, **numeric)
    assert get_features(table) == ["vote0", "is_member"] * is_used + list(numeric)


@pytest.mark.parametrize(
    "cells",
    [
        ["constant"] * N_ROWS,
        [f"name {chr(65 + row % 26)}{chr(65 + row // 26)}" for row in range(N_ROWS)],
        ["2024-01-31", "2024-02-29"] * (N_ROWS // 2),
        ["late", "early", *[None] * 4] * (N_ROWS // 6),
    ],
    ids=["constant", "distinct", "dates", "mostly_missing"],
)
def test_other_text_stays_excluded(frame, cells):
    assert get_features(frame.assign(other=cells)) == [*VOTES, "income"]


def test_text_ids_and_paradata_stay_excluded(frame):
    names = ["Subject", "store_id", "Status", "Finished", "DistributionChannel", "UserLanguage"]
    table = frame.assign(**dict.fromkeys(names, ["x", "y"] * (N_ROWS // 2)))
    assert get_features(table) == [*VOTES, "income"]


def test_missing_category_is_imputed_with_proportions(api, frame):
    frame.loc[3, "income"] = np.nan
    complete = frame.drop(index=3)
    blocks = []
    for name in VOTES:
        indicators = pd.get_dummies(complete[name], dtype=float)
        indicators.loc[complete[name].isna()] = np.nan
        indicators = indicators.fillna(indicators.mean())
        blocks.append(indicators / np.sqrt(indicators.var(ddof=0).sum()))
    X = np.column_stack([*blocks, complete.income / complete.income.std(ddof=0)])
    model = fit_csv(api, frame, n_components="2")
    assert (model["n_dropped"], model["preprocess"]["missing"]) == (1, "auto")
    scores = apply_csv(api, "/transform", model, complete)["data"]
    assert_allclose(np.abs(scores), np.abs(PCA(2).fit_transform(X)), atol=1e-8)

    pipeline = joblib.load(io.BytesIO(api.get(f"/models/{model['id']}/export").content))
    assert_allclose(pipeline.transform(complete[model["features"]]), scores, atol=1e-8)
    with pytest.raises(ValueError, match="NaN"):
        pipeline.transform(frame[model["features"]])


def test_row_without_any_value_or_without_a_number_is_null(api, frame):
    model = fit_csv(api, frame, "kmeans", n_clusters="2")
    rows = [[None] * 6 + [0.5], ["yes"] * 6 + [None]]
    assert [label is None for label in api.predict(model, rows)["labels"]] == [False, True]
    model = fit_csv(api, frame[VOTES], "kmeans", n_clusters="2")
    rows = [[None] * 5 + ["yes"], [None] * 6]
    assert [label is None for label in api.predict(model, rows)["labels"]] == [False, True]


def test_options_restore_previous_defaults(api, frame):
    subset = frame[VOTES[:3]]
    assert fit_csv(api, subset, missing="drop")["n_samples"] == len(subset.dropna())
    model = fit_csv(api, frame, categorical="[]")
    assert model["features"] == ["income"]
    assert (model["preprocess"]["categorical"], model["preprocess"]["missing"]) == ([], "drop")


def test_documented_preprocess_and_recommended_fits_are_reproducible(api, frame):
    body = {"data": frame.astype(object).where(frame.notna(), None).to_dict("records")}
    model = assert_status(api.post("/fit", json=body | {"method": "pca"}), 201)
    options = {"method": "pca", "preprocess": model["preprocess"]}
    assert assert_status(api.post("/fit", json=body | options), 201)["summary"] == model["summary"]
    diagnosis = assert_status(api.post("/diagnose", json=body))
    assert diagnosis["n_samples"] == N_ROWS
    for kind in ("reduction", "clustering"):
        fitted = assert_status(api.post("/fit", json=body | diagnosis["recommended"][kind]), 201)
        assert (fitted["features"], fitted["n_samples"]) == (model["features"], N_ROWS)


def test_independent_categories_have_no_component(api):
    rng = np.random.default_rng(0)
    columns = {f"c{i}": rng.choice([*"pqrs"[: 2 + i % 2]], 500) for i in range(10)}
    diagnosis = assert_status(post_csv(api, "/diagnose", pd.DataFrame(columns)))
    assert (diagnosis["n_components"]["parallel"], diagnosis["n_factors"]) == (0, None)
    model = fit_csv(api, pd.DataFrame(columns), n_components="auto")
    assert "no_structure" in get_warning_codes(model)


def test_unordered_ratings_need_levels_except_for_clustering(api):
    rng = np.random.default_rng(0)
    scores = (rng.integers(0, 4, (N_ROWS, 1)) + rng.integers(0, 2, (N_ROWS, 5))).clip(max=3)
    ratings = pd.DataFrame(np.array(["nie", "selten", "oft", "immer"])[scores], columns=[*"abcde"])
    assert "levels=" in assert_error(post_csv(api, "/fit", ratings, method="pca"))
    assert "unordered_responses" in get_warning_codes(fit_csv(api, ratings, "kmeans"))
    recommended = assert_status(post_csv(api, "/diagnose", ratings))["recommended"]["reduction"]
    assert_status(api.post("/fit", json={"data": ratings.to_dict("records"), **recommended}), 201)
    model = fit_csv(api, ratings, levels="nie,selten,oft,immer")
    assert {column["role"] for column in model["column_roles"].values()} == {"answer"}


@pytest.mark.parametrize(
    "fields",
    [
        {"method": "factor_analysis"},
        {"method": "mds", "metric": "jaccard"},
        {"method": "bayesian_mixture", "n_clusters": 2, "draws": 20},
    ],
)
def test_methods_that_take_no_default_categories(api, frame, fields):
    rng = np.random.default_rng(1)
    sizes = {name: (frame.income + rng.normal(size=N_ROWS)).clip(0) for name in "abc"}
    model = fit_csv(api, frame.drop(columns="income").assign(**sizes), **fields)
    assert model["features"] == [*"abc"]


def test_rejected_ratings_are_categories_if_features_names_them(api):
    ratings = pd.read_csv(CASES / "row_number_alone.csv")
    assert "in 'features'" in assert_error(post_csv(api, "/fit", ratings, method="pca"))
    model = fit_csv(api, ratings, features="Q1,Q2")
    assert [model["column_roles"][name]["role"] for name in model["features"]] == ["category"] * 2


def test_nominal_value_labels_make_a_category(api):
    model = api.fit_file(CASES / "nominal_labels.dta", "pca")
    assert model["column_roles"]["occupation"]["role"] == "category"
    assert model["encoded_features"][3:] == [f"occupation={code}" for code in range(5)]
    result = api.predict(model, [[45.8, 52.0, 44.2, 1]])
    assert np.isfinite(result["outlier_score"]).all()
    assert not result["warnings"]
    model = api.fit_file(CASES / "nominal_labels.dta", "pca", categorical="[]")
    assert (model["n_features"], model["column_roles"]) == (4, {})
    levels = '{"occupation": ["0", "1", "2", "3", "4"]}'
    as_levels = api.fit_file(CASES / "nominal_labels.dta", "pca", levels=levels)
    assert_allclose(*(item["summary"]["explained_variance"] for item in (as_levels, model)))


def test_nominal_value_labels_in_a_dataset(api):
    files = {"file": ("a.dta", (CASES / "nominal_labels.dta").read_bytes())}
    dataset = assert_status(api.post("/datasets", files=files), 201)
    model = assert_status(api.post("/fit", json={"method": "pca", "dataset": dataset["id"]}), 201)
    assert model["column_roles"]["occupation"]["role"] == "category"


@pytest.mark.parametrize(
    ("labels", "n_columns", "measure", "is_nominal"),
    [
        (JOBS, 1, "nominal", True),
        (JOBS, 1, "scale", True),
        ({1: "married", 2: "never married", 3: "widowed", 4: "divorced", 5: "other"}, 1, "", True),
        ({code: f"{code}. {text}" for code, text in JOBS.items()}, 1, "", True),
        (JOBS, 1, "ordinal", False),
        (dict(enumerate(["nie", "selten", "manchmal", "oft", "immer"], 1)), 3, "nominal", False),
        (dict(enumerate(["poor", "fair", "good", "very good", "excellent"], 1)), 1, "", False),
        ({code: f"{code}0 to {code}9" for code in JOBS}, 1, "nominal", False),
        ({1: "left", 5: "right"}, 1, "nominal", False),
    ],
)
def test_value_labels_of_ordered_variables_stay_numbers(
    tmp_path, labels, n_columns, measure, is_nominal
):
    names = [f"q{index}" for index in range(n_columns)]
    codes = pd.DataFrame(np.random.default_rng(0).integers(1, 6, (50, n_columns)), columns=names)
    pyreadstat.write_sav(
        codes,
        tmp_path / "a.sav",
        variable_value_labels=dict.fromkeys(names, labels),
        variable_measure=dict.fromkeys(names, measure or "unknown"),
    )
    schema = read_training_set((tmp_path / "a.sav").read_bytes(), "a.sav").schema
    assert schema.features == names
    assert list(schema.categories) == names * is_nominal
