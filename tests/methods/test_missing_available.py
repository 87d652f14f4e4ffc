"""missing=available (pairwise deletion) in factor analysis, inference and diagnosis."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.support.api import assert_error, assert_status, get_warning_codes, make_table_members
from tests.support.data import EXAMPLES, align_signs, load_reference
from tests.support.in_process import fit_in_process, predict_in_process

METHOD, AVAILABLE = "factor_analysis", {"missing": "available"}
SURVEY = pd.read_csv(EXAMPLES / "survey_main.csv", na_values=99)
ITEMS = SURVEY.loc[:, "calm1":]
PSYCH = load_reference("lavaan/pairwise")


@pytest.mark.parametrize("scale", ["standard", "robust", "none"])
def test_pairwise_fit_matches_psych(scale):
    params = {"n_components": 3, "rotation": "oblimin"}
    document = fit_in_process(
        METHOD, ITEMS, params, preprocess=AVAILABLE | {"scale": scale}
    ).document
    summary = document.summary
    assert (document.n_samples, document.n_dropped) == (600, 0)
    loadings = align_signs(summary["loadings"], PSYCH["loadings"])
    assert_allclose(loadings, PSYCH["loadings"], atol=1e-3)
    assert summary["fit"]["chi2"] == pytest.approx(PSYCH["chi2"], abs=0.01)
    assert summary["fit"]["tli"] == pytest.approx(PSYCH["tli"], abs=1e-4)
    calm = next(factor for factor in summary["factors"] if "calm" in factor["items"][0]["feature"])
    assert calm["alpha"] == pytest.approx(PSYCH["calm_alpha"], abs=1e-5)


def test_pairwise_polychoric_correlations_match_psych():
    model = fit_in_process(METHOD, ITEMS, {"correlation": "polychoric"}, preprocess=AVAILABLE)
    assert_allclose(model.document.summary["polychoric_correlations"], PSYCH["polychoric"], 0, 1e-4)


def test_integer_weights_equal_repeated_rows():
    counts = np.arange(600) % 3 + 1
    members = {"weights": "n", "weight_kind": "counts", "preprocess": AVAILABLE}
    weighted = fit_in_process(METHOD, ITEMS.assign(n=counts), **members).document.summary
    repeated = fit_in_process(METHOD, ITEMS.loc[ITEMS.index.repeat(counts)], preprocess=AVAILABLE)
    assert_allclose(weighted["loadings"], repeated.document.summary["loadings"], atol=1e-6)


@pytest.mark.parametrize("scores", ["regression", "bartlett"])
def test_incomplete_row_is_scored_from_observed_items(scores):
    model = fit_in_process(
        METHOD, ITEMS, {"n_components": 3, "scores": scores}, preprocess=AVAILABLE
    )
    summary, rows = model.document.summary, ITEMS[ITEMS.isna().any(axis=1)][:30]
    loadings, uniquenesses = np.array(summary["loadings"]), np.array(summary["uniquenesses"])
    standardized = ((rows - ITEMS.mean()) / ITEMS.std()).to_numpy()
    for row, actual in zip(standardized, predict_in_process(model, rows)["data"], strict=True):
        observed = ~np.isnan(row)
        observed_loadings = loadings[observed]
        if scores == "regression":
            expected = row[observed] @ np.linalg.solve(
                ITEMS.corr().to_numpy()[np.ix_(observed, observed)], observed_loadings
            )
        else:
            expected = np.linalg.solve(
                observed_loadings.T / uniquenesses[observed] @ observed_loadings,
                observed_loadings.T / uniquenesses[observed] @ row[observed],
            )
        assert_allclose(actual, expected, atol=1e-6)


def test_row_with_over_half_of_items_missing_is_null(api):
    model = api.fit(METHOD, ITEMS, preprocess=AVAILABLE)
    rows = np.full((3, 12), 3.0)
    rows[1, :6] = rows[2, :7] = np.nan
    response = api.predict(model, rows)
    assert [scores is None for scores in response["data"]] == [False, False, True]
    assert response["is_outlier"] == [False, False, None]
    assert get_warning_codes(response) == ["rows_not_scored"]


def test_error_names_items_without_joint_observations(api):
    disjoint = ITEMS.assign(calm1=ITEMS.calm1[:300], trust4=ITEMS.trust4[300:])
    assert "'calm1', 'trust4'" in assert_error(api.try_fit(METHOD, disjoint, preprocess=AVAILABLE))


def test_unsupported_method_error_lists_supporting_methods(api):
    assert "'factor_analysis'" in assert_error(api.try_fit("pca", ITEMS, preprocess=AVAILABLE))


@pytest.mark.parametrize("missing", ["drop", "available"])
def test_diagnosis_recommends_missing_available_for_questionnaire(api, missing):
    body = make_table_members(SURVEY.loc[:200, "age":]) | {"preprocess": {"missing": missing}}
    diagnosis = assert_status(api.post("/diagnose", json=body))
    assert diagnosis["recommended"]["reduction"]["preprocess"] == AVAILABLE
    advice = " ".join(diagnosis["advice"])
    assert "missing=available" in advice
    assert "missing=me" not in advice
