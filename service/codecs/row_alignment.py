"""Align a result with the rows of its input file, and attach the `keep` columns."""

from typing import Any

import numpy as np

from methods.numerics.arrays import Mask
from methods.pipeline.result import Cells, Result
from methods.preprocessing.column_names import find_columns
from methods.preprocessing.table import Table
from schemas.errors import InvalidInputError


def get_kept_columns(table: Table, keep: list[str]) -> dict[str, Cells]:
    """Return the original cells of the columns named in `keep`, where "*" selects all."""
    names = table.names_or_positions
    if table.sparse_rows is not None:
        raise InvalidInputError("A sparse matrix has no columns to 'keep'. Label it with 'index'.")
    if not names:
        return {name: [] for name in keep if name != "*"}
    if "*" in keep:
        indices = list(range(len(names)))
    elif len(keep) == 1 and keep[0] in names and not table.repeated_names:  # Usually an id.
        indices = [names.index(keep[0])]
    else:
        indices = find_columns(table, keep, "keep")
    return {names[index]: _get_original_cells(table, index)[: table.n_rows] for index in indices}


def align_rows(result: Result, table: Table, kept: dict[str, Cells] | None = None) -> Result:
    """Add to `result` the `kept` columns, and a null row for each skipped file row. Return it."""
    result.kept = kept
    if (row_mask := table.file_row_mask) is not None:
        scored = row_mask.copy()
        if result.scored is not None:
            scored[row_mask] = result.scored
        result.scored, result.index = scored, result.index and _insert_nulls(result.index, row_mask)
        result.kept = kept and {
            name: _insert_nulls(cells, row_mask) for name, cells in kept.items()
        }
    return result


def _get_original_cells(table: Table, index: int) -> Cells:
    if table.read_original_cells is not None:
        return table.read_original_cells(index)
    if table.get_metadata(index).read_labels:
        return table.get_labels(index)
    numbers = table.numbers[:, index]
    return np.where(np.isnan(numbers), np.array(None), numbers).tolist()


def _insert_nulls(cells: Cells, row_mask: Mask) -> list[Any]:
    remaining = iter(cells if isinstance(cells, list) else cells.to_pylist())
    return [next(remaining) if is_record else None for is_record in row_mask.tolist()]
