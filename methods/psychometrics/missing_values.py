"""Missing item responses: patterns, conditional mean imputation and pairwise moments."""

import numpy as np

from methods.numerics.adequacy import covariance_to_correlation
from methods.numerics.arrays import Integers, Mask, Matrix, Vector, has_nan, iter_chunks
from methods.numerics.moments import Moments, compute_mean_and_covariance
from schemas.errors import InvalidInputError, quote_names


def compute_ranges(X: Matrix) -> Vector:
    return np.fmax.reduce(X) - np.fmin.reduce(X)


def group_by_missing_pattern(is_missing: Mask) -> list[Integers]:
    """Return one array of row indices for each distinct row of `is_missing`."""
    packed = np.packbits(is_missing, axis=1)
    order = np.lexsort(packed.T)
    return np.split(order, np.flatnonzero(np.diff(packed[order], axis=0).any(axis=1)) + 1)


def impute_conditional_mean(centered: Matrix, precision: Matrix) -> Matrix:
    """Return `centered` with each NaN replaced by its mean conditional on the row's other values.

    `precision` is the items' inverse covariance. A regression on the imputed row equals the
    regression on its observed values.
    """
    is_missing = np.isnan(centered)
    imputed, missing_counts = np.where(is_missing, 0, centered), is_missing.sum(axis=1)
    for missing_count in np.unique(missing_counts[missing_counts > 0]):
        matching_rows = np.flatnonzero(missing_counts == missing_count)
        for chunk in iter_chunks(
            len(matching_rows), missing_count * max(missing_count, len(precision))
        ):
            row_indices = matching_rows[chunk]
            missing_columns = np.nonzero(is_missing[row_indices])[1].reshape(-1, missing_count)
            observed_term = np.take_along_axis(
                imputed[row_indices] @ precision, missing_columns, axis=1
            )
            missing_precision = precision[missing_columns[:, :, None], missing_columns[:, None, :]]
            imputed[row_indices[:, None], missing_columns] = -np.linalg.solve(
                missing_precision, observed_term[..., None]
            )[..., 0]
    return imputed


def compute_pairwise_moments(
    X: Matrix, weights: Vector | None = None
) -> tuple[Vector, Matrix, Matrix]:
    """Return the means, and the pairwise-complete covariance and correlation matrices, as in R.

    A correlation is NaN unless both items vary in two or more jointly observed rows.
    """
    if not has_nan(X):
        mean, covariance = compute_mean_and_covariance(X, weights)
        return mean, covariance, covariance_to_correlation(covariance)
    moments = Moments.from_rows(X, weights, np.nanmean(X, axis=0), pairwise=True)
    return moments.compute_mean_and_variance()[0], *moments.compute_covariance_and_correlation()


def check_item_correlations(X: Matrix, features: list[str]) -> None:
    """Raise `InvalidInputError` if an item is constant, or a pair's correlation is undefined."""
    low, high = np.fmin.reduce(X), np.fmax.reduce(X)
    has_variance = high - low > 8 * np.finfo(float).eps * abs(high)
    if constant_features := [features[j] for j in np.flatnonzero(~has_variance)]:
        raise InvalidInputError(
            f"There is no variance in {quote_names(constant_features)}, so correlations are "
            "undefined. Exclude such columns."
        )
    if has_nan(X):
        check_pairwise_correlations(compute_pairwise_moments(X)[2], features)


def check_pairwise_correlations(correlation: Matrix, features: list[str]) -> None:
    if (undefined_pairs := np.argwhere(np.isnan(correlation))).size:
        pair = quote_names([features[j] for j in undefined_pairs[0]])
        raise InvalidInputError(
            f"Too few rows have both of {pair}, or one is constant in those rows, so their "
            "correlation is undefined. Exclude one of them."
        )
