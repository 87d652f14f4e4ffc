"""Classical scaling (Torgerson, 1952): eigenvectors of B = -J D² J / 2, J the centring matrix."""

from typing import Any

import numpy as np

from methods.framework.fit_result import WarningList
from methods.numerics.arrays import Matrix, Vector, compute_column_signs
from methods.numerics.eigen import compute_leading_eigenpairs
from methods.numerics.moments import compute_mean_and_covariance

# Eigenvalues below this fraction of the largest are rounding error.
_EIGENVALUE_TOLERANCE = 1e-10


def embed_distances(D: Matrix, n_components: int, full_spectrum: bool) -> tuple[Matrix, Vector]:
    """Return the embedding of `D`, of shape (n_samples, n_components), and the eigenvalues.

    Only the leading eigenvalues are computed unless `full_spectrum` is true.
    """
    B = np.square(D)
    scale = B.mean()
    B -= B.mean(axis=0)
    B -= B.mean(axis=1, keepdims=True)
    B *= -0.5 / scale
    eigenvalues, eigenvectors = compute_leading_eigenpairs(B, n_components)
    embedding = eigenvectors * np.sqrt(
        scale * _zero_small_eigenvalues(eigenvalues)[:n_components].clip(0)
    )
    if full_spectrum and len(eigenvalues) < len(B):
        eigenvalues = np.linalg.eigvalsh(B)[::-1]
    return embedding * compute_column_signs(embedding), scale * _zero_small_eigenvalues(eigenvalues)


def fit_principal_axes(X: Matrix, n_components: int) -> tuple[Vector, Matrix, Vector]:
    """Return the mean, the axes of shape (n_features, n_components), and the eigenvalues.

    Classical scaling of Euclidean distances equals PCA, so it needs no pairwise distances.
    """
    mean, covariance = compute_mean_and_covariance(X)
    variances, eigenvectors = np.linalg.eigh(covariance)
    eigenvalues = _zero_small_eigenvalues(variances[::-1]) * (len(X) - 1)
    axes = np.zeros((X.shape[1], n_components))
    axes[:, : len(eigenvalues)] = (eigenvectors[:, ::-1] * (eigenvalues > 0))[:, :n_components]
    return mean, axes * compute_column_signs(axes), eigenvalues


def project_out_of_sample(D: Matrix, embedding: Matrix, mean_squared_distances: Vector) -> Matrix:
    """Return Gower's (1968) out-of-sample embedding, from the distances `D` to the landmarks."""
    eigenvalues = np.square(embedding).sum(axis=0)
    return (mean_squared_distances - np.square(D)) @ (
        embedding / np.where(eigenvalues > 0, 2 * eigenvalues, 1)
    )


def summarize_eigenvalues(
    eigenvalues: Vector, n_components: int, warnings: WarningList
) -> dict[str, Any]:
    """Return the summary's eigenvalue fields, and warn of a large negative eigenvalue."""
    positive, negative = eigenvalues[eigenvalues > 0], -eigenvalues[eigenvalues < 0]
    if negative.size and negative.max() > positive[:n_components][-1] / 2:
        warnings.add(
            "not_euclidean",
            f"The largest negative eigenvalue is {negative.max() / positive[:n_components][-1]:.0%}"
            " the size of the last retained one, so the embedding distorts the distances. Try "
            "algorithm=smacof or nonmetric.",
        )
    explained = positive[:n_components].sum()
    return {
        "eigenvalues": eigenvalues.tolist(),
        "n_negative_eigenvalues": len(negative),
        "goodness_of_fit": [explained / np.abs(eigenvalues).sum(), explained / positive.sum()],
    }


def _zero_small_eigenvalues(descending_eigenvalues: Vector) -> Vector:
    return np.where(
        np.abs(descending_eigenvalues) > _EIGENVALUE_TOLERANCE * descending_eigenvalues[0],
        descending_eigenvalues,
        0,
    )
