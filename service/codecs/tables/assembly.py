"""Shared by the table readers: size checks, and assembly of a `Table` from decoded columns."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from methods.numerics.arrays import Mask, Matrix, Vector
from methods.preprocessing.table import ColumnMetadata, DeclaredRole, LabelReader, Table
from schemas.errors import CellError, DecodeError, LatentiaError, LimitExceededError
from schemas.limits import Limits

# The table is row-major, so columns are copied in tiles that fit the CPU cache.
TILE_COLUMNS, TILE_ROWS = 16, 4000  # Not a power of two, to avoid cache set conflicts.


class Column(NamedTuple):
    """A decoded column: its numbers, and the fields of its `ColumnMetadata`."""

    numbers: Vector
    text_mask: Mask | None = None
    read_labels: LabelReader | None = None
    parse_error: CellError | None = None
    declared_role: DeclaredRole | None = None
    vectors: Matrix | None = None
    levels: list[str] | None = None


@dataclass
class CellBudget:
    """Checks a table's size against `limits` as its list columns expand to vectors."""

    n_rows: int
    n_columns: int
    limits: Limits

    def reserve_vector(self, vector_length: int) -> None:
        self.n_columns += vector_length - 1
        check_shape(self.n_rows, self.n_columns, self.limits)

    def try_reserve_vector(self, vector_length: int) -> bool:
        """Reserve the vector if it is within the limits, and return whether it is."""
        try:
            self.reserve_vector(vector_length)
        except LimitExceededError:
            self.n_columns -= vector_length - 1
            return False
        return True


def build_vector_column(matrix: Matrix) -> Column:
    return Column(np.broadcast_to(np.nan, len(matrix)), vectors=matrix)


def build_nested_column(
    n_rows: int, template: str, row: int | None = None, remedy: str = "", **values: object
) -> Column:
    """Return a column that raises an error only if selected. The rest are `CellError` arguments."""
    remedy = remedy or (
        "A cell is a number, text, null, or a list of numbers as long as the others. "
        "Flatten the column or leave it out."
    )
    error = CellError(template, row=row, column=None, remedy=remedy, **values)
    return Column(np.broadcast_to(np.nan, n_rows), parse_error=error, declared_role="nested")


def build_ragged_column(n_rows: int, row: int, length: int, expected_length: int) -> Column:
    template = "row {row}: the list has {length:,} values, but the first has {expected_length:,}."
    return build_nested_column(
        n_rows, template, row, length=length, expected_length=expected_length
    )


def build_oversized_column(n_rows: int, length: int) -> Column:
    template = "with vectors of {length:,} values, exceeds 'max_columns' or 'max_cells'."
    return build_nested_column(
        n_rows, template, remedy="Send fewer rows or dimensions.", length=length
    )


def check_shape(n_rows: int, n_columns: int, limits: Limits) -> None:
    limits.check("max_columns", n_columns, "columns")
    limits.check("max_cells", n_rows * max(1, n_columns), "cells")


def assemble_table(
    columns: Iterable[Column], shape: tuple[int, int], names: list[str] | None, dtype: type = float
) -> Table:
    """Build a `Table` from `columns`. If they are lazy, only one tile is in memory at a time."""
    table = Table(np.empty(shape, dtype), names)
    remaining = enumerate(columns)
    tile_width = 2 * TILE_COLUMNS if isinstance(columns, list) else min(TILE_COLUMNS, shape[1] // 5)
    while tile := list(islice(remaining, max(1, tile_width))):
        column_slice = slice(tile[0][0], tile[-1][0] + 1)
        for start in range(0, shape[0], TILE_ROWS):
            rows = slice(start, start + TILE_ROWS)
            table.numbers[rows, column_slice] = np.array(
                [tile_column.numbers[rows] for _, tile_column in tile]
            ).T
        for index, column in tile:
            set_column_metadata(table, index, column)
        del tile, column  # Free them before the next tile is read.
    return table


def set_column_metadata(table: Table, index: int, column: Column) -> None:
    """Store the metadata of `column`, if it has any, in `table.metadata[index]`."""
    has_text = column.text_mask is not None and np.count_nonzero(column.text_mask)
    text_mask = column.text_mask if has_text else None
    has_values = text_mask is not None or column.vectors is not None or column.levels is not None
    if has_values or column.read_labels or column.parse_error or column.declared_role:
        table.metadata[index] = ColumnMetadata(
            text_mask=text_mask,
            read_labels=column.read_labels,
            parse_error=column.parse_error,
            declared_role=column.declared_role,
            vectors=column.vectors,
            levels=column.levels,
        )


def build_empty_table(names: list[str] | None = None) -> Table:
    return Table(np.empty((0, len(names or ()))), names)


@contextmanager
def translate_decode_errors(format_name: str) -> Iterator[None]:
    """Translate any decoder exception to a `DecodeError` that names `format_name`.

    The library's message is omitted, since it may quote the file's contents.
    """
    try:
        yield
    except (LatentiaError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A Rust panic does not derive from Exception.
        raise DecodeError(
            f"The file cannot be read as {format_name}: it is damaged, truncated or in "
            "another format. Save it again, and send it with `curl -F` or `--data-binary`."
        ) from error
