"""Full-batch local search: from initial centres to a local optimum of the inertia."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from methods.kmeans.hartigan import (
    KERNELS,
    ROUNDING_TOLERANCE,
    run_hartigan,
    seed_centers,
    to_columns,
)
from methods.kmeans.lloyd import run_accelerated_lloyd
from methods.kmeans.partition import BoundedPartition
from methods.numerics.arrays import Integers, Matrix, Vector
from methods.numerics.compiled import Item, Result, map_in_threads
from methods.numerics.nearest_center import count_assignment_operations, estimate_median
from methods.numerics.weighted_rows import WeightedRows

# The fraction of the inertia that an iteration must gain.
SEARCH_TOLERANCE = 1e-4
# Above this cost per iteration, Lloyd's algorithm with bounds is faster than Hartigan's method.
MAX_HARTIGAN_OPERATIONS = 2_000_000
# Below this cost per iteration, a fit is shorter than its transfer to another thread.
MIN_THREADED_OPERATIONS = 50_000


class Solution(NamedTuple):
    centers: Matrix
    labels: Integers
    inertia: float


class LocalSearch:
    """Repeated searches on one table, which is converted for the kernels once."""

    def __init__(self, rows: WeightedRows, origin: Vector | None = None) -> None:
        """`origin` must be central to the rows, so that sums relative to it are accurate."""
        self.rows = WeightedRows(np.ascontiguousarray(rows.X, float), np.array(rows.weights, float))
        self._origin = estimate_median(rows.X) if origin is None else origin
        self._columns = to_columns(self.rows.X - self._origin)

    def run(self, centers: Matrix) -> Solution:
        """Optimise `centers` to `SEARCH_TOLERANCE`."""
        return self._optimize(self._to_offsets(centers))

    def run_start(self, uniforms: Matrix) -> Solution:
        """Run the search from k-means++. `uniforms` is one of `sample_seeding_uniforms`."""
        return self._optimize(seed_centers(self._columns, self.rows.weights, uniforms))

    def run_transfers(self, centers: Matrix, max_transfers: int) -> Solution:
        """Optimise `centers` until no row gains by moving, or `max_transfers` have moved singly."""
        return self._run_hartigan(self._to_offsets(centers), 0.0, max_transfers)

    def _optimize(self, offsets: Matrix) -> Solution:
        if count_operations(self.rows.X, len(offsets)) <= MAX_HARTIGAN_OPERATIONS:
            return self._run_hartigan(offsets, SEARCH_TOLERANCE, 0)
        partition = BoundedPartition(self.rows, self._to_centers(offsets), self._origin)
        run_accelerated_lloyd(partition, SEARCH_TOLERANCE)
        partition.update_distances()
        return Solution(partition.centers, partition.labels, partition.inertia)

    def _run_hartigan(self, offsets: Matrix, tolerance: float, max_transfers: int) -> Solution:
        offsets, labels, inertia = run_hartigan(
            self._columns, self.rows.weights, offsets, tolerance, max_transfers
        )
        return Solution(self._to_centers(offsets), labels, inertia)

    def _to_offsets(self, centers: Matrix) -> Matrix:
        return to_columns(centers - self._origin).T.copy()

    def _to_centers(self, offsets: Matrix) -> Matrix:
        return offsets[:, : len(self._origin)] + self._origin


def select_better(best: Solution, candidate: Solution) -> Solution:
    """Return the solution of lower inertia; `best`, if they differ only by rounding."""
    return candidate if candidate.inertia < (1 - ROUNDING_TOLERANCE) * best.inertia else best


def map_fits(
    fit: Callable[[Item], Result], items: Iterable[Item], X: Matrix, k: int
) -> Iterable[Result]:
    """Map `fit` over `items`; on threads, if `k` clusters of `X` take long enough to fit."""
    is_threaded = KERNELS.is_compiled and count_operations(X, k) >= MIN_THREADED_OPERATIONS
    return map_in_threads(fit, items) if is_threaded else map(fit, items)


def count_operations(X: Matrix, k: int) -> int:
    return count_assignment_operations(len(X), k, X.shape[1])
