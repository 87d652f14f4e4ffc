"""Splitting of CSV text into string columns, for an upload or for one block of a source.

Arrow splits regular text. Python's csv module splits ragged rows, padded quotes and whitespace.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from schemas.errors import CellError
from schemas.limits import Limits
from service.codecs.tables.assembly import check_shape
from service.codecs.tables.csv_layout import CsvLayout
from service.codecs.tables.dialect import (
    Record,
    find_line_offset,
    iter_records,
    strip_trailing_blanks,
)
from service.codecs.tables.number_parsing import StringArray, is_number
from service.codecs.tables.triangular import is_lower_triangular

# The bytes that one Arrow thread splits at a time. They must contain a full row.
MIN_BLOCK_BYTES, BLOCK_BYTES_PER_COLUMN, MAX_BLOCK_BYTES = 2**22, 2**14, 2**28


def split_columns(
    text: bytes, skip_lines: int, layout: CsvLayout, limits: Limits, line_offset: int = 0
) -> tuple[list[StringArray], list[Record] | None]:
    """Return the columns after `skip_lines` lines, and the records if the text is irregular.

    `line_offset` is the number of the file's lines that precede `text`.
    """
    if columns := _split_regular(text, find_line_offset(text, skip_lines), layout):
        return columns, None
    records = list(iter_records(text, skip_lines, layout.delimiter, limits, line_offset))
    return _split_irregular(records, layout, limits), records


def build_opening_quote_pattern(delimiter: str) -> bytes:
    """A quote opens a cell only at the cell's start. Elsewhere, as in `5" disk`, it is literal."""
    separators = b" \t" if delimiter == " " else re.escape(delimiter.encode())
    return rb'(?:(?<![^%b\r\n])|(?<=[%b] ))"' % (separators, separators)


def _split_regular(text: bytes, start: int, layout: CsvLayout) -> list[StringArray] | None:
    """Return None unless the rows have equal length, and all quotes are unpadded and closed."""
    delimiter, keys = layout.delimiter, list(map(str, range(layout.column_count or 0)))
    has_quotes = text.find(b'"', start) >= 0
    has_padded_quote = has_quotes and text.find(f'{delimiter} "'.encode(), start) >= 0
    if delimiter == " " or has_padded_quote or (has_quotes and text.count(b'"', start) % 2):
        return None
    block_size = max(MIN_BLOCK_BYTES, min(len(keys) * BLOCK_BYTES_PER_COLUMN, MAX_BLOCK_BYTES))
    try:
        return csv.read_csv(
            pa.BufferReader(pa.py_buffer(text)[start:]),
            csv.ReadOptions(
                column_names=keys, block_size=block_size, use_threads=len(text) > MIN_BLOCK_BYTES
            ),
            csv.ParseOptions(delimiter=delimiter, newlines_in_values=has_quotes),
            csv.ConvertOptions(
                column_types=dict.fromkeys(keys, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        ).columns
    except pa.ArrowInvalid:
        return None


def _split_irregular(records: list[Record], layout: CsvLayout, limits: Limits) -> list[StringArray]:
    """Accept rows that differ in their trailing empty cells, or that form a triangular matrix."""
    width = layout.column_count or 0
    if not records:
        return [pa.array([], pa.string())] * width
    if _is_triangular(records):
        has_labels = not is_number(records[-1].cells[0].strip())
        width = max(width, len(records) + has_labels)
    else:
        for row, (line, _, cells) in enumerate(records):
            if layout.delimiter == "\t" and len(cells) > width == sum(map(bool, cells)):
                cells[:] = filter(None, cells)  # Repeated tabs align the columns.
            used_count = 0 if len(cells) == width else len(strip_trailing_blanks(cells))
            if used_count and (len(cells) < layout.min_cell_count or used_count > width):
                raise CellError(
                    "Row {row} (line {line:,}) has {count:,} cells, but {reference} has {width:,}.",
                    row=row,
                    remedy="Give every row the same number and quote cells that contain the "
                    "delimiter, or set 'delimiter' or 'skip_rows'.",
                    line=line,
                    count=len(cells),
                    reference="the header" if layout.header_rows else "row 1",
                    width=width,
                )
    check_shape(len(records), width, limits)
    rows = (
        cells if len(cells) == width else (cells + [""] * width)[:width] for _, _, cells in records
    )
    columns = (pa.array(cells, pa.string()) for cells in zip(*rows, strict=True))
    return [pc.if_else(pc.equal(cells, ""), None, cells) for cells in columns]


def _is_triangular(records: list[Record]) -> bool:
    if len(records[-1].cells) - len(records[0].cells) != len(records) - 1:
        return False
    rows = (strip_trailing_blanks(record.cells) for record in records)
    return is_lower_triangular(list(map(_parse_end_cells, rows)))


def _parse_end_cells(cells: list[str]) -> list[str | float]:
    """Convert a numeric first or last cell to 0, 1 or NaN, which `is_lower_triangular` tests."""
    parsed: list[str | float] = list(cells)
    for index in (0, -1) if cells else ():
        if is_number(cell := cells[index].strip()):
            match = re.fullmatch(r"0*([01]?)([.,]0*)?", cell)
            parsed[index] = int(match[1] or 0) if match else np.nan
    return parsed
