"""Combines a model's outlier statistics into one calibrated anomaly score and flag per row."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from methods.framework.estimator import Estimator, OutputArrays
from methods.framework.fit_input import FitInput
from methods.framework.fit_result import FitResult
from methods.numerics.arrays import Matrix, Spans, Vector, iter_chunks, sample_row_indices
from methods.numerics.compiled import map_in_threads
from methods.outliers.feature_ranges import FeatureRanges, compute_range_statistic
from methods.outliers.neighborhoods import (
    EXPONENT,
    MAX_CENTERS,
    Neighborhoods,
    select_reference_rows,
)
from methods.outliers.small_clusters import SmallClusterScore
from methods.outliers.thresholds import (
    DEFAULT_OUTLIER_RATE,
    MAX_CALIBRATION_ROWS,
    MIN_CALIBRATION_ROWS,
    RATES,
    calibrate_thresholds,
)
from methods.outliers.unseen_values import UnseenValueRules
from schemas.base import Notice
from schemas.errors import InvalidInputError

# Added to the score of a row with an unseen value. Any value above 1 flags it at every rate.
UNSEEN_SCORE = 2.0


@dataclass
class OutlierDetector:
    """The thresholds and shared statistics that are stored with a model.

    A row's score is its largest ratio of a statistic to its threshold; above 1 it is an outlier.
    """

    thresholds: Vector
    """Shape `(n_statistics,)`: the value that scores 1 at the default rate."""
    uncalibrated_reason: str | None = None
    """If set, rows are scored but not flagged, and this message says why."""
    thresholds_by_rate: Matrix | None = None
    """Shape `(len(RATES), n_statistics)`. None in a model from an earlier release."""
    min_rate: float = DEFAULT_OUTLIER_RATE
    """The lowest false-positive rate that the training rows can calibrate."""
    ranges: FeatureRanges | None = None
    neighborhoods: Neighborhoods | None = None
    small_clusters: SmallClusterScore | None = None
    unseen: UnseenValueRules | None = None

    def to_state(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "OutlierDetector":
        classes = {
            "ranges": FeatureRanges,
            "neighborhoods": Neighborhoods,
            "small_clusters": SmallClusterScore,
            "unseen": UnseenValueRules,
        }
        components: dict[str, Any] = {
            name: part_class(**state[name])
            for name, part_class in classes.items()
            if state.get(name)
        }
        return cls(**{**state, **components})

    def get_thresholds(self, rate: float | None) -> Vector:
        if rate is None or rate == DEFAULT_OUTLIER_RATE:
            return self.thresholds
        if self.thresholds_by_rate is None:
            raise build_refit_error("thresholds for rates other than 0.01", "outlier_rate")
        return np.array([np.interp(rate, RATES, column) for column in self.thresholds_by_rate.T])

    def list_warnings(self, rate: float | None) -> list[Notice]:
        """Return the warnings for a request that sets `outlier_rate` or `explain`."""
        if self.uncalibrated_reason:
            message = f"This model flags no rows. {self.uncalibrated_reason}"
            return [Notice(code="outliers_not_calibrated", message=message)]
        if rate is None or rate >= self.min_rate:
            return []
        message = (
            f"outlier_rate is {rate:g}, but the minimum for this model's training set is "
            f"{self.min_rate:.2g}. Expect about that fraction of inliers to be flagged, "
            "or fit on more rows."
        )
        return [Notice(code="outlier_rate_too_low", message=message)]

    def compute_statistics(
        self, estimators: Sequence[Estimator[Any]], scaled: Matrix
    ) -> tuple[Matrix, OutputArrays, list[Vector]]:
        """Return the last estimator's input and outputs, and a vector for each statistic."""
        statistics: list[Vector] = []
        outputs = {"data": scaled}
        for estimator in estimators:
            X = outputs["data"]
            outputs, estimator_statistics = estimator.predict_with_statistics(X)
            # Indexing is faster than iterating over an array.
            statistics += [estimator_statistics[:, i] for i in range(estimator_statistics.shape[1])]
        if self.small_clusters:
            statistics.append(self.small_clusters.compute_statistic(X, outputs["labels"]))
        return X, outputs, statistics

    def score_outliers(
        self, rows: Matrix, scaled: Matrix, statistics: list[Vector], thresholds: Vector
    ) -> OutputArrays:
        """Return each row's score and flag. `rows` is the input before imputation and scaling."""
        if self.ranges:
            statistics = statistics + _compute_shared(self.ranges, self.neighborhoods, scaled)
        score = np.fmax.reduce(np.array(statistics) / thresholds[:, None])
        if self.neighborhoods:
            # Undo its root below the threshold. That changes neither the ranking nor the flags.
            score = np.minimum(score, score ** (0.5 / EXPONENT))
        if self.unseen:
            score += UNSEEN_SCORE * np.logical_or.reduce(self.unseen.find_violations(rows), axis=1)
        flags = np.full(len(score), np.nan) if self.uncalibrated_reason else score > 1.0
        return {"outlier_score": score, "is_outlier": flags}


