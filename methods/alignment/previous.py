"""The interface through which a fit aligns itself with the previous model.

Both models are applied to the same training rows, each through its own preprocessing. They may
therefore differ in column order, scaling and even clustering method.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from methods.alignment.matching import (
    CONGRUENCE_THRESHOLD,
    JACCARD_THRESHOLD,
    AxisInvariance,
    compute_axis_transform,
    compute_congruences,
    compute_jaccard_indices,
    find_best_permutation,
)
from methods.numerics.arrays import Integers, Mask, Matrix, Vector, sample_row_indices

Prediction = dict[str, np.ndarray]
Predictor = Callable[[Integers], Prediction]
"""Maps indices of training rows to a model's prediction for those rows."""
Scorer = Callable[[Integers], Matrix]
ForeignRowFinder = Callable[[Integers, Vector, Integers, Integers], Mask]
"""Maps indices of training rows, their weights, new labels and previous labels to a mask."""
FeatureLoadings = dict[str, Vector]
"""Each feature's coordinates on a model's axes, such as its loadings."""

# The sample on which two models are compared. More rows give more reliable matches, but a slower
# refit.
MAX_SAMPLE_ROWS = 2_000
MIN_ROWS_PER_CLUSTER = 20
# Two models' outlier scores for one distant row can differ by this factor, even if both were
# trained on such rows.
OUTLIER_SCORE_TOLERANCE = 1.5
# The rows that the previous model labels for a warm start: the larger of these two. With fewer, the
# start is farther from the previous solution.
WARM_START_ROWS, WARM_START_ROWS_PER_CLUSTER = 20_000, 50


