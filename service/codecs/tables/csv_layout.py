"""Detection of a CSV file's layout: its dialect, titles, header and footer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from schemas.errors import InvalidInputError, quote_text
from schemas.limits import Limits
from schemas.tables import TableOptions
from service.codecs.tables.backslash_escapes import convert_backslash_escapes, has_backslash_escapes
from service.codecs.tables.dialect import (
    Record,
    detect_delimiter,
    find_line_offset,
    index_records,
    read_head,
    strip_trailing_blanks,
)
from service.codecs.tables.encoding import EncodingError
from service.codecs.tables.footnotes import count_comment_lines, count_footnote_rows
from service.codecs.tables.head import MAX_HEAD_ROWS
from service.codecs.tables.header_detection import detect_header
from service.codecs.tables.number_parsing import is_number
from service.codecs.tables.numeric_headers import is_year_header
from service.codecs.tables.quoted_rows import has_row_quotes, strip_row_quotes
from service.codecs.tables.stacked_tables import can_repeat_header

_EXCEL_SEPARATOR_LINE = re.compile(rb'"?sep=([\t -~])"?[\r\n]')
MAX_FOOTER_BYTES = 2**16


@dataclass
class CsvLayout:
    """How to read one CSV file. A dataset's manifest stores these fields.

    `sniff_csv` sets those that the head determines. A source's scan of all rows sets the others.
    """

    delimiter: str
    decimal: str | None = None
    """The decimal mark, or None to infer it from the rows."""
    has_row_quotes: bool = False
    skip_lines: int = 0
    """The number of lines above the first data row, including the header."""
    skipped_header_index: int | None = None
    """The index of a skipped line that may be the header of another table."""
    names: list[str] | None = None
    header_rows: int = 0
    column_count: int | None = None
    """If None, the first record after `skip_lines` has it, and is the header if there is one."""
    min_cell_count: int = 0
    """A row may omit the empty cells after this many."""
    encoding: str = "utf_8"
    footer_bytes: int | None = None
    """The UTF-8 length of the footnotes, or None if the end of the file has not been read."""
    body_bytes: int | None = None
    """The UTF-8 length of the data rows, if a second table follows them."""
    skips_repeated_headers: bool = False
    """Whether rows that equal `names` are skipped. A source's scan unsets it if there are none."""
    skips_blank_rows: bool = False
    """Whether a row of only delimiters is skipped, instead of read as missing values."""
    row_count: int | None = None
    """The number of data rows, if known. Any further rows are totals or blank."""
    has_backslash_escapes: bool = False
    """Whether the text is read after `convert_backslash_escapes`."""


def sniff_csv(text: bytes, options: TableOptions, limits: Limits) -> CsvLayout:
    """Detect the layout from `text`, which is the file or its first lines, in UTF-8."""
    if b"\0" in text[:16]:
        raise EncodingError(
            "The file is not text, or is UTF-16 without a byte-order mark. Set 'encoding'."
        )
    if is_escaped := has_backslash_escapes(text, options.delimiter):
        text = convert_backslash_escapes(text, options.delimiter)
    if is_quoted := not is_escaped and has_row_quotes(text, options):
        text = strip_row_quotes(text)
    comment_count = count_comment_lines(text) if options.skip_rows is None else 0
    skip_lines, delimiter = options.skip_rows or comment_count, options.delimiter
    if (match := _EXCEL_SEPARATOR_LINE.match(text)) and match[1] != b'"':
        skip_lines, delimiter = max(skip_lines, 1), delimiter or match[1].decode()
    delimiter = delimiter or detect_delimiter(text, skip_lines, options.decimal, limits)
    layout = CsvLayout(delimiter, options.decimal, is_quoted, skip_lines, row_count=0)
    layout.has_backslash_escapes = is_escaped
    if not (head := read_head(text, skip_lines, delimiter, limits)):
        return layout
    if comment_count and options.header is not False and options.header_rows != 0:
        head = [*_find_commented_header(text, comment_count, head, delimiter, limits), *head]
    row_indices = index_records(head, 0)
    names, start, header_rows, skipped_index = detect_header(
        [row.cells for row in head], row_indices, options
    )
    if skipped_index is not None:
        layout.skipped_header_index = head[skipped_index].first_line - 1
    if not (body := head[start:]):
        layout.names = names and strip_trailing_blanks(names)
        return layout
    if names is not None:
        layout.names = _align_names(text, head[start - 1]._replace(cells=names), body, delimiter)
        layout.skip_lines, layout.header_rows = head[start - 1].last_line, header_rows
        layout.skips_repeated_headers = can_repeat_header(names, [row.cells for row in body])
    elif start:
        _check_not_single_column(head[start - 1], body, delimiter)
        layout.skip_lines = body[0].first_line - 1
    first_row = layout.names or body[0].cells
    limits.check("max_columns", len(first_row), "columns")
    layout.column_count, layout.row_count = len(first_row), None
    layout.min_cell_count = len(strip_trailing_blanks(first_row))
    return layout


