"""Decode Parquet and Arrow IPC files, whose columns are typed."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from methods.numerics.arrays import choose_float_dtype
from methods.preprocessing.table import Table, normalize_text
from schemas.limits import Limits
from schemas.tables import Label, TableOptions
from service.codecs.compression import check_expanded_size
from service.codecs.content import Upload
from service.codecs.tables.arrow_lists import (
    build_unsupported_column,
    decode_list_column,
    decode_spark_column,
    get_storage_type,
    is_numeric_list_type,
    is_spark_vector_type,
)
from service.codecs.tables.arrow_sizes import count_text_bytes, read_declared_size
from service.codecs.tables.assembly import (
    CellBudget,
    Column,
    assemble_table,
    check_shape,
    set_column_metadata,
    translate_decode_errors,
)
from service.codecs.tables.json_data import to_exact_labels
from service.codecs.tables.number_parsing import to_mask

FILE_SIGNATURE = b"ARROW1\0\0"
# Up to 8 MB of numbers, a second copy of the table is cheaper than reading it in parts.
MAX_SINGLE_READ_CELLS = 2**20
# Small enough to check the limits often, and large enough for negligible call overhead.
BATCH_ROWS = 1024
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
_FLOAT_IDS = (pa.float32().id, pa.float64().id)


def read_arrow(upload: Upload, options: TableOptions, limits: Limits) -> Table:
    with translate_decode_errors("Arrow"):
        data = pa.py_buffer(upload.data)
        is_file = upload.data[:8] == FILE_SIGNATURE
        n_rows, n_bytes = read_declared_size(data, is_file)
        check_expanded_size(n_bytes, limits)
        reader = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(data)
        check_shape(n_rows, len(reader.schema), limits)
        frame = reader.read_all()
        frame.validate(full=True)  # The buffers, offsets included, are untrusted.
        return from_arrow(frame, limits)


def from_arrow(frame: Any, limits: Limits, is_block: bool = False) -> Table:
    """Convert an Arrow table to a `Table`. With `is_block`, prefer speed to low memory use."""
    if is_block and all(frame.shape):
        return _convert_block(frame, limits)
    budget = CellBudget(frame.num_rows, frame.num_columns, limits)
    columns = (_decode_column(cells, budget) for cells in _iter_size_checked(frame.columns, limits))
    table = _build_table(frame.schema, frame.num_rows, columns)
    table.read_original_cells = frame.column
    return table


def _convert_block(frame: Any, limits: Limits) -> Table:
    """Return a table whose `numbers` are column-major, so that Arrow copies them in one call."""
    schema, n_rows = frame.schema, frame.num_rows
    types, arrays = schema.types, frame.columns
    indices = [index for index, arrow_type in enumerate(types) if arrow_type.id not in _FLOAT_IDS]
    budget, columns = CellBudget(n_rows, len(types), limits), {}
    other_arrays = _iter_size_checked([arrays[index] for index in indices], limits)
    for index, cells in zip(indices, other_arrays, strict=True):
        columns[index] = _decode_column(cells, budget)
        arrays[index] = pa.array(columns[index].numbers)
    numeric_frame = pa.table(arrays, schema.names) if indices else frame
    numbers = numeric_frame.to_tensor(null_to_nan=True, row_major=False).to_numpy()
    table = Table(numbers.astype(_choose_dtype(types, n_rows), copy=False), schema.names)
    for index, column in columns.items():
        set_column_metadata(table, index, column)
    _declare_roles(table, schema, indices)
    table.read_original_cells = frame.column
    return table


def open_parquet(source: Any, **options: Any) -> Any:
    """Read INT96 timestamps as microseconds: nanoseconds overflow outside the years 1677-2262."""
    return pq.ParquetFile(source, coerce_int96_timestamp_unit="us", **options)


def read_parquet(upload: Upload, options: TableOptions, limits: Limits) -> Table:
    with translate_decode_errors("Parquet"):
        data = pa.py_buffer(upload.data)
        metadata = pq.read_metadata(pa.BufferReader(data))
        groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        n_rows = sum(abs(group.num_rows) for group in groups)
        check_shape(n_rows, metadata.num_columns, limits)
        check_expanded_size(sum(abs(group.total_byte_size) for group in groups), limits)
        # The footer's sizes count a repeated value once, so also estimate from the row count.
        check_expanded_size(n_rows * sum(max(8, leaf.length) for leaf in metadata.schema), limits)
        # Read text as a dictionary, so that its size is checked before it is materialised.
        text_paths = [leaf.path for leaf in metadata.schema if leaf.physical_type == "BYTE_ARRAY"]
        file = open_parquet(pa.BufferReader(data), metadata=metadata)
        if len(set(names := file.schema_arrow.names)) < len(names):
            return from_arrow(_read_all_columns(file, limits), limits)
        dictionary_file = open_parquet(
            pa.BufferReader(data), metadata=metadata, read_dictionary=text_paths
        )
        table = _build_table(
            file.schema_arrow, n_rows, _iter_parquet_columns(dictionary_file, file, n_rows, limits)
        )
    table.read_original_cells = lambda index: _read_original_column(file, index, limits)
    if table.numbers.size > MAX_SINGLE_READ_CELLS:
        pa.default_memory_pool().release_unused()  # Otherwise Arrow retains it during the fit.
    return table


def _iter_parquet_columns(
    dictionary_file: Any, file: Any, n_rows: int, limits: Limits
) -> Iterator[Column]:
    fields = list(file.schema_arrow)
    budget = CellBudget(n_rows, len(fields), limits)
    names = [field.name for field in fields if not _is_nested(field.type)]
    flat_columns = _iter_size_checked(
        _iter_flat_columns(dictionary_file, file, names, n_rows, limits), limits
    )
    for field in fields:
        if is_numeric_list_type(field.type):
            yield decode_list_column(_iter_list_batches(file, field.name, limits), n_rows, budget)
        elif is_spark_vector_type(field.type):
            chunks = list(_iter_list_batches(file, field.name, limits))
            yield decode_spark_column(pa.chunked_array(chunks, field.type), budget)
        elif _is_nested(field.type):
            yield build_unsupported_column(n_rows)
        else:
            cells = next(flat_columns)
            ordered = _is_ordered(field.type) and _has_dictionary_pages(file, field.name)
            yield _decode_column(cells, budget)._replace(
                levels=_get_levels(cells) if ordered else None
            )


def _read_original_column(file: Any, index: int, limits: Limits) -> Any:
    """Read column `index` from the file again. It is rarely requested, so it is not retained."""
    field = file.schema_arrow.field(index)
    with translate_decode_errors("Parquet"):
        if not _is_nested(field.type):
            return file.read([field.name]).column(field.name)
        chunks, n_bytes = [], 0
        for chunk in _iter_list_batches(file, field.name, limits):
            chunks.append(chunk)
            check_expanded_size(n_bytes := n_bytes + chunk.nbytes, limits)
        return pa.chunked_array(chunks, field.type)


def _iter_flat_columns(
    dictionary_file: Any, file: Any, names: list[str], n_rows: int, limits: Limits
) -> Iterator[Any]:
    """Yield the non-nested columns, reading a tenth at a time to avoid copying a large table."""
    group_size = len(names) if n_rows * len(names) <= MAX_SINGLE_READ_CELLS else len(names) // 10
    remaining = iter(names)
    while group_names := list(islice(remaining, max(1, group_size))):
        try:
            frame = dictionary_file.read(group_names)
        except OSError:  # Delta-encoded text cannot be read as a dictionary.
            frame = _read_in_batches(file, group_names, limits)
        frame.validate(full=True)
        if frame.num_rows != n_rows:
            raise ValueError("The row count differs from the footer's.")
        yield from map(frame.column, group_names)
        del frame


def _read_all_columns(file: Any, limits: Limits) -> Any:
    """Read a file with repeated column names, whose columns cannot be selected by name."""
    for name in {field.name for field in file.schema_arrow if _is_nested(field.type)}:
        _check_list_size(file, name, limits)
    frame = _read_in_batches(file, None, limits)
    frame.validate(full=True)
    return frame


def _check_list_size(file: Any, name: str, limits: Limits) -> None:
    file.scan_contents([name])  # Retains no data, and raises if the column is corrupt.
    n_values = sum(chunk.num_values for chunk in _get_chunk_metadata(file, name))
    limits.check("max_cells", n_values, "cells")
    check_expanded_size(8 * n_values, limits)


def _iter_list_batches(file: Any, name: str, limits: Limits) -> Iterator[Any]:
    _check_list_size(file, name, limits)
    for batch in file.iter_batches(BATCH_ROWS, columns=[name]):
        batch.validate(full=True)
        yield batch.column(name)


def _has_dictionary_pages(file: Any, name: str) -> bool:
    """Return whether every chunk has a dictionary page, Parquet's only record of level order."""
    return all(chunk.has_dictionary_page for chunk in _get_chunk_metadata(file, name))


