"""Decode tables of Python values, such as JSON rows and records. Per-cell loops run in C."""

import math
from collections.abc import Sequence, Set
from itertools import chain, compress, repeat
from operator import itemgetter
from types import NoneType
from typing import Any

import numpy as np

from methods.numerics.arrays import Mask, Vector
from methods.preprocessing.table import MISSING_TOKENS, Table, convert_to_label
from schemas.errors import InvalidInputError
from schemas.limits import Limits
from schemas.tables import Label
from service.codecs.json_numbers import Records, flatten_rows, has_large_magnitude
from service.codecs.tables.assembly import (
    CellBudget,
    Column,
    build_empty_table,
    build_nested_column,
    build_ragged_column,
    build_vector_column,
    check_shape,
    set_column_metadata,
)
from service.codecs.tables.triangular import is_lower_triangular

NUMBER_TYPES = frozenset({int, float})
_NUMERIC_TYPES = NUMBER_TYPES | {NoneType}
_LABEL_TYPES = frozenset({str, NoneType})
_SCALAR_TYPES = _NUMERIC_TYPES | {str, bool}
_EXPECTED_SHAPES = "rows of numbers, such as [[1, 2], [3, 4]], or one object per row"


def read_data(data: Any, limits: Limits) -> Table:
    if isinstance(data, np.ndarray):  # Arrays and `Records` come from the fast path.
        check_shape(len(data), data.shape[1], limits)
        return Table(data)
    if isinstance(data, Records):
        check_shape(len(data.numbers), len(data.names), limits)
        table = Table(data.numbers, data.names, read_original_cells=data.read_original_cells)
        for index, cells in data.text_columns.items():
            set_column_metadata(table, index, decode_typed_column(cells))
        return table
    if isinstance(data, dict) and "data" in data and data.keys() <= {"columns", "index", "data"}:
        return _read_split(data, limits)
    if isinstance(data, dict) and data.keys() & {"indptr", "indices"}:
        from service.codecs.tables.sparse import read_json_csr  # It imports this module.

        return read_json_csr(data, limits)
    if not isinstance(data, list):
        verb = "is required:" if data is None else "should be"
        raise InvalidInputError(
            f"'data' {verb} {_EXPECTED_SHAPES}. From pandas, use orient 'split' or 'records'."
        )
    if not data:
        return build_empty_table()
    types = set(map(type, data))
    if types == {list}:
        return _read_rows(_equalize_rows(data, limits), None, limits)
    if types == {dict}:
        return _read_records(data, limits)
    row_type = dict if isinstance(data[0], dict) else list
    row = next(row for row, cells in enumerate(data, 1) if not isinstance(cells, row_type))
    shape = "an object" if row_type is dict else "a list"
    raise InvalidInputError(f"Row {row:,} is not {shape}. 'data' should be {_EXPECTED_SHAPES}.")


def decode_typed_column(cells: Sequence[Any]) -> Column:
    """Decode typed `cells`. Strings and booleans count as text, including "1.5" and true."""
    types = set(map(type, cells))
    if types == {str} and all(cells):
        numbers, text_mask = np.empty(len(cells)), np.empty(len(cells), bool)
        numbers.fill(np.nan)  # Several times as fast as `np.full` for a few cells.
        text_mask.fill(True)
        return Column(numbers, text_mask, lambda count: list(cells[:count]))
    if types <= _NUMERIC_TYPES:
        numbers = to_floats(cells)
        if not has_large_magnitude(numbers):
            return Column(numbers)
        return Column(numbers, read_labels=lambda count: to_exact_labels(cells[:count]))
    numbers, is_number = extract_numbers(cells)
    text_mask = ~(is_number | _is_in(cells, {None, ""}))
    if is_number.any():
        # These formats have a null, so "NA" is a missing value only in a mostly numeric column.
        non_missing_text = text_mask & ~_is_in(cells, MISSING_TOKENS)
        text_mask = non_missing_text if non_missing_text.sum() <= is_number.sum() else text_mask
    return Column(numbers, text_mask, lambda count: to_exact_labels(cells[:count]))


def _is_in(cells: Sequence[Any], values: Set[Any]) -> Mask:
    return np.fromiter(map(values.__contains__, cells), bool, len(cells))


def _decode_json_column(cells: Sequence[Any], budget: CellBudget) -> Column:
    types = set(map(type, cells))
    if types <= _SCALAR_TYPES:
        return decode_typed_column(cells)
    if types <= {list, NoneType} and set(map(type, chain(*filter(None, cells)))) <= _NUMERIC_TYPES:
        return _decode_list_column(cells, budget)
    if types <= {dict, NoneType} and all(map(_is_spark_vector, cells)):
        from service.codecs.tables.arrow_lists import decode_spark_column  # It imports pyarrow.

        return decode_spark_column(list(cells), budget)
    nested_rows = [row for row, cell in enumerate(cells) if type(cell) not in _SCALAR_TYPES]
    column = build_nested_column(len(cells), "row {row} holds a list or an object.", nested_rows[0])
    numbers, is_number = extract_numbers(cells)
    if is_number.sum() >= len(nested_rows):  # Do not drop a mostly numeric column silently.
        return Column(numbers, parse_error=column.parse_error)
    return column


def _is_spark_vector(cell: dict[str, Any] | None) -> bool:
    """None is a missing vector. Spark omits the null `size` and `indices` of a dense one."""
    return cell is None or cell.keys() - {"size", "indices"} == {"type", "values"}