def strip_footer(text: bytes, start: int, layout: CsvLayout) -> bytes:
    """Remove the footnotes from the end of a file, and record their length in `layout`.

    `start` is the offset in `text` of its first data row.
    """
    if layout.footer_bytes is None:
        tail = text[max(start, len(text) - MAX_FOOTER_BYTES) :]
        lines = tail.splitlines(keepends=True)[-MAX_HEAD_ROWS:]
        rows = [_split_line(line.decode(errors="replace"), layout.delimiter) for line in lines]
        footer = b"".join(lines[len(lines) - count_footnote_rows(rows, layout.column_count or 0) :])
        # With an odd number of quotes, the blank line is inside a quoted cell.
        layout.footer_bytes = 0 if footer.count(b'"') % 2 else len(footer)
    return text[: len(text) - layout.footer_bytes]


def _split_line(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return [line] if line.startswith("# ") else line.split()
    return [cell.strip(' "\r\n') for cell in line.split(delimiter)]


def _find_commented_header(
    text: bytes, comment_count: int, head: list[Record], delimiter: str, limits: Limits
) -> list[Record]:
    """Return the last comment line, if it has a name per column and no other header follows."""
    first_row, *body = (record.cells for record in head)
    if not any(map(is_number, first_row)):
        return []
    comments = text[: find_line_offset(text, comment_count)]
    for record in read_head(comments, comment_count - 1, delimiter, limits):
        cells = record.cells[1:] if record.cells[0] == "#" else record.cells
        name_count = len(strip_trailing_blanks(cells))
        has_same_width = len(strip_trailing_blanks(first_row)) <= name_count <= len(first_row)
        if has_same_width and not is_year_header(first_row, body):
            return [record._replace(cells=cells)]
    return []


def _align_names(text: bytes, header: Record, body: Sequence[Record], delimiter: str) -> list[str]:
    """NumPy prefixes its header with `#`, and R's `write.table` omits the index column's name."""
    names, labels = header.cells, [record.cells[0] for record in body]
    if names[0] == "#" and len(names) == len(body[0].cells) + 1:
        return names[1:]
    if labels == names[: len(body)] and len(body) > 1:
        return ["", *names]
    if all(len(record.cells) == len(names) + 1 for record in body):
        _check_not_single_column(header, body, delimiter)
        is_quoted = text.startswith(b'"', find_line_offset(text, body[0].first_line - 1))
        has_floats = any("." in label and is_number(label) for label in labels)
        is_range = len(labels) > 2 and labels == list(map(str, range(1, len(labels) + 1)))
        is_index = is_quoted or is_range or (delimiter in "\t " and not has_floats)
        is_unique = len(set(labels)) == len(labels)
        if is_index and is_unique and any(record.cells[-1] for record in body):
            return ["", *names]
    return names


def _check_not_single_column(previous: Record, body: Sequence[Record], delimiter: str) -> None:
    lines = [delimiter.join(record.cells) for record in body]
    if len(previous.cells) == 1 and all(map(is_number, lines)) and delimiter in lines[0]:
        option = "'decimal' to ','" if delimiter == "," else "'delimiter' to 'tab'"
        raise InvalidInputError(
            f"Line {body[0].first_line:,}: {quote_text(lines[0])} may be one number or two. "
            f"For one column, set {option}; for two, set 'skip_rows'."
        )
