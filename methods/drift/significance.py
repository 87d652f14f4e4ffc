"""Two-sample tests on histograms. A small training sample limits their power.

The p-values are used far in the tail, where a chi-squared test on few rows is inaccurate. Bins are
therefore compared in 2 x 2 tables, with a Bonferroni correction of the smallest p-value.
"""

from dataclasses import dataclass

import numpy as np

from methods.numerics.arrays import Matrix, Vector
from methods.numerics.histogram import Histogram, divide_or_zero

FALSE_ALARM_RATE = 0.02
"""The family-wise error rate per batch. It is below the documented 5%, because every batch is
compared with the same training sample."""
MIN_PSI = 0.05
"""The minimum effect size, whatever the p-value: a shift of about 0.23 standard deviations."""
# Above this kurtosis of the scores, a few rows dominate the mean, and it is far from normal.
_MAX_KURTOSIS = 2.5
_SECOND_BIN_INDICATOR = np.array([0.0, 1.0])


@dataclass
class DriftTestResult:
    """The p-value and population stability index of each compared pair of histograms."""

    p_value: Vector
    psi: Vector

    def has_drifted(self, n_tests: int) -> np.ndarray:
        """Return whether each change is significant among `n_tests` tests and reaches `MIN_PSI`."""
        return (self.p_value * n_tests <= FALSE_ALARM_RATE) & (self.psi >= MIN_PSI)


def compare_numeric(reference: Histogram, current: Histogram) -> DriftTestResult:
    """Test for a change in location, in scale, at each bin edge, and in the missing rate.

    The histograms have ordered bins, followed by one bin for missing values. The tests at the edges
    compare the cumulative distributions, in place of a Kolmogorov-Smirnov test.
    """
    observed = reference[..., :-1], current[..., :-1]
    pooled = _pool_proportions(*observed)
    ranks = pooled.cumsum(axis=-1) - pooled / 2
    edge_p_values = _compute_proportion_p_value(
        *(_apply_max_bin_weight(histogram).split_at_each_edge() for histogram in observed)
    )
    missing_p_value = _compute_proportion_p_value(
        *(histogram.split_one_vs_rest()[..., -1, :] for histogram in (reference, current))
    )
    p_values = [
        _compute_mean_score_p_value(*observed, ranks),  # Mann and Whitney (1947)
        _compute_mean_score_p_value(*observed, abs(ranks - 0.5)),  # Ansari and Bradley (1960)
        _apply_bonferroni(edge_p_values, np.count_nonzero(pooled, axis=-1)),
        missing_p_value,
    ]
    return DriftTestResult(
        _apply_bonferroni(np.stack(p_values, axis=-1), len(p_values)),
        compute_psi(reference, current),
    )


def compare_categorical(reference: Histogram, current: Histogram) -> DriftTestResult:
    """Test each category's proportion against the rest."""
    p_values = _compute_proportion_p_value(
        reference.split_one_vs_rest(), current.split_one_vs_rest()
    )
    n_categories = np.count_nonzero(reference.weight_sums + current.weight_sums, axis=-1)
    p_value = _apply_bonferroni(p_values, n_categories)
    return DriftTestResult(p_value, compute_psi(reference, current))


def compute_increase_p_value(proportion: float, n_rows: float, current: Histogram) -> Vector:
    """Return the p-value for the second of two bins exceeding `proportion`, or 1 if it does not.

    `proportion` is treated as an estimate from `n_rows` rows.
    """
    counts = n_rows * np.array([1 - proportion, proportion])
    return np.where(
        current.proportions[..., 1] > proportion,
        _compute_proportion_p_value(Histogram(counts, counts), current),
        1,
    )


def compute_psi(reference: Histogram, current: Histogram) -> Vector:
    """Return the population stability index, Σ (q - p) log(q / p), with a pseudocount of 0.5."""
    n_effective = np.minimum(reference.compute_effective_size(), current.compute_effective_size())
    smoothing = 0.5 / n_effective.clip(1)[..., None]
    p, q = reference.proportions + smoothing, current.proportions + smoothing
    return ((q - p) * np.log(q / p)).sum(axis=-1)


def _compute_proportion_p_value(reference: Histogram, current: Histogram) -> Vector:
    """Approximate the two-sided Fisher's exact test on two bins by the signed root statistic.

    The likelihood ratio with Yates' correction is accurate for small and fractional counts.
    """
    from scipy.special import kl_div, ndtr

    reference_counts, current_counts = (
        histogram.proportions * histogram.compute_effective_size(_SECOND_BIN_INDICATOR)[..., None]
        for histogram in (reference, current)
    )
    table = np.stack(np.broadcast_arrays(reference_counts, current_counts), axis=-2)
    margins = table.sum(axis=-1, keepdims=True) * table.sum(axis=-2, keepdims=True)
    expected = divide_or_zero(margins, table.sum(axis=(-1, -2), keepdims=True))
    table = table - np.clip(table - expected, -0.5, 0.5)
    return 2 * ndtr(-np.sqrt(2 * kl_div(table, expected).sum(axis=(-1, -2)).clip(0)))


def _compute_mean_score_p_value(reference: Histogram, current: Histogram, scores: Matrix) -> Vector:
    """Return the p-value of a z-test that the bin `scores` have the same mean in both samples."""
    from scipy.special import ndtr

    pooled = _pool_proportions(reference, current)
    centered = scores - (pooled * scores).sum(axis=-1, keepdims=True)
    variance, fourth_moment = ((pooled * centered**power).sum(axis=-1) for power in (2, 4))
    m, n = reference.compute_effective_size(scores), current.compute_effective_size(scores)
    difference = ((current.proportions - reference.proportions) * centered).sum(axis=-1)
    z = np.sqrt(divide_or_zero(difference**2 * m * n, variance * (m + n)))
    return np.where(
        (fourth_moment < _MAX_KURTOSIS * variance**2) & (variance > 1e-12), 2 * ndtr(-z), 1
    )


def _apply_max_bin_weight(histogram: Histogram) -> Histogram:
    """Give all bins the largest per-bin row weight: outer bins are too small to estimate theirs."""
    row_weights = divide_or_zero(histogram.squared_weight_sums, histogram.weight_sums)
    max_weight = row_weights.max(-1, keepdims=True)
    return Histogram(histogram.weight_sums, histogram.weight_sums * max_weight)


def _pool_proportions(reference: Histogram, current: Histogram) -> Matrix:
    counts = reference.proportions * reference.compute_effective_size()[..., None]
    counts += current.proportions * current.compute_effective_size()[..., None]
    return divide_or_zero(counts, counts.sum(axis=-1, keepdims=True))


def _apply_bonferroni(p_values: Matrix, n_tests: np.ndarray | int) -> Vector:
    return np.minimum(p_values.min(axis=-1) * np.maximum(n_tests, 1), 1)
