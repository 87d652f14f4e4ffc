"""The parameters of a latent class model, and its M-step."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from methods.latent_class.levels import Level
from methods.mixture.observations import Basis
from methods.numerics.arrays import Integers, Matrix, Vector

SMOOTHING_ROWS = 1.0
"""The prior that keeps an initialisation, or the outlier statistic, from excluding a level."""
MAX_LOG_LIKELIHOOD_LOSS = 0.01
"""The final prior only keeps probabilities positive. It costs about this much per class."""


@dataclass
class LatentClasses:
    """The parameters. Leading axes index the runs of EM."""

    weights: Matrix
    """Shape (..., n_clusters)."""
    probabilities: Matrix
    """Shape (..., n_clusters, n_levels)."""

    def compute_coefficients(self, basis: Basis) -> Matrix:
        return np.log(np.concatenate([self.weights[..., None], self.probabilities], axis=-1))


@dataclass
class CategoricalModel:
    """Features that are categorical, and independent within a class."""

    level_counts: Integers
    """The number of levels of each feature."""
    prior_probabilities: Vector
    """Shape (n_levels,)."""
    prior_rows: float
    """The number of rows with `prior_probabilities` that the M-step adds to each class."""

    @classmethod
    def from_levels(cls, levels: list[Level], level_totals: Vector) -> "CategoricalModel":
        """Return the maximum-likelihood model. `level_totals` is the weight of each level."""
        counts = np.array([*Counter(level.feature for level in levels).values()])
        model = cls(counts, level_totals, MAX_LOG_LIKELIHOOD_LOSS / len(counts))
        return replace(model, prior_probabilities=model.normalize_by_feature(level_totals + 1))

    @cached_property
    def smoothed(self) -> "CategoricalModel":
        return replace(self, prior_rows=SMOOTHING_ROWS)

    def count_parameters(self, k: int) -> int:
        return k - 1 + k * int((self.level_counts - 1).sum())

    def normalize_by_feature(self, counts: Matrix) -> Matrix:
        return counts / self._reduce_by_feature(np.add, counts)

    def run_m_step(self, stats: Matrix) -> LatentClasses:
        """Estimate each feature's probabilities from the rows in which it is observed."""
        sizes = stats[..., 0] + self.prior_rows
        counts = stats[..., 1:] + self.prior_rows * self.prior_probabilities
        return LatentClasses(
            sizes / sizes.sum(axis=-1, keepdims=True), self.normalize_by_feature(counts)
        )

    def estimate_relative_probabilities(self, stats: Matrix) -> LatentClasses:
        """Return smoothed parameters, as ratios to the largest class and to each class's modes."""
        classes = self.smoothed.run_m_step(stats)
        return LatentClasses(
            classes.weights / classes.weights.max(axis=-1, keepdims=True),
            classes.probabilities / self._reduce_by_feature(np.maximum, classes.probabilities),
        )

    def _reduce_by_feature(self, function: np.ufunc, values: Matrix) -> Matrix:
        """Reduce the levels of each feature, and broadcast the result to the shape of `values`."""
        reduced = function.reduceat(values, self._first_levels, axis=-1)
        return reduced.repeat(self.level_counts, axis=-1)

    @cached_property
    def _first_levels(self) -> Integers:
        return self.level_counts.cumsum() - self.level_counts
