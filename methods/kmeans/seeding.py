"""Centre placement by D² sampling: k-means++ seeding, and local-search swaps."""

import math
from itertools import chain

import numpy as np

from methods.kmeans.hartigan import ROUNDING_TOLERANCE, seed_centers, to_columns
from methods.numerics.arrays import Integers, Matrix, Vector, iter_chunks
from methods.numerics.compiled import map_in_threads
from methods.numerics.euclidean import compute_squared_distances
from methods.numerics.nearest_center import NearestCenterSearch
from methods.numerics.weighted_rows import WeightedRows, sample_by_weight

# The rows sampled as candidates for a new centre. Each costs one pass over the data.
SWAP_CANDIDATES = 16


def sample_seeding_uniforms(n_starts: int, k: int, rng: np.random.Generator) -> np.ndarray:
    """Return the random numbers of `n_starts` runs of `seed_centers`."""
    n_candidates = 2 + int(math.log(k))
    uniforms = np.zeros((n_starts, k * n_candidates))
    uniforms[:, n_candidates - 1 :] = rng.random((n_starts, 1 + (k - 1) * n_candidates))
    return uniforms.reshape(n_starts, k, n_candidates)


def seed_kmeans_plusplus(rows: WeightedRows, k: int, rng: np.random.Generator) -> Matrix:
    """Return `k` of the rows, by greedy k-means++."""
    weights, uniforms = np.array(rows.weights, float), sample_seeding_uniforms(1, k, rng)[0]
    return seed_centers(to_columns(rows.X), weights, uniforms)[:, : rows.X.shape[1]].copy()


def swap_center(rows: WeightedRows, centers: Matrix, rng: np.random.Generator) -> Matrix:
    """Return `centers` with one replaced by the best sampled row (Lattanzi and Sohler, 2019).

    This escapes a local optimum of Lloyd's algorithm, in which one true cluster has two centres
    while two others share one.
    """
    X, weights = rows
    labels, first, second = NearestCenterSearch(centers).query_two_nearest(X)
    candidates = sample_by_weight(weights * first, SWAP_CANDIDATES, rng)
    squared_distances = compute_squared_distances(X[candidates], X)
    nearest_with_candidate = np.minimum(squared_distances, first)
    losses = (np.minimum(squared_distances, second) - nearest_with_candidate) * weights
    inertias = np.array([np.bincount(labels, loss, len(centers)) for loss in losses], float)
    inertias += (nearest_with_candidate @ weights)[:, None]
    # Replacing a row's current centre with that row would lead back to the same optimum.
    inertias[np.arange(len(candidates)), labels[candidates]] = np.inf
    candidate, center = divmod(find_first_minimum(inertias.ravel()), len(centers))
    swapped = centers.copy()
    swapped[center] = X[candidates[candidate]]
    return swapped


def select_centers_to_remove(centers: Matrix, utilities: Vector, count: int) -> Integers:
    """Return the indices of up to `count` centres of lowest utility.

    A centre's utility is the inertia that its removal adds. Two centres in one true cluster both
    have low utility, so the nearest neighbour of a removed centre is protected.
    """
    order = np.argsort(utilities, kind="stable")[: 2 * count]

    search = NearestCenterSearch(centers)
    neighbor_chunks = map_in_threads(
        lambda chunk: search.query(centers[order[chunk]], excluded=order[chunk]).labels,
        iter_chunks(len(order), 1, 256),
    )
    removed, protected = [], set()
    for center, neighbor in zip(order.tolist(), chain(*neighbor_chunks), strict=True):
        if center not in protected:
            removed.append(center)
            protected.add(neighbor)
    return np.array(removed[:count], np.int64)


def find_first_minimum(values: np.ndarray) -> int:
    """Return `argmin(values)`, treating values that differ only by rounding as tied."""
    return int(np.argmax(values <= values.min() * (1 + ROUNDING_TOLERANCE)))
