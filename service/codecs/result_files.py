"""Encode a result as CSV, xlsx, Parquet or Arrow."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from methods.numerics.arrays import Mask
from methods.pipeline.result import Cells, Result
from service.codecs.result_values import insert_null_rows, serialize_cells
from service.codecs.tables.formats import ARROW_FILE, CSV, PARQUET, XLSX

# Spreadsheets evaluate a cell with this prefix as a formula, even if it is quoted, unless an
# apostrophe precedes it.
_FORMULA_PATTERN = r"^(\s*[-=+@]|[\t\r])"
# Digits with decimal and thousands separators, then an optional exponent and percent sign.
_SIGNED_NUMBER_PATTERN = (
    r"^ *[-+]([.,]?[0-9][0-9.,'\x{2019}\p{Zs}]*([eE][-+]?[0-9]+)?%?|(?i:inf|infinity)) *$"
)
_REASONS_TYPE = pa.list_(pa.struct([("feature", pa.string()), ("share", pa.float64())]))


def write_file(result: Result, names: list[str], media_type: str) -> bytes:
    if media_type == XLSX:
        from service.codecs.result_sheets import Sheet, write_workbook

        names, columns = _build_columns(result, names, as_text=True)
        return write_workbook([Sheet("Results", names, list(map(_to_python_scalars, columns)))])
    frame, sink = build_arrow_table(result, names, media_type == CSV), pa.BufferOutputStream()
    if media_type == CSV:
        write_csv(frame.columns, frame.column_names, sink)
    elif media_type == PARQUET:
        parquet.write_table(frame, sink, use_dictionary=False)
    else:
        new_writer = pa.ipc.new_file if media_type == ARROW_FILE else pa.ipc.new_stream
        with new_writer(sink, frame.schema) as writer:
            writer.write_table(frame)
    return sink.getvalue().to_pybytes()


def build_arrow_table(result: Result, names: list[str], as_text: bool = False) -> Any:
    """With `as_text`, `outlier_reasons` is a string instead of a list of structs."""
    names, columns = _build_columns(result, names, as_text)
    arrays = [_to_arrow_array(cells) if isinstance(cells, list) else cells for cells in columns]
    return pa.table(arrays, names)


def _build_columns(
    result: Result, names: list[str], as_text: bool
) -> tuple[list[str], list[Cells]]:
    columns: list[Cells] = list((result.kept or {}).values())
    for name, values in result.fields.items():
        if name == "is_outlier" and values.dtype != bool:
            columns.append(pa.nulls(_count_output_rows(result), pa.bool_()))
        elif name == "outlier_reasons":
            columns.append(_to_reasons_array(values, result.scored, as_text))
        elif result.as_vector and values.ndim == 2:
            columns.append(_to_list_array(values, result.scored))
        else:
            columns += _to_arrow_columns(values, result.scored)
    if result.index is not None:
        name = "index"
        while name in names:
            name = "_" + name
        names, columns = [name, *names], [result.index, *columns]
    return names, columns


def _count_output_rows(result: Result) -> int:
    return len(next(iter(result.fields.values())) if result.scored is None else result.scored)


def _to_arrow_columns(values: np.ndarray, scored: Mask | None) -> list[Any]:
    rows = np.atleast_2d(values.T)
    if scored is None:
        return [_convert_field(column) for column in np.ascontiguousarray(rows)]
    padded = np.zeros((len(rows), len(scored)), values.dtype)
    padded[:, scored] = rows
    return [_convert_field(column, ~scored) for column in padded]


def _convert_field(values: np.ndarray, null_mask: Mask | None = None) -> Any:
    """Convert names and labels to strings, so that every batch of a model has the same type."""
    if not values.dtype.hasobject:
        return pa.array(values, mask=null_mask)
    texts = [None if value is None else str(value) for value in values]
    return pa.array(texts, pa.string(), mask=null_mask)


def _to_list_array(values: np.ndarray, scored: Mask | None) -> Any:
    lists = pa.FixedSizeListArray.from_arrays(_convert_field(values.ravel()), values.shape[1])
    return lists if scored is None else lists.take(pa.array(scored.cumsum() - 1, mask=~scored))


def _to_reasons_array(values: np.ndarray, scored: Mask | None, as_text: bool) -> Any:
    rows = insert_null_rows(values, scored)
    if not as_text:
        return pa.array(rows, _REASONS_TYPE)
    texts = [row and "; ".join(map("{feature} ({share:.0%})".format_map, row)) for row in rows]
    return pa.array(texts, pa.string())


def _to_arrow_array(cells: list[Any]) -> Any:
    """Convert `cells` to an Arrow array, of strings if their types are mixed."""
    cell_types = set(map(type, cells)) - {type(None)}
    if len(cell_types) < 2 or cell_types == {int, float}:
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(cells)
    return _to_string_array(cells)


def _to_string_array(cells: Cells) -> Any:
    return pa.array(
        [None if cell is None else str(cell) for cell in _to_python_scalars(cells)], pa.string()
    )


def _to_python_scalars(cells: Cells) -> list[Any]:
    """Convert `cells` to Python scalars, with lists and objects serialised as JSON."""
    values = cells if isinstance(cells, list) else cells.to_pylist()
    return [
        serialize_cells(value).decode() if isinstance(value, list | dict) else value
        for value in values
    ]


def write_csv(columns: list[Any], names: list[str], sink: Any, header: bool = True) -> None:
    frame = pa.table(
        list(map(_to_csv_column, columns)), _escape_formulas(pa.array(names)).to_pylist()
    )
    # With one column, an empty cell would be a blank line, which readers skip.
    options = csv.WriteOptions(include_header=header, null_string="" if len(names) > 1 else "NA")
    csv.write_csv(frame, sink, options)


def _to_csv_column(cells: Any) -> Any:
    if pa.types.is_primitive(cells.type) and not pa.types.is_interval(cells.type):
        return cells
    return _escape_formulas(cells if cells.type == pa.string() else _to_string_array(cells))


def _escape_formulas(cells: Any) -> Any:
    """Prefix an apostrophe to each cell that a spreadsheet would evaluate as a formula."""
    escaped = pc.replace_substring_regex(cells, _FORMULA_PATTERN, r"'\1", max_replacements=1)
    return pc.if_else(pc.match_substring_regex(cells, _SIGNED_NUMBER_PATTERN), cells, escaped)
