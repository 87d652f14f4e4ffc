"""The directed k-nearest-neighbour graph of the training rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from methods.framework.progress import ProgressCallback
from methods.numerics.arrays import Matrix, iter_chunks
from methods.numerics.compiled import map_in_threads
from methods.numerics.neighbors import NeighborIndex


def build_neighbor_graph(
    X: Matrix,
    k: int,
    max_comparisons: float,
    compute_weights: Callable[[Matrix], np.ndarray],
    progress: ProgressCallback,
) -> Any:
    """Return a float32 CSR matrix with an edge from each distinct row to its `k` nearest others.

    `compute_weights` maps ascending distances, shape (n_rows, k), to the edges' weights.
    """
    from scipy.sparse import csr_array

    n = len(X)
    neighbors = NeighborIndex(X, max_comparisons)
    weights, neighbor_indices = np.empty((n, k), np.float32), np.empty((n, k), np.int32)
    for chunk in iter_chunks(n, 1, 2**14):
        progress("finding neighbours", 0.3 * chunk.start / n)
        rows = neighbors.point_order[chunk]
        distances, nearest = neighbors.query(X[rows], k + 1)
        blocks = (distances[block, 1:] for block in iter_chunks(len(distances), k))
        weights[rows] = np.vstack(map_in_threads(compute_weights, blocks))
        neighbor_indices[rows] = nearest[:, 1:]
    row_starts = np.arange(n + 1, dtype=np.int32) * k
    return csr_array((weights.ravel(), neighbor_indices.ravel(), row_starts), (n, n))
