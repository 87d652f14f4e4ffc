"""The quadratic basis expansion of rows: 1, each feature, and each product of two features.

A Gaussian's log density is linear in these terms, and their sums are its sufficient statistics. So
the log densities and the statistics of an EM or Gibbs step are one matrix product each, for all
initialisations or chains at once.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from methods.numerics.arrays import Integers, Matrix, Vector


@dataclass
class QuadraticBasis:
    """The basis of standardised features. Standardising limits cancellation in the products."""

    center: Vector
    scale: Vector
    is_diagonal: bool = False
    """Omit the cross products. Covariances and precisions are then vectors, not matrices."""

    @property
    def n_features(self) -> int:
        return len(self.center)

    @property
    def n_terms(self) -> int:
        return 1 + self.n_features + len(self._feature_pairs[0])

    def standardize(self, X: Matrix) -> Matrix:
        return (X - self.center) / self.scale

    def expand_rows(self, X: Matrix) -> Matrix:
        """Return the design matrix, of shape (n_terms, n_rows)."""
        d = self.n_features
        design = np.empty((self.n_terms, len(X)))
        design[0] = 1
        features, products = design[1 : 1 + d], design[1 + d :]
        np.subtract(X.T, self.center[:, None], out=features)
        features *= 1 / self.scale[:, None]
        if self.is_diagonal:
            np.square(features, out=products)
        else:
            for i in range(d):
                np.multiply(features[i], features[i:], out=products[: d - i])
                products = products[d - i :]
        return design

    def split_stats(self, stats: Matrix) -> tuple[Matrix, Matrix, Matrix]:
        """Split the last axis of `stats` into counts, sums of features and sums of products."""
        d = self.n_features
        products = (
            stats[..., 1 + d :] if self.is_diagonal else stats[..., 1 + d + self._product_indices]
        )
        return stats[..., 0], stats[..., 1 : 1 + d], products

    def compute_coefficients(self, log_peaks: Matrix, means: Matrix, precisions: Matrix) -> Matrix:
        """Return each term's coefficient in log_peak − (x − mean)' precision (x − mean) / 2."""
        if self.is_diagonal:
            linear, quadratic = precisions * means, -0.5 * precisions
        else:
            linear = np.matvec(precisions, means)
            quadratic = (
                precisions[..., self._feature_pairs[0], self._feature_pairs[1]]
                * self._quadratic_factors
            )
        constant = log_peaks - 0.5 * np.vecdot(linear, means)
        return np.concatenate([constant[..., None], linear, quadratic], axis=-1)

    @cached_property
    def _feature_pairs(self) -> tuple[Integers, ...]:
        return (np.diag_indices if self.is_diagonal else np.triu_indices)(self.n_features)

    @cached_property
    def _quadratic_factors(self) -> Vector:
        return np.where(self._feature_pairs[0] == self._feature_pairs[1], -0.5, -1.0)

    @cached_property
    def _product_indices(self) -> Integers:
        i, j = self._feature_pairs
        indices = np.empty((self.n_features, self.n_features), dtype=np.int64)
        indices[i, j] = indices[j, i] = np.arange(len(i))
        return indices


def compute_outer_products(vectors: Matrix) -> Matrix:
    return vectors[..., :, None] * vectors[..., None, :]


def apply_softmax(logits: Matrix, min_logit: float = -700.0, use_float32: bool = False) -> Matrix:
    """Convert `logits`, of shape (..., n_clusters, n_rows), to probabilities in place.

    Return each row's log-sum-exp. Logits are clipped at `min_logit` relative to the row's maximum,
    because underflow is slow. `use_float32` keeps seven digits, and halves the time.
    """
    max_logits = logits.max(axis=-2, keepdims=True)
    logits -= max_logits
    np.exp(
        np.maximum(logits, min_logit, out=logits), out=logits, dtype="f4" if use_float32 else "f8"
    )
    total = logits.sum(axis=-2, keepdims=True)
    logits *= 1 / total
    return (np.log(total) + max_logits)[..., 0, :]
