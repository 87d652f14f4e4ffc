"""A compact random projection of vectors that approximately preserves their distances."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from methods.numerics.arrays import Matrix, Vector, iter_chunks
from methods.numerics.compiled import map_in_threads
from methods.numerics.sparse import is_sparse, to_dense

MAX_SKETCH_WIDTH = 128
"""Distances have a relative error of about (2 * width) ** -0.5. More columns enlarge the model."""
_MAX_LEVEL = 127


@dataclass
class Quantizer:
    """Maps values to int8. Both attributes are robust, so an extreme row is only clipped."""

    center: Vector
    step: float

    @classmethod
    def fit(cls, X: Matrix) -> "Quantizer":
        center = np.median(X[:: 1 + len(X) // 256], axis=0)
        deviations = np.abs(X - center).max(axis=1)
        limit = np.quantile(deviations[deviations > 0], 0.9) if deviations.any() else 1.0
        return cls(center, 2 * float(limit) / _MAX_LEVEL)

    def quantize(self, X: Matrix) -> np.ndarray:
        return np.rint((X - self.center) / self.step).clip(-_MAX_LEVEL, _MAX_LEVEL).astype(np.int8)


def project_vectors(X: Any) -> Matrix:
    """Sum the dense or sparse columns of `X` into buckets, with random signs.

    This is a count sketch (Charikar et al., 2002). It depends only on the number of columns, so it
    treats training rows and new rows alike. Stored sketches rely on it: `RandomState`, unlike
    `Generator`, gives the same numbers in every numpy release.
    """
    n_columns, rng = X.shape[1], np.random.RandomState(0)
    buckets, signs = (
        rng.permutation(n_columns) % MAX_SKETCH_WIDTH,
        rng.choice([-1.0, 1.0], n_columns),
    )
    projection = csr_array((signs, buckets, np.arange(n_columns + 1)))
    if is_sparse(X) or not len(X):
        return to_dense(X @ projection)
    # scipy transposes a dense operand, which is fast only within the CPU cache.
    return np.vstack(map_in_threads(lambda rows: X[rows] @ projection, iter_chunks(*X.shape)))
