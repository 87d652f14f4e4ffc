"""Truncated eigendecomposition of a symmetric matrix, by LAPACK or by Lanczos iteration."""

from collections.abc import Callable

import numpy as np

from methods.numerics.arrays import Matrix, Vector


def compute_leading_eigenpairs(matrix: Matrix, count: int) -> tuple[Vector, Matrix]:
    """Return at least `count` eigenvalues, descending, and the first `count` eigenvectors."""
    if should_use_lanczos(len(matrix), count) and (
        eigenpairs := run_lanczos(matrix.dot, len(matrix), count)
    ):
        return eigenpairs
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1], vectors[:, ::-1][:, :count]


def should_use_lanczos(size: int, count: int, min_size: int = 300) -> bool:
    return size > min_size and count <= size // 10


def run_lanczos(
    matvec: Callable[[Vector], Vector], size: int, count: int, tolerance: float = 1e-12
) -> tuple[Vector, Matrix] | None:
    """Return the `count` largest eigenpairs of the operator `matvec`; None if ARPACK fails."""
    from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

    def solve(function: Callable[[Vector], Vector], k: int, seed: int) -> tuple[Vector, Matrix]:
        operator = LinearOperator((size, size), function, dtype=float)
        return eigsh(operator, k, which="LA", tol=tolerance, maxiter=300, rng=seed)

    def multiply_deflated(vector: Vector) -> Vector:
        return matvec(vector) - vectors @ (values * (vector @ vectors))

    try:
        values, vectors = solve(matvec, count, 0)
        # Lanczos iteration can miss copies of a repeated eigenvalue, as in a factorial design.
        margin = 100 * tolerance * abs(values[-1])
        for seed in range(1, count):
            if not ((np.diff(values) < margin) & (values[1:] > margin)).any():
                break
            [value], vector = solve(multiply_deflated, 1, seed)
            if value <= max(values[0], 0) + margin:
                break
            values[0], vectors[:, :1] = value, vector
            order = np.argsort(values)
            values, vectors = values[order], vectors[:, order]
    except ArpackError:
        return None
    return values[::-1], vectors[:, ::-1]
