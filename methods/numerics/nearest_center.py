"""Nearest-centre search: the index of each row's closest centre, and the squared distance to it."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from methods.numerics.arrays import Integers, Matrix, Vector, iter_chunks
from methods.numerics.compiled import map_in_threads
from methods.numerics.euclidean import CANCELLATION_RATIO, compute_squared_distances

# The multiplications that justify a task on another thread.
CHUNK_OPERATIONS = 2**24
# With fewer rows, reading the centres dominates the time of the matrix product.
MIN_CHUNK_ROWS = 1024
# Bounds the distance matrix of the numpy search, so that it stays in the CPU cache.
MAX_CHUNK_CELLS = 2**17
# Above either limit, the compiled search is several times as fast as a full distance matrix.
MAX_DIRECT_CENTERS, MAX_DIRECT_CELLS = 100, 2**13


class Assignment(NamedTuple):
    """Each row's nearest centre. Both arrays have shape `(n_rows,)`."""

    labels: Integers
    squared_distances: Vector


def find_nearest_centers(
    X: Matrix, centers: Matrix, excluded: Integers | None = None
) -> Assignment:
    """Assign the rows of `X` from the full distance matrix. See `NearestCenterSearch.query`."""
    squared_distances = compute_squared_distances(centers, X)
    if excluded is not None:
        _exclude_centers(squared_distances.T, excluded)
    return Assignment(squared_distances.argmin(axis=0), np.minimum.reduce(squared_distances))


