"""Numba kernels of the nearest-centre search. `X` may be float32 or float64."""

import numpy as np

from methods.numerics.arrays import Integers, Matrix, Vector
from methods.numerics.compiled import compile_kernel

# The tile of rows and centres that is processed at once, sized for the CPU cache.
TILE_ROWS, TILE_CENTERS = 384, 512


@compile_kernel
def find_two_nearest(
    X: Matrix,
    row_indices: Integers,
    centers: Matrix,
    origin: Vector,
    scale: float,
    terms: np.ndarray,
) -> tuple[Integers, Vector, Vector]:
    """Return each row's label, its squared distance, and a lower bound on that of the next centre.

    The centres are ranked in float32 by |c|² - 2xc, a matrix product with `terms`. The distance to
    the best one is recomputed in float64, as are all the others if rounding could have changed the
    order. The first two results are therefore exact, and independent of the other rows in the
    batch.
    """
    n_features = X.shape[1]
    labels, squared_distances = np.empty(len(row_indices), np.int64), np.empty(len(row_indices))
    second_bounds = np.empty(len(row_indices))
    tile_rows = min(TILE_ROWS, len(row_indices))
    tile, scores = (
        np.ones((tile_rows, n_features + 1), np.float32),
        np.empty(tile_rows * TILE_CENTERS, np.float32),
    )
    first, second = np.empty(tile_rows, np.float32), np.empty(tile_rows, np.float32)
    best_labels, squared_norms = np.empty(tile_rows, np.int32), np.empty(tile_rows)
    # Rounding errors grow with the root of their number (Higham and Mary, 2019).
    relative_error = (np.sqrt(n_features) + 2) * 2.0**-22
    for start in range(0, len(row_indices), TILE_ROWS):
        count = min(TILE_ROWS, len(row_indices) - start)
        for r in range(count):
            i, squared_norm = row_indices[start + r], 0.0
            for j in range(n_features):
                value = (X[i, j] - origin[j]) / scale
                tile[r, j] = value
                squared_norm += value * value
            squared_norms[r], first[r], second[r], best_labels[r] = squared_norm, np.inf, np.inf, 0

        for center_start in range(0, len(terms), TILE_CENTERS):
            tile_terms = terms[center_start : center_start + TILE_CENTERS]
            # Shape (n_centers, n_rows), so that the loop over the rows vectorises.
            block = scores[: len(tile_terms) * count].reshape(len(tile_terms), count)
            np.dot(tile_terms, tile[:count].T, block)
            for c in range(len(tile_terms)):
                label = np.int32(center_start + c)
                for r in range(count):
                    score, best, runner_up, best_label = (
                        block[c, r],
                        first[r],
                        second[r],
                        best_labels[r],
                    )
                    larger = best if score < best else score
                    best_labels[r] = label if score < best else best_label
                    first[r] = score if score < best else best
                    second[r] = larger if larger < runner_up else runner_up

        for r in range(count):
            position, i, nearest = start + r, row_indices[start + r], int(best_labels[r])
            squared_distance = _compute_squared_distance(X, i, centers, nearest)
            bound = (
                (second[r] + squared_norms[r]) * (1 - relative_error)
                - 4 * relative_error * squared_norms[r]
            ) - 1e-30
            bound *= scale * scale
            if not (squared_distance < bound and squared_norms[r] < 1e60):
                squared_distance = bound = np.inf
                for c in range(len(centers)):
                    candidate = _compute_squared_distance(X, i, centers, c)
                    if candidate < squared_distance:
                        nearest, squared_distance, bound = c, candidate, squared_distance
                    elif candidate < bound:
                        bound = candidate
            labels[position], squared_distances[position], second_bounds[position] = (
                nearest,
                squared_distance,
                bound,
            )
    return labels, squared_distances, second_bounds


@compile_kernel
def fill_squared_distances(
    X: Matrix, centers: Matrix, labels: Integers, squared_distances: Vector
) -> None:
    """Set `squared_distances[i]` to the squared distance from `X[i]` to `centers[labels[i]]`."""
    for i in range(len(X)):
        squared_distances[i] = _compute_squared_distance(X, i, centers, labels[i])


@compile_kernel
def _compute_squared_distance(X: Matrix, row: int, centers: Matrix, center: int) -> float:
    total = 0.0
    for j in range(X.shape[1]):
        total += (X[row, j] - centers[center, j]) ** 2
    return total