class OutlierCalibrator:
    """Collects the statistics of a sample of the training rows while a model is fitted."""

    def __init__(
        self, rows: Matrix, scaled: Matrix, categories: Spans, fit_input: FitInput
    ) -> None:
        self.rows, self.scaled, self.vectors = rows, scaled, fit_input.vectors
        self.categories = categories
        self.extremes = fit_input.data.original_extremes
        self.weights = np.ones(len(rows)) if fit_input.weights is None else fit_input.weights
        # Each row of a sample represents many rows of the source.
        self.population_weights = self.weights * (fit_input.data.total_weight / self.weights.sum())
        self.sample_indices = sample_row_indices(len(rows), MAX_CALIBRATION_ROWS)
        self.estimator_statistics: list[Matrix] = []
        self.uses_neighborhoods = False

    def add_estimator(
        self, estimator: Estimator[Any], fit_input: FitInput, result: FitResult
    ) -> None:
        """Collect the statistics of `estimator`, which was fitted on `fit_input`."""
        X = fit_input.X
        # In-sample bias is negligible after a fit on all rows of a source.
        if fit_input.data.is_sampled or result.compute_held_out_statistics is None:
            self.estimator_statistics.append(
                estimator.predict_with_statistics(X[self.sample_indices])[1]
            )
        else:
            self.estimator_statistics.append(
                result.compute_held_out_statistics(self.sample_indices)
            )
        # Neighbourhoods need complete rows, and only approximate a search of the training rows.
        capabilities = estimator.get_capabilities()
        self.uses_neighborhoods = not (
            capabilities.allows_nan or capabilities.returns_training_rows
        )

    def build_detector(self, matrix_kind: str | None) -> OutlierDetector:
        """Fit the shared statistics, and calibrate the thresholds of all statistics."""
        ranges = neighborhoods = unseen = reason = None
        parts, has_unseen_value = self.estimator_statistics, np.zeros(len(self.rows), bool)
        if matrix_kind:
            reason = f"A {matrix_kind} has no rows to calibrate on."
        else:
            ranges, neighborhoods, shared_statistics = self._fit_shared_statistics()
            parts = [*parts, shared_statistics.T]
            unseen, has_unseen_value = UnseenValueRules.fit(
                self.rows, self.population_weights, self.categories, self.vectors
            )
            if unseen and self.extremes is not None:
                unseen = unseen.drop_varying_columns(self.extremes)
            if len(self.rows) < MIN_CALIBRATION_ROWS:
                reason = f"Finding the rarest 1% takes at least {MIN_CALIBRATION_ROWS} rows."
                has_unseen_value[:] = False
        statistics = np.column_stack(parts)
        # The range statistic is in units of a radius, and is 0 for most rows.
        min_upper_quantiles = np.zeros(statistics.shape[1])
        min_upper_quantiles[-1] = ranges is not None
        # Inliers with an unseen value are always flagged, so they consume part of the rate.
        unseen_fraction = float(self.weights[has_unseen_value].sum() / self.weights.sum())
        rates = np.maximum((RATES - unseen_fraction) / (1 - unseen_fraction), RATES / 4)
        weights = self.weights[self.sample_indices]
        is_included = ~has_unseen_value[self.sample_indices]
        thresholds_by_rate = calibrate_thresholds(
            statistics[is_included], weights[is_included], rates, min_upper_quantiles
        )
        return OutlierDetector(
            thresholds_by_rate[np.searchsorted(RATES, DEFAULT_OUTLIER_RATE)],
            reason,
            thresholds_by_rate=thresholds_by_rate,
            min_rate=1 / float(weights.sum() + 1) + unseen_fraction,
            ranges=ranges,
            neighborhoods=neighborhoods,
            unseen=unseen,
        )

    def _fit_shared_statistics(self) -> tuple[FeatureRanges, Neighborhoods | None, Matrix]:
        """Also return their held-out values on the sample, of shape `(n_statistics, n_rows)`."""
        X, indices, neighborhoods = self.scaled, self.sample_indices, None
        ranges, range_rows, range_statistic = FeatureRanges.fit(X, indices, self.vectors)
        if self.uses_neighborhoods:
            reference_rows = select_reference_rows(self.weights[indices])
            reference = ranges.standardize(X[indices[reference_rows]])
            neighborhoods, neighborhood_statistic = Neighborhoods.fit(reference, reference_rows)
        statistics = np.hstack(
            map_in_threads(
                lambda chunk: _compute_shared(ranges, neighborhoods, X.take(indices[chunk], 0)),
                iter_chunks(len(indices), max(X.shape[1], MAX_CENTERS)),
            )
        )
        statistics[-1, range_rows] = range_statistic
        if neighborhoods:
            statistics[0, reference_rows] = neighborhood_statistic
        return ranges, neighborhoods, np.fmax(statistics, 0)


def _compute_shared(
    ranges: FeatureRanges, neighborhoods: Neighborhoods | None, scaled: Matrix
) -> list[Vector]:
    """Return the statistics that do not depend on the method. The range statistic is last."""
    standardized = ranges.standardize(scaled)
    statistics = [neighborhoods.compute_statistic(standardized)] if neighborhoods else []
    return [*statistics, compute_range_statistic(standardized)]


def build_refit_error(missing_state: str, option: str) -> InvalidInputError:
    """Return the error for an `option` that needs state which an older model did not store."""
    return InvalidInputError(
        f"This model needs a refit for '{option}': an earlier release fitted it, and stored no "
        f"{missing_state}. Fit it again, or omit '{option}'."
    )
