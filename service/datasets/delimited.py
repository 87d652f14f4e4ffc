"""Streaming of a CSV file in blocks. Each file is one part, and its cells remain strings."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from methods.preprocessing.column_names import number_repeated_names
from methods.preprocessing.source import HEAD_ROWS
from methods.preprocessing.table import Table
from schemas.base import Notice
from schemas.errors import DecodeError, format_scoped, locate_errors
from schemas.limits import Limits
from schemas.tables import TableOptions
from service.codecs.tables import find_unnamed_extras
from service.codecs.tables.backslash_escapes import (
    BACKSLASH_CONTENT,
    STANDARD_CONTENT,
    convert_backslash_escapes,
    has_backslash_escapes,
)
from service.codecs.tables.csv_layout import CsvLayout, sniff_csv, strip_footer
from service.codecs.tables.csv_records import build_opening_quote_pattern, split_columns
from service.codecs.tables.delimited import (
    find_blank_cells,
    find_blank_rows,
    find_unnamed_empty_columns,
    parse_columns,
)
from service.codecs.tables.dialect import find_line_offset, iter_records
from service.codecs.tables.encoding import (
    BYTE_ORDER_MARK,
    resolve_encoding,
    translate_unicode_errors,
)
from service.codecs.tables.number_parsing import NumberParser, StringArray
from service.codecs.tables.originals import build_text_reader
from service.codecs.tables.quoted_rows import strip_row_quotes
from service.codecs.tables.stacked_tables import (
    SecondTable,
    build_first_table_warning,
    find_repeated_headers,
    find_second_csv_table,
)
from service.codecs.tables.totals import ColumnTotals, drop_totals_row
from service.datasets.files import File
from service.datasets.parts import FileMetadata, Part, open_decompressed

BLOCK_CHARS = 2**22
LOOKAHEAD_BYTES = 2**18
MAX_RECORD_BYTES = 2**25
"""Bounds the memory that an unclosed quote or a file without line breaks can use."""
NOTE_FIELD_METADATA = {b"latentia.note": b""}
"""Marks an unnamed column that is not a feature."""
_READ_ERROR = "cannot be read as CSV: it is damaged or truncated. Write it again"


def derive_shared_options(file: File, options: TableOptions, limits: Limits) -> TableOptions:
    """Add the delimiter and header of `file` to `options`, for files too small to detect them."""
    with _open_chunks(file, options.encoding) as (chunks, _):
        layout = sniff_csv(next(chunks, b""), options, limits)
    update = {"delimiter": layout.delimiter, "header": layout.names is not None}
    return options if layout.row_count == 0 else options.model_copy(update=update)


def scan_file(file: File, options: TableOptions, limits: Limits) -> FileMetadata:
    """Read all of `file`, to complete its layout and to count its rows."""
    try:
        return _scan_file(file, options, limits, is_escaped=False)
    except _BackslashEscapeFound:
        return _scan_file(file, options, limits, is_escaped=True)


class _BackslashEscapeFound(Exception):
    """A block after the head has the file's first backslash escape, so the scan must restart."""


def _scan_file(file: File, options: TableOptions, limits: Limits, is_escaped: bool) -> FileMetadata:
    with _open_chunks(file, options.encoding) as (chunks, encoding):
        head = next(chunks, b"")
        layout = replace(sniff_csv(head, options, limits), encoding=encoding)
        layout.has_backslash_escapes |= is_escaped
        if layout.row_count == 0:
            return FileMetadata(None, [])
        texts = _FirstTableBlocks(_iter_record_blocks(chain([head], chunks), layout), layout)
        return _scan_blocks(file, texts, layout, len(options.columns or ()), limits)


def iter_blocks(part: Part, limits: Limits) -> Iterator[Any]:
    """Yield each block as an Arrow table, with all of the file's columns."""
    assert part.layout
    layout, row_count = replace(part.layout), 0
    with _open_chunks(part.file, layout.encoding) as (chunks, _):
        head = next(chunks, b"")
        if layout.column_count is None:
            _read_first_record(head, layout, limits)
        texts = _iter_record_blocks(chain([head], chunks), layout)
        for columns in _iter_columns(_truncate_blocks(texts, layout.body_bytes), layout, limits):
            frame = pa.table(
                columns, number_repeated_names(_get_column_names(layout, len(columns)))
            )
            if layout.skips_blank_rows and (is_blank := find_blank_rows(columns)).any():
                frame = frame.filter(~is_blank)
            if len(frame := frame[: (layout.row_count or 0) - row_count]):
                row_count += len(frame)
                yield frame


def build_table(frame: Any, layout: CsvLayout) -> Table:
    parser = NumberParser.from_columns(frame.columns, layout.decimal, layout.delimiter)
    table = parse_columns(frame.columns, parser)
    table.header_rows = max(1, layout.header_rows)
    table.read_text_cells = build_text_reader(table, dict(enumerate(frame.columns)))
    table.read_original_cells = frame.column
    for index, field in enumerate(frame.schema):
        if field.metadata == NOTE_FIELD_METADATA:
            table.update_metadata(index, declared_role="note")
    return table