def _get_chunk_metadata(file: Any, name: str) -> list[Any]:
    """Return the column chunk metadata of `name`.

    Call this only after the column has been read: pyarrow aborts the process here if it is corrupt.
    """
    leaves = [index for index, path in enumerate(file.reader.column_paths) if path[0] == name]
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    return [group.column(leaf) for group in groups for leaf in leaves]


def _read_in_batches(file: Any, names: list[str] | None, limits: Limits) -> Any:
    batches, n_bytes = [], 0
    for batch in file.iter_batches(BATCH_ROWS, columns=names):
        batches.append(batch)
        check_expanded_size(n_bytes := n_bytes + batch.nbytes, limits)
    return pa.Table.from_batches(batches, None if names else file.schema_arrow)


def _build_table(schema: Any, n_rows: int, columns: Iterable[Column]) -> Table:
    dtype = _choose_dtype(schema.types, n_rows)
    table = assemble_table(columns, (n_rows, len(schema)), schema.names, dtype)
    _declare_roles(table, schema, range(len(schema)))
    return table


def _choose_dtype(arrow_types: list[Any], n_rows: int) -> Any:
    is_float32 = all(arrow_type in (pa.float32(), *_TEXT_TYPES) for arrow_type in arrow_types)
    return choose_float_dtype(np.float32 if is_float32 else float, n_rows * len(arrow_types))


