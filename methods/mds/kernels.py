"""Compiled loops over pairs of points.

Coordinates have shape (n_components, n_points), so that the inner loops vectorise. Pairwise values
are in the condensed order of scipy's `pdist`: (0, 1), (0, 2), ..., (1, 2), ...
"""

import numpy as np

from methods.numerics.arrays import Matrix, Vector
from methods.numerics.compiled import compile_kernel

_MAX_POINT_ITERATIONS = 300
_GRADIENT_TOLERANCE = 1e-8
"""On the stress gradient. Lower is more precise; `_MAX_POINT_ITERATIONS` bounds the time."""


@compile_kernel
def _compute_residuals(
    point: Vector,
    other_points: Matrix,
    start: int,
    disparities: Vector,
    ratios: Vector,
    residuals: Vector,
) -> None:
    """Write d - disparity to `residuals`, and (d - disparity) / d to `ratios`.

    d is the distance from `point` to each of `other_points[:, start:]`.
    """
    pair_count = len(disparities)
    for j in range(pair_count):
        ratios[j] = 0.0
    for axis in range(len(point)):
        coordinate, other_coordinates = point[axis], other_points[axis][start:]
        for j in range(pair_count):
            ratios[j] += (coordinate - other_coordinates[j]) * (coordinate - other_coordinates[j])
    for j in range(pair_count):
        distance = np.sqrt(ratios[j])
        residual = distance - disparities[j]
        residuals[j] = residual
        ratios[j] = residual / distance if distance > 0 else 0.0


@compile_kernel
def accumulate_stress(
    points: Matrix,
    disparities: Vector,
    start: int,
    stop: int,
    squared_errors: Vector,
    gradient: Matrix,
) -> None:
    """Accumulate the stress of the pairs i < j with `start` <= i < `stop`.

    Add each squared residual to `squared_errors` of both points, and half the gradient of their sum
    to `gradient`.
    """
    n_components, n = points.shape
    point, ratios, residuals = np.empty(n_components), np.empty(n), np.empty(n)
    for i in range(start, stop):
        offset, pair_count = i * (2 * n - i - 1) // 2, n - i - 1
        for axis in range(n_components):
            point[axis] = points[axis, i]
        _compute_residuals(
            point, points, i + 1, disparities[offset : offset + pair_count], ratios, residuals
        )
        total, other_totals = 0.0, squared_errors[i + 1 :]
        for j in range(pair_count):
            total += residuals[j] * residuals[j]
            other_totals[j] += residuals[j] * residuals[j]
        squared_errors[i] += total
        for axis in range(n_components):
            coordinate, other_coordinates = point[axis], points[axis][i + 1 :]
            total, other_totals = 0.0, gradient[axis][i + 1 :]
            for j in range(pair_count):
                force = ratios[j] * (coordinate - other_coordinates[j])
                total += force
                other_totals[j] -= force
            gradient[axis, i] += total


@compile_kernel
def minimize_point_stress(
    embedding: Matrix, landmarks: Matrix, disparities: Matrix, stresses: Vector
) -> None:
    """Move each row of `embedding` in place to a local minimum of its stress against `landmarks`.

    A step of size 1 is the Guttman transform, which never increases the stress. Larger steps follow
    Barzilai and Borwein (1988), and are rejected if they increase it. The final stress of each row
    is written to `stresses`.
    """
    n_components, n = landmarks.shape
    # A literal 0 would compile `_compute_residuals` a second time.
    start = n - disparities.shape[1]
    ratios, residuals = np.empty(n), np.empty(n)
    candidate, gradient = np.empty(n_components), np.empty(n_components)
    for row in range(len(embedding)):
        position, best_stress, step_size = embedding[row], np.inf, 1.0
        for axis in range(n_components):
            gradient[axis] = 0.0
        for _ in range(_MAX_POINT_ITERATIONS):
            for axis in range(n_components):
                candidate[axis] = position[axis] - step_size * gradient[axis]
            _compute_residuals(candidate, landmarks, start, disparities[row], ratios, residuals)
            stress = 0.0
            for j in range(n):
                stress += residuals[j] * residuals[j]
            if step_size > 1 and stress > best_stress * (1 + 1e-12):
                step_size = max(1.0, step_size / 4)
                continue
            previous_squared_norm = curvature = squared_norm = 0.0
            for axis in range(n_components):
                total, coordinate, other_coordinates = 0.0, candidate[axis], landmarks[axis]
                for j in range(n):
                    total += ratios[j] * (coordinate - other_coordinates[j])
                previous_squared_norm += gradient[axis] * gradient[axis]
                curvature += gradient[axis] * (gradient[axis] - total / n)
                position[axis], gradient[axis] = coordinate, total / n
                squared_norm += gradient[axis] * gradient[axis]
            best_stress = stress
            if not squared_norm > _GRADIENT_TOLERANCE**2 * (1 + stress / n):
                break
            step_size = (
                step_size * previous_squared_norm / curvature if curvature > 0 else 2 * step_size
            )
            step_size = min(1e3, max(1.0, step_size))
        stresses[row] = best_stress


@compile_kernel
def accumulate_capped_differences(
    X: Matrix, landmarks: Matrix, column_weights: Vector, cap: float, sums: Matrix
) -> None:
    """Add Σ min(weight * |x - landmark|, cap) to `sums`, of shape (n_samples, n_landmarks)."""
    for row in range(len(X)):
        totals = sums[row]
        for column in range(len(column_weights)):
            coordinate = X[row, column]
            other_coordinates = landmarks[column]
            weight = column_weights[column]
            for j in range(len(totals)):
                difference = weight * abs(coordinate - other_coordinates[j])
                totals[j] += difference if difference < cap else cap
