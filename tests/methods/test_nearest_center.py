import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from methods.numerics.nearest_center import CompiledNearestCenterSearch, NearestCenterSearch


@pytest.mark.parametrize("search_class", [NearestCenterSearch, CompiledNearestCenterSearch])
@pytest.mark.parametrize("n_centers", [6, 300])
@pytest.mark.parametrize("separation", [0, 1e9])
@pytest.mark.parametrize("excludes_self", [False, True])
def test_query_matches_cdist_far_from_the_origin(
    search_class, n_centers, separation, excludes_self
):
    X = np.random.default_rng(0).normal(size=(1000, 30)) + 1e8
    X[::2] += separation
    expected, excluded = cdist(X, X[:n_centers], "sqeuclidean"), None
    if excludes_self:
        np.fill_diagonal(expected, np.inf)
        excluded = np.where(np.arange(len(X)) < n_centers, np.arange(len(X)), -1)
    labels, squared_distances = search_class(X[:n_centers]).query(X, excluded)
    assert_array_equal(labels, expected.argmin(axis=1))
    assert_allclose(squared_distances, expected.min(axis=1), rtol=1e-9)