def _declare_roles(table: Table, schema: Any, time_candidates: Iterable[int]) -> None:
    """Mark the time columns among the indices `time_candidates`, and pandas' index columns."""
    for index in time_candidates:
        if pa.types.is_temporal((field := schema.field(index)).type) or _is_period(field):
            table.update_metadata(index, declared_role="time")
    names = schema.names
    index_columns = (schema.pandas_metadata or {}).get("index_columns", [])
    index_names = [name for name in index_columns if name in names]
    table.index_column = next(iter(index_names), None)
    for index, name in enumerate(names):
        if name in index_names:
            table.update_metadata(index, declared_role="identifier")


def _is_period(field: Any) -> bool:
    """Detect a pandas Period: an integer with an extension type that only pandas registers."""
    name = getattr(field.type, "extension_name", "").encode()
    return b"pandas.period" in (name, (field.metadata or {}).get(b"ARROW:extension:name"))


def _iter_size_checked(columns: Iterable[Any], limits: Limits) -> Iterator[Any]:
    """Yield `columns`, checking their cumulative text size against `max_expanded_bytes`."""
    n_bytes = 0
    for cells in columns:
        check_expanded_size(n_bytes := n_bytes + sum(map(count_text_bytes, cells.chunks)), limits)
        yield cells


def _is_nested(arrow_type: Any) -> bool:
    return pa.types.is_nested(get_storage_type(arrow_type))


def _is_ordered(arrow_type: Any) -> bool:
    return (
        pa.types.is_dictionary(arrow_type)
        and arrow_type.ordered
        and arrow_type.value_type in _TEXT_TYPES
    )


def _get_levels(cells: Any) -> list[str] | None:
    """Return the category order, or None if the chunks' dictionaries differ."""
    if not pa.types.is_dictionary(cells.type):
        return None
    orders = {tuple(chunk.dictionary.to_pylist()) for chunk in cells.chunks} - {()}
    return [normalize_text(level) for level in orders.pop() if level] if len(orders) == 1 else None


def _decode_column(cells: Any, budget: CellBudget) -> Column:
    if is_numeric_list_type(cells.type):
        return decode_list_column(cells.chunks, len(cells), budget)
    if is_spark_vector_type(cells.type):
        return decode_spark_column(cells, budget)
    if _is_nested(cells.type):
        return build_unsupported_column(len(cells))
    arrow_type = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type

    def read_labels(count: int) -> list[Label]:
        with translate_decode_errors("Parquet or Arrow"):
            return _to_labels(cells[:count])

    if pa.types.is_floating(arrow_type) or pa.types.is_null(arrow_type):
        return Column(
            cells.cast(arrow_type if arrow_type == pa.float32() else pa.float64()).to_numpy()
        )
    if pa.types.is_integer(arrow_type) or pa.types.is_decimal(arrow_type):
        # Casting via string rounds a decimal to the nearest float.
        exact = cells.cast(pa.string() if pa.types.is_decimal(arrow_type) else arrow_type)
        numbers = exact.cast(pa.float64(), safe=False).to_numpy()
        return Column(
            numbers, read_labels=read_labels if (np.abs(numbers) >= 2**53).any() else None
        )
    text_mask = to_mask(cells.is_valid())
    if arrow_type in _TEXT_TYPES and len(cells):
        text_mask = text_mask & ~np.concatenate(
            [_find_empty_strings(chunk) for chunk in cells.chunks]
        )
    levels = _get_levels(cells) if _is_ordered(cells.type) else None
    return Column(np.broadcast_to(np.nan, len(cells)), text_mask, read_labels, levels=levels)


def _find_empty_strings(chunk: Any) -> Any:
    if pa.types.is_dictionary(chunk.type):
        return to_mask(
            pa.array(_find_empty_strings(chunk.dictionary), pa.bool_()).take(chunk.indices)
        )
    return to_mask(pc.equal(chunk.cast(pa.large_string()), ""))


def _to_labels(cells: Any) -> list[Label]:
    if not pa.types.is_dictionary(cells.type):
        return to_exact_labels(
            (
                cells.cast(pa.string())
                if pa.types.is_temporal(cells.type) and not pa.types.is_interval(cells.type)
                else cells
            ).to_pylist()
        )
    labels: list[Label] = []
    for chunk in cells.chunks:
        used_indices = chunk.indices.dictionary_encode()
        values = chunk.dictionary
        if values.type == pa.string_view():  # Written by polars; it does not support `take`.
            values = values.cast(pa.large_string())
        distinct = np.array([*_to_labels(values.take(used_indices.dictionary)), None], object)
        labels += distinct[used_indices.indices.fill_null(-1).to_numpy()].tolist()
    return labels