def _decode_list_column(cells: Sequence[Any], budget: CellBudget) -> Column:
    """Decode numeric lists to a vector column. An empty list is a missing value, like null."""
    rows = [row for row, cell in enumerate(cells) if cell]
    if not rows:
        return Column(np.full(len(cells), np.nan))
    width = len(cells[rows[0]])
    if (ragged_row := next((row for row in rows if len(cells[row]) != width), None)) is not None:
        return build_ragged_column(len(cells), ragged_row, len(cells[ragged_row]), width)
    budget.reserve_vector(width)
    matrix = np.full((len(cells), width), np.nan)
    for row in rows:
        matrix[row] = to_floats(cells[row])
    return build_vector_column(matrix)


def extract_numbers(cells: Sequence[Any]) -> tuple[Vector, Mask]:
    """Return `cells` as floats, with NaN for non-numbers, and the mask of the numbers."""
    is_number = list(map(NUMBER_TYPES.__contains__, map(type, cells)))
    numbers, number_mask = np.full(len(cells), np.nan), np.array(is_number, bool)
    numbers[number_mask] = to_floats(list(compress(cells, is_number)))
    return numbers, number_mask


def to_floats(cells: Sequence[Any]) -> Vector:
    """Convert `cells` to float64. An integer beyond its range becomes infinity."""
    try:
        return np.fromiter(cells, float, len(cells))
    except OverflowError:
        return np.array([math.inf if n and abs(n) > 1e308 else n for n in cells], float)


def to_exact_labels(cells: Sequence[Any]) -> list[Label]:
    """Convert `cells` to labels, without rounding large integers."""
    return list(cells) if set(map(type, cells)) <= _LABEL_TYPES else list(map(_to_label, cells))


def _to_label(cell: Any) -> Label:
    if type(cell) is float:
        return convert_to_label(cell)
    if type(cell) is bool:
        return "true" if cell else "false"
    return cell if cell is None or (type(cell) is int and -(2**63) <= cell < 2**63) else str(cell)


def _read_split(frame: dict[str, Any], limits: Limits) -> Table:
    """Decode pandas' orient='split' format."""
    if not all(isinstance(member, list | np.ndarray | Records) for member in frame.values()):
        raise InvalidInputError("In pandas' split format, 'columns', 'index' and 'data' are lists.")
    table = read_data(frame["data"], limits)
    if "columns" in frame and table.names is None:
        table.names = list(map(str, frame["columns"]))
    if "index" in frame:
        table.index = to_exact_labels(frame["index"])
    return table


def _read_records(records: list[dict[str, Any]], limits: Limits) -> Table:
    names = list(records[0])
    check_shape(len(records), len(names), limits)
    if len(names) > 1 and set(map(len, records)) == {len(names)}:
        try:
            return _read_rows(list(map(itemgetter(*names), records)), names, limits)
        except KeyError:
            pass
    names = list(dict.fromkeys(chain.from_iterable(records)))
    check_shape(len(records), len(names), limits)
    return _read_rows([tuple(map(record.get, names)) for record in records], names, limits)


def _equalize_rows(rows: list[list[Any]], limits: Limits) -> list[list[Any]]:
    """Validate that `rows` have equal lengths, padding a lower-triangular matrix with None."""
    widths = set(map(len, rows))
    width = max(widths)
    if len(widths) > 1:
        if not is_lower_triangular(rows):
            row = next(row for row, cells in enumerate(rows) if len(cells) != len(rows[0]))
            raise InvalidInputError(
                f"Row {row + 1:,} has {len(rows[row]):,} values, but row 1 has {len(rows[0]):,}. "
                "Give every row the same number, with null for a missing value."
            )
        has_labels = isinstance(rows[-1][0], str)
        width = len(rows) + 1 if has_labels else len(rows)
    check_shape(len(rows), width, limits)
    return rows if len(widths) == 1 else [[*row, *repeat(None, width - len(row))] for row in rows]


def _read_rows(rows: Sequence[Sequence[Any]], names: list[str] | None, limits: Limits) -> Table:
    table = _build_table(rows, names, limits)
    table.read_original_cells = lambda index: [row[index] for row in rows]
    return table


def _build_table(rows: Sequence[Sequence[Any]], names: list[str] | None, limits: Limits) -> Table:
    """Convert all plain numeric columns at once, and decode each other column separately."""
    cells, n_rows, width = flatten_rows(rows), len(rows), len(rows[0])
    types = set(map(type, cells))
    other_columns: dict[int, list[Any]] = {}
    if not types <= _NUMERIC_TYPES:
        for index in range(width):
            if not _NUMERIC_TYPES.issuperset(map(type, cells[index::width])):
                other_columns[index] = cells[index::width]
                cells[index::width] = [0.0] * n_rows
    table = Table(to_floats(cells).reshape(n_rows, width), names)
    if int in types and has_large_magnitude(table.numbers):
        for index in np.flatnonzero((np.abs(table.numbers) >= 2**53).any(axis=0)).tolist():
            other_columns[index] = cells[index::width]
    if other_columns:
        budget = CellBudget(n_rows, width, limits)
        for index in sorted(other_columns):
            column = _decode_json_column(other_columns[index], budget)
            table.numbers[:, index] = column.numbers
            set_column_metadata(table, index, column)
    return table