class NearestCenterSearch:
    """Repeated searches among fixed centres, in numpy: it never loads numba."""

    def __init__(self, centers: Matrix, origin: Vector | None = None) -> None:
        """The closer `origin` is to most rows, the fewer need the slow, exact fallback."""
        self.centers, self._origin = centers, origin
        self._is_direct = _should_search_directly(centers)
        self._max_chunk_rows = max(1, MAX_CHUNK_CELLS // max(centers.shape))

    @cached_property
    def origin(self) -> Vector:
        return estimate_median(self.centers) if self._origin is None else self._origin

    def query(self, X: Matrix, excluded: Integers | None = None) -> Assignment:
        """Return each row's nearest centre, accurate however far the data is from zero.

        Row `i` ignores the centre `excluded[i]`, unless that is -1.
        """
        if len(X) > self._max_chunk_rows:
            parts = [
                self.query(X[chunk], None if excluded is None else excluded[chunk])
                for chunk in iter_chunks(len(X), 1, self._max_chunk_rows)
            ]
            return Assignment(*map(np.concatenate, zip(*parts, strict=True)))
        if self._is_direct:
            return find_nearest_centers(X, self.centers, excluded)
        return self._query_by_product(X, excluded)

    def query_two_nearest(
        self, X: Matrix, row_indices: Integers | None = None
    ) -> tuple[Integers, Vector, Vector]:
        """Return the labels of `X[row_indices]`, and the squared distances to two nearest centres.

        A subclass may return a tight lower bound for the second distance.
        """
        rows = X if row_indices is None else X[row_indices]
        squared_distances = compute_squared_distances(self.centers, rows)
        nearest = squared_distances.argmin(axis=0), np.arange(len(rows))
        first, squared_distances[nearest] = squared_distances[nearest], np.inf
        return nearest[0], first, np.minimum.reduce(squared_distances)

    def _query_by_product(self, X: Matrix, excluded: Integers | None) -> Assignment:
        """Rank the centres by |c|² - 2xc, and compute only the best one's distance exactly."""
        coefficients, squared_norms, cancellation_limits = self._product_terms
        scores = (X - self.origin) @ coefficients
        scores += squared_norms
        if excluded is not None:
            _exclude_centers(scores, excluded)
        labels = scores.argmin(axis=1)
        residuals = X - self.centers.take(labels, axis=0)
        squared_distances = np.vecdot(residuals, residuals)
        is_inexact = squared_distances < cancellation_limits[labels]
        # No centre can be closer than one at distance 0.
        if np.count_nonzero(squared_distances[is_inexact]):
            rows = np.flatnonzero(is_inexact & (squared_distances > 0))
            labels[rows], squared_distances[rows] = find_nearest_centers(
                X[rows], self.centers, None if excluded is None else excluded[rows]
            )
        return Assignment(labels, squared_distances)

    @cached_property
    def _product_terms(self) -> tuple[Matrix, Vector, Vector]:
        offsets = self.centers - self.origin
        squared_norms = np.vecdot(offsets, offsets)
        return -2 * offsets.T, squared_norms, CANCELLATION_RATIO * squared_norms


class CompiledNearestCenterSearch(NearestCenterSearch):
    """The same search in a numba kernel, on threads, for many rows or many centres."""

    def __init__(self, centers: Matrix, origin: Vector | None = None) -> None:
        super().__init__(centers, origin)
        offsets = centers - self.origin
        squared_norms = np.vecdot(offsets, offsets)
        self._scale = float(squared_norms.max()) ** 0.5 or 1.0
        self._terms = np.empty((len(centers), centers.shape[1] + 1), np.float32)
        np.multiply(offsets, -2 / self._scale, out=self._terms[:, :-1])
        self._terms[:, -1] = squared_norms / self._scale**2

    def query(self, X: Matrix, excluded: Integers | None = None) -> Assignment:
        if excluded is not None:  # The kernel has no exclusions.
            return super().query(X, excluded)
        return Assignment(*self.query_two_nearest(X)[:2])

    def query_two_nearest(
        self, X: Matrix, row_indices: Integers | None = None
    ) -> tuple[Integers, Vector, Vector]:
        from methods.numerics.nearest_center_kernels import find_two_nearest

        indices = np.arange(len(X)) if row_indices is None else row_indices
        arguments = self.centers, self.origin, self._scale, self._terms
        parts = map_in_threads(
            lambda chunk: find_two_nearest(X, indices[chunk], *arguments),
            split_into_chunks(len(indices), *self.centers.shape) or [slice(0)],
        )
        if len(parts) == 1:
            return parts[0]
        labels, first, second = map(np.concatenate, zip(*parts, strict=True))
        return labels, first, second


def build_fastest_search(centers: Matrix) -> NearestCenterSearch:
    """Return the compiled search, unless `centers` is too small to justify loading numba."""
    if _should_search_directly(centers):
        return NearestCenterSearch(centers)
    return CompiledNearestCenterSearch(centers)


def estimate_median(X: Matrix) -> Vector:
    """Return the column medians of at most 16 rows: an origin that one outlier cannot move."""
    sample = np.sort(X[:: 1 + len(X) // 16], axis=0)
    return sample[len(sample) // 2].astype(float)


def compute_assigned_squared_distances(X: Matrix, centers: Matrix, labels: Integers) -> Vector:
    """Return the squared distance from each `X[i]` to `centers[labels[i]]`."""
    from methods.numerics.nearest_center_kernels import fill_squared_distances

    output = np.empty(len(X))
    map_in_threads(
        lambda chunk: fill_squared_distances(X[chunk], centers, labels[chunk], output[chunk]),
        iter_chunks(len(X), X.shape[1], cells=2**20),
    )
    return output


def count_assignment_operations(n_rows: int, n_centers: int, n_features: int) -> int:
    """Return the cost of comparing every row with every centre."""
    return n_rows * n_centers * (n_features + 8)


def split_into_chunks(n_rows: int, n_centers: int, n_features: int) -> list[slice]:
    """Return row slices that are each one thread's task in the compiled search."""
    row_operations = count_assignment_operations(1, n_centers + 8, n_features)
    return list(iter_chunks(n_rows, 1, max(CHUNK_OPERATIONS // row_operations, MIN_CHUNK_ROWS)))


def _should_search_directly(centers: Matrix) -> bool:
    return len(centers) <= MAX_DIRECT_CENTERS and centers.size <= MAX_DIRECT_CELLS


def _exclude_centers(scores: Matrix, excluded: Integers) -> None:
    rows = np.flatnonzero(excluded >= 0)
    scores[rows, excluded[rows]] = np.inf
