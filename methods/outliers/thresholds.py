"""Calibration of the outlier thresholds to a false-positive rate, `outlier_rate`.

The nearest equivalent in scikit-learn is `contamination`.
"""

import numpy as np

from methods.numerics.arrays import Matrix, Vector

DEFAULT_OUTLIER_RATE = 0.01
RATES = np.concatenate([np.arange(2, 20) / 2000, np.arange(2, 41) / 200])
"""A model stores thresholds for these. Changing them makes a new stored format."""
MIN_CALIBRATION_ROWS = 100
# At the lowest rate, ten of this many rows exceed the threshold.
MAX_CALIBRATION_ROWS = 10_000
# Bounds the leave-one-out variance, so that a column which varies in only one row cannot make the
# threshold unreachable.
MIN_VARIANCE_FRACTION = 0.2
# Equal rows must get the same flag, although their statistics differ in the last digits.
_RELATIVE_TOLERANCE = 1e-9


def calibrate_thresholds(
    statistics: Matrix, weights: Vector, rates: Vector, min_upper_quantiles: Vector
) -> Matrix:
    """Return thresholds of shape `(n_rates, n_statistics)` for `statistics`, one column each.

    Each threshold is `median + q * scale`. The scale is the distance from the statistic's median to
    its 95th percentile, or to `min_upper_quantiles` if that is larger. `q` is a quantile of each
    row's largest standardised statistic, so only one extreme quantile is estimated for any number
    of statistics, and the most extreme rows are the ones flagged.
    """
    tail_probabilities = np.concatenate([[0.5, 0.05, 0], rates])
    columns = np.ascontiguousarray(statistics.T)
    quantiles = np.column_stack(
        [_compute_upper_quantiles(tail_probabilities, column, weights) for column in columns]
    )
    median, upper, maximum, marginal_thresholds = *quantiles[:3], quantiles[3:]
    min_threshold = _RELATIVE_TOLERANCE * np.maximum(
        upper[min_upper_quantiles == 0].max() or maximum.max() or 1, min_upper_quantiles
    )
    upper = np.maximum(upper, min_upper_quantiles)
    # A statistic with few distinct values may have a 95th percentile equal to its median.
    scale = np.maximum(
        np.where(upper - median > _RELATIVE_TOLERANCE * upper, upper, maximum) - median,
        min_threshold,
    )
    scale = np.where(
        min_upper_quantiles > 0, np.maximum(upper - median, min_upper_quantiles / 2), scale
    )
    excess = ((columns - median[:, None]) / scale[:, None]).max(axis=0)
    tail_probabilities = np.array([rates, rates + 2 / (weights.sum() + 1)])
    joint_quantile, robust_quantile = _compute_upper_quantiles(tail_probabilities, excess, weights)[
        ..., None
    ]
    # In a small table, one or two gross errors must not set the thresholds.
    offsets = np.minimum(joint_quantile, 2 * np.maximum(robust_quantile, 1)) * scale
    # One heavy-tailed statistic must not raise the thresholds of the others.
    offsets = np.minimum(offsets, 2 * np.maximum(marginal_thresholds - median, scale))
    return np.maximum((median + offsets) * (1 + _RELATIVE_TOLERANCE), min_threshold)


def _compute_upper_quantiles(tail_probabilities: Vector, values: Vector, weights: Vector) -> Vector:
    """A new row exceeds the r-th largest of n `values` with probability r / (n + 1)."""
    if (weights == weights[0]).all():  # `sort` is several times as fast as `argsort`.
        values = -np.sort(-values)
    else:
        order = np.argsort(-values)
        values, weights = values[order], weights[order]
    return np.interp(tail_probabilities, np.cumsum(weights) / (weights.sum() + 1), values)
