"""The summary of a fitted model: parameter table, scale reliabilities and warnings."""

from collections.abc import Iterator, Sequence

import numpy as np

from methods.cfa.discrepancy import SampleStatistics
from methods.cfa.inference import FittedModel, to_finite_or_none
from methods.cfa.ordinal import OrdinalSample
from methods.cfa.ram import ImpliedMoments
from methods.numerics.arrays import Matrix, Vector
from methods.psychometrics.reliability import (
    compute_alphas_if_deleted,
    compute_cronbach_alpha,
    compute_item_total_correlations,
)
from methods.psychometrics.syntax import INTERCEPT
from schemas.base import Notice
from schemas.errors import quote_names, quote_text
from schemas.methods.cfa import Parameter, Scale, ScaleItem


def compute_implied_moments(solution: FittedModel, group: int = 0) -> ImpliedMoments:
    """Return a group's moments. Under wlsmv, residual variances make each item's variance 1."""
    implied, layout = solution.iterate.implied[group], solution.iterate.layout
    if solution.estimator != "wlsmv":
        return implied
    row, column, _ = implied.entries
    is_item_variance = (row == column) & (row < layout.n_items)
    values = np.where(is_item_variance, 1 - implied.moments[row, row], implied.values)
    return ImpliedMoments(implied.entries, values, layout.n_items, layout.n_factors)


def summarize_parameters(solution: FittedModel, item_means: Vector) -> list[Parameter]:
    """Return the parameter table. `item_means` were subtracted from the items before the fit."""
    implied, covariance = compute_implied_moments(solution), solution.compute_covariance()
    row, column, is_path = implied.entries
    values = implied.values.copy()
    is_intercept = np.array([term.op == INTERCEPT for term in solution.terms])
    values[is_intercept] += item_means[row[is_intercept]]
    std = np.sqrt(implied.covariance.diagonal())
    residual_std = np.sqrt(abs(implied.symmetric.diagonal()))
    std[len(item_means)] = 1
    scales = np.select(
        [is_path, row == column],
        [std[row] / std[column], std[row] ** 2],
        np.where(values, residual_std[row] * residual_std[column], 1),
    )
    fallback_errors = np.where(solution.iterate.layout.free_indices[0] < 0, 0, np.nan)
    standard_errors = fallback_errors if covariance is None else np.sqrt(covariance.diagonal())
    return [
        _build_parameter(term.lhs, term.op, term.rhs, *statistics)
        for term, *statistics in zip(
            solution.terms, values, standard_errors, values / scales, strict=True
        )
    ]


def summarize_thresholds(sample: SampleStatistics, names: list[str]) -> list[Parameter]:
    if not isinstance(sample, OrdinalSample):
        return []
    items = sample.items
    standard_errors = items.compute_threshold_standard_errors() * np.sqrt(
        sample.n_samples / (sample.n_samples - 1)
    )
    return [
        _build_parameter(name, "|", f"t{k + 1}", value, standard_errors[j, k], value)
        for j, name in enumerate(names)
        for k, value in enumerate(items.thresholds[j, : len(items.categories[j]) - 1])
    ]


def _build_parameter(
    lhs: str, op: str, rhs: str, value: float, se: float, standardized: float
) -> Parameter:
    from scipy.special import ndtr

    return Parameter(
        lhs=lhs,
        op=op,
        rhs=rhs,
        estimate=value,
        se=to_finite_or_none(se),
        p_value=2 * ndtr(-abs(value / se)) if se > 0 else None,
        standardized=to_finite_or_none(standardized),
    )


