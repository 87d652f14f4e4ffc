"""Selection of `n_components`, by explained variance ratio or by parallel analysis."""

from itertools import compress

import numpy as np

from methods.framework.fit_input import FitInput
from methods.framework.fit_result import WarningList
from methods.numerics.adequacy import covariance_to_correlation
from methods.numerics.arrays import Matrix
from methods.numerics.moments import compute_mean_and_covariance, is_constant
from methods.numerics.parallel_analysis import run_parallel_analysis
from methods.pca.solvers import CovarianceSolver, Decomposition, Solver
from schemas.errors import InvalidInputError
from schemas.methods.pca import ComponentEvidence

# The number of discarded components that the summary reports after the retained ones.
EXTRA_REPORTED_COMPONENTS = 20
NO_VARIANCE_MESSAGE = (
    "The rows differ only by rounding error, so there is no variance to decompose."
)


def select_count_by_variance_ratio(decomposition: Decomposition, min_ratio: float) -> int:
    """Return the smallest count whose cumulative explained variance ratio exceeds `min_ratio`."""
    variances, total = decomposition.variances, decomposition.feature_variances.sum()
    count = np.searchsorted(np.cumsum(variances) / total, min_ratio, side="right") + 1
    return int(min(count, np.count_nonzero(variances)))


def select_count_by_parallel_analysis(
    X: Matrix, solver: Solver, fit_input: FitInput, warnings: WarningList, random_state: int
) -> tuple[int, ComponentEvidence]:
    """Return the component count from parallel analysis (at least 1), and its evidence."""
    remedy = "Set n_components to a count or to a fraction of the variance"
    fit_input.limits.check("max_pairwise_features", X.shape[1], "features", remedy)
    if isinstance(solver, CovarianceSolver):
        mean, covariance = solver.mean, solver.covariance
    else:
        mean, covariance = compute_mean_and_covariance(X, fit_input.weights)
    is_varying = ~is_constant(mean, covariance.diagonal())
    if not is_varying.any():
        raise InvalidInputError(NO_VARIANCE_MESSAGE)
    correlation = covariance_to_correlation(covariance[np.ix_(is_varying, is_varying)])
    sources = [
        fit_input.indicators.get(name, name) for name in compress(fit_input.features, is_varying)
    ]
    analysis = run_parallel_analysis(
        correlation, fit_input.data.total_weight, random_state, sources
    )
    if analysis.n_retained == 0:
        warnings.add(
            "no_structure",
            "No component explains more than it would among uncorrelated columns, so the features "
            "cannot be reduced without loss. One component was kept.",
        )
    reported = slice(analysis.n_retained + EXTRA_REPORTED_COMPONENTS)
    evidence = ComponentEvidence(
        eigenvalues=analysis.eigenvalues[reported].tolist(),
        thresholds=analysis.thresholds[reported].tolist(),
    )
    return max(analysis.n_retained, 1), evidence
