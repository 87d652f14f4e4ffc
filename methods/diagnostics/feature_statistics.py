"""Missing-value patterns and descriptive statistics of the features, before preprocessing."""

from itertools import compress

import numpy as np

from methods.framework.weights import resolve_weights
from methods.numerics.arrays import Matrix, Vector, iter_chunks
from methods.numerics.moments import is_constant
from methods.preprocessing.feature_schema import FeatureSchema
from methods.preprocessing.training_table import TrainingTable
from schemas.base import Notice
from schemas.diagnosis import FeatureStatistics, MissingPattern, MissingValues
from schemas.errors import format_list_option, quote_names

MAX_PATTERNS = 20
# An exponential distribution has skewness 2. Above it, a few large values dominate the variance.
SKEWNESS_THRESHOLD = 2
# Pixels, item responses and small counts can be as skewed, but have no long tail for a logarithm to
# compress. The feature's maximum must exceed this value.
LONG_TAIL_THRESHOLD = 20
_STATISTIC_NAMES = "mean", "std", "min", "max", "skewness"


def count_missing(X: Matrix, features: list[str]) -> MissingValues:
    """Count the NaNs of `X` per feature and per row pattern."""
    is_missing = np.isnan(X)
    incomplete_masks = is_missing[is_missing.any(axis=1)]
    packed = np.packbits(incomplete_masks, axis=1)
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first_indices, counts = np.unique(keys, return_index=True, return_counts=True)
    patterns = [
        MissingPattern(
            features=[features[j] for j in np.flatnonzero(incomplete_masks[first_indices[index]])],
            n_rows=int(counts[index]),
        )
        for index in np.argsort(-counts, kind="stable")[:MAX_PATTERNS]
    ]
    if n_complete := len(X) - len(incomplete_masks):
        patterns.insert(0, MissingPattern(features=[], n_rows=n_complete))
    return MissingValues(
        per_feature=dict(zip(features, incomplete_masks.sum(axis=0).tolist(), strict=True)),
        n_incomplete_rows=len(incomplete_masks),
        patterns=sorted(patterns, key=lambda pattern: -pattern.n_rows)[:MAX_PATTERNS],
        n_patterns=len(counts) + bool(n_complete),
    )


def describe_features(training: TrainingTable) -> dict[str, FeatureStatistics]:
    """Return the weighted statistics of each feature that has observed values."""
    X, features, weights = training.matrix, training.schema.output_names, training.weights
    has_weight = np.full(len(X), True) if weights is None else weights > 0
    are_counts = False
    if weights is not None and has_weight.any():
        resolved = resolve_weights(weights[has_weight], X[has_weight], training.weight_kind)
        are_counts = resolved.kind == "counts"
    statistics = {}
    # Eight float64 columns share a cache line, so copy at least eight at a time.
    for chunk in iter_chunks(len(features), 1, cells=max(8, 2**17 // len(X))):
        columns = X[:, chunk].T.copy()
        is_observed = has_weight & ~np.isnan(columns)
        cell_weights = is_observed * (1.0 if weights is None else np.where(has_weight, weights, 0))
        sample_sizes = cell_weights.sum(axis=1) if are_counts else is_observed.sum(axis=1)
        has_values = sample_sizes > 0
        chunk_statistics = _compute_statistics(
            columns[has_values], cell_weights[has_values], sample_sizes[has_values]
        )
        for feature, values in zip(
            compress(features[chunk], has_values), chunk_statistics.T.tolist(), strict=True
        ):
            statistics[feature] = FeatureStatistics(
                **dict(zip(_STATISTIC_NAMES, values, strict=True))
            )
    return statistics


def _compute_statistics(columns: Matrix, cell_weights: Matrix, sample_sizes: Vector) -> Matrix:
    """Return the statistics in `_STATISTIC_NAMES`, with shape (5, n_features).

    `columns` and `cell_weights` have shape (n_features, n_samples). Cells of weight 0 are ignored.
    """
    normalized_weights = cell_weights / cell_weights.sum(axis=1, keepdims=True)
    is_observed = cell_weights > 0
    minima = columns.min(axis=1, where=is_observed, initial=np.inf)
    maxima = columns.max(axis=1, where=is_observed, initial=-np.inf)
    centered = np.where(is_observed, columns - minima[:, None], 0)
    centered -= (mean_offsets := np.vecdot(normalized_weights, centered))[:, None]
    means, variances = minima + mean_offsets, np.vecdot(normalized_weights * centered, centered)
    centered /= np.where(is_constant(means, variances), np.inf, variances**0.5)[:, None]
    stds = np.sqrt(variances * sample_sizes / np.maximum(sample_sizes - 1, 1))
    return np.array(
        [means, stds, minima, maxima, np.vecdot(normalized_weights * centered, centered * centered)]
    )


def find_skewed_features(
    statistics: dict[str, FeatureStatistics], schema: FeatureSchema
) -> list[str]:
    """Return the non-negative features with a long right tail that are not log-transformed."""
    return [
        name
        for name in schema.features
        if (stats := statistics.get(name))
        and name not in schema.log_features
        and stats.skewness > SKEWNESS_THRESHOLD
        and stats.min >= 0
        and stats.max > LONG_TAIL_THRESHOLD
    ]


def list_skewness_warnings(
    statistics: dict[str, FeatureStatistics], schema: FeatureSchema
) -> list[Notice]:
    if not (skewed := find_skewed_features(statistics, schema)):
        return []
    log_features = [*schema.log_features, *skewed]
    logs_all_features = len(log_features) == len(schema.features)
    option = "log=true" if logs_all_features else f"log={format_list_option(log_features)}"
    message = (
        f"{quote_names(skewed, max_count=5)}: skewed, so that a few large values would dominate "
        "the fit. "
        + (
            f"Take logarithms with {option}."
            if logs_all_features or len(log_features) <= 20
            else "List them in 'log'."
        )
    )
    return [Notice(code="skewed_features", message=message)]
