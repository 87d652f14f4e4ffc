"""Exact nearest neighbours among a fixed set of rows."""

import math

import numpy as np

from methods.numerics.arrays import Integers, Matrix, Vector, iter_chunks
from methods.numerics.compiled import THREAD_COUNT, map_in_threads
from methods.numerics.nearest_center import CHUNK_OPERATIONS

_MIN_CHUNK_ROWS, _MAX_CHUNK_ROWS = 16, 512
"""Fewer rows read the points more often; more no longer fit in the CPU cache."""


def should_use_kd_tree(points: Matrix) -> bool:
    """Return whether a k-d tree is faster than `BallCoverIndex` for `points`.

    Each extra feature doubles a k-d tree's cost, and barely affects the ball cover's. Measured on
    1,000 to 500,000 rows, they break even at 4 to 7 features, where 8^n_features = 3 * n_rows.
    """
    return points.shape[1] <= max(3, math.log(3 * len(points), 8))


def estimate_search_operations(X: Matrix, k: int, max_comparisons: float = np.inf) -> float:
    """Return an upper bound on the cost of a `k`-neighbour search, for `Limits.check_work`."""
    n_rows, n_features = X.shape
    if should_use_kd_tree(X):
        return 2e4 * k * n_rows
    return n_rows * (min(n_rows, max_comparisons) * (10 + n_features / 2) + 30 * k * k)


class NeighborIndex:
    """Euclidean k-nearest-neighbour search, by a k-d tree or, with many features, a ball cover.

    Parameters
    ----------
    points : ndarray of shape (n_points, n_features)
        The rows to search.
    max_comparisons : float, default=inf
        If finite, the ball cover's search is approximate, and visits about this many points.
    orders_ties : bool, default=False
        Whether equal distances must be ordered by index, which a k-d tree does not guarantee.
    """

    def __init__(
        self, points: Matrix, max_comparisons: float = np.inf, orders_ties: bool = False
    ) -> None:
        self._is_tree = should_use_kd_tree(points) and not orders_ties
        if self._is_tree:
            from scipy.spatial import KDTree

            self._index = KDTree(points, balanced_tree=False)
        else:
            from methods.numerics.ball_cover import BallCoverIndex

            self._index = BallCoverIndex(points)
        self._max_comparisons = max_comparisons
        self._min_chunk_rows = max(CHUNK_OPERATIONS // points.size, _MIN_CHUNK_ROWS)

    @property
    def point_order(self) -> Integers:
        """The points' indices by cell. Queries in this order share most of their memory reads."""
        return self._index.indices if self._is_tree else self._index.order

    def query(self, X: Matrix, k: int, max_distance: float = np.inf) -> tuple[Matrix, Integers]:
        """Return the distances and indices of the `k` nearest points, as `(n_rows, k)`, ascending.

        A neighbour that is beyond `max_distance`, or does not exist, has index 0 and distance inf.
        """
        bound = max_distance * (1 + 1e-9)  # The searches' bounds are exclusive.

        def search_chunk(chunk: slice) -> tuple[Matrix, Integers]:
            if self._is_tree:
                return self._index.query(X[chunk], np.arange(1, k + 1), distance_upper_bound=bound)
            return self._index.search(X[chunk], k, bound, self._max_comparisons)

        # A row's result is independent of its chunk, so the split may depend on the machine.
        chunk_rows = min(max(len(X) // THREAD_COUNT + 1, self._min_chunk_rows), _MAX_CHUNK_ROWS)
        if len(X) <= chunk_rows:
            distances, indices = search_chunk(slice(None))
        else:
            results = map_in_threads(search_chunk, iter_chunks(len(X), 1, chunk_rows))
            distances, indices = map(np.concatenate, zip(*results, strict=True))
        distances[distances > max_distance] = np.inf
        indices[np.isinf(distances)] = 0
        return distances, indices

    def query_nearest(self, X: Matrix, max_distance: float = np.inf) -> tuple[Vector, Integers]:
        distances, indices = self.query(X, 1, max_distance)
        return distances[:, 0], indices[:, 0]
