"""Vector features, such as embeddings, whose dimensions share a unit and are scaled together."""

import numpy as np

from methods.numerics.arrays import Matrix
from methods.numerics.sparse import get_stored_values, is_sparse, replace_values
from methods.preprocessing.cells import (
    Codes,
    UnusableColumnError,
    check_is_numeric,
    extract_numeric_matrix,
    get_numeric_codes,
)
from methods.preprocessing.table import ColumnMetadata, Table

# Rounding to half precision, or to three decimals, changes a unit norm by up to this much.
_UNIT_NORM_TOLERANCE = 5e-3
_SAMPLE_ROWS = 1000
EMPTY_LISTS = ("[]", "{}")
"""The texts of a list without values, which is a missing vector."""


def extract_vectors(table: Table, index: int, length: int, codes: Codes) -> Matrix:
    """Return the column's vectors, of shape (n_rows, length), with NaN in place of `codes`."""
    vectors = table.get_metadata(index).vectors
    if vectors is None:
        check_is_numeric(table, index, [*codes, *EMPTY_LISTS])
        if np.isnan(table.numbers[:, index]).all():
            return np.full((table.n_rows, length), np.nan)
    if vectors is None or vectors.shape[1] != length:
        raise UnusableColumnError(
            "Column {column} contains {actual}, but the model takes lists of {length:,}.",
            column=table.names_or_positions[index],
            actual="single numbers" if vectors is None else f"lists of {vectors.shape[1]:,}",
            length=length,
        )
    if not codes:
        return vectors
    values = get_stored_values(vectors)
    values = np.where(np.isin(values, get_numeric_codes(codes)), np.nan, values)
    return replace_values(vectors, values) if is_sparse(vectors) else values


def convert_to_vector_column(table: Table) -> Table:
    """Return a table with one list column, whose vectors are the rows of `table`."""
    vectors = extract_numeric_matrix(table, list(range(table.n_columns)), keep_float32=True)
    converted = build_vector_table(vectors)
    converted.missing_values, converted.index = table.missing_values, table.index
    return converted


def build_vector_table(vectors: Matrix, name: str | None = None) -> Table:
    """Return a table whose only column holds the rows of `vectors`, which may be sparse."""
    numbers = np.full((len(vectors), 1), np.nan)
    return Table(numbers, [name] if name else None, metadata={0: ColumnMetadata(vectors=vectors)})


def has_unit_norm_rows(X: Matrix) -> bool:
    """Return whether the rows have L2 norm 1. A minority may be zero, as for an empty text."""
    rows = X[:: max(1, len(X) // _SAMPLE_ROWS)]
    norms = np.sqrt(np.vecdot(rows, rows, dtype=float))
    norms = norms[norms > 0]
    return 2 * len(norms) > len(rows) and bool((np.abs(norms - 1) < _UNIT_NORM_TOLERANCE).all())
