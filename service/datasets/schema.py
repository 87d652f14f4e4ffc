"""One Arrow schema for all files of a source, and the conversion of a file's columns to it."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from schemas.base import Notice
from schemas.errors import InvalidInputError, quote_text
from service.datasets.files import File
from service.datasets.partitions import (
    PARTITION_FIELD_METADATA,
    build_partition_array,
    parse_partition_values,
)

LEVELS_KEY = b"latentia.levels"
"""In a field's metadata: the merged levels of an ordered categorical, as JSON."""
_INTEGER_64_TYPES = (pa.int64(), pa.uint64())
ColumnReader = Callable[[str], Iterator[Any]]
"""Yields the stored chunks of the named column, from all files that have it."""


def unify_schemas(
    schemas: dict[File, Any], read_chunks: ColumnReader | None
) -> tuple[Any, list[Notice]]:
    """Return the union of the columns of `schemas`, starting with the most common, and warnings.

    With `read_chunks`, a column is read if its values determine its type or its levels.
    """
    signatures = {
        file: tuple(zip(schema.names, schema.types, strict=True))
        for file, schema in schemas.items()
    }
    examples = {signature: file for file, signature in reversed(signatures.items())}
    files = [examples[signature] for signature, _ in Counter(signatures.values()).most_common()]
    variants: dict[str, dict[File, Any]] = {}
    for file in files:
        for field in schemas[file]:
            variants.setdefault(field.name, {})[file] = _normalize_field(field)
    fields, warnings = [], []
    for name, fields_by_file in variants.items():
        field = _promote_fields(fields_by_file)
        types = list(dict.fromkeys(variant.type for variant in fields_by_file.values()))
        if read_chunks and _may_overflow(types):
            field = field.with_type(_choose_exact_type(field.type, types, read_chunks(name)))
        elif read_chunks and pa.types.is_dictionary(field.type) and field.type.ordered:
            field = _merge_levels(field, read_chunks(name))
            if not field.type.ordered:
                message = (
                    f"The files do not determine one order for the levels of {quote_text(name)}, "
                    "so it is read as unordered. Write every file with all of its levels."
                )
                warnings.append(Notice(code="levels_unordered", message=message))
        fields.append(field)
    return pa.schema(fields, schemas[files[0]].metadata), warnings


def conform_column(frame: Any, field: Any, file: File) -> Any:
    """Return the column `field` of `frame`, which was read from `file`, with the field's type.

    A column that the file does not store has its partition value, or else is null.
    """
    if field.metadata == PARTITION_FIELD_METADATA or frame.schema.get_field_index(field.name) < 0:
        if (value := parse_partition_values(file.name).get(field.name)) is None:
            return pa.nulls(len(frame), field.type)
        cells = build_partition_array([value], get_value_type(field.type))
        return _cast_cells(pa.chunked_array([pa.repeat(cells[0], len(frame))]), field)
    return _cast_cells(frame.column(field.name), field)


def get_value_type(data_type: Any) -> Any:
    return data_type.value_type if pa.types.is_dictionary(data_type) else data_type


def _cast_cells(cells: Any, field: Any) -> Any:
    if levels := (field.metadata or {}).get(LEVELS_KEY):
        dictionary = pa.array(json.loads(levels), field.type.value_type)
        chunks = [
            pa.DictionaryArray.from_arrays(
                pc.index_in(chunk.dictionary, dictionary).take(chunk.indices),
                dictionary,
                ordered=True,
            )
            for chunk in cells.cast(field.type).chunks
        ]
        return pa.chunked_array(chunks, field.type)
    if cells.type == field.type:
        return cells
    if pa.types.is_floating(getattr(field.type, "value_type", field.type)):
        # An integer above 2**53 is rounded, also in a list.
        return cells.cast(field.type, safe=False)
    return _cast_exactly(cells, field.type)


