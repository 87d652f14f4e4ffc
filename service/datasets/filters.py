"""A dataset's `filters`: those on partition keys select files, and the others select rows."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from methods.numerics.arrays import Mask
from methods.preprocessing.source import Block, BlockResultT
from methods.preprocessing.table import normalize_text
from schemas.datasets import Filter
from schemas.errors import CellError, InvalidInputError, quote_text, suggest_name
from service.codecs.tables.csv_layout import CsvLayout
from service.codecs.tables.number_parsing import NumberParser, to_mask
from service.datasets.listing import Listing
from service.datasets.partitions import (
    build_partition_array,
    is_zero_padded_code,
    parse_partition_values,
)
from service.datasets.parts import Part
from service.datasets.reader import BlockReader, RawBlock
from service.datasets.schema import get_value_type

_COMPARISONS = {
    "=": pc.equal,
    "==": pc.equal,
    "!=": pc.not_equal,
    "<": pc.less,
    "<=": pc.less_equal,
    ">": pc.greater,
    ">=": pc.greater_equal,
}
_ISO_TIMESTAMP = r"^\d{4}-(0[1-9]|1[0-2])-[0-3]\d([T ]\d\d[\d:.]*(Z|[+-][\d:]+)?)?$"


def prune_files(listing: Listing, filters: list[Filter]) -> tuple[Listing, list[Filter]]:
    """Drop the files whose paths `filters` exclude. Also return the filters that need rows."""
    keys = {normalize_text(name): name for name in listing.schema.names}
    files, row_filters = listing.files, []
    for condition in filters:
        key = keys.get(normalize_text(condition[0]), "")
        partitions = [parse_partition_values(file.name) for file in files]
        lacks_key = np.array([key not in partition for partition in partitions], bool)
        if not lacks_key.all():
            values = [partition.get(key) for partition in partitions]
            cells = build_partition_array(values, listing.schema.field(key).type)
            if not listing.has_full_schema:
                cells = _match_operand_type(cells, values, _list_operands(condition))
            is_selected = compute_mask(cells, condition) | lacks_key
            files = [files[index] for index in np.flatnonzero(is_selected)]
        if lacks_key.any():
            row_filters.append(condition)
    return listing._replace(files=files), row_filters


def compute_mask(cells: Any, condition: Filter, csv_layout: CsvLayout | None = None) -> Mask:
    """Return which `cells` satisfy `condition`. CSV cells are parsed as its value's type."""
    name, operator, value = condition
    values = _list_operands(condition)
    if operator in ("<", "<=", ">", ">=") and _has_ordered_labels(cells.type):
        return np.concatenate([_compare_levels(chunk, condition) for chunk in cells.chunks])
    cells = cells.cast(get_value_type(cells.type))
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells)
    elif csv_layout and _has_number(values):
        cells = _parse_numbers(cells, values, csv_layout)
    elif csv_layout:
        cells = pc.if_else(pc.equal(cells, ""), None, cells)
        cells = _parse_booleans(cells) if any(type(item) is bool for item in values) else cells
    try:
        if csv_layout and _are_timestamps(values):
            cells = _parse_timestamps(cells)
        operands = _convert_values(values, cells.type)
        if operator in _COMPARISONS:
            return to_mask(_COMPARISONS[operator](cells, operands[0]))
        pc.equal(cells[:0], operands[:0])  # Unlike `is_in`, this rejects a number for text.
        return to_mask(pc.is_in(cells, operands)) == (operator == "in")
    except (pa.ArrowException, OverflowError) as error:
        raise InvalidInputError(
            f"In 'filters', the column {quote_text(name)} has the type {cells.type}, and cannot be "
            f"compared with {quote_text(value)}. Give a value of that type."
        ) from error


def count_selected_rows(
    filters: list[Filter], csv_layout: CsvLayout | None, block: RawBlock
) -> tuple[int, int]:
    """Return the `start` of the block's part, and how many of the block's rows are selected."""
    return block.part.start, int(_select_rows(block.frame, filters, csv_layout).sum())


@dataclass
class FilteredReader(BlockReader):
    """Yields only the rows that satisfy `filters`. Row offsets count those rows."""

    filters: list[Filter]
    filter_fields: list[Any]

    def iter_blocks(self, part: Part) -> Iterator[RawBlock]:
        row_offset = 0
        for frame, is_selected in self._iter_masked_frames(part):
            if is_selected.any():
                frame = frame.select(range(len(self.schema))).filter(is_selected)
                yield RawBlock(frame, part, row_offset)
                row_offset += len(frame)

    def apply_function(
        self, function: Callable[[Block], BlockResultT], raw: RawBlock
    ) -> BlockResultT:
        try:
            return super().apply_function(function, raw)
        except CellError as error:
            if error.row is not None:  # Report the row's index in the file.
                masks = [mask for _, mask in self._iter_masked_frames(raw.part)]
                indices = raw.part.first_row + np.flatnonzero(np.concatenate(masks))
                error.row = int(indices[error.row - raw.part.first_row])
            raise

    def _iter_masked_frames(self, part: Part) -> Iterator[tuple[Any, Mask]]:
        extra_fields = [item for item in self.filter_fields if item.name not in self.schema.names]
        schema = pa.schema([*self.schema, *extra_fields], self.schema.metadata)
        for block in BlockReader.iter_blocks(replace(self, schema=schema), part):
            yield block.frame, _select_rows(block.frame, self.filters, self.csv_layout)


