"""Explains an outlier score by the contribution of each input feature.

A feature contributes if its value is extreme or unseen, and by the reduction in the squared score
that changing it alone achieves (reconstruction-based contribution; Alcala and Qin, 2009). That
reduction comes from finite differences, so it works for any method, and through a dimensionality
reduction. The score of a model of categories is a step function, so there the feature is omitted.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from methods.framework.estimator import Estimator
from methods.numerics.arrays import Integers, Matrix, Vector, iter_chunks
from methods.outliers.detector import UNSEEN_SCORE, OutlierDetector, build_refit_error
from schemas.limits import Limits

MAX_REASONS = 5
MIN_RATIO_TO_LARGEST = 0.1
# In radii: small enough to keep the same centre or neighbour, and far above rounding error.
FINITE_DIFFERENCE_STEP = 0.01
# In a wider table, only each row's most extreme columns are perturbed.
MAX_PERTURBED_COLUMNS = 512
CHUNK_CELLS = 2**17


@dataclass
class OutlierExplainer:
    """Computes `outlier_reasons` for one request, and counts its cost against `limits`."""

    detector: OutlierDetector
    estimators: Sequence[Estimator[Any]]
    spans: dict[str, slice]
    """Each feature's slice of the encoded columns."""
    categories: Collection[str]
    vectors: Collection[str]
    thresholds: Vector
    limits: Limits
    evaluated_cells: int = 0

    def __post_init__(self) -> None:
        if self.detector.uncalibrated_reason:  # It flags no row.
            return
        if self.detector.ranges is None:
            raise build_refit_error("feature ranges", "explain")
        self.ranges, self.features = self.detector.ranges, list(self.spans)
        self.starts = np.array([span.start for span in self.spans.values()])
        # There is one perturbation per column, but only one for all the columns of a vector.
        is_perturbable = np.ones(len(self.ranges.center), bool)
        for span in (self.spans[name] for name in self.vectors):
            is_perturbable[span.start + 1 : span.stop] = False
        self.perturbable_columns = np.flatnonzero(is_perturbable)

    def explain_outliers(self, rows: Matrix, scaled: Matrix, flags: np.ndarray) -> np.ndarray:
        """Return an object array: a list of reasons for each flagged row, and None for the others.

        `rows` is the input before imputation and scaling; `scaled` is the first estimator's input.
        """
        reasons = np.full(len(rows), None)
        if (flagged := np.flatnonzero(flags == 1)).size:
            contributions = self._compute_contributions(rows[flagged], scaled[flagged])
            by_feature = np.maximum.reduceat(contributions, self.starts, axis=1)
            reasons[flagged] = np.fromiter(
                map(partial(select_reasons, self.features), by_feature), object
            )
        return reasons

    def _compute_contributions(self, rows: Matrix, scaled: Matrix) -> Matrix:
        """Return the contributions to the squared score, of shape `(n_rows, n_columns)`."""
        deviations = np.nan_to_num(abs(self.ranges.standardize(scaled)))
        range_scores = (deviations - 1) / self.thresholds[-1]
        contributions = np.where(range_scores > 1, range_scores**2, 0)
        scores = self._compute_squared_scores(scaled)
        max_scores = scores.max(axis=0)
        searched = np.flatnonzero((max_scores > 1) & (max_scores > contributions.max(axis=1)))
        terms = self.estimators[0].compute_outlier_deviations(scaled[searched])
        if terms is not None:
            sums = np.add.reduceat(terms, self.starts, axis=1)
            fractions = np.square(sums / sums.sum(axis=1, keepdims=True))
            contributions[searched[:, None], self.starts] += max_scores[searched, None] * fractions
            searched = searched[:0]
        n_columns = scaled.shape[1]
        n_perturbed = min(len(self.perturbable_columns), MAX_PERTURBED_COLUMNS)
        self.evaluated_cells += 2 * len(searched) * n_perturbed * n_columns
        self.limits.check("max_cells", self.evaluated_cells, "cells to explain", "Send fewer rows")
        for chunk in iter_chunks(len(searched), n_perturbed * n_columns, CHUNK_CELLS):
            indices = searched[chunk]
            columns = self.perturbable_columns[
                np.argsort(-deviations[indices][:, self.perturbable_columns])[:, :n_perturbed]
            ]
            contributions[indices[:, None], columns] += (
                self._compute_omission_reductions(scaled[indices], max_scores[indices], columns)
                if self.estimators[0].capabilities.models_categories
                else self._estimate_score_reductions(
                    rows[indices], scaled[indices], scores[:, indices], columns
                )
            )
        if unseen := self.detector.unseen:
            unseen_contribution = np.maximum(contributions.max(axis=1), UNSEEN_SCORE**2)[:, None]
            contributions[:, unseen.column_indices] += (
                unseen.find_violations(rows) * unseen_contribution
            )
        # In a low-density region no single feature may lower the score; use the deviations then.
        return np.where(
            contributions.any(axis=1, keepdims=True), contributions, deviations**2 + 1e-12
        )

    def _compute_squared_scores(self, scaled: Matrix) -> Matrix:
        """Return `(statistic / threshold)²`, of shape `(n_statistics, n_rows)`."""
        chunks = (scaled[chunk] for chunk in iter_chunks(*scaled.shape))
        statistics = np.hstack(
            [np.vstack(self.detector.compute_statistics(self.estimators, X)[2]) for X in chunks]
        )
        if neighborhoods := self.detector.neighborhoods:
            statistic = neighborhoods.compute_statistic(self.ranges.standardize(scaled))
            statistics = np.vstack([statistics, np.fmax(statistic, 0)])
        return np.square(statistics / self.thresholds[:-1, None])

    def _compute_omission_reductions(
        self, scaled: Matrix, max_scores: Vector, columns: Integers
    ) -> Matrix:
        """Return how far the largest squared score falls if each column's feature is missing."""
        feature_indices = np.searchsorted(self.starts, np.arange(scaled.shape[1]), side="right")
        is_omitted = feature_indices[columns][..., None] == feature_indices
        perturbed = np.where(is_omitted, np.nan, scaled[:, None]).reshape(-1, scaled.shape[1])
        scores = self._compute_squared_scores(perturbed).max(axis=0).reshape(columns.shape)
        return (max_scores[:, None] - scores).clip(min=0)

    def _estimate_score_reductions(
        self, rows: Matrix, scaled: Matrix, scores: Matrix, columns: Integers
    ) -> Matrix:
        """Estimate by a quadratic fit how far each column can lower the largest squared score."""
        current, statistic_indices = scores.max(axis=0)[:, None], scores.argmax(axis=0)
        forward, backward = np.empty((2, *columns.shape))
        for chunk in iter_chunks(columns.shape[1], scaled.size, CHUNK_CELLS):
            directions = self._build_directions(rows, scaled, columns[:, chunk])
            for output, step in (
                (forward, FINITE_DIFFERENCE_STEP),
                (backward, -FINITE_DIFFERENCE_STEP),
            ):
                perturbed = scaled[:, None] + step * directions
                perturbed_scores = self._compute_squared_scores(
                    perturbed.reshape(-1, scaled.shape[1])
                )
                perturbed_scores = perturbed_scores.reshape(len(scores), len(rows), -1)
                output[:, chunk] = perturbed_scores[statistic_indices, np.arange(len(rows))]
        # Use the smaller slope: a jump to another cluster on one side is not due to the feature.
        slope = np.minimum(abs(forward - current), abs(backward - current)) / FINITE_DIFFERENCE_STEP
        curvature = ((forward + backward - 2 * current) / FINITE_DIFFERENCE_STEP**2).clip(min=1e-12)
        # Bound the shift: a weak feature could lower the score only by becoming extreme itself.
        max_shift = 1 + np.take_along_axis(abs(self.ranges.standardize(scaled)), columns, axis=1)
        shift = np.minimum(slope / curvature, max_shift)
        return np.minimum(np.nan_to_num(shift * (slope - shift * curvature / 2)), current)

    def _build_directions(self, rows: Matrix, scaled: Matrix, columns: Integers) -> np.ndarray:
        """Return the perturbations, of shape `(n_rows, n_perturbed, n_columns)`.

        A numeric feature shifts by its radius, a categorical one towards another category, and a
        vector towards the median vector.
        """
        radius, spans = self.ranges.radius, self.spans
        directions = np.where(columns[..., None] == np.arange(len(radius)), radius, 0)
        for span in (spans[name] for name in self.categories):
            row, perturbation = np.nonzero((span.start <= columns) & (columns < span.stop))
            directions[row, perturbation, span] -= (rows[row, span] == 1) * radius[span]
        for span in (spans[name] for name in self.vectors):
            row, perturbation = np.nonzero(columns == span.start)
            directions[row, perturbation, span] = self.ranges.center[span] - scaled[row, span]
        return directions


def select_reasons(features: list[str], contributions: Vector) -> list[dict[str, Any]]:
    fractions = contributions / contributions.sum()
    order = np.argsort(-fractions, kind="stable")[:MAX_REASONS]
    return [
        {"feature": features[index], "share": float(fractions[index])}
        for index in order
        if fractions[index] >= MIN_RATIO_TO_LARGEST * fractions[order[0]]
    ]
