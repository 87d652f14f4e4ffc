import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

from methods.numerics.moments import (
    compute_mean_and_covariance,
    compute_mean_and_variance,
    compute_quantiles,
)
from methods.preprocessing.scaling import Scaler

ROWS = np.random.default_rng(0).integers(-1000, 1000, size=(3000, 3)) / 8
COUNTS = np.arange(3000) % 3 + 1


@pytest.mark.parametrize("offset", [0, 1e12])
@pytest.mark.parametrize("counts", [None, COUNTS])
def test_moments_match_numpy_far_from_zero(offset, counts):
    repeated = ROWS if counts is None else ROWS.repeat(counts, axis=0)
    weights = None if counts is None else counts.astype(float)
    mean, variance = compute_mean_and_variance(ROWS + offset, weights)
    assert_allclose(mean, repeated.mean(axis=0) + offset, rtol=1e-14, atol=1e-12)
    assert_allclose(variance, repeated.var(axis=0), rtol=1e-12)
    assert_allclose(
        compute_mean_and_covariance(ROWS + offset, weights)[1], np.cov(repeated.T), rtol=1e-11
    )


def test_weighted_quantiles_equal_those_of_repeated_rows():
    probabilities = [0, 0.25, 0.5, 0.99, 1]
    expected = np.quantile(ROWS[:, 0].repeat(COUNTS), probabilities)
    assert_allclose(compute_quantiles(ROWS[:, 0], probabilities, COUNTS.astype(float)), expected)


@pytest.mark.parametrize(
    ("kind", "sklearn_class"),
    [("standard", StandardScaler), ("minmax", MinMaxScaler), ("robust", RobustScaler)],
)
def test_scalers_match_scikit_learn(kind, sklearn_class):
    X = np.column_stack([ROWS, np.full(len(ROWS), 0.1)])
    assert_allclose(Scaler(kind).fit(X).transform(X), sklearn_class().fit_transform(X), atol=1e-12)
