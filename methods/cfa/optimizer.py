"""Parameter estimation by damped Fisher scoring and Newton steps, from principal components."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from methods.cfa.discrepancy import Discrepancy, SampleStatistics
from methods.cfa.maximum_likelihood import NormalSample
from methods.cfa.ram import ImpliedMoments, ParameterLayout
from methods.cfa.specification import Specification
from methods.numerics.adequacy import covariance_to_correlation
from methods.numerics.arrays import Matrix, Vector
from schemas.errors import InvalidInputError

# Bounds the time. A fit that reaches it is reported as not converged.
_MAX_ITERATIONS = 150
# Each restart can cost a full failed optimisation, which is slow for a large model.
_MAX_RESTARTS, _MAX_RESTART_PARAMETERS = 8, 500
# Converged when the predicted χ² decrease is below the first, or the second times the row count.
_ABSOLUTE_TOLERANCE, _TOLERANCE_PER_ROW = 1e-8, 1e-12


@dataclass
class Iterate:
    """The model at one vector of estimates: implied moments and discrepancies by group."""

    layout: ParameterLayout
    samples: Sequence[SampleStatistics]
    estimates: Vector
    implied: list[ImpliedMoments]
    discrepancies: list[Discrepancy]
    converged: bool = False

    @classmethod
    def from_estimates(
        cls, layout: ParameterLayout, samples: Sequence[SampleStatistics], values: Vector
    ) -> "Iterate | None":
        """Evaluate the model at `values`. Return None if its implied moments are inadmissible."""
        implied = layout.compute_implied_moments(values)
        discrepancies = [
            sample.compute_discrepancy(group.observed)
            for sample, group in zip(samples, implied, strict=True)
        ]
        admissible = [discrepancy for discrepancy in discrepancies if discrepancy]
        if len(admissible) < len(discrepancies):
            return None
        return cls(layout, samples, values, implied, admissible)

    @property
    def statistic(self) -> float:
        return 2 * sum(discrepancy.value for discrepancy in self.discrepancies)

    def compute_gradient(self) -> Vector:
        parts = [
            (discrepancy.gradient, group.jacobian_factors)
            for discrepancy, group in self._list_groups()
        ]
        return self.layout.sum_by_parameter([2 * (a.u * (g @ a.v)).sum(axis=0) for g, a in parts])

    def compute_information(self) -> Matrix:
        parts = [
            discrepancy.compute_information(group.jacobian_factors, group.jacobian_factors)
            for discrepancy, group in self._list_groups()
        ]
        return self.layout.sum_by_parameter(parts)

    def compute_hessian(self) -> Matrix:
        parts = [
            discrepancy.compute_curvature(group.jacobian_factors)
            + group.compute_second_order_term(discrepancy.gradient)
            for discrepancy, group in self._list_groups()
        ]
        return self.layout.sum_by_parameter(parts)

    def _list_groups(self) -> list[tuple[Discrepancy, ImpliedMoments]]:
        return list(zip(self.discrepancies, self.implied, strict=True))


def estimate_parameters(
    model: Specification, layout: ParameterLayout, samples: Sequence[SampleStatistics]
) -> Iterate:
    """Return the best iterate, restarting from perturbed loadings until one converges.

    A weak marker item that starts with the wrong sign makes the estimates diverge.
    """
    if any(sample.has_missing for sample in samples):
        # Iterations on the saturated moments are cheap, and end close to the FIML solution.
        saturated_samples = [
            NormalSample.from_moments(sample.moments, sample.n_samples) for sample in samples
        ]
        approximation = estimate_parameters(model, layout, saturated_samples)
        start = (
            approximation.estimates
            if approximation.converged
            else compute_starting_values(model, layout, samples)
        )
        return minimize_discrepancy(layout, samples, start)
    best = minimize_discrepancy(layout, samples, compute_starting_values(model, layout, samples))
    for seed in range(_MAX_RESTARTS if layout.n_free <= _MAX_RESTART_PARAMETERS else 0):
        if best.converged:
            break
        noise = np.random.default_rng(seed).normal(0, 0.4, len(layout.fixed_values))
        candidate = minimize_discrepancy(
            layout, samples, compute_starting_values(model, layout, samples, noise)
        )
        best = min(best, candidate, key=lambda iterate: iterate.statistic)
    return best


def minimize_discrepancy(
    layout: ParameterLayout, samples: Sequence[SampleStatistics], start: Vector
) -> Iterate:
    """Minimise from `start`: by Fisher scoring far from the minimum, and Newton's method near it.

    Scoring is more robust, and the exact Hessian converges faster. A failed step is retried with
    more damping (Marquardt, 1963).
    """
    iterate, decrease, damping = _find_admissible_start(layout, samples, start), np.inf, 0.0
    tolerance = max(
        _ABSOLUTE_TOLERANCE, _TOLERANCE_PER_ROW * sum(sample.n_samples for sample in samples)
    )
    for _ in range(_MAX_ITERATIONS):
        gradient = iterate.compute_gradient()
        is_near_minimum = decrease < 1 + 0.05 * iterate.statistic
        curvature = iterate.compute_hessian() if is_near_minimum else iterate.compute_information()
        step = solve_positive_definite(curvature, gradient)
        if step is not None and gradient @ step < tolerance:
            iterate = Iterate.from_estimates(layout, samples, iterate.estimates - step) or iterate
            iterate.converged = True
            return iterate
        if (improved := _run_line_search(iterate, step)) is None:
            information = iterate.compute_information() if is_near_minimum else curvature
            damping /= 100
            while not (
                improved := _run_line_search(
                    iterate, solve_positive_definite(information, gradient, damping)
                )
            ):
                if (damping := max(10 * damping, 1e-4)) > 1e8:
                    return iterate
        iterate, decrease = improved, iterate.statistic - improved.statistic
    return iterate


def solve_positive_definite(symmetric: Matrix, rhs: Matrix, damping: float = 0.0) -> Matrix | None:
    """Solve by scaled Cholesky. Return None unless numerically positive definite."""
    from scipy.linalg import lapack

    if not len(symmetric):
        return rhs
    scale = 1 / np.sqrt(abs(symmetric.diagonal()).clip(min=1e-300))
    scaled = symmetric * scale * scale[:, None] + damping * np.eye(len(scale))
    cholesky, status = lapack.dpotrf(scaled)
    if status or not cholesky.diagonal().min() > 1e-6:
        return None
    return (lapack.dpotrs(cholesky, (rhs.T * scale).T)[0].T * scale).T


def _run_line_search(iterate: Iterate, step: Vector | None) -> Iterate | None:
    if step is None:
        return None
    for step_size in 1, 0.5, 0.25:
        candidate = Iterate.from_estimates(
            iterate.layout, iterate.samples, iterate.estimates - step_size * step
        )
        if candidate and candidate.statistic < iterate.statistic:
            return candidate
    return None


def _find_admissible_start(
    layout: ParameterLayout, samples: Sequence[SampleStatistics], start: Vector
) -> Iterate:
    """Inflate the variances in `start` until they admit the model's fixed covariances."""
    row, column, _ = layout.entries
    is_variance = layout.average_by_parameter(
        np.broadcast_to(1.0 * (row == column), layout.free_indices.shape)
    )
    for inflation in 4.0 ** np.arange(20):
        if iterate := Iterate.from_estimates(
            layout, samples, start * np.where(is_variance, inflation, inflation**-1)
        ):
            return iterate
    raise InvalidInputError(
        "The model's fixed values imply a covariance matrix that is not positive definite. "
        "Check the variances and covariances that it fixes."
    )


