"""Eigendecomposition of the centred kernel matrix: exact, or by the Nystroem approximation."""

from dataclasses import dataclass

import numpy as np

from methods.framework.progress import ProgressCallback
from methods.kernel_pca.kernels import Kernel
from methods.numerics.arrays import Matrix, Vector, iter_chunks, sample_row_indices
from methods.numerics.compiled import map_in_threads
from methods.numerics.eigen import compute_leading_eigenpairs, run_lanczos, should_use_lanczos

# float32 halves the time of large fits. If an eigenvalue is below FLOAT32_RTOL times the matrix
# norm, the decomposition is repeated in float64.
MIN_FLOAT32_ROWS = 2000
FLOAT32_RTOL = 1e-4
FLOAT64_RTOL = 1e-12
# No further eigenvalues are reported, so Lanczos iteration is worthwhile for a smaller matrix.
MIN_LANCZOS_ROWS = 150


@dataclass
class KernelDecomposition:
    """Leading eigenpairs. A row's scores are (k(row, landmarks) - kernel_means) @ coefficients."""

    eigenvalues: Vector
    """Only eigenvalues above rounding error, so there may be fewer than requested."""
    coefficients: Matrix
    kernel_means: Vector


def solve_exact(
    kernel: Kernel, X: Matrix, n_components: int, entry_bound: float
) -> KernelDecomposition:
    """Decompose the full kernel matrix. `entry_bound` bounds the magnitude of its entries."""
    if len(X) >= MIN_FLOAT32_ROWS and 1e-15 < entry_bound < 1e15:
        solution = _solve_in_dtype(kernel, X, n_components, np.float32, FLOAT32_RTOL)
        if len(solution.eigenvalues) == n_components:
            return solution
    return _solve_in_dtype(kernel, X, n_components, np.float64, FLOAT64_RTOL)


def _solve_in_dtype(
    kernel: Kernel, X: Matrix, n_components: int, dtype: type, rtol: float
) -> KernelDecomposition:
    from scipy.linalg import get_blas_funcs

    n = len(X)
    lower = _compute_lower_triangle(kernel, X, dtype)
    symv = get_blas_funcs("symv", dtype=dtype)
    means = symv(1 / n, lower.T, np.ones(n, dtype)).astype(float)

    def multiply_centered(vector: Vector) -> Vector:
        product = symv(1, lower.T, vector - vector.sum() / n).astype(float, copy=False)
        return product - product.sum() / n

    eigenpairs = None
    if should_use_lanczos(n, n_components, MIN_LANCZOS_ROWS):
        eigenpairs = run_lanczos(
            multiply_centered, n, n_components, 1e-7 if dtype is np.float32 else 1e-12
        )
    if eigenpairs is None:
        centered = lower - means
        centered -= (means - means.mean())[:, None]
        values, vectors = np.linalg.eigh(centered, UPLO="L")
        eigenpairs = values[::-1][:n_components], vectors[:, ::-1][:, :n_components]
    values, vectors = eigenpairs
    is_positive = values > rtol * max(
        values[0], np.abs(means).sum(), np.abs(lower.diagonal()).max()
    )
    vectors = vectors[:, is_positive]
    return KernelDecomposition(
        values[is_positive], (vectors - vectors.mean(axis=0)) / np.sqrt(values[is_positive]), means
    )


def _compute_lower_triangle(kernel: Kernel, X: Matrix, dtype: type) -> np.ndarray:
    """Return the kernel matrix's lower triangle, which is all that the symmetric solvers read."""
    left, right = kernel.build_left_factor(X), kernel.build_right_factor(X)
    lower: np.ndarray = np.zeros((len(X), len(X)), dtype)

    def fill_rows(rows: slice) -> None:
        kernel.apply_nonlinearity(left[rows] @ right[:, : rows.stop], out=lower[rows, : rows.stop])

    map_in_threads(fill_rows, iter_chunks(len(X), len(X), cells=2**18))
    return lower


def select_landmarks(kernel: Kernel, X: Matrix, n_landmarks: int, seed: int) -> Matrix:
    """Return `n_landmarks` random rows.

    For poly, a quarter are the rows of largest norm, which dominate that kernel's variance.
    """
    if kernel.name != "poly" or n_landmarks == len(X):
        return X[sample_row_indices(len(X), n_landmarks, seed)]
    largest_norm_indices, other_indices = np.split(
        np.argsort(-np.vecdot(X, X), kind="stable"), [n_landmarks // 4]
    )
    return X[
        np.append(
            largest_norm_indices,
            other_indices[
                sample_row_indices(
                    len(other_indices), n_landmarks - len(largest_norm_indices), seed
                )
            ],
        )
    ]


def solve_nystroem(
    kernel: Kernel, X: Matrix, landmarks: Matrix, n_components: int, progress: ProgressCallback
) -> KernelDecomposition:
    """Decompose the Nystroem approximation K ≈ C W⁺ Cᵀ (Williams and Seeger, 2001).

    C is the kernel between rows and landmarks, computed in chunks and never stored. W is the kernel
    between landmarks. The factorisation W⁺ = B S Bᵀ, with signs in S, supports indefinite kernels.
    """
    landmark_kernel = kernel(landmarks, landmarks)
    right, origin = kernel.build_right_factor(landmarks), landmark_kernel.mean(axis=0)
    sums, scatter = np.zeros(len(landmark_kernel)), np.zeros(landmark_kernel.shape)
    for rows in iter_chunks(len(X), max(landmarks.shape), cells=2**20):
        progress("comparing rows with landmarks", 0.9 * rows.start / len(X))
        block = kernel.apply_nonlinearity(kernel.build_left_factor(X[rows]) @ right)
        block -= origin
        sums += block.sum(axis=0)
        scatter += block.T @ block
    scatter -= np.outer(sums / len(X), sums)

    values, vectors = np.linalg.eigh(landmark_kernel)
    norm = np.abs(values).max()
    is_nonzero = np.abs(values) > 1e-10 * norm
    basis, signs = (
        vectors[:, is_nonzero] / np.sqrt(np.abs(values[is_nonzero])),
        np.sign(values[is_nonzero]),
    )
    means = origin + sums / len(X)
    if not is_nonzero.any():
        return KernelDecomposition(np.zeros(0), basis, means)
    variances, axes = np.linalg.eigh(basis.T @ scatter @ basis)
    root = axes * np.sqrt(variances.clip(min=0))
    signed_root = signs[:, None] * root
    values, vectors = compute_leading_eigenpairs(root.T @ signed_root, n_components)
    values = values[:n_components]
    is_positive = values > 1e-10 * norm * len(X) / len(landmarks)
    coefficients = basis @ (signed_root @ vectors[:, is_positive]) / np.sqrt(values[is_positive])
    return KernelDecomposition(values[is_positive], coefficients, means)