def _select_rows(frame: Any, filters: list[Filter], csv_layout: CsvLayout | None) -> Mask:
    return np.all([compute_mask(frame[item[0]], item, csv_layout) for item in filters], axis=0)


def _list_operands(condition: Filter) -> list[Any]:
    return condition[2] if isinstance(condition[2], list) else [condition[2]]


def _has_number(values: list[Any]) -> bool:
    return any(type(item) in (int, float) for item in values)


def _are_timestamps(values: list[Any]) -> bool:
    texts = [str(item) for item in values if item is not None]
    return bool(texts) and all(re.match(_ISO_TIMESTAMP, text) for text in texts)


def _match_operand_type(cells: Any, texts: list[str | None], operands: list[Any]) -> Any:
    """Convert a key's `cells`, since a new partition can change the key's inferred type."""
    if any(map(is_zero_padded_code, operands)):
        return build_partition_array(texts, pa.string())
    if _are_timestamps(operands) and _are_timestamps(texts):
        with suppress(pa.ArrowInvalid):
            return _parse_timestamps(cells)
    for data_type in (pa.int64(), pa.float64()) if _has_number(operands) else ():
        with suppress(pa.ArrowInvalid):
            return build_partition_array(texts, data_type)
    return cells


def _has_ordered_labels(data_type: Any) -> bool:
    is_text = get_value_type(data_type) in (pa.string(), pa.large_string())
    return is_text and pa.types.is_dictionary(data_type) and data_type.ordered


def _compare_levels(chunk: Any, condition: Filter) -> Mask:
    """Compare an ordered categorical by the order of its levels, and not alphabetically."""
    name, operator, value = condition
    levels = chunk.dictionary.to_pylist()
    if chunk.null_count == len(chunk):  # Its dictionary may be empty.
        return np.zeros(len(chunk), bool)
    if value not in levels:
        raise InvalidInputError(
            f"In 'filters', {quote_text(value)} is not a level of the ordered column "
            f"{quote_text(name)}. {suggest_name(str(value), levels)}"
        )
    return to_mask(_COMPARISONS[operator](chunk.indices, levels.index(value)))


def _convert_values(values: list[Any], data_type: Any) -> Any:
    """Parse text, such as a date, as `data_type`. A time without an offset is in UTC."""
    is_unsigned = data_type == pa.uint64() and all(type(item) is int for item in values)
    operands = pa.array(values, data_type if is_unsigned else None)
    if data_type == pa.float32() and operands.type == pa.float64():
        return operands.cast(data_type)  # Otherwise 0.1 differs from the stored 0.1.
    if operands.type not in (pa.string(), pa.null()) or data_type == pa.null():
        return operands
    if pa.types.is_timestamp(data_type):
        try:
            operands = operands.cast(pa.timestamp(data_type.unit, "UTC"))
        except pa.ArrowInvalid:
            operands = operands.cast(pa.timestamp(data_type.unit))
    elif pa.types.is_time(data_type):  # Arrow parses a time of day only as part of a timestamp.
        texts = [None if value is None else f"1970-01-01T{value}" for value in values]
        operands = pa.array(texts, pa.string()).cast(pa.timestamp(data_type.unit))
    return operands.cast(data_type)


def _parse_numbers(cells: Any, values: list[Any], layout: CsvLayout) -> Any:
    """Return floats, or exact integers if one of `values` is too large for a float."""
    if any(type(item) is int and abs(item) >= 2**53 for item in values):
        is_integer = pc.match_substring_regex(cells, r"^-?[0-9]{1,38}$")
        return pc.if_else(is_integer, cells, None).cast(pa.decimal128(38))
    numbers = NumberParser(layout.decimal, layout.delimiter).parse_column(cells).numbers
    return pa.array(numbers, from_pandas=True)


def _parse_timestamps(cells: Any) -> Any:
    """Parse ISO 8601 text to microseconds, in UTC unless it has an offset. Other text is null."""
    cells = pc.if_else(pc.match_substring_regex(cells, _ISO_TIMESTAMP), cells, None)
    cells = pc.replace_substring_regex(cells, r"(\.\d{6})\d+", r"\1")
    has_offset, utc_type = pc.match_substring_regex(cells, "[T ].*[Z+-]"), pa.timestamp("us", "UTC")
    naive = pc.if_else(has_offset, None, cells).cast(pa.timestamp("us")).cast(utc_type)
    return pc.coalesce(naive, pc.if_else(has_offset, cells, None).cast(utc_type))


def _parse_booleans(cells: Any) -> Any:
    return pc.index_in(pc.utf8_lower(cells), pa.array(["false", "true"])).cast(pa.bool_())
