"""Novelty score: a row's distance to its nearest neighbour in a sample of the training rows.

It serves methods whose output cannot reveal outliers: a bounded kernel or an embedding maps even an
infinitely distant row to an ordinary position. It also detects rows between clusters.
"""

from functools import cached_property

import numpy as np

from methods.framework.estimator import Estimator, OutputArrays, ParamsT
from methods.numerics.arrays import Integers, Matrix, Spans, Vector, iter_chunks, sample_row_indices
from methods.numerics.compiled import map_in_threads
from methods.numerics.moments import compute_mean_and_variance, is_constant, pool_vector_variances
from methods.numerics.nearest_center import NearestCenterSearch
from methods.outliers.thresholds import MIN_VARIANCE_FRACTION

# More reference rows resolve smaller empty regions, but slow prediction and enlarge the model.
MAX_REFERENCE_ROWS = 500
# In standard deviations. A smaller distance is rounding error on a duplicate of a reference row.
DUPLICATE_TOLERANCE = 1e-5


class NoveltyEstimator(Estimator[ParamsT]):
    """Base class that adds the novelty score. `fit_validated` must call `fit_novelty`."""

    novelty_: dict[str, np.ndarray]
    """The features' `mean` and `scale`, and the standardised `reference_rows`."""

    def fit_novelty(self, X: Matrix, vectors: Spans, seed: int) -> None:
        mean, variances = compute_mean_and_variance(X)
        variances = pool_vector_variances(variances, vectors)
        scale = np.sqrt(np.where(is_constant(mean, variances), variances.mean() or 1, variances))
        self._reference_indices = sample_row_indices(len(X), MAX_REFERENCE_ROWS, seed)
        self.novelty_ = {"mean": mean, "scale": scale}
        self.novelty_["reference_rows"] = self._standardize(X[self._reference_indices])

    def predict_with_statistics(self, X: Matrix) -> tuple[OutputArrays, Matrix]:
        squared_distances = self._search.query(self._standardize(X)).squared_distances
        return {"data": self.transform_array(X)}, _to_statistic(squared_distances)

    def compute_held_out_statistics(self, X: Matrix, row_indices: Integers) -> Matrix:
        """Return leave-one-out scores: each row is excluded as a neighbour and from the scale."""
        squared_distances, n_rows = np.empty(len(row_indices)), len(X)
        self_indices = np.full(n_rows, -1)
        self_indices[self._reference_indices] = np.arange(len(self._reference_indices))

        def score_chunk(chunk: slice) -> None:
            standardized = self._standardize(X[row_indices[chunk]])
            labels = self._search.query(
                standardized, excluded=self_indices[row_indices[chunk]]
            ).labels
            residuals = standardized - self._search.centers[labels]
            variances = (1 - np.square(standardized) / (n_rows - 1)) * (n_rows / (n_rows - 1))
            squared_distances[chunk] = np.vecdot(
                residuals, residuals / variances.clip(min=MIN_VARIANCE_FRACTION)
            )

        map_in_threads(score_chunk, iter_chunks(len(row_indices), X.shape[1], cells=2**17))
        return _to_statistic(squared_distances)

    def _standardize(self, X: Matrix) -> Matrix:
        return (X - self.novelty_["mean"]) / self.novelty_["scale"]

    @cached_property
    def _search(self) -> NearestCenterSearch:
        reference_rows = self.novelty_["reference_rows"]
        return NearestCenterSearch(reference_rows, origin=np.zeros(reference_rows.shape[1]))


def _to_statistic(squared_distances: Vector) -> Matrix:
    return np.sqrt(np.where(squared_distances < DUPLICATE_TOLERANCE**2, 0, squared_distances))[
        :, None
    ]
