"""Factor extraction: unrotated loadings by minres, maximum likelihood or principal axis.

Given the uniquenesses ψ, the optimal loadings are leading eigenvectors, so only ψ is optimised,
with an analytic gradient (Jöreskog, 1967; 2003).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from methods.numerics.arrays import Matrix, Vector
from methods.psychometrics.distances import MIN_UNIQUENESS
from schemas.methods.factor_analysis import Extraction

MAX_ITERATIONS = 1000
"""Bounds the time of a fit that does not converge, which then gets a warning."""
_MAX_STARTS = 5
"""Restarts after a stall. Each may cost a full optimisation."""
# Principal axis has no lower bound on ψ. At this value, the communality is treated as divergent.
_DIVERGED_UNIQUENESS = -1.0
# psych optimises ψ in this unit. The same short first step leads to the same local optimum.
_PARAMETER_SCALE = 0.01

ObjectiveResult = tuple[float, Vector, Matrix]
"""The discrepancy, its gradient by the uniquenesses, and the loadings."""


@dataclass
class ExtractionResult:
    loadings: Matrix
    heywood_indices: list[int]
    """The features with no unique variance (Heywood cases)."""
    unconverged_indices: list[int]
    """The features whose uniqueness has not converged."""


def extract_factors(
    correlation: Matrix,
    initial_uniquenesses: Vector,
    n_factors: int,
    method: Extraction,
    on_step: Callable[[], None] = lambda: None,
) -> ExtractionResult:
    """Return unrotated loadings of shape (n_features, n_factors), with their diagnostics.

    An iteration of principal axis factoring is a gradient step on the least squares discrepancy, so
    its limit is computed like minres, but without the lower bound on ψ.
    """
    from scipy.optimize import Bounds, minimize

    evaluate_objective = _evaluate_ml if method == "ml" else _evaluate_minres
    lower_bound = _DIVERGED_UNIQUENESS if method == "principal_axis" else MIN_UNIQUENESS

    def compute_objective(scaled: Vector) -> tuple[float, Vector]:
        on_step()
        value, gradient, _ = evaluate_objective(scaled * _PARAMETER_SCALE, correlation, n_factors)
        return value, gradient * _PARAMETER_SCALE

    scaled = initial_uniquenesses.clip(lower_bound, 1) / _PARAMETER_SCALE
    bounds = Bounds(lower_bound / _PARAMETER_SCALE, 1 / _PARAMETER_SCALE)
    options = {"maxiter": MAX_ITERATIONS, "ftol": 0, "gtol": 1e-7 * _PARAMETER_SCALE, "maxcor": 20}
    # Near the lower bound, the likelihood's curvature can stall L-BFGS-B, so restart it.
    for _ in range(_MAX_STARTS):
        result = minimize(
            compute_objective, scaled, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
        scaled = result.x
        projected_gradient = scaled - (scaled - result.jac).clip(bounds.lb, bounds.ub)
        if abs(projected_gradient).max() < 1e-5 * _PARAMETER_SCALE or result.nit >= MAX_ITERATIONS:
            break
    uniquenesses = scaled * _PARAMETER_SCALE
    if diverged := np.flatnonzero(uniquenesses < _DIVERGED_UNIQUENESS + 1e-9).tolist():
        return replace(
            extract_factors(correlation, initial_uniquenesses, n_factors, "minres"),
            unconverged_indices=diverged,
        )
    loadings = evaluate_objective(uniquenesses, correlation, n_factors)[2]
    implied_uniquenesses = (1 - np.square(loadings).sum(axis=1)).clip(min=lower_bound)
    return ExtractionResult(
        loadings,
        heywood_indices=np.flatnonzero(uniquenesses < MIN_UNIQUENESS + 1e-9).tolist(),
        unconverged_indices=np.flatnonzero(
            abs(implied_uniquenesses - uniquenesses) > 1e-4
        ).tolist(),
    )


def _evaluate_minres(uniquenesses: Vector, correlation: Matrix, n_factors: int) -> ObjectiveResult:
    """Evaluate ½ ‖R - ψ - LL'‖²."""
    reduced = correlation - np.diag(uniquenesses)
    eigenvalues, eigenvectors = _compute_leading_eigenpairs(reduced, n_factors)
    loadings = eigenvectors * np.sqrt(eigenvalues.clip(min=0))
    reduced -= loadings @ loadings.T
    return float(np.vdot(reduced, reduced)) / 2, -reduced.diagonal(), loadings


def _evaluate_ml(uniquenesses: Vector, correlation: Matrix, n_factors: int) -> ObjectiveResult:
    """Evaluate log |Σ| + tr(R Σ⁻¹), with Σ = LL' + ψ."""
    unique_std = np.sqrt(uniquenesses)
    eigenvalues, eigenvectors = _compute_leading_eigenpairs(
        correlation / np.outer(unique_std, unique_std), n_factors
    )
    excess = (eigenvalues - 1).clip(min=0)
    loadings = unique_std[:, None] * eigenvectors * np.sqrt(excess)
    discrepancy = (np.log(uniquenesses) + 1 / uniquenesses).sum()
    discrepancy += (np.log1p(excess) - excess).sum()
    gradient = (np.square(loadings).sum(axis=1) + uniquenesses - 1) / uniquenesses**2
    return discrepancy, gradient, loadings


def _compute_leading_eigenpairs(symmetric: Matrix, count: int) -> tuple[Vector, Matrix]:
    from scipy.linalg import eigh

    size = len(symmetric)
    eigenvalues, eigenvectors = eigh(
        symmetric, subset_by_index=(size - count, size - 1), check_finite=False
    )
    return eigenvalues[::-1], eigenvectors[:, ::-1]
