"""Out-of-sample embedding for t-SNE and UMAP.

A new row minimises its attraction to its nearest training rows, sum p log(1 + |y - y_j|²). The
heavy-tailed kernel puts the minimum inside one cluster, not between two. Repulsion is omitted: it
needs the full embedding at every step, and does not change which cluster that is.
"""

import numpy as np

from methods.numerics.arrays import Integers, Matrix, iter_chunks
from methods.numerics.compiled import map_in_threads
from methods.numerics.euclidean import EuclideanDistances
from methods.numerics.neighbors import NeighborIndex

_NEIGHBOR_COUNT = 15
_BANDWIDTH_NEIGHBOR_COUNT = 5
"""These neighbours get most of the weight. More would bias a row towards its cluster's centre."""
_ITERATION_COUNT = 10
"""Fixed, so that a row's result does not depend on the other rows of a request."""


def embed_out_of_sample(
    X: Matrix, neighbors: NeighborIndex, training_rows: Matrix, embedding: Matrix
) -> Matrix:
    """Return coordinates for `X`. `neighbors` indexes `training_rows`, embedded at `embedding`."""
    k = min(_NEIGHBOR_COUNT, len(training_rows))
    distances, neighbor_indices = neighbors.query(X, k + 1)
    tied_rows = np.flatnonzero(distances[:, -1] <= distances[:, -2] * (1 + 1e-6))
    squared_distances, neighbor_indices = np.square(distances[:, :k]), neighbor_indices[:, :k]
    if len(tied_rows):
        euclidean = EuclideanDistances(training_rows)
        chunks = (
            tied_rows[chunk]
            for chunk in iter_chunks(len(tied_rows), len(training_rows), cells=2**20)
        )
        neighbor_indices[tied_rows] = np.vstack(
            map_in_threads(
                lambda chunk: _select_nearest(euclidean.compute_squared(X[chunk]), k), chunks
            )
        )
    return np.vstack(
        map_in_threads(
            lambda chunk: _minimize_attraction(
                squared_distances[chunk], embedding[neighbor_indices[chunk]]
            ),
            iter_chunks(len(X), 64),
        )
    )


def _select_nearest(squared_distances: Matrix, k: int) -> Integers:
    """Return the `k` nearest indices of rows with a tie at rank `k`.

    The results of stored models depend on how the tie is broken.
    """
    # float32 removes the rounding error that varies with the batch size, so ties break identically.
    normalized = (squared_distances / squared_distances.max(axis=1, keepdims=True)).astype(
        np.float32
    )
    neighbor_indices = np.argpartition(normalized, k - 1)[:, :k]
    return np.take_along_axis(
        neighbor_indices,
        np.take_along_axis(normalized, neighbor_indices, 1).argsort(kind="stable"),
        1,
    )


def _minimize_attraction(squared_distances: Matrix, neighbor_embedding: Matrix) -> Matrix:
    """Return each row's coordinates, by iteratively reweighted means of its neighbours.

    `squared_distances` has shape (n_samples, k) and ascending rows. `neighbor_embedding` has shape
    (n_samples, k, n_components).
    """
    affinities = _compute_affinities(squared_distances)

    pairwise_squared = sum(
        np.square(axis[:, :, None] - axis[:, None])
        for axis in neighbor_embedding.transpose(2, 0, 1)
    )
    costs = np.einsum("rij,rj->ri", np.log1p(pairwise_squared), affinities)
    positions = neighbor_embedding[np.arange(len(neighbor_embedding)), costs.argmin(axis=1)]
    for _ in range(_ITERATION_COUNT):
        weights = affinities / (1 + np.square(neighbor_embedding - positions[:, None]).sum(axis=2))
        positions = np.einsum("rj,rjk->rk", weights, neighbor_embedding) / weights.sum(
            axis=1, keepdims=True
        )
    # A row that equals a training row up to rounding error gets that row's coordinates.
    return np.where(
        squared_distances[:, :1] <= 1e-12 * squared_distances[:, -1:],
        neighbor_embedding[:, 0],
        positions,
    )


def _compute_affinities(squared_distances: Matrix) -> Matrix:
    """Return Gaussian affinities with most of the weight on the closest neighbours."""
    shifted = squared_distances - squared_distances[:, :1]
    bandwidth = shifted[:, :_BANDWIDTH_NEIGHBOR_COUNT].mean(axis=1, keepdims=True)
    return np.exp(
        -shifted / (np.abs(bandwidth) + 1e-6 * squared_distances[:, -1:] + np.finfo(float).tiny)
    )
