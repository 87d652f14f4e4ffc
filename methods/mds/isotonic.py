"""Disparities for non-metric MDS, by isotonic regression (Kruskal, 1964)."""

import numpy as np

from methods.numerics.arrays import Integers, Matrix, Vector
from schemas.methods.mds import Ties

# Dissimilarities with a smaller relative difference are tied: they differ by rounding error.
_TIE_TOLERANCE = 1e-10
_BIN_COUNT = 2048
"""Rank bins of `fit_binned`. More preserve the order better, and slow each iteration."""
_KNOT_COUNT = 256
"""Knots of the stored curve. More approximate the regression better, and enlarge the model."""


class DisparityRegression:
    """Isotonic regression of distances on dissimilarities, normalised to a mean square of 1.

    The normalisation prevents the embedding from collapsing to a point (de Leeuw, 1977). All
    pairwise vectors are in condensed order.
    """

    def __init__(self, dissimilarities: Vector, ties: Ties) -> None:
        self.order = np.argsort(dissimilarities)
        self.sorted_dissimilarities = dissimilarities[self.order]
        starts_tie_block = (
            np.diff(self.sorted_dissimilarities, prepend=-np.inf)
            > _TIE_TOLERANCE * self.sorted_dissimilarities
        )
        self.tie_starts = np.flatnonzero(starts_tie_block)
        self.ties = ties
        self.bins = self._assign_bins(self._select_bin_starts(_BIN_COUNT))

    def fit_exact(self, distances: Vector) -> Vector:
        """Return the normalised disparities for `distances`."""
        from scipy.optimize import isotonic_regression

        order, ordered_distances = self.order, distances[self.order]
        sizes = np.diff(self.tie_starts, append=len(order))
        if self.ties == "secondary":
            means = np.add.reduceat(ordered_distances, self.tie_starts) / sizes
            fitted = np.repeat(isotonic_regression(means, weights=sizes).x, sizes)
        else:
            if len(sizes) < len(order):
                # Tied pairs may take any order, and the order of their distances fits best.
                block_indices = np.repeat(np.arange(len(sizes)), sizes)
                tie_order = np.argsort(
                    block_indices + ordered_distances / (2 * ordered_distances.max())
                )
                order, ordered_distances = order[tie_order], ordered_distances[tie_order]
            fitted = isotonic_regression(ordered_distances).x
        disparities = np.empty_like(fitted)
        disparities[order] = fitted / np.sqrt(np.square(fitted).mean())
        return disparities

    def fit_binned(self, distances: Vector) -> Vector:
        """Approximate `fit_exact` by binning adjacent ranks, to avoid sorting and scattering."""
        from scipy.optimize import isotonic_regression

        bin_indices, sizes = self.bins
        fitted = isotonic_regression(np.bincount(bin_indices, distances) / sizes, weights=sizes).x
        return (fitted / np.sqrt(np.average(fitted**2, weights=sizes))).take(bin_indices)

    def compute_scaled_disparities(self, embedding: Matrix) -> tuple[Vector, float]:
        """Return the disparities of `embedding`, and Kruskal's stress-1.

        The disparities are scaled as at the SMACOF optimum, where the normalised stress equals
        stress-1.
        """
        from scipy.spatial.distance import pdist

        distances = pdist(embedding)
        disparities = self.fit_exact(distances)
        squared_norm = np.einsum("i,i", distances, distances)
        inner_product = np.einsum("i,i", distances, disparities)
        disparities *= squared_norm / inner_product
        return disparities, np.sqrt(
            max(0, 1 - inner_product / squared_norm * inner_product / len(disparities))
        )

    def build_curve(self, disparities: Vector) -> Matrix:
        """Return mean dissimilarities and disparities per bin, of shape (2, n_knots)."""
        bin_starts = self._select_bin_starts(_KNOT_COUNT)
        sizes = np.diff(bin_starts, append=len(disparities))
        sums = [
            np.add.reduceat(values, bin_starts)
            for values in (self.sorted_dissimilarities, disparities[self.order])
        ]
        return np.array(sums) / sizes

    def _select_bin_starts(self, bin_count: int) -> Integers:
        """Return the start ranks of bins that are narrow in rank and value, and split no tie."""
        if len(self.tie_starts) <= bin_count:
            return self.tie_starts
        values = np.linspace(
            self.sorted_dissimilarities[0], self.sorted_dissimilarities[-1], bin_count
        )
        boundaries = [
            np.linspace(0, len(self.order), bin_count),
            np.searchsorted(self.sorted_dissimilarities, values),
        ]
        block_indices = np.searchsorted(
            self.tie_starts, np.concatenate(boundaries).astype(int), side="right"
        )
        return self.tie_starts[np.unique(block_indices) - 1]

    def _assign_bins(self, bin_starts: Integers) -> tuple[Integers, Integers]:
        """Return the bin index of each pair, and the size of each bin."""
        sizes = np.diff(bin_starts, append=len(self.order))
        bin_indices = np.empty_like(self.order)
        bin_indices[self.order] = np.repeat(np.arange(len(bin_starts)), sizes)
        return bin_indices, sizes


def interpolate_disparities(curve: Matrix, dissimilarities: Matrix) -> Matrix:
    """Return disparities for new `dissimilarities`, extrapolated proportionally past `curve`."""
    knots, disparities = curve
    return np.interp(dissimilarities, knots, disparities) * np.maximum(
        dissimilarities / knots[-1], 1
    )
