"""The density outlier statistic: a row's distance to the nearest tenth of the training rows.

A method's own distance misses anomalies that pulled a component or a centre towards themselves.
Fewer than a tenth of the rows cannot hide each other from this one. It is the distance to measure,
approximated from a few dozen neighbourhoods (Brécheteau and Levrard, 2020): the mean squared
distance to a set of rows is the squared distance to their mean, plus their variance.

All rows here are the output of `FeatureRanges.standardize`.
"""

from dataclasses import dataclass

import numpy as np

from methods.numerics.arrays import Integers, Matrix, Vector

# On labelled tables, 0.03 and 0.2 both ranked worse (benchmarks/outlier_ranking.py).
NEIGHBOR_FRACTION = 0.1
# More of either ranks little better, and slows every fit. More centres also slow prediction.
MAX_CENTERS, MAX_REFERENCE_ROWS = 32, 1024
# No row can be recovered from the centres: each averages many, and there are far fewer than rows.
MIN_NEIGHBORS, MIN_ROWS_PER_CENTER = 10, 4
# The largest weights are clipped to this many equal ones, so that no row dominates a centre.
N_CLIPPED_WEIGHTS = 50
# Of the mean squared distance. A small one brings the statistic close to its threshold, so among
# unflagged rows it usually exceeds the method's own statistics, which rank worse.
EXPONENT = 0.125
# In squared radii. It hides the rounding error in a neighbourhood of equal rows.
MIN_VARIANCE = 1e-4


@dataclass
class Neighborhoods:
    """The mean squared distance of `x` to each is `x² @ feature_weights + slopes @ x + offsets`."""

    feature_weights: Vector
    slopes: Matrix
    """Shape `(n_centers, n_features)`: `-2 * centers * feature_weights`."""
    offsets: Matrix
    """Shape `(n_centers, 1)`: the mean squared norm of each neighbourhood's rows."""

    @classmethod
    def fit(cls, reference: Matrix, row_ids: Integers) -> tuple["Neighborhoods", Vector]:
        """Fit on the rows of `select_reference_rows`, which are in random order.

        Also return their leave-one-out statistic. A repeated row has the same entry in `row_ids`.
        """
        n_rows, is_complete = len(reference), ~np.isnan(reference).any(axis=1)
        reference = np.where(np.isnan(reference), 0, reference)
        n_neighbors = min(max(int(NEIGHBOR_FRACTION * n_rows), MIN_NEIGHBORS), n_rows)
        n_centers = min(max((n_rows - MIN_NEIGHBORS) // MIN_ROWS_PER_CENTER, 1), MAX_CENTERS)
        # The unit is the geometric mean of a column's radius and its full range, so that a
        # heavy-tailed column does not decide the ranking.
        feature_weights = 1 / np.maximum(np.ptp(reference, axis=0), 1)
        weighted = reference * feature_weights
        squared_norms = np.vecdot(weighted, reference)
        to_seeds = squared_norms - 2 * weighted[:n_centers] @ reference.T
        neighbors = np.argpartition(to_seeds, n_neighbors - 1)[:, :n_neighbors]
        membership = np.zeros((n_centers, n_rows))
        membership[np.arange(n_centers)[:, None], neighbors] = 1 / n_neighbors
        slopes = -2 * (membership @ weighted)
        offsets = membership @ squared_norms[:, None] + MIN_VARIANCE

        # A member's distance to itself is 0, and a seed has chosen its own neighbours.
        held_out = slopes @ reference.T + offsets + squared_norms
        held_out /= 1 - np.minimum(membership, 0.5)
        if n_centers > 1:
            is_seed = row_ids[:n_centers, None] == row_ids
            held_out[is_seed & ~is_seed.all(axis=0)] = np.inf
        statistic = np.where(is_complete, held_out.min(axis=0) ** EXPONENT, np.nan)
        return cls(feature_weights, slopes, offsets), statistic

    def compute_statistic(self, standardized: Matrix) -> Vector:
        """Return the statistic of each row; NaN for a row with a missing value."""
        terms = self.slopes.dot(standardized.T)
        terms += self.offsets
        squared_norms = np.square(standardized).dot(self.feature_weights)
        return (squared_norms + np.minimum.reduce(terms)) ** EXPONENT


def select_reference_rows(weights: Vector) -> Integers:
    """Return shuffled row indices, in which each row occurs in proportion to its weight."""
    rng, n_selected = np.random.default_rng(0), min(len(weights), MAX_REFERENCE_ROWS)
    order = rng.permutation(len(weights))
    max_weight = np.sort(weights[weights > 0])[-N_CLIPPED_WEIGHTS:][0]
    totals = np.cumsum(np.minimum(weights[order], max_weight))
    positions = (rng.permutation(n_selected) + 0.5) * (totals[-1] / n_selected)
    return order[np.searchsorted(totals, positions)]
