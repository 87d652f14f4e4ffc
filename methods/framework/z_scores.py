"""Validation of rows sent to a model that was fitted on a correlation matrix.

Such a model has no means or standard deviations, so it cannot standardize rows. The thresholds are
judgements: lower ones reject extreme z-scores, and higher ones accept more raw values.
"""

import numpy as np

from methods.numerics.arrays import Matrix
from schemas.errors import InvalidInputError

MIN_BATCH_ROWS = 20
"""A smaller batch may consist of extreme rows that the caller selected."""
MAX_MEDIAN_IN_ROW, MAX_MEDIAN_IN_BATCH, MAX_MEDIAN_IN_COLUMN = 6, 3, 100
"""Of absolute values. By Chebyshev's inequality, at most 1/k² of any z-scores exceed k."""
MIN_INTEGER_FRACTION, MIN_INTEGER_COUNT = 0.9, 10
"""Rounded z-scores may be integers, but not this fraction of a batch or this many in a row."""


def check_z_scores(X: Matrix) -> None:
    """Raise `InvalidInputError` if the rows of `X` are not z-scores. `X` may contain NaN."""
    if evidence := _find_raw_responses(X) or _find_large_values(X):
        raise InvalidInputError(
            f"{evidence}, but the model was fitted on a correlation matrix and takes z-scores. "
            "Send (value - mean) / standard deviation, with those of the sample behind the matrix, "
            "or fit on the raw rows without 'n_samples'."
        )


def _find_raw_responses(X: Matrix) -> str | None:
    """Describe the first row that is mostly positive integers and has no negative value."""
    is_integer, value_counts = np.round(X) == X, (~np.isnan(X)).sum(axis=1)
    response_counts = (is_integer & (X > 0)).sum(axis=1)
    is_raw = (2 * response_counts > value_counts) & ~(X < 0).any(axis=1)
    if len(X) < MIN_BATCH_ROWS:  # A few rows of only 0 and 1 are plausible z-scores.
        is_raw &= (X > 1).any(axis=1)
    if is_integer.sum() < MIN_INTEGER_FRACTION * value_counts.sum():
        is_raw &= (response_counts >= MIN_INTEGER_COUNT) & (X > 1).any(axis=1)
    if not is_raw.any():
        return None
    return f"Row {is_raw.argmax() + 1:,} holds positive integers, as raw answers do"


def _find_large_values(X: Matrix) -> str | None:
    """Describe column medians that are too large. A few extreme rows do not affect them."""
    magnitudes = abs(X[:, ~np.isnan(X).all(axis=0)])
    if not magnitudes.size:
        return None
    medians = np.nanmedian(magnitudes, axis=0)
    max_median = MAX_MEDIAN_IN_ROW if len(X) < MIN_BATCH_ROWS else MAX_MEDIAN_IN_BATCH
    if np.median(medians) <= max_median and medians.max() <= MAX_MEDIAN_IN_COLUMN:
        return None
    return f"The features' median absolute values reach {medians.max():.3g}"
