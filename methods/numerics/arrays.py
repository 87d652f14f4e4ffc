"""Array type aliases, and small array utilities."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from methods.numerics.sparse import get_stored_values, is_sparse, replace_values

Matrix = NDArray[Any]
"""float64. Only a large table may be float32, which is upcast one chunk at a time."""
Vector = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]
Spans = Sequence[slice]
"""Slices of a matrix's columns."""


# A smaller float32 table is upcast when it is read, at negligible cost.
MIN_FLOAT32_CELLS = 2**20


def choose_float_dtype(dtype: DTypeLike, cells: int) -> type[np.floating]:
    """Return the dtype in which to store a table of `cells` values of `dtype`."""
    use_float32 = np.dtype(dtype).char in "ef" and cells > MIN_FLOAT32_CELLS
    return np.float32 if use_float32 else np.float64


def has_nan(X: Matrix) -> bool:
    values = get_stored_values(X)
    return math.isnan(np.vdot(values, values))


def impute_means(X: Matrix) -> Matrix:
    """Replace NaN by its column's mean, or by 0 if the column has no value or `X` is sparse."""
    if not has_nan(X):
        return X
    if is_sparse(X):
        return replace_values(X, np.nan_to_num(get_stored_values(X)))
    is_missing = np.isnan(X)
    return np.where(is_missing, np.nansum(X, axis=0) / (~is_missing).sum(axis=0).clip(1), X)


def iter_chunks(n_rows: int, n_columns: int, cells: int = 2**16) -> Iterator[slice]:
    """Yield row slices of about `cells` cells each. The default fits in the CPU cache."""
    step = max(1, cells // max(1, n_columns))
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def sample_row_indices(n_rows: int, max_rows: int, seed: int = 0) -> Integers:
    """Return all row indices, or a sorted random sample of `max_rows` if there are more."""
    if n_rows <= max_rows:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(seed).choice(n_rows, max_rows, replace=False))


def compute_column_signs(vectors: Matrix) -> Vector:
    """Return the signs that make each column's largest entry positive, as scikit-learn does."""
    largest = vectors[np.abs(vectors).argmax(axis=0), np.arange(vectors.shape[1])]
    return np.where(largest < 0, -1.0, 1.0)


def order_by_size(sizes: Vector | Integers, centers: Matrix) -> Integers:
    """Return the cluster indices by descending size, with ties ordered by their centres."""
    return np.lexsort((*centers.T[::-1], -sizes))


def make_numbered_names(prefix: str, count: int, start: int = 1) -> list[str]:
    return [f"{prefix}{number}" for number in range(start, start + count)]
