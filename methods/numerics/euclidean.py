"""Euclidean distances that stay accurate far from the origin."""

from collections.abc import Callable
from functools import cache

import numpy as np

from methods.numerics.arrays import Matrix, Vector

# Up to this many multiplications, direct differences are faster than a matrix product.
MAX_DIRECT_OPERATIONS = 100_000
# A squared distance below this fraction of |x|² has lost too many digits to cancellation.
CANCELLATION_RATIO = 1e-5


def compute_squared_distances(A: Matrix, B: Matrix) -> Matrix:
    """Return squared distances of shape `(len(A), len(B))`, accurate to about ten digits."""
    if A.size * len(B) <= MAX_DIRECT_OPERATIONS or A.shape[1] <= 4:
        return _compute_from_differences(A, B)
    return EuclideanDistances(B, origin=min(A, B, key=len).mean(axis=0)).compute_squared(A)


class EuclideanDistances:
    """Distances to fixed points, as |x|² - 2xy + |y|² in one matrix product.

    That formula cancels for close pairs, which are recomputed from differences.
    """

    def __init__(self, points: Matrix, origin: Vector | None = None) -> None:
        if origin is None:
            # The median, because one outlier would shift the mean and reduce every pair's
            # precision.
            origin = np.median(points[:: 1 + len(points) // 100], axis=0)
        self.points, self.origin = points, origin
        self.terms = self._augment(points)

    def compute_squared(self, X: Matrix) -> Matrix:
        """Return squared distances of shape `(n_rows, n_points)`; exactly 0 for equal rows."""
        terms = self._augment(X)
        squared_norms = terms[:, -1:].copy()
        terms[:, :-2] *= -2
        terms[:, -2:] = terms[:, :-3:-1]
        squared_distances = terms @ self.terms.T
        inexact = np.flatnonzero(squared_distances <= CANCELLATION_RATIO * squared_norms)
        if len(inexact) * X.shape[1] > 4 * squared_distances.size:
            return _compute_from_differences(X, self.points)
        row, point = np.divmod(inexact, len(self.points))
        squared_distances[row, point] = np.square(X[row] - self.points[point]).sum(axis=1)
        return squared_distances

    def __call__(self, X: Matrix) -> Matrix:
        squared_distances = self.compute_squared(X)
        return np.sqrt(squared_distances, out=squared_distances)

    def _augment(self, X: Matrix) -> Matrix:
        """Return the columns `[X - origin, 1, |X - origin|²]`."""
        terms = np.empty((len(X), X.shape[1] + 2))
        centred = np.subtract(X, self.origin, out=terms[:, :-2])
        terms[:, -2], terms[:, -1] = 1, np.einsum("ij,ij->i", centred, centred)
        return terms


def choose_origin(centers: Matrix) -> Vector:
    """Return zero, or a centre if |x|² - 2xy + |y|² would lose half its digits without a shift."""
    return centers[0] * (np.abs(centers[0]) > 1e4 * np.ptp(centers, axis=0).max())


def _compute_from_differences(A: Matrix, B: Matrix) -> Matrix:
    return _import_cdist()(A, B, "sqeuclidean")


@cache
def _import_cdist() -> Callable[[Matrix, Matrix, str], Matrix]:
    """scipy is slow to import, and an import statement in each call slows a single row."""
    from scipy.spatial.distance import cdist

    return cdist