@dataclass
class PreviousModel:
    """The model that a refit is aligned with.

    An estimator calls `reorder` or `compute_axis_transform` before it builds its summary.
    """

    n_outputs: int
    """The number of its clusters or axes."""
    weights: Vector
    """The sample weights of the new training rows, shape (n_samples,)."""
    predict: Predictor
    predict_rescaled: Predictor
    """Like `predict`, but with the model's scaler refitted on the new table."""
    loadings: FeatureLoadings
    """Axes are compared by these loadings or, if there are none, by the rows' scores."""
    find_foreign_rows: ForeignRowFinder | None = None
    """None if the model has no profiles to compare the rows with."""
    estimator: object = None
    """Its fitted estimator."""
    reduction: "PreviousModel | None" = None
    """Its `reduce` step, if the new model's can start from it."""
    units_changed: bool = False

    def __post_init__(self) -> None:
        self.row_indices = sample_row_indices(len(self.weights), MAX_SAMPLE_ROWS)
        self._weights = self.weights[self.row_indices]
        self._cached_prediction: Prediction = {}

    def predict_initial_labels(self) -> Integers:
        """Return the previous model's partition of the training rows, shape (n_samples,).

        Noise and unsampled rows have label -1.
        """
        n_rows = max(WARM_START_ROWS, WARM_START_ROWS_PER_CLUSTER * self.n_outputs)
        rows = sample_row_indices(len(self.weights), n_rows)
        labels = np.full(len(self.weights), -1)
        labels[rows] = self.predict_for_warm_start(rows)["labels"]
        return labels

    def predict_for_warm_start(self, rows: Integers) -> Prediction:
        """Like `predict`, but rescaled if nearly all rows are outliers: the units may differ."""
        prediction = self.predict(rows)
        if np.quantile(prediction["outlier_score"], 0.1) > 1:
            return self.predict_rescaled(rows)
        return prediction

    def reorder(self, order: Integers, labels: Integers) -> Integers:
        """Return the index of the new cluster for each output label, shape (n_clusters,).

        `labels` covers all training rows. Unmatched clusters keep their relative position in
        `order`, the order of a fit without a previous model.
        """
        self._draw_stratified_sample(labels, len(order))
        similarities = self.compute_jaccard_indices(labels[self.row_indices], len(order))
        return order[find_best_permutation(similarities[order], JACCARD_THRESHOLD)]

    def compute_axis_transform(
        self, invariance: AxisInvariance, loadings: FeatureLoadings, get_scores: Scorer
    ) -> Matrix:
        """Return the orthogonal matrix by which to right-multiply the new scores."""
        return compute_axis_transform(*self._get_axes(loadings, get_scores, invariance), invariance)

    def compute_jaccard_indices(
        self, labels: Integers, n_clusters: int, outlier_scores: Vector | None = None
    ) -> Matrix:
        """Return the Jaccard indices, shape (n_clusters, n_outputs).

        `labels` and `outlier_scores` are the new model's, for `row_indices`. The scores are
        available only after the fit has finished.
        """

        def compare_with(old: Prediction, is_foreign: Mask | bool = False) -> Matrix:
            novelty = old["outlier_score"]
            if outlier_scores is not None:
                # A row is not novel if both models score it high, or if the previous model scores
                # nearly all rows high.
                reference_scores = np.maximum(outlier_scores, np.quantile(novelty, 0.25))
                novelty = novelty / np.maximum(OUTLIER_SCORE_TOLERANCE * reference_scores, 1)
            old_labels = np.where(is_foreign, -1, old["labels"])
            return compute_jaccard_indices(
                labels, old_labels, (n_clusters, self.n_outputs), self._weights, novelty
            )

        old = self._get_prediction(lambda old: compare_with(old) > JACCARD_THRESHOLD)
        if self.units_changed or not self.find_foreign_rows:
            return compare_with(old)
        return compare_with(
            old, self.find_foreign_rows(self.row_indices, self._weights, labels, old["labels"])
        )

    def compute_congruences(self, loadings: FeatureLoadings, get_scores: Scorer) -> Matrix:
        """Return Tucker's congruence of each new axis with each previous one."""
        return compute_congruences(*self._get_axes(loadings, get_scores, "none"))

    def _get_axes(
        self, loadings: FeatureLoadings, get_scores: Scorer, invariance: AxisInvariance
    ) -> tuple[Matrix, Matrix]:
        """Return the new and the previous axes, as columns over the same features or rows."""
        if self.loadings:
            common_features = [feature for feature in loadings if feature in self.loadings]
            new = _stack_loadings(loadings, common_features)
            return new, _stack_loadings(self.loadings, common_features)
        new = self._center_and_weight(get_scores(self.row_indices))

        def find_matches(predicted: Prediction) -> np.ndarray:
            old = self._center_and_weight(predicted["data"])
            aligned = new @ compute_axis_transform(new, old, invariance)
            return abs(compute_congruences(aligned, old)) > CONGRUENCE_THRESHOLD

        return new, self._center_and_weight(self._get_prediction(find_matches)["data"])

    def _get_prediction(self, find_matches: Callable[[Prediction], np.ndarray]) -> Prediction:
        """Return the previous model's cached prediction for `row_indices`.

        If fewer than half of the clusters or axes match, but all do after the scaler is refitted,
        return the rescaled prediction and set `units_changed`.
        """

        def compute_matched_fraction(predicted: Prediction) -> float:
            is_match = find_matches(predicted)
            return float(is_match.any(axis=1).sum() / min(is_match.shape))

        if not self._cached_prediction:
            self._cached_prediction = self.predict(self.row_indices)
            if compute_matched_fraction(self._cached_prediction) < 0.5:
                rescaled = self.predict_rescaled(self.row_indices)
                if compute_matched_fraction(rescaled) >= 1:
                    self._cached_prediction, self.units_changed = rescaled, True
        return self._cached_prediction

    def _draw_stratified_sample(self, labels: Integers, n_clusters: int) -> None:
        """Sample every cluster, however small, and apply inverse-probability weights."""
        sizes = np.bincount(labels + 1)[labels + 1]
        rows_per_cluster = max(MAX_SAMPLE_ROWS / n_clusters, MIN_ROWS_PER_CLUSTER)
        probabilities = np.minimum(rows_per_cluster / sizes, 1)
        is_sampled = np.random.default_rng(0).random(len(labels)) < probabilities
        self.row_indices = np.flatnonzero(is_sampled)
        self._weights = self.weights[self.row_indices] / probabilities[self.row_indices]

    def _center_and_weight(self, scores: Matrix) -> Matrix:
        mean = np.average(scores, axis=0, weights=self._weights)
        return (scores - mean) * np.sqrt(self._weights)[:, None]


def _stack_loadings(loadings: FeatureLoadings, features: list[str]) -> Matrix:
    n_axes = len(next(iter(loadings.values())))
    return np.reshape([loadings[feature] for feature in features], (-1, n_axes))
