import numpy as np
import pytest
from factor_analyzer import calculate_kmo
from numpy.testing import assert_allclose

from methods.numerics.adequacy import Adequacy, compute_max_factors, find_linear_dependencies
from methods.numerics.arrays import make_numbered_names
from tests.support.data import load_penguins


def test_kmo_equals_that_of_factor_analyzer():
    rows = load_penguins()[0]
    overall, per_feature = Adequacy.from_correlation(
        rows.corr().to_numpy(), list(rows), len(rows)
    ).compute_kmo()
    expected_per_feature, expected = calculate_kmo(rows)
    assert_allclose([overall, *per_feature], [expected, *expected_per_feature])


def test_sphericity_is_finite_where_the_determinant_underflows():
    n_features, r, n = 400, 0.9, 1000
    chi2, df, p_value = Adequacy.from_correlation(
        r + (1 - r) * np.eye(n_features), make_numbered_names("x", n_features), n
    ).compute_bartlett_test(n)
    log_determinant = (n_features - 1) * np.log(1 - r) + np.log(1 + (n_features - 1) * r)
    assert chi2 == pytest.approx(-log_determinant * (n - 1 - (2 * n_features + 5) / 6))
    assert (df, p_value) == (79_800, 0)


def test_dependencies_name_sums_rather_than_their_terms():
    a, b, c, d, e, f, g = np.random.default_rng(0).normal(size=(7, 500))
    columns = [a + b + c + d + e + f, a + b + c, a, b, c, d, e, f, d + e + f, g]
    names = ["all", "first", *"abcdef", "second", "g"]
    assert find_linear_dependencies(np.corrcoef(columns), names) == {
        "all": list("abcdef"),
        "first": list("abc"),
        "second": list("def"),
    }


def test_max_factors_equals_the_ledermann_bound():
    assert [compute_max_factors(n_features) for n_features in (2, 3, 4, 5, 6, 10)] == [
        0,
        1,
        1,
        2,
        3,
        6,
    ]
