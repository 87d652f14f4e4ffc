"""PCA of sparse rows by block Lanczos iteration (Golub and Underwood, 1977).

The covariance matrix is never formed, and the rows are centred only inside its products.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import eigh

from methods.numerics.arrays import Integers, Matrix, Vector, compute_column_signs
from methods.numerics.compiled import map_in_threads
from methods.numerics.moments import compute_mean_and_variance, is_constant
from methods.numerics.sparse import SparseMatrix
from methods.pca.solvers import Decomposition
from methods.pca.sparse_product import BLOCK_SIZE, build_product
from schemas.limits import Limits

MAX_EXACT_VALUES = 2**17
"""A matrix that stores more values is decomposed in float32, to `TOLERANCE`."""
TOLERANCE, EXACT_TOLERANCE, HELD_OUT_TOLERANCE = 1e-4, 1e-13, 1e-2
"""The iteration stops when a step changes no variance by more than this fraction."""
MIN_FLOAT32_RATIO = 1e-5
"""Of the smallest variance to the largest squared value. Below it, float32 misses `TOLERANCE`."""


class SparseSolver:
    """PCA from products with the covariance matrix, which each cost one pass over `X`."""

    def __init__(self, X: SparseMatrix, weights: Vector | None, limits: Limits) -> None:
        self.X, self.weights, self.limits = X, weights, limits

    def decompose(self, n_components: int) -> Decomposition:
        tolerance = EXACT_TOLERANCE if self.X.nnz <= MAX_EXACT_VALUES else TOLERANCE
        return self._decompose_weighted(self.weights, n_components, tolerance)

    def decompose_without(self, rows: Integers, n_components: int) -> tuple[Decomposition, Matrix]:
        """Return the decomposition without `rows`, and those rows, which are not centred."""
        weights = np.ones(len(self.X)) if self.weights is None else self.weights.copy()
        weights[rows] = 0
        return self._decompose_weighted(weights, n_components, HELD_OUT_TOLERANCE), self.X[rows]

    def _decompose_weighted(
        self, weights: Vector | None, n_components: int, tolerance: float
    ) -> Decomposition:
        X = self.X
        mean, variances = compute_mean_and_variance(X, weights)
        weights = np.ones(len(X)) if weights is None else weights
        divisor = max(weights.sum() - 1, 1)
        variances = np.where(is_constant(mean, variances), 0, variances * weights.sum() / divisor)
        # Constant features are left out, and the others scaled to the range of float32.
        is_used = variances > 0
        is_used[np.flatnonzero(~is_used)[: max(n_components - is_used.sum(), 0)]] = True
        rows, unit = X if is_used.all() else X[:, is_used], np.sqrt(variances.max()) or 1.0
        center = mean[is_used] / unit
        dtypes: list[type[np.floating]] = [np.float32] if tolerance >= TOLERANCE else []
        for dtype in [*dtypes, np.float64]:
            multiply = build_product(rows, unit, center, weights / divisor, dtype)
            values, vectors = _run_block_lanczos(
                multiply, len(center), n_components, tolerance, dtype, self.limits
            )
            if values[-1] > MIN_FLOAT32_RATIO * (values[0] + center @ center):
                break
        values[values < 1e-13 * values[0]] = 0
        axes = np.zeros((X.shape[1], n_components))
        axes[is_used] = vectors * compute_column_signs(vectors)
        return Decomposition(mean, variances, values * unit**2, axes)


def _run_block_lanczos(
    multiply: Callable[[Matrix], Matrix],
    size: int,
    count: int,
    tolerance: float,
    dtype: type[np.floating],
    limits: Limits,
) -> tuple[Vector, Matrix]:
    """Return the `count` largest eigenvalues of `multiply`, and their eigenvectors as columns."""
    rng, eps = np.random.default_rng(0), np.finfo(dtype).eps
    basis, projected, previous = np.empty((0, size), dtype), np.empty((0, 0)), np.zeros(count)
    block, stop, next_check = rng.standard_normal((BLOCK_SIZE, size), dtype), 0, count
    while True:
        start, stop = stop, min(stop + BLOCK_SIZE, size)
        if stop > len(basis):
            capacity = min(max(2 * start, 6 * count, stop), size)
            limits.check("max_cells", capacity * size, "solver cells", "Lower n_components")
            basis, filled = np.empty((capacity, size), dtype), basis[:start]
            basis[:start] = filled
        basis[start:stop] = _orthonormalize(block[: stop - start], basis[:start], rng)
        block = multiply(basis[start:stop])
        # In exact arithmetic the product is orthogonal to all but the last two blocks.
        recent = slice(max(start - BLOCK_SIZE, 0), stop)
        projected = np.pad(projected, (0, stop - start))
        projected[start:, recent] = coefficients = block @ basis[recent].T
        block = block - coefficients @ basis[recent]
        if stop < min(next_check, size):
            continue
        values = eigh(projected, eigvals_only=True, check_finite=False)[::-1][:count]
        rounding_error = 8 * eps * (values if dtype is np.float32 else values[0])
        if stop == size or (values - previous <= tolerance * values + rounding_error).all():
            break
        previous, next_check = values, stop + stop // BLOCK_SIZE
    vectors = eigh(projected, driver="evd", check_finite=False)[1][:, ::-1][:, :count]
    return values, basis[:stop].T @ vectors.astype(dtype)


def _orthonormalize(block: Matrix, basis: Matrix, rng: np.random.Generator) -> Matrix:
    """Return orthonormal rows that span the part of `block` that is orthogonal to `basis`.

    Where `block` has no such part, because the Krylov space is exhausted, a random one is used.
    """
    while True:
        squared_norm = np.vecdot(block, block).max()
        overlaps = map_in_threads(partial(_project_rows, block), np.array_split(basis, 2))
        block = block - overlaps[0] - overlaps[1]
        values, vectors = np.linalg.eigh((block @ block.T).astype(float))
        is_lost = values <= 100 * np.finfo(block.dtype).eps * max(values[-1], 1e-6 * squared_norm)
        block = (vectors / np.sqrt(np.where(is_lost, 1, values))).T.astype(block.dtype) @ block
        if values[0] > 0.01 * squared_norm:  # Little cancelled, so the result is orthogonal.
            return block
        shape = np.count_nonzero(is_lost), block.shape[1]
        block[is_lost] += rng.standard_normal(shape) / np.sqrt(shape[1])


def _project_rows(block: Matrix, basis: Matrix) -> Matrix:
    return block @ basis.T @ basis
