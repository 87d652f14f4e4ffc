"""The outlier statistic of rows in very small clusters, in models of stored formats 1 and 2.

No fit creates it: `Neighborhoods` detects such rows, whatever their cluster.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from methods.numerics.arrays import Integers, Mask, Matrix, Vector
from methods.numerics.nearest_center import NearestCenterSearch


@dataclass
class SmallClusterScore:
    """`max(min_j ||(x - centers[j]) * scale|| - margin, 0)` for a row `x` in a small cluster."""

    is_small: Mask
    """Shape `(n_clusters + 1,)`, indexed by label. The last entry is for noise (label -1)."""
    centers: Matrix
    """The means of the other clusters."""
    scale: Vector | float
    """The inverse of the 95th percentile of their rows' distances to the nearest of `centers`."""
    margin: float = 1.0

    def compute_statistic(self, X: Matrix, labels: Integers) -> Vector:
        """Return the score of each row of `X`, which is 0 outside the small clusters."""
        statistic, in_small_cluster = np.zeros(len(X)), self.is_small[labels]
        if np.count_nonzero(in_small_cluster):
            scaled = np.multiply(X[in_small_cluster], self.scale, dtype=float)
            distances = np.sqrt(self._search.query(scaled).squared_distances)
            statistic[in_small_cluster] = np.maximum(distances - self.margin, 0)
        return statistic

    @cached_property
    def _search(self) -> NearestCenterSearch:
        return NearestCenterSearch(self.centers * self.scale)
