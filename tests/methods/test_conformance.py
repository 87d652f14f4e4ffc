"""Conformance tests that every registered method must pass."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import Pipeline

from methods.framework.estimator import Clusterer
from methods.pipeline.fitting import fit_model
from methods.preprocessing.table import Table
from methods.registry import METHODS
from schemas.limits import Limits
from schemas.requests import FitOptions
from tests.support.api import assert_error, assert_status, get_required_params, get_warning_codes

FEATURES = list("abcdef")


def generate_table(n_rows, seed):
    """Return six noisy features of three unequal clusters in a two-dimensional latent space."""
    rng = np.random.default_rng(seed)
    cluster_indices = rng.choice(3, n_rows, p=[0.5, 0.3, 0.2])
    latent = np.array([[0, 0], [7, 0], [0, 7]])[cluster_indices] + rng.normal(size=(n_rows, 2))
    observed = latent[:, [0, 0, 0, 1, 1, 1]] + rng.normal(size=(n_rows, 6))
    return pd.DataFrame(observed * [1, 10, 100, 1, 0.1, 5] + 50, columns=FEATURES)


TRAINING, HELD_OUT = generate_table(600, seed=0), generate_table(2000, seed=1)


def stack_outputs(prediction):
    """Return all per-row outputs of `prediction` as the columns of one matrix."""
    members = ("data", "labels", "probabilities", "neighbors", "distances", "outlier_score")
    return np.column_stack([prediction[name] for name in members if name in prediction])


@pytest.fixture(scope="module", params=list(METHODS))
def method(request):
    return request.param


@pytest.fixture(scope="module")
def model(api, method):
    return api.fit(method, TRAINING, return_output=True)


def test_the_stored_document_equals_the_fit_response(api, model):
    stored = assert_status(api.get(f"/models/{model['id']}"))
    assert stored == {name: value for name, value in model.items() if name != "output"}
    assert (stored["features"], stored["n_samples"], stored["n_dropped"]) == (FEATURES, 600, 0)
    summary = stored["summary"]
    assert summary.pop("cluster_ids", []) == list(range(len(summary.get("sizes", []))))
    METHODS[model["method"]].Summary.model_validate(summary)


def test_the_same_request_gives_the_same_model(api, model):
    refitted = api.fit(model["method"], TRAINING, return_output=True)
    assert refitted["summary"] == model["summary"]
    assert_allclose(stack_outputs(refitted["output"]), stack_outputs(model["output"]), rtol=1e-12)


def test_a_refit_on_the_same_rows_aligns_with_the_identity_mapping(api, model):
    refitted = api.fit(model["method"], TRAINING, previous=model["id"])
    assert refitted["warnings"] == model["warnings"]
    if "neighbors" in model["output"]:  # It has no clusters or axes.
        assert refitted["aligned_to"] is None
        return
    assert refitted["aligned_to"] == model["id"]
    for match in refitted["alignment"]["matches"]:
        assert (match["previous"], match["similarity"]) == (match["part"], pytest.approx(1))


def test_drift_is_detected_only_in_shifted_features(api, model):
    assert not assert_status(api.try_apply("/drift", model, HELD_OUT[:300]))["drifted"]
    feature_drift = assert_status(
        api.try_apply("/drift", model, HELD_OUT[:300].assign(b=HELD_OUT.b + 40))
    )["features"]
    assert [name for name in FEATURES if feature_drift[name]["drifted"]] == ["b"]


def test_reported_params_are_resolved_and_valid_as_input(api, model):
    assert "auto" not in model["params"].values()
    assert api.fit(model["method"], TRAINING, model["params"])["params"] == model["params"]


def test_the_stored_model_predicts_like_the_fitted_model(api, model):
    stored = api.predict(model, TRAINING)
    assert_allclose(stack_outputs(stored), stack_outputs(model["output"]), rtol=1e-9, atol=1e-9)


def test_predictions_are_independent_of_batch_size_and_row_order(api, model):
    batch_outputs = stack_outputs(api.predict(model, HELD_OUT[:40]))
    single_row_outputs = np.vstack(
        [stack_outputs(api.predict(model, HELD_OUT[i : i + 1])) for i in range(5)]
    )
    assert_allclose(single_row_outputs, batch_outputs[:5], rtol=1e-6, atol=1e-6)
    assert_allclose(
        stack_outputs(api.predict(model, HELD_OUT[39::-1]))[::-1], batch_outputs, 1e-6, 1e-6
    )


def test_columns_are_matched_by_name(api, model):
    shuffled = HELD_OUT[:5].assign(extra=1.0)[["extra", *reversed(FEATURES)]]
    assert_allclose(api.transform(model, shuffled), api.transform(model, HELD_OUT[:5].to_numpy()))
    assert "'c'" in assert_error(api.try_apply("/predict", model, HELD_OUT[:5].drop(columns="c")))
    assert "6" in assert_error(api.try_apply("/predict", model, [[1.0, 2.0]]))


def test_a_row_with_a_missing_value_is_null(api, model):
    if METHODS[model["method"]].capabilities.models_categories:  # Its default scores the row.
        model = api.fit(model["method"], TRAINING, preprocess={"missing": "drop"})
    rows = HELD_OUT[:3].copy()
    rows.iloc[1, 2] = np.nan
    prediction = api.predict(model, rows)
    per_row_members = prediction.keys() & {
        "data",
        "labels",
        "probabilities",
        "neighbors",
        "distances",
        "outlier_score",
        "is_outlier",
    }
    assert all(
        [entry is None for entry in prediction[name]] == [False, True, False]
        for name in per_row_members
    )
    assert get_warning_codes(prediction) == ["rows_not_scored"]
    assert api.predict(model, rows[1:2])["outlier_score"] == [None]


def test_clusters_are_numbered_by_size_and_reductions_predict_their_transform(api, model):
    if issubclass(METHODS[model["method"]], Clusterer):
        labels = np.array(model["output"]["labels"])
        sizes = np.bincount(labels[labels >= 0])
        assert len(sizes) == 3
        assert list(sizes) == sorted(sizes, reverse=True)
    else:
        output = model["output"]
        assert_allclose(
            output.get("data") or output["distances"], api.transform(model, TRAINING), atol=1e-9
        )


def test_about_one_percent_of_held_out_rows_are_flagged(api, model):
    assert 0.002 <= np.mean(api.predict(model, HELD_OUT)["is_outlier"]) <= 0.025


def test_a_distant_row_is_an_outlier_in_every_direction(api, model):
    offsets = np.vstack([np.eye(6), -np.eye(6), np.ones(6)]) * 50 * TRAINING.std().to_numpy()
    assert all(api.predict(model, TRAINING.mean().to_numpy() + offsets)["is_outlier"])


EDGE_CASES = {
    "one row": [[1.0, 2.0]],
    "two rows": [[1.0, 2.0], [2.0, 5.0]],
    "one column": [[1.0], [2.0], [3.0], [7.0]],
    "identical rows": [[1.0, 2.0, 3.0]] * 30,
    "two distinct rows": [[1.0, 2.0, 3.0], [2.0, 1.0, 0.0]] * 60,
    "a constant column": TRAINING[:120].assign(c=7.0),
    "a duplicate column": TRAINING[:120].assign(c=TRAINING.a),
    "wide": np.random.default_rng(0).normal(size=(8, 40)),
    "huge": TRAINING[:120] * 1e90,
    "tiny": TRAINING[:120] * 1e-90,
}
# The cases that a method rejects, with a substring of the error. All other cases must fit.
COMMON_ERRORS = {"one row": "At least 2", "identical rows": "All rows are the same"}
ERRORS_BY_METHOD = {
    "factor_analysis": {
        "two rows": "singular",
        "one column": "the only feature",
        "two distinct rows": "singular",
        "a constant column": "no variance in 'c'",
        "a duplicate column": "'c' follows exactly from 'a'",
        "wide": "need more rows",
    },
    "cfa": {
        "two rows": "not identified",
        "one column": "the only feature",
        "two distinct rows": "singular",
        "a constant column": "no variance in 'c'",
        "a duplicate column": "'c' follows exactly from 'a'",
        "wide": "need more rows",
        ("huge", "none"): "Rescale",
        ("tiny", "none"): "Rescale",
    },
    "tsne": {"two rows": "4 distinct rows", "two distinct rows": "4 distinct rows"},
    "umap": {"two rows": "4 distinct rows", "two distinct rows": "4 distinct rows"},
    "bayesian_mixture": {"two rows": "at least 3 rows", "wide": "at least 41 rows"},
}


@pytest.mark.parametrize("scale", ["none", "standard"])
@pytest.mark.parametrize("case", EDGE_CASES)
def test_an_edge_case_fits_or_returns_its_expected_error(api, method, case, scale):
    table = EDGE_CASES[case]
    response = api.try_fit(method, table, preprocess={"scale": scale})
    expected_errors = COMMON_ERRORS | ERRORS_BY_METHOD.get(method, {})
    if reason := expected_errors.get(case) or expected_errors.get((case, scale)):
        assert reason in assert_error(response)
    else:
        assert np.isfinite(
            stack_outputs(api.predict(assert_status(response, 201), table)).astype(float)
        ).all()


def test_an_unknown_parameter_is_rejected_with_a_suggestion(api, method):
    valid_name = next(iter(METHODS[method].Params.model_fields))
    assert f"'{valid_name}'" in assert_error(
        api.try_fit(method, TRAINING[:20], {f"{valid_name}x": 1})
    )


def test_the_model_is_a_scikit_learn_pipeline(api, model):
    table = Table(TRAINING.to_numpy(), FEATURES)
    options = FitOptions(
        method=model["method"], params=get_required_params(model["method"], TRAINING)
    )
    pipeline = fit_model(table, options, Limits()).pipeline
    assert isinstance(pipeline, Pipeline)
    rows = HELD_OUT[:10]
    assert_allclose(pipeline.transform(rows), api.transform(model, rows), rtol=1e-6, atol=1e-6)
