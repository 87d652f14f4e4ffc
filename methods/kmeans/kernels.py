"""Numba kernels of Lloyd's algorithm. `X` may be float32 or float64."""

import numpy as np

from methods.numerics.arrays import Integers, Matrix, Vector
from methods.numerics.compiled import compile_kernel


@compile_kernel
def find_rows_to_reassign(
    labels: Integers, margins: Vector, accumulated_drift: Vector, drift: Vector, drift_factor: float
) -> Integers:
    """Add each cluster's `drift` to its rows' `accumulated_drift`, in place.

    Return the indices of the rows where that, times `drift_factor`, reaches the margin.
    """
    row_indices, count = np.empty(len(labels), np.int64), 0
    for i in range(len(labels)):
        accumulated_drift[i] += drift[labels[i]]
        row_indices[count] = i
        count += drift_factor * accumulated_drift[i] >= margins[i]
    return row_indices[:count]


@compile_kernel
def accumulate_rows(
    X: Matrix,
    row_indices: Integers,
    weights: Vector,
    labels: Integers,
    origin: Vector,
    cluster_sums: Matrix,
) -> None:
    """Add `weight * (row - origin)` to each row's cluster sum, and `weight` to its last column."""
    n_features = X.shape[1]
    for r in range(len(row_indices)):
        i, label, weight = row_indices[r], labels[r], weights[r]
        cluster_sums[label, n_features] += weight
        for j in range(n_features):
            cluster_sums[label, j] += weight * (X[i, j] - origin[j])
