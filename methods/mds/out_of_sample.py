"""Out-of-sample embedding: each new point minimises its stress against the fixed landmarks."""

import numpy as np

from methods.numerics.arrays import Integers, Matrix, Vector


def find_duplicate_indices(D: Matrix, mean_squared_distances: Vector) -> Integers:
    """Return for each row of `D` the index of the first landmark that it duplicates, or -1.

    A distance of 0 is not sufficient: in a precomputed matrix, distinct objects can have it.
    """
    near_zero = np.flatnonzero(D <= 1e-6 * np.sqrt(mean_squared_distances.min()))
    rows, landmark_indices = np.divmod(near_zero, D.shape[1])
    landmark_mean_squares = mean_squared_distances[landmark_indices]
    is_duplicate = (
        np.abs(compute_row_mean_squares(D)[rows] - landmark_mean_squares)
        <= 1e-7 * landmark_mean_squares
    )
    duplicate_rows, first_matches = np.unique(rows[is_duplicate], return_index=True)
    duplicate_indices = np.full(len(D), -1)
    duplicate_indices[duplicate_rows] = landmark_indices[is_duplicate][first_matches]
    return duplicate_indices


def compute_row_mean_squares(D: Matrix) -> Vector:
    return np.einsum("ij,ij->i", D, D) / D.shape[1]


def embed_out_of_sample(
    disparities: Matrix, landmark_embedding: Matrix, initializations: list[Matrix]
) -> Matrix:
    """Return for each row the local stress minimum that is lowest over `initializations`.

    `disparities` has shape (n_samples, n_landmarks), and the result (n_samples, n_components).
    """
    from methods.mds.kernels import minimize_point_stress

    scale = np.sqrt(np.square(landmark_embedding).sum() / len(landmark_embedding))
    landmarks, disparities = np.ascontiguousarray(landmark_embedding.T / scale), disparities / scale
    candidates = np.array(initializations) / scale
    stresses = np.empty(candidates.shape[:2])
    for candidate, stress in zip(candidates, stresses, strict=True):
        minimize_point_stress(candidate, landmarks, disparities, stress)
    # Reflected solutions have equal stress. The tolerance keeps rounding error from selecting one.
    best_indices = (stresses <= stresses.min(axis=0) * (1 + 1e-9)).argmax(axis=0)
    return scale * candidates[best_indices, np.arange(len(disparities))]
