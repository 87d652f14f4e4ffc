"""The six distance metrics, each as a function from query rows to fixed landmark rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from methods.numerics.arrays import Matrix, Vector, iter_chunks
from methods.numerics.compiled import map_in_threads
from methods.numerics.euclidean import EuclideanDistances

DistanceFunction = Callable[[Matrix], Matrix]


def build_distance_function(
    landmarks: Matrix, metric: str, encoding: dict[str, Any]
) -> DistanceFunction:
    """Return a function that maps `X` to distances of shape (n_samples, n_landmarks)."""
    match metric:
        case "euclidean":
            return EuclideanDistances(landmarks)
        case "cosine" | "correlation":
            # For unit vectors, 1 - cos(u, v) = |u - v|² / 2.
            center = metric == "correlation"
            euclidean = EuclideanDistances(_normalize_rows(landmarks, center))
            return lambda X: euclidean.compute_squared(_normalize_rows(X, center)) / 2
        case "jaccard":
            presence = _compute_presence(landmarks, encoding["steps"])
            squared_norms = np.vecdot(presence, presence)
            return lambda X: _compute_jaccard(
                _compute_presence(X, encoding["steps"]), presence, squared_norms
            )
    landmarks_transposed = np.ascontiguousarray(landmarks.T)
    if metric == "manhattan":
        return lambda X: _sum_capped_differences(
            X, landmarks_transposed, np.ones(len(landmarks_transposed)), np.inf
        )
    return lambda X: (
        _sum_capped_differences(X, landmarks_transposed, 1 / encoding["steps"], 1.0)
        / encoding["n_features"]
    )


def compute_pairwise_distances(X: Matrix, compute_distances: DistanceFunction) -> Matrix:
    """Return the square distance matrix of `X`, the landmarks of `compute_distances`."""
    D = np.empty((len(X), len(X)))
    map_in_threads(
        lambda chunk: np.copyto(D[chunk], compute_distances(X[chunk])),
        iter_chunks(*D.shape, cells=2**17),
    )
    return D


def _sum_capped_differences(
    X: Matrix, landmarks_transposed: Matrix, column_weights: Vector, cap: float
) -> Matrix:
    from methods.mds.kernels import accumulate_capped_differences

    sums = np.zeros((len(X), landmarks_transposed.shape[1]))
    accumulate_capped_differences(
        np.ascontiguousarray(X), landmarks_transposed, column_weights, cap, sums
    )
    return sums


def _normalize_rows(X: Matrix, center: bool) -> Matrix:
    """Return unit vectors. An extra column makes zero rows orthogonal to all nonzero rows."""
    if center:
        X = X - X[:, :1]  # makes a constant row exactly zero
        X -= X.mean(axis=1, keepdims=True)
    norms = np.linalg.norm(X, axis=1, keepdims=True)
    return np.hstack([X / np.where(norms > 0, norms, 1), norms == 0])


def _compute_presence(X: Matrix, steps: Vector) -> Matrix:
    return np.minimum(np.abs(X), steps) / steps


def _compute_jaccard(rows: Matrix, landmarks: Matrix, landmark_squared_norms: Vector) -> Matrix:
    """Return the Tanimoto form of the Jaccard distance, which accepts fractional presence."""
    intersection = rows @ landmarks.T
    union = np.vecdot(rows, rows)[:, None] + landmark_squared_norms - intersection
    return (union - intersection).clip(min=0) / np.where(union > 0, union, 1)
