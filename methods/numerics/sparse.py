"""Sparse matrices, and the operations that accept both a sparse and a dense `Matrix`."""

from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

SparseMatrix = Any
"""A `SparseRows`. It is passed wherever a `Matrix` is, up to the PCA that makes the rows dense."""


class SparseRows(csr_array):
    """A float64 CSR array with sorted, unique indices. A missing value is a stored NaN.

    Unlike its base class it has a length, so code that counts and selects rows needs no branch.
    """

    def __len__(self) -> int:
        return int(self.shape[0])

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("A sparse matrix is not converted implicitly. Call to_dense.")


def is_sparse(X: object) -> bool:
    return isinstance(X, csr_array)


def to_sparse(X: Any) -> SparseMatrix:
    """Convert a dense array or any scipy sparse matrix. Duplicate entries are summed."""
    rows = SparseRows(X, dtype=float)
    rows.sum_duplicates()
    return rows


def to_dense(X: Any) -> NDArray[Any]:
    return X.toarray() if is_sparse(X) else X


def get_stored_values(X: Any) -> NDArray[Any]:
    """Return all values of a dense `X`, or the stored values of a sparse one."""
    return X.data if is_sparse(X) else X


def get_row_width(X: Any) -> int:
    """Return the mean number of stored values per row, rounded up."""
    return X.nnz // max(len(X), 1) + 1 if is_sparse(X) else X.shape[1]


def replace_values(X: SparseMatrix, values: NDArray[Any]) -> SparseMatrix:
    """Return a matrix that shares the indices of `X`, and stores `values`."""
    return SparseRows((values, X.indices, X.indptr), X.shape)


def repeat_by_row(X: SparseMatrix, row_values: NDArray[Any]) -> NDArray[Any]:
    """Return the entry of `row_values` for each stored value of `X`."""
    return np.repeat(row_values, np.diff(X.indptr))


def compute_squared_norms(X: SparseMatrix) -> NDArray[np.float64]:
    """Return the squared L2 norm of each row."""
    return replace_values(X, np.square(X.data)) @ np.ones(X.shape[1])


def find_missing(X: Any) -> Any:
    """Return the mask of NaN in `X`. It is sparse if `X` is."""
    return replace_values(X, np.isnan(X.data)) if is_sparse(X) else np.isnan(X)