def compute_starting_values(
    model: Specification,
    layout: ParameterLayout,
    samples: Sequence[SampleStatistics],
    noise: Vector | None = None,
) -> Vector:
    """Start each factor at its indicators' first principal component, plus `noise` by entry."""
    noise = np.zeros(len(layout.fixed_values)) if noise is None else noise
    entries = [
        _compute_starting_entries(model, layout, sample.moments, noise) for sample in samples
    ]
    return layout.average_by_parameter(np.array(entries))


def _compute_starting_entries(
    model: Specification, layout: ParameterLayout, moments: Matrix, noise: Vector
) -> Vector:
    (row, column, is_path), fixed_values, p = layout.entries, layout.fixed_values, layout.n_items
    mean = moments[p, :p]
    covariance = moments[:p, :p] - np.outer(mean, mean)
    correlation, size = covariance_to_correlation(covariance), p + 1 + layout.n_factors
    composites, std, unexplained = np.eye(size, p), np.ones(size), np.ones(size)
    std[:p], values = np.sqrt(covariance.diagonal()), np.zeros(len(row))
    for factor in (p + 1 + model.factors.index(name) for name in model.topological_order):
        if not (entries := np.flatnonzero(is_path & (column == factor))).size:
            continue
        indicator_weights = composites[indicators := row[entries]]
        eigenvalues, eigenvectors = np.linalg.eigh(
            indicator_weights @ correlation @ indicator_weights.T
        )
        loadings = 0.8 * eigenvectors[:, -1] * np.sqrt(eigenvalues[-1]) + noise[entries]
        loadings = np.copysign(abs(loadings).clip(min=0.1), loadings)
        marker = (fixed_values[entries] != 0).argmax()
        sign = np.copysign(1, loadings[marker] * (fixed_values[entries[marker]] or 1))
        if fixed_values[entries[marker]]:
            std[factor] = abs(
                loadings[marker] * std[indicators[marker]] / fixed_values[entries[marker]]
            )
        elif (variance := fixed_values[(row == factor) & (column == factor)][0]) > 0:
            std[factor] = np.sqrt(variance)
        composites[factor] = (
            sign * eigenvectors[:, -1] @ indicator_weights / np.sqrt(eigenvalues[-1])
        )
        values[entries] = sign * loadings * std[indicators] / std[factor]
        unexplained[indicators] -= loadings**2
    is_exogenous = (unexplained == 1) & (np.arange(size) > p)
    symmetric = 0.8 * composites @ correlation @ composites.T * np.outer(is_exogenous, is_exogenous)
    np.fill_diagonal(symmetric, unexplained.clip(min=0.2))
    values = np.where(is_path, values, (symmetric * np.outer(std, std))[row, column])
    is_intercept = (column == p) & (row < p)
    values[is_intercept] = mean[row[is_intercept]]
    return values
