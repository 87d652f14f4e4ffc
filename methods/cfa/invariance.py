"""Tests of configural, metric and scalar measurement invariance across groups (Meredith, 1993)."""

from itertools import pairwise

import numpy as np

from methods.cfa.inference import FittedModel, to_finite_or_none
from methods.cfa.maximum_likelihood import NormalSample
from methods.cfa.samples import build_normal_sample
from methods.cfa.specification import Specification
from methods.cfa.summary import list_solution_warnings
from methods.framework.fit_input import FitInput
from methods.framework.fit_result import WarningList
from methods.numerics.arrays import Matrix
from methods.psychometrics.fit_indices import compute_p_value
from methods.psychometrics.syntax import INTERCEPT, LOADING, Term
from schemas.errors import InvalidInputError, quote_text
from schemas.methods.cfa import Group, Invariance, NestedFit

MAX_GROUPS = 50
_EQUALITY_CONSTRAINTS = {"configural": (), "metric": (LOADING,), "scalar": (LOADING, INTERCEPT)}


def assess_invariance(
    model: Specification, centered: Matrix, fit_input: FitInput, warnings: WarningList
) -> Invariance:
    samples = _build_group_samples(centered, fit_input, warnings)
    terms = model.build_terms(intercepts=True)
    fit_input.limits.check(
        "max_pairwise_features", len(terms) * len(samples), "parameters", "Use fewer groups"
    )
    # A higher-order factor's mean is not identified separately from those of its indicators.
    mean_terms = [
        Term(factor, INTERCEPT, "")
        for factor, names in model.indicators.items()
        if set(names) & set(model.items)
    ]
    solutions = {}
    for index, (level, equal_operators) in enumerate(_EQUALITY_CONSTRAINTS.items()):
        fit_input.progress("comparing groups", 0.5 + index / 6)
        level_terms = terms + mean_terms if INTERCEPT in equal_operators else terms
        solutions[level] = FittedModel.from_samples(
            model, level_terms, list(samples.values()), equal_operators=equal_operators
        )
        warnings += list_solution_warnings(solutions[level], f"the {level} model", list(samples))
    baseline = solutions["configural"].fit_baseline()
    fits = {
        level: NestedFit(**dict(solution.compute_fit_indices(baseline)))
        for level, solution in solutions.items()
    }
    for previous, fit in pairwise(fits.values()):
        fit.chi2_difference, fit.df_difference = fit.chi2 - previous.chi2, fit.df - previous.df
        fit.p_value_difference = compute_p_value(max(0, fit.chi2_difference), fit.df_difference)
        fit.cfi_difference = fit.cfi - previous.cfi
    groups = [
        _summarize_group(solutions["scalar"], g, name, mean_terms) for g, name in enumerate(samples)
    ]
    return Invariance(**fits, groups=groups)


def _build_group_samples(
    centered: Matrix, fit_input: FitInput, warnings: WarningList
) -> dict[str, NormalSample]:
    if fit_input.groups is None:
        raise InvalidInputError("'group' needs method=cfa at /fit. It cannot be used in 'reduce'.")
    names = [name for name in dict.fromkeys(fit_input.groups) if name is not None]
    if not 2 <= len(names) <= MAX_GROUPS:
        raise InvalidInputError(
            f"The column that 'group' names has {len(names):,} distinct values in the usable rows, "
            f"and must have 2 to {MAX_GROUPS}."
        )
    if missing_count := fit_input.groups.count(None):
        warnings.add(
            "rows_without_group",
            f"{missing_count:,} rows have no group, and are not in 'invariance'.",
        )
    samples, groups = {}, np.array(fit_input.groups, dtype=object)
    for name in names:
        rows = centered[groups == name]
        if len(rows) <= rows.shape[1]:
            raise InvalidInputError(
                f"Group {quote_text(name)} has {len(rows):,} usable rows, and needs more than the "
                f"{rows.shape[1]:,} items. Merge it with another, or exclude it by declaring its "
                'value missing, as in missing_values={"column": [value]}.'
            )
        try:
            samples[name] = build_normal_sample(rows, fit_input, warnings)
        except InvalidInputError as error:
            error.scopes = (f"group {quote_text(name)}", *error.scopes)
            raise
    return samples


def _summarize_group(
    scalar_model: FittedModel, group: int, name: str, mean_terms: list[Term]
) -> Group:
    """Return a group's factor means, which are the last entries of `scalar_model`."""
    factors, covariance = [term.lhs for term in mean_terms], scalar_model.compute_covariance(group)
    variances = np.full(len(mean_terms), np.nan) if covariance is None else covariance.diagonal()
    values = scalar_model.iterate.implied[group].values
    standard_errors = map(to_finite_or_none, variances[-len(mean_terms) :] ** 0.5)
    return Group(
        name=name,
        n_samples=round(scalar_model.iterate.samples[group].n_samples),
        factor_means=dict(zip(factors, values[-len(mean_terms) :], strict=True)),
        factor_mean_errors=dict(zip(factors, standard_errors, strict=True)),
    )