@dataclass
class _FirstTableBlocks:
    """Iterates over `texts` up to a second table, and records that end in `layout.body_bytes`."""

    texts: Iterator[bytes]
    layout: CsvLayout
    second_table: SecondTable | None = None
    line_offset: int = 0
    """The number of data lines above the block in which `second_table` was found."""

    def __iter__(self) -> Iterator[bytes]:
        layout, byte_count = self.layout, 0
        for text, following in pairwise(chain(self.texts, [b""])):
            # The separator and the second header may be in different blocks.
            extended = text + following[:LOOKAHEAD_BYTES]
            if boundary := find_second_csv_table(extended, 0, layout.delimiter, layout.names):
                end, self.second_table = boundary
                layout.body_bytes = byte_count + end
                yield extended[:end]
                return
            yield text
            byte_count += len(text)
            self.line_offset += _count_lines(text)


def _scan_blocks(
    file: File, texts: _FirstTableBlocks, layout: CsvLayout, min_column_count: int, limits: Limits
) -> FileMetadata:
    """Apply the rules of `read_csv` that need all rows: blank rows, empty columns and totals."""
    blocks = _iter_columns(texts, layout, limits)
    if (columns := next(blocks, None)) is None:
        return FileMetadata(None, [])
    parser = NumberParser.from_columns(columns, layout.decimal, layout.delimiter)
    head = parse_columns([cells[:HEAD_ROWS] for cells in columns], parser)
    layout.decimal, layout.skips_blank_rows = parser.decimal, bool(head.text_columns)
    totals, names = ColumnTotals.from_column_count(len(columns)), layout.names or []
    empty_indices = {index for index in range(len(columns)) if not any(names[index : index + 1])}
    last_table, row_count, byte_count, block_count = None, 0, 0, 0
    for block in chain([columns], blocks):
        empty_indices = {index for index in empty_indices if find_blank_cells(block[index]).all()}
        is_blank = find_blank_rows(block)
        byte_count += sum(cells.nbytes + 8 * len(cells) for cells in block)
        block_count += 1
        if layout.skips_blank_rows and is_blank.any():
            block, is_blank = [cells.filter(~is_blank) for cells in block], is_blank[~is_blank]
        if not is_blank.all():
            if last_table is not None:
                totals.add_block(last_table)
            end = np.flatnonzero(~is_blank)[-1] + 1
            last_table = parse_columns([cells[:end] for cells in block], parser)
            totals.row_count = row_count
        row_count += len(is_blank)
    assert last_table is not None
    last_table.warnings = []
    if layout.skipped_header_index is not None:
        last_table.warnings.append(build_first_table_warning(layout.skipped_header_index))
    if texts.second_table:
        line_offset = layout.skip_lines + texts.line_offset
        last_table.warnings.append(texts.second_table.build_warning(row_count, line_offset))
    last_table = drop_totals_row(last_table, totals)
    layout.row_count = totals.row_count + last_table.n_rows
    dropped_indices = find_unnamed_empty_columns(
        layout.names, len(columns), min_column_count, empty_indices.__contains__
    )
    schema = _infer_schema(head.select_rows(slice(layout.row_count)), layout, dropped_indices)
    warnings = [
        Notice(code=warning.code, message=format_scoped(warning.message, [file.quoted_name]))
        for warning in last_table.warnings
    ]
    part = Part(file, layout.row_count, byte_count, block_count, layout=layout)
    return FileMetadata(
        schema, [part], {schema.names[index] for index in dropped_indices}, warnings
    )


def _infer_schema(head: Table, layout: CsvLayout, empty_indices: list[int]) -> Any:
    """Integers get the null type, because a column of codes may have text in another file."""
    names, note_indices = layout.names or [], []
    if any(not name and index not in empty_indices for index, name in enumerate(names[1:], 1)):
        note_indices = find_unnamed_extras(head, names)
    fields = []
    for index, name in enumerate(_get_column_names(layout, head.n_columns)):
        numbers = head.numbers[:, index]
        is_text = head.has_text(index) and np.isnan(numbers).all()
        is_float = not head.has_text(index) and (numbers > np.floor(numbers)).any()
        data_type = pa.string() if is_text else pa.float64() if is_float else pa.null()
        metadata = NOTE_FIELD_METADATA if index in note_indices else None
        fields.append(pa.field(name, data_type, metadata=metadata))
    return pa.schema(fields)


def _get_column_names(layout: CsvLayout, column_count: int) -> list[str]:
    """Name unnamed columns by index, except a header's first, which is an index column."""
    names = layout.names or ["x0"]
    names = names + [""] * (column_count - len(names))
    return [name or (f"x{index}" if index else "") for index, name in enumerate(names)]