def _cast_exactly(cells: Any, data_type: Any) -> Any:
    """Raise `ArrowInvalid` if a value would change. NaN becomes null in a type without NaN."""
    if pa.types.is_floating(cells.type) and not pa.types.is_floating(data_type):
        cells = pc.if_else(pc.is_nan(cells), None, cells)
    return cells.cast(data_type)


def _normalize_field(field: Any) -> Any:
    """Replace the string views that polars writes, which Arrow's `take` does not support."""
    data_type = get_value_type(field.type)
    if data_type == pa.string_view():
        data_type = pa.large_string()
    if pa.types.is_dictionary(field.type):
        data_type = pa.dictionary(field.type.index_type, data_type, field.type.ordered)
    return field.with_type(data_type).with_nullable(True)


def _promote_fields(fields: dict[File, Any]) -> Any:
    """Apply Arrow's type promotion, as from integer to float, to one column's field by file."""
    types = [field.type for field in fields.values() if field.type != pa.null()]
    if len({getattr(data_type, "ordered", None) for data_type in types}) > 1:
        # The column is categorical, or ordered, in only some files.
        fields = {file: item.with_type(get_value_type(item.type)) for file, item in fields.items()}
    (reference, unified), *others = fields.items()
    for file, field in others:
        try:
            schemas = [pa.schema([unified]), pa.schema([field])]
            [unified] = pa.unify_schemas(schemas, promote_options="permissive")
        except pa.ArrowException:
            raise InvalidInputError(
                f"The file {file.quoted_name} differs from {reference.quoted_name}: its column "
                f"{quote_text(field.name)} has the type {field.type}, and not {unified.type}. "
                "Give all the same types."
            ) from None
    return unified


def _may_overflow(types: list[Any]) -> bool:
    """Return whether the promotion of `types` may be unable to represent one of their values."""
    types = [data_type for data_type in types if data_type != pa.null()]
    if all(map(pa.types.is_signed_integer, types)) or len(types) == 1:
        return False
    return all(map(pa.types.is_timestamp, types)) or any(map(_INTEGER_64_TYPES.count, types))


def _choose_exact_type(promoted: Any, types: list[Any], chunks: Iterator[Any]) -> Any:
    """Return `promoted` or one of `types`, whichever first represents every value. Else round."""
    if pa.types.is_decimal128(promoted):  # Arrow's precision is too low for 64-bit integers.
        promoted = pa.decimal128(38, promoted.scale)
    is_timestamp = pa.types.is_timestamp(promoted)
    candidates = [promoted, *(item for item in types if is_timestamp or item in _INTEGER_64_TYPES)]
    for chunk in chunks:
        candidates = [item for item in candidates if _can_cast(chunk, item)]
    return next(iter(candidates), promoted if is_timestamp else pa.float64())


def _can_cast(cells: Any, data_type: Any) -> bool:
    try:
        _cast_exactly(cells, data_type)
    except pa.ArrowException:
        return False
    return True


def _merge_levels(field: Any, chunks: Iterator[Any]) -> Any:
    """Record the one order that agrees with all dictionaries. Without one, clear `ordered`."""
    orders = {
        tuple(chunk.dictionary.to_pylist())
        for chunk in chunks
        if pa.types.is_dictionary(chunk.type) and len(chunk.dictionary)
    }
    if len(orders) <= 1 or field.type.value_type not in (pa.string(), pa.large_string()):
        return field
    sorter = TopologicalSorter[str]({level: [] for order in orders for level in order})
    pairs = {pair for order in orders for pair in pairwise(order)}
    for lower, higher in pairs:
        sorter.add(higher, lower)
    try:
        levels = list(sorter.static_order())
        if pairs.issuperset(pairwise(levels)):  # The topological order is unique.
            return field.with_metadata({LEVELS_KEY: json.dumps(levels)})
    except CycleError:
        pass
    return field.with_type(pa.dictionary(field.type.index_type, field.type.value_type))
