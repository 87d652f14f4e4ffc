"""Kernel functions, each computed as a matrix product and an elementwise nonlinearity."""

from dataclasses import dataclass

import numpy as np

from methods.numerics.arrays import Matrix, Vector, sample_row_indices
from methods.numerics.euclidean import compute_squared_distances
from schemas.errors import InvalidInputError
from schemas.methods.kernel_pca import KernelName

# Kernel PCA with these is translation invariant, so rows far from the origin are centred first.
SHIFT_INVARIANT_KERNELS = ("rbf", "linear")
KERNELS_WITH_GAMMA = ("rbf", "poly", "sigmoid")
# exp(-50) is effectively 0, and arithmetic on subnormal numbers is very slow.
MIN_EXPONENT = -50.0
BANDWIDTH_QUANTILE = 0.2
"""The quantile of pairwise distances that sets the rbf width. Higher is more linear."""


@dataclass
class Kernel:
    """A kernel function and its parameters. Calling it returns the kernel matrix of X and Y."""

    name: KernelName
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 1.0

    @property
    def may_be_indefinite(self) -> bool:
        return self.name == "sigmoid" or (self.name == "poly" and self.coef0 < 0)

    def __call__(self, X: Matrix, Y: Matrix) -> Matrix:
        return self.apply_nonlinearity(self.build_left_factor(X) @ self.build_right_factor(Y))

    def build_left_factor(self, X: Matrix) -> Matrix:
        """Return L such that the kernel is `apply_nonlinearity(L @ build_right_factor(Y))`."""
        if self.name == "linear":
            return X
        if self.name == "cosine":
            norms = np.sqrt(np.vecdot(X, X))
            return X / np.where(norms > 0, norms, 1)[:, None]
        augmented = np.ones((len(X), X.shape[1] + 2))
        augmented[:, 2:] = X
        if self.name == "rbf":
            augmented[:, 0] = np.vecdot(X, X)
        return augmented

    def build_right_factor(self, Y: Matrix) -> Matrix:
        if self.name not in KERNELS_WITH_GAMMA:
            return self.build_left_factor(Y).T
        ones = np.ones(len(Y))
        if self.name == "rbf":
            return self.gamma * np.vstack([-ones, -np.vecdot(Y, Y), 2 * Y.T])
        return np.vstack([0 * ones, self.coef0 * ones, self.gamma * Y.T])

    def apply_nonlinearity(self, products: Matrix, out: np.ndarray | None = None) -> Matrix:
        """Return the kernel values in `out` and its dtype. By default, overwrite `products`."""
        out = products if out is None else out
        if self.name == "rbf":
            return np.exp(products.clip(MIN_EXPONENT, 0, out=out), out=out)
        out[...] = products
        if self.name == "sigmoid":
            np.tanh(out, out=out)
        if self.name == "poly":
            base = out.copy()
            for _ in range(self.degree - 1):
                out *= base
        return out

    def compute_diagonal(self, X: Matrix) -> Vector:
        return self.apply_nonlinearity(
            np.vecdot(self.build_left_factor(X), self.build_right_factor(X).T)
        )

    def compute_entry_bound(self, X: Matrix) -> float:
        """Return a bound on the magnitude of the kernel values. Raise if sums could overflow."""
        with np.errstate(over="ignore"):
            bound = np.vecdot(X, X).max() * (self.gamma if self.name in KERNELS_WITH_GAMMA else 1)
            if self.name == "poly":
                bound = (bound + abs(self.coef0)) ** self.degree
        if not bound < (1e100 if self.name in ("poly", "linear") else 1e300):
            raise InvalidInputError(
                f"The {self.name} kernel overflows on these rows. "
                "Use scale=standard, or a smaller gamma or degree."
            )
        return float(bound) if self.name in ("poly", "linear") else 1.0


def estimate_gamma(name: KernelName, X: Matrix, seed: int) -> float:
    """Return the default `gamma` for `X`.

    For rbf, the kernel is 1/e at the `BANDWIDTH_QUANTILE` of the distances between distinct rows.
    The median heuristic is too wide to separate concentric rings, but a third of the median squared
    distance is a lower bound, so that one tight cluster does not set the width.

    For poly and sigmoid, gamma |x|² has mean 1. On standardised features that equals scikit-learn's
    1 / n_features.
    """
    if name != "rbf":
        return 1 / max(float(np.vecdot(X, X).mean()), 1e-250)
    sample = X[sample_row_indices(len(X), 400, seed)]
    sample = sample - np.median(sample, axis=0)
    squared_norms = np.vecdot(sample, sample)
    squared_distances = compute_squared_distances(sample, sample)
    is_distinct = squared_distances > 1e-12 * squared_norms
    squared_distances = squared_distances[is_distinct & np.tri(len(sample), k=-1, dtype=bool)]
    if not squared_distances.size:
        squared_distances = np.vecdot(X, X).max(keepdims=True)
    squared_distances.sort()  # Several times as fast as the selection in `np.quantile`.
    quantile, median = (
        _interpolate_quantile(squared_distances, fraction) for fraction in (BANDWIDTH_QUANTILE, 0.5)
    )
    return 1 / max(quantile, median / 3, 1e-250)


def _interpolate_quantile(sorted_values: Vector, fraction: float) -> float:
    index, weight = divmod(fraction * (len(sorted_values) - 1), 1)
    pair = sorted_values[int(index) :][:2]
    return float(pair[0] + weight * (pair[-1] - pair[0]))
