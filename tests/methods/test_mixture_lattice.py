"""A mixture's automatic count exceeds 10 for groups, but not for the values of discrete columns."""

import numpy as np
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from tests.support.api import get_warning_codes


def test_auto_does_not_slice_a_lattice_of_scores(api):
    rng = np.random.default_rng(0)
    amounts = rng.lognormal(size=(1500, 3))
    scores = amounts.argsort(axis=0).argsort(axis=0) // 300 + 1
    model = api.fit("gaussian_mixture", np.c_[amounts, scores, scores @ [10, 1, 0]], {"n_init": 1})
    assert model["params"]["n_clusters"] <= 10
    assert "discrete_features" in get_warning_codes(model)


def test_auto_finds_a_grid_of_groups_in_discrete_columns(api):
    X, y = make_blobs(600, centers=9 * np.array([*np.ndindex(4, 3)]), random_state=0)
    X = (X / 2).round()
    model = api.fit("gaussian_mixture", X, {"n_init": 1})
    assert adjusted_rand_score(api.predict(model, X)["labels"], y) > 0.99
