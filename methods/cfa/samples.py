"""Construction and validation of each estimator's sample statistics."""

import numpy as np

from methods.cfa.maximum_likelihood import NormalSample
from methods.cfa.ordinal import OrdinalSample
from methods.framework.fit_input import FitInput
from methods.framework.fit_result import WarningList
from methods.numerics.adequacy import Adequacy, check_enough_rows, covariance_to_correlation
from methods.numerics.arrays import Matrix
from methods.psychometrics.missing_values import check_item_correlations, compute_ranges
from methods.psychometrics.polychoric import PolychoricCorrelation
from schemas.errors import InvalidInputError, quote_names


def build_matrix_sample(covariance: Matrix, n_samples: int, fit_input: FitInput) -> NormalSample:
    """As in lavaan, treat `covariance` as having the divisor n - 1, and rescale it to n."""
    Adequacy.from_correlation(covariance_to_correlation(covariance), fit_input.features, n_samples)
    moments = np.eye(len(covariance) + 1)
    moments[:-1, :-1] = covariance * (n_samples - 1) / n_samples
    return NormalSample.from_moments(moments, n_samples)


def build_ordinal_sample(X: Matrix, fit_input: FitInput) -> OrdinalSample:
    n_items = X.shape[1]
    fit_input.limits.check(
        "max_pairwise_features", n_items * (n_items - 1) // 2, "pairs of items", "Use estimator=mlm"
    )
    if not np.array_equal(X, fit_input.original, equal_nan=True):
        raise InvalidInputError(
            "wlsmv needs the untransformed responses. Omit 'scale', 'log' and 'reduce'."
        )
    check_item_correlations(X, fit_input.features)
    check_enough_rows(n_items, len(X))
    items = PolychoricCorrelation(X, fit_input, keep_margins=True)
    if (perfect_pairs := np.argwhere(np.triu(abs(items.correlation), 1) > 0.999)).size:
        pair = quote_names([fit_input.features[j] for j in perfect_pairs[0]])
        raise InvalidInputError(
            f"The polychoric correlation of {pair} is perfect: no two rows order them differently. "
            "Exclude one, or merge rare response categories."
        )
    return OrdinalSample(items)


def build_normal_sample(
    centered: Matrix, fit_input: FitInput, warnings: WarningList
) -> NormalSample:
    check_enough_rows(centered.shape[1], len(centered))
    check_item_correlations(centered, fit_input.features)
    item_ranges = compute_ranges(centered)
    if extreme_features := [
        fit_input.features[j] for j in np.flatnonzero(abs(np.log10(item_ranges)) > 20)
    ]:
        raise InvalidInputError(
            f"The values of {quote_names(extreme_features)} are too large or small. Rescale them."
        )
    sample = NormalSample.from_rows(centered, fit_input.limits)
    mean = sample.moments[-1, :-1]
    covariance = sample.moments[:-1, :-1] - np.outer(mean, mean)
    Adequacy.from_correlation(
        covariance_to_correlation(covariance), fit_input.features, sample.n_samples
    )
    if not sample.converged:
        warnings.add(
            "not_converged",
            "EM did not converge for the saturated model, so the fit indices are unreliable. "
            "Some pairs of items are jointly observed in too few rows.",
        )
    return sample