def iter_scales(solution: FittedModel, observed: Matrix) -> Iterator[Scale]:
    """Yield each factor's reliability. `observed` is the item covariance matrix.

    An item with a zero loading is not part of the scale.
    """
    implied, items = compute_implied_moments(solution), solution.model.items
    covariance = implied.covariance
    for factor, name in enumerate(solution.model.factors, start=len(items) + 1):
        indicators = np.flatnonzero(implied.paths[:, factor])
        loadings, variance = implied.paths[indicators, factor], covariance[factor, factor]
        scale = Scale(name=name, items=[])
        if indicators.size:
            explained_fractions = loadings**2 * variance / covariance[indicators, indicators]
            scale.average_variance_extracted = to_finite_or_none(explained_fractions.mean())
        loadings = loadings[indicators < len(items)]
        indicators = indicators[indicators < len(items)]
        if indicators.size:
            signs = np.sign(loadings) * (-1 if np.sign(loadings).sum() < 0 else 1)
            submatrix = np.ix_(indicators, indicators)
            keyed = observed[submatrix] * np.outer(signs, signs)
            scale.alpha = compute_cronbach_alpha(keyed)
            scale.omega = to_finite_or_none(
                (signs @ loadings) ** 2 * variance / (signs @ covariance[submatrix] @ signs)
            )
            scale.items = [
                ScaleItem(
                    feature=items[j],
                    reversed=bool(sign < 0),
                    item_total_correlation=to_finite_or_none(correlation),
                    alpha_if_deleted=alpha_if_deleted,
                )
                for j, sign, correlation, alpha_if_deleted in zip(
                    indicators,
                    signs,
                    compute_item_total_correlations(keyed),
                    compute_alphas_if_deleted(keyed),
                    strict=True,
                )
            ]
        yield scale


def compute_factor_correlations(implied: ImpliedMoments) -> Matrix:
    """Return the factor correlations, with NaN for a factor whose variance is not positive."""
    covariance = implied.covariance[implied.n_observed :, implied.n_observed :]
    variances = np.where(covariance.diagonal() > 0, covariance.diagonal(), np.nan)
    return covariance / np.sqrt(np.outer(variances, variances))


def list_solution_warnings(
    solution: FittedModel, model_name: str = "the model", groups: Sequence[str] = ()
) -> list[Notice]:
    notices = []
    if not solution.iterate.converged:
        message = (
            f"The optimiser did not converge for {model_name}, so its results are unreliable. "
            "Check for items that do not correlate with the other items of their factor, "
            "especially the first."
        )
        notices.append(Notice(code="not_converged", message=message))
    if solution.compute_covariance() is None:
        message = (
            f"The data does not identify all parameters of {model_name}, so they have no standard "
            "errors. This happens when a factor with two items correlates with no other factor."
        )
        notices.append(Notice(code="no_standard_errors", message=message))
    for group in range(len(solution.iterate.samples)):
        prefix = f"In {model_name}" + (f", group {quote_text(groups[group])}" if groups else "")
        notices += [
            Notice(code=code, message=f"{prefix}, {message}")
            for code, message in _iter_improper_estimates(
                solution, compute_implied_moments(solution, group)
            )
        ]
    return notices


def _iter_improper_estimates(
    solution: FittedModel, implied: ImpliedMoments
) -> Iterator[tuple[str, str]]:
    """Yield a warning code and a message for each kind of inadmissible estimate."""
    items, factors = solution.model.items, solution.model.factors
    names, residual_variances = solution.model.variables, implied.symmetric.diagonal()
    if negative := [names[j] for j in np.flatnonzero(residual_variances < 0)]:
        yield (
            "heywood_case",
            f"the variance of {quote_names(negative)} is negative (a Heywood case). The model is "
            "misspecified there, or the sample is too small.",
        )
    std = np.sqrt(np.where(residual_variances > 0, residual_variances, np.nan))[: len(items)]
    residual = implied.symmetric[: len(items), : len(items)] / np.outer(std, std)
    for code, kind, variable_names, matrix in (
        ("factor_correlation_past_one", "factors", factors, compute_factor_correlations(implied)),
        ("residual_correlation_past_one", "residuals of", items, residual),
    ):
        matrix = np.nan_to_num(matrix)
        eigenvalues, eigenvectors = np.linalg.eigh(matrix)
        if (invalid_pairs := np.argwhere(np.triu(abs(matrix), 1) > 1 + 1e-9)).size:
            pairs = [
                f"{quote_text(variable_names[i])} and {quote_text(variable_names[j])} "
                f"correlate {matrix[i, j]:.3f}"
                for i, j in invalid_pairs[:5]
            ]
            yield code, f"the {kind} {'; '.join(pairs)}. They are not distinguishable."
        elif eigenvalues[0] < -1e-9:
            involved = [variable_names[j] for j in np.flatnonzero(abs(eigenvectors[:, 0]) > 0.1)]
            yield (
                code,
                f"the {kind} {quote_names(involved)} have an indefinite correlation matrix.",
            )
