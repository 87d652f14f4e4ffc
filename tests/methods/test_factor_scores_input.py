"""Input validation of factor scores: mostly missing rows, and raw values instead of z-scores."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer, load_iris, load_wine

from methods.cfa import CFA
from methods.factor_analysis import FactorAnalysis
from methods.framework.z_scores import check_z_scores
from schemas.errors import InvalidInputError
from tests.support.data import EXAMPLES, load_penguins
from tests.support.in_process import fit_in_process, predict_in_process

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ITEMS = pd.read_csv(EXAMPLES / "survey_main.csv", na_values=99).loc[:, "calm1":]
RESPONSES = ITEMS.dropna()
CFA_MODEL = "\n".join(f"f{j} =~ " + " + ".join(ITEMS.columns[j : j + 4]) for j in (0, 4, 8))
FA_PARAMS, CFA_PARAMS = {"n_components": 3}, {"model": CFA_MODEL}


def standardize(rows):
    return (rows - rows.mean(axis=0)) / rows.std(axis=0)


@pytest.mark.parametrize(
    ("estimator_class", "params"),
    [(FactorAnalysis, FA_PARAMS), (CFA, CFA_PARAMS), (CFA, CFA_PARAMS | {"estimator": "wlsmv"})],
)
def test_transform_returns_nan_for_mostly_missing_rows(estimator_class, params):
    rows = RESPONSES[:4].copy()
    rows.iloc[1, :6] = rows.iloc[2, :7] = rows.iloc[3, :] = np.nan
    estimator = estimator_class(**params).fit(ITEMS)
    model = fit_in_process(estimator.name, ITEMS, params, preprocess={"missing": "available"})
    scores = estimator.transform(rows)
    assert_allclose(scores[:2], predict_in_process(model, rows)["data"], atol=1e-5)
    assert np.isnan(scores[2:]).all()
    assert np.isnan(estimator.transform(rows[3:])).all()


def test_stored_pipeline_gives_nan_for_a_row_that_missing_drop_rejects():
    scores = fit_in_process("factor_analysis", ITEMS, FA_PARAMS).pipeline.transform(ITEMS)
    assert np.array_equal(np.isnan(scores).any(axis=1), ITEMS.isna().any(axis=1))


def test_empty_rows_do_not_count_towards_the_sample_size():
    estimator = FactorAnalysis(**FA_PARAMS).fit(ITEMS.reindex(range(-50, 600)))
    assert estimator.summary_.fit.n_samples == 600


@pytest.mark.parametrize(
    ("estimator_class", "params"), [(FactorAnalysis, FA_PARAMS), (CFA, CFA_PARAMS)]
)
def test_correlation_model_rejects_raw_responses_and_accepts_z_scores(estimator_class, params):
    matrix_params, z_scores = params | {"n_samples": len(RESPONSES)}, standardize(RESPONSES)
    model = fit_in_process(estimator_class.name, RESPONSES.corr(), matrix_params)
    for rows in (RESPONSES, RESPONSES[:1], pd.concat([z_scores, RESPONSES[:1]])):
        with pytest.raises(InvalidInputError, match=r"raw answers.*standard deviation"):
            predict_in_process(model, rows)
    with pytest.raises(ValueError, match="z-scores"):
        estimator_class(**matrix_params).fit(RESPONSES.corr()).transform(RESPONSES)
    expected = predict_in_process(fit_in_process(estimator_class.name, z_scores, params), z_scores)[
        "data"
    ]
    assert_allclose(predict_in_process(model, z_scores)["data"], expected, atol=5e-3)


TABLES = {
    "responses": RESPONSES.to_numpy(),
    "binary": (RESPONSES > 3).to_numpy(dtype=float),
    "penguins": load_penguins()[0].to_numpy(),
    "iris": load_iris().data,
    "wine": load_wine().data,
    "cancer": load_breast_cancer().data,
}


@pytest.mark.parametrize("name", TABLES)
def test_raw_batches_are_rejected_and_every_standardized_row_is_accepted(name):
    with pytest.raises(InvalidInputError, match="z-scores"):
        check_z_scores(TABLES[name])
    z_scores = standardize(TABLES[name])
    for rows in (z_scores, z_scores.round(1), *z_scores[:, None]):
        check_z_scores(rows)


@pytest.mark.parametrize("name", ["penguins", "wine", "cancer"])
def test_single_rows_of_raw_measurements_are_rejected(name):
    for row in TABLES[name][:, None]:
        with pytest.raises(InvalidInputError, match="z-scores"):
            check_z_scores(row)


@pytest.mark.parametrize(
    "row", [[0, 0, 0, 0], [1, 1, 1, 1], [0, 0, 0, 12], [4.2, 3.9, 5.1, 4.4], [np.nan] * 4]
)
def test_extreme_and_handwritten_z_scores_are_accepted(row):
    check_z_scores(np.array([row], dtype=float))
