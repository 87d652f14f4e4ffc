"""Decode nested Arrow columns. Numeric lists of equal length and Spark's structs are vectors."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from methods.numerics.arrays import Integers, choose_float_dtype
from service.codecs.tables.assembly import (
    CellBudget,
    Column,
    build_nested_column,
    build_oversized_column,
    build_ragged_column,
    build_vector_column,
)

# Spark ML's `VectorUDT`. A dense vector has only `values`, and a sparse one has `type` 0.
SPARK_VECTOR_TYPE = pa.struct(
    {
        "type": pa.int64(),
        "size": pa.int64(),
        "indices": pa.list_(pa.int64()),
        "values": pa.list_(pa.float64()),
    }
)


def get_storage_type(arrow_type: Any) -> Any:
    """Return the storage type of an extension type such as a tensor, else `arrow_type`."""
    return getattr(arrow_type, "storage_type", arrow_type)


def is_numeric_list_type(arrow_type: Any) -> bool:
    arrow_type = get_storage_type(arrow_type)
    list_types = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
    return isinstance(arrow_type, list_types) and (
        pa.types.is_floating(arrow_type.value_type) or pa.types.is_integer(arrow_type.value_type)
    )


def decode_list_column(chunks: Iterable[Any], n_rows: int, budget: CellBudget) -> Column:
    """Decode numeric lists to a vector column. `chunks` may be lazy, to avoid a second copy."""
    matrix, start, is_empty = None, 0, np.ones(n_rows, bool)
    for chunk in chunks:
        lists = getattr(chunk, "storage", chunk)
        lengths = _count_values(lists)
        nonempty_rows = np.flatnonzero(lengths)
        if nonempty_rows.size:
            width = int(lengths[nonempty_rows[0]]) if matrix is None else matrix.shape[1]
            if (ragged_rows := nonempty_rows[lengths[nonempty_rows] != width]).size:
                return build_ragged_column(
                    n_rows, start + int(ragged_rows[0]), int(lengths[ragged_rows[0]]), width
                )
            if matrix is None:
                budget.reserve_vector(width)
                value_dtype = lists.type.value_type.to_pandas_dtype()
                matrix = np.empty((n_rows, width), choose_float_dtype(value_dtype, n_rows * width))
            values = lists.flatten().to_numpy(zero_copy_only=False)
            matrix[start + nonempty_rows] = values.reshape(-1, width)
            is_empty[start + nonempty_rows] = False
        start += len(lists)
    if start != n_rows:
        raise ValueError("The row count differs from the footer's.")
    if matrix is None:
        return Column(np.full(n_rows, np.nan))
    matrix[is_empty] = np.nan
    return build_vector_column(matrix)


def is_spark_vector_type(arrow_type: Any) -> bool:
    return pa.types.is_struct(arrow_type) and set(arrow_type.names) == set(SPARK_VECTOR_TYPE.names)


def decode_spark_column(cells: Any, budget: CellBudget) -> Column:
    """Decode Spark's dense and sparse vectors, from a chunked Arrow array or a list of dicts."""
    n_rows = len(cells)
    try:
        if isinstance(cells, list):
            cells = pa.chunked_array([cells], SPARK_VECTOR_TYPE)
        kinds, sizes, indices, values = (
            pc.struct_field(cells, field.name).cast(field.type) for field in SPARK_VECTOR_TYPE
        )
    except (pa.ArrowException, OverflowError):
        return build_unsupported_column(n_rows)
    is_sparse = kinds.fill_null(1).to_numpy() == 0
    value_counts, index_counts = _count_values(values), _count_values(indices)
    lengths = np.where(is_sparse, sizes.fill_null(0).to_numpy(), value_counts)
    if not (rows := np.flatnonzero(lengths)).size:
        return Column(np.full(n_rows, np.nan))
    length = int(lengths[rows[0]])
    if (ragged_rows := rows[lengths[rows] != length]).size:
        row = int(ragged_rows[0])
        return build_ragged_column(n_rows, row, int(lengths[row]), length)
    positions = pc.list_flatten(indices).fill_null(-1).to_numpy()
    is_in_range = length > 0 and ((positions >= 0) & (positions < length)).all()
    if not is_in_range or (index_counts != value_counts * is_sparse).any():
        return build_nested_column(
            n_rows, "a sparse vector, has 'indices' that do not match its 'size' or 'values'."
        )
    if not budget.try_reserve_vector(length):
        return build_oversized_column(n_rows, length)
    matrix, numbers = np.zeros((n_rows, length)), pc.list_flatten(values).to_numpy()
    is_sparse_value = np.repeat(is_sparse, value_counts)
    matrix[np.repeat(np.arange(n_rows), index_counts), positions] = numbers[is_sparse_value]
    matrix[~is_sparse & (lengths > 0)] = numbers[~is_sparse_value].reshape(-1, length)
    matrix[lengths == 0] = np.nan
    return build_vector_column(matrix)


def _count_values(lists: Any) -> Integers:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def build_unsupported_column(n_rows: int) -> Column:
    return build_nested_column(
        n_rows, "which holds objects or lists, is no column of numbers or text."
    )
