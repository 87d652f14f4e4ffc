import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from methods.numerics.euclidean import EuclideanDistances, compute_squared_distances


@pytest.mark.parametrize("separation", [0, 1e3, 1e9])
@pytest.mark.parametrize("n_features", [2, 30])
def test_squared_distances_are_accurate_for_distant_clusters(separation, n_features):
    X = np.random.default_rng(0).normal(size=(200, n_features)) + 1e8
    X[::2] += separation
    expected = cdist(X[:50], X, "sqeuclidean")
    assert_allclose(compute_squared_distances(X[:50], X), expected, rtol=1e-9)
    assert_allclose(EuclideanDistances(X).compute_squared(X[:50]), expected, rtol=1e-9)
