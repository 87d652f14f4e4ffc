"""A fit whose estimated operation count exceeds `max_fit_operations` is rejected before it
starts."""

import numpy as np
import pytest

from methods.framework.fit_input import FitInput
from methods.registry import METHODS
from schemas.errors import LimitExceededError
from schemas.limits import OPERATIONS_PER_SECOND, Limits


def test_the_error_includes_the_time_estimate_and_the_remedy():
    operations_per_hour = 3600 * OPERATIONS_PER_SECOND
    Limits().check_work(operations_per_hour, "Use fewer")
    with pytest.raises(
        LimitExceededError, match=r"120 hours .* Use fewer, or raise LATENTIA_MAX_FIT_OPER"
    ):
        Limits().check_work(123 * operations_per_hour, "Use fewer")
    Limits(max_fit_operations=124 * operations_per_hour).check_work(
        123 * operations_per_hour, "Use fewer"
    )


@pytest.mark.parametrize(
    ("method", "params", "remedy"),
    [
        ("gaussian_mixture", {}, "diagonal covariances"),
        ("bayesian_mixture", {"n_clusters": 1}, "Lower 'draws'"),
        ("latent_class", {}, "Lower n_clusters or n_init"),
        ("kernel_pca", {"n_landmarks": 50}, "Lower n_landmarks"),
        ("cfa", {"model": "f =~ x0 + x1 + x2 + x3"}, "fewer items"),
    ],
)
def test_methods_check_their_operation_count(method, params, remedy):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 4)) + rng.normal(size=(100, 1))
    fit_input = FitInput.from_array(X, limits=Limits(max_fit_operations=10_000))
    estimator = METHODS[method]
    with pytest.raises(LimitExceededError, match=remedy):
        estimator.from_params(estimator.Params(**params)).run_fit(fit_input)
