"""Parse vectors that are written as text: `[0.1, 0.2]`, NumPy's `[0.1 0.2]` or `{0.1,0.2}`."""

import re
from collections.abc import Iterable, Mapping

import numpy as np

from methods.numerics.arrays import Matrix
from methods.preprocessing.table import MISSING_TOKENS, Table
from methods.preprocessing.vectors import EMPTY_LISTS
from schemas.errors import quote_text
from schemas.limits import Limits
from service.codecs.tables.assembly import (
    CellBudget,
    Column,
    build_nested_column,
    build_oversized_column,
    build_ragged_column,
    build_vector_column,
)

# The number of text cells in which to look for a list, before the whole column is read.
SAMPLE_CELLS = 5
# A list of two numbers may be an interval, such as the category `[0,10]` beside `(10,20]`.
INTERVAL_LENGTH = 2
_MISSING_CELLS = MISSING_TOKENS | {*EMPTY_LISTS}
_LIST_START = re.compile(
    r"\s*[\[{]\s*(np\.float\d\d\(|([-+]?\.?\d[-+.\de]*|nan|null|None)[\s,\]}])", re.IGNORECASE
)
# These convert a list's contents to whitespace-separated numbers. NumPy 2 writes its scalars in a
# Python list as `np.float32(0.1)`.
_REPLACEMENTS = {
    **dict.fromkeys([",", "\n", "\r", "np.float32(", "np.float64(", ")"], " "),
    **dict.fromkeys(["null", "NULL", "None"], "nan"),
}


def parse_text_vectors(table: Table, limits: Limits) -> None:
    """Set `vectors`, or else `parse_error`, of each text column that contains lists of numbers.

    The column keeps its text, so that it can still be encoded as categorical.
    """
    for index in table.text_columns:
        sample_rows = table.get_text_mask(index).nonzero()[0][:SAMPLE_CELLS].tolist()
        sample = table.get_labels(index, max_rows=sample_rows[-1] + 1 if sample_rows else 0)
        if not any(map(_LIST_START.match, [str(sample[row]) for row in sample_rows])):
            continue
        cells = {
            row: text
            for row, cell in enumerate(table.get_labels(index))
            if cell is not None and (text := str(cell).strip()) not in _MISSING_CELLS
        }
        vector_width = sum(vectors.shape[1] - 1 for vectors in table.vector_columns.values())
        budget = CellBudget(table.n_rows, table.n_columns + vector_width, limits)
        if column := _parse_column(cells, budget):
            table.update_metadata(
                index,
                vectors=column.vectors,
                parse_error=column.parse_error,
                declared_role=table.metadata[index].declared_role or column.declared_role,
            )


def _parse_column(cells: Mapping[int, str], budget: CellBudget) -> Column | None:
    """Parse `cells`, which are by row index. Return None if they are ordinary text."""
    values = _parse_lists(cells.values())
    if values is None:
        return _build_invalid_column(cells, budget.n_rows)
    if (length := values.shape[1]) == 1:
        return None
    if not budget.try_reserve_vector(length):
        return build_oversized_column(budget.n_rows, length)
    if len(values) == budget.n_rows:
        return build_vector_column(values)
    matrix = np.full((budget.n_rows, length), np.nan)
    matrix[list(cells)] = values
    return build_vector_column(matrix)


def _parse_lists(cells: Iterable[str]) -> Matrix | None:
    """Return one row per cell, or None unless all are non-empty numeric lists of one length."""
    try:
        return np.loadtxt(map(_extract_values, cells), comments=None, ndmin=2)
    except ValueError:
        return None


def _extract_values(cell: str) -> str:
    values = cell[1:-1]
    for old, new in _REPLACEMENTS.items():
        values = values.replace(old, new)
    if cell[0] + cell[-1] not in EMPTY_LISTS or not values or values.isspace():
        raise ValueError("The cell is not a list.")
    return values


def _build_invalid_column(cells: Mapping[int, str], n_rows: int) -> Column | None:
    """Return a column whose error names the first invalid cell, or None for ordinary text."""
    lengths: dict[int, int] = {}
    invalid_rows = []
    for row, cell in cells.items():
        if _LIST_START.match(cell) and ("..." in cell or "…" in cell):
            remedy = "Export the full lists: as Parquet, or with `.tolist()` for NumPy arrays."
            template = "row {row}: the list is truncated with '...'."
            return build_nested_column(n_rows, template, row, remedy)
        if (values := _parse_lists([cell])) is None:
            invalid_rows.append(row)
        else:
            lengths[row] = values.shape[1]
        if len(invalid_rows) > len(lengths) + SAMPLE_CELLS:
            return None
    expected_length = next(iter(lengths.values()), 0)
    if not invalid_rows:
        row = next(row for row, length in lengths.items() if length != expected_length)
        return build_ragged_column(n_rows, row, lengths[row], expected_length)
    if expected_length <= INTERVAL_LENGTH:
        return None
    row, template = invalid_rows[0], "row {row}: {cell} is not a list of numbers."
    return build_nested_column(n_rows, template, row, cell=quote_text(cells[row]))