def _read_first_record(text: bytes, layout: CsvLayout, limits: Limits) -> None:
    """Set the `names` and `column_count` that a layout migrated from format 2 lacks."""
    record = next(iter_records(text, layout.skip_lines, layout.delimiter, limits))
    start, end = (find_line_offset(text, count) for count in (layout.skip_lines, record.last_line))
    layout.names = csv.read_csv(
        pa.BufferReader(text[start:end] + b"\n"),
        csv.ReadOptions(autogenerate_column_names=not layout.header_rows, block_size=end + 1),
        csv.ParseOptions(delimiter=layout.delimiter, newlines_in_values=True),
    ).column_names
    layout.column_count = layout.min_cell_count = len(layout.names)
    if layout.header_rows:
        layout.skip_lines = record.last_line


@contextmanager
def _open_chunks(file: File, encoding: str | None) -> Iterator[tuple[Iterator[bytes], str]]:
    """Provide the file's text as UTF-8 chunks that end at line breaks, and its encoding."""

    def iter_chunks(text: io.TextIOWrapper) -> Iterator[bytes]:
        chunk = text.read(BLOCK_CHARS).removeprefix(BYTE_ORDER_MARK)
        while chunk:
            yield (chunk + text.readline(MAX_RECORD_BYTES)).encode()
            chunk = text.read(BLOCK_CHARS)

    with open_decompressed(file, _READ_ERROR) as raw, locate_errors(file.name):
        stream = io.BufferedReader(raw, buffer_size=2**20)
        encoding = resolve_encoding(stream.peek(4), encoding)
        with translate_unicode_errors(encoding):
            yield iter_chunks(io.TextIOWrapper(stream, encoding, newline="")), encoding


def _iter_columns(
    texts: Iterable[bytes], layout: CsvLayout, limits: Limits
) -> Iterator[list[StringArray]]:
    """Split `texts`, and record in `layout` whether they repeat the header."""
    line_offset, row_offset = layout.skip_lines, 0
    repeated_names = layout.names if layout.skips_repeated_headers else None
    layout.skips_repeated_headers = False
    for text in texts:
        with locate_errors(row_offset=row_offset):
            columns, _ = split_columns(text, 0, layout, limits, line_offset)
        if (is_header := find_repeated_headers(columns, repeated_names)).any():
            columns = [cells.filter(~is_header) for cells in columns]
            layout.skips_repeated_headers = True
        line_offset += _count_lines(text)
        row_offset += len(columns[0])
        if len(columns[0]):
            yield columns


def _count_lines(text: bytes) -> int:
    # NumPy counts several times faster than `bytes.count`.
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n"))) or text.count(b"\r")


def _truncate_blocks(texts: Iterable[bytes], byte_count: int | None) -> Iterator[bytes]:
    """Yield the first `byte_count` bytes of `texts`, or all if it is None."""
    for text in texts:
        yield text[:byte_count]
        if byte_count is not None and (byte_count := byte_count - len(text)) <= 0:
            return


def _iter_record_blocks(chunks: Iterable[bytes], layout: CsvLayout) -> Iterator[bytes]:
    """Yield the text between the header and the footer, cut at record boundaries."""

    def convert_quotes(text: bytes) -> bytes:
        if layout.has_backslash_escapes:
            return convert_backslash_escapes(text, layout.delimiter)
        if layout.row_count is None and has_backslash_escapes(pending or b"", layout.delimiter):
            raise _BackslashEscapeFound
        return text

    quote = build_opening_quote_pattern(layout.delimiter)
    content = BACKSLASH_CONTENT if layout.has_backslash_escapes else STANDARD_CONTENT
    cell_text = rb'[^"\r\n]++|%b%b"|(?!%b)"' % (quote, content, quote)
    complete_records = re.compile(rb"(?:(?:%b)*+(?:\r\n?|\n))*+" % cell_text)
    pending: bytes | None = None
    for chunk in chunks:
        # A short chunk is the last. It joins the previous block, so that the footer is not split.
        is_full = len(chunk) >= BLOCK_CHARS
        text = strip_row_quotes(chunk) if layout.has_row_quotes else chunk
        if pending is None:
            pending = text[find_line_offset(text, layout.skip_lines) :]
            continue
        if is_full:
            match = complete_records.match(pending) if b'"' in pending else None
            end = match.end() if match else max(pending.rfind(b"\n"), pending.rfind(b"\r")) + 1
            yield convert_quotes(pending[:end])
            pending = pending[end:]
            if len(pending) > MAX_RECORD_BYTES:
                raise DecodeError(
                    f"A row is longer than {MAX_RECORD_BYTES:,} bytes, or opens a quote that is "
                    "not closed. Close the quote, or set 'delimiter'."
                )
        pending += text
    yield strip_footer(convert_quotes(pending or b""), 0, layout)
