"""Exact nearest neighbours among sparse rows."""

import numpy as np

from methods.numerics.arrays import Integers, Matrix, iter_chunks
from methods.numerics.sparse import SparseMatrix, compute_squared_norms, get_row_width, to_sparse

_RELATIVE_TOLERANCE = 1e-11
"""Above the rounding error of |x|² - 2xy + |y|², relative to |x|² + |y|²."""
_CHUNK_CELLS = 2**20


class SparseNeighborIndex:
    """A sparse product selects the candidates, whose distances are computed from differences."""

    def __init__(self, points: SparseMatrix) -> None:
        self._points, self._columns = points, points.T.tocsr()
        self._squared_norms = compute_squared_norms(points)

    def query(self, X: Matrix, k: int) -> tuple[Matrix, Integers]:
        """As `NeighborIndex.query` with `orders_ties`. `X` may be dense."""
        distances, indices = np.empty((len(X), k)), np.empty((len(X), k), np.int64)
        for chunk in iter_chunks(len(X), len(self._points), _CHUNK_CELLS):
            queries = to_sparse(X[chunk])
            rows, points = self._find_candidates(queries, k)
            squared_distances = np.empty(len(rows))
            pair_width = get_row_width(queries) + get_row_width(self._points)
            for pairs in iter_chunks(len(rows), pair_width, _CHUNK_CELLS):
                differences = queries[rows[pairs]] - self._points[points[pairs]]
                squared_distances[pairs] = compute_squared_norms(differences)
            order = np.lexsort((points, squared_distances, rows))
            nearest = order[np.searchsorted(rows, np.arange(len(queries)))[:, None] + np.arange(k)]
            distances[chunk], indices[chunk] = np.sqrt(squared_distances[nearest]), points[nearest]
        return distances, indices

    def _find_candidates(self, X: SparseMatrix, k: int) -> tuple[Integers, Integers]:
        """Return each row with the points that may be among its `k` nearest, sorted by row."""
        norm_sums = compute_squared_norms(X)[:, None] + self._squared_norms
        estimates, errors = (
            norm_sums - 2 * (X @ self._columns).toarray(),
            _RELATIVE_TOLERANCE * norm_sums,
        )
        limits = np.partition(estimates + errors, k - 1, axis=1)[:, k - 1 : k]
        rows, points = np.nonzero(~(estimates - errors > limits))  # An overflow keeps the pair.
        return rows, points
