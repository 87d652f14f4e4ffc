"""Detection of a second table below the first, and of a header that is repeated within one."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import compress, islice, pairwise
from operator import eq
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from methods.numerics.arrays import Mask
from schemas.base import Notice
from service.codecs.tables.encoding import BYTE_ORDER_MARK
from service.codecs.tables.head import Row, get_cells, is_text
from service.codecs.tables.header_rows import is_unit_row
from service.codecs.tables.number_parsing import StringArray, is_missing, is_number, to_mask
from service.codecs.tables.numeric_headers import is_year_header

# A table with more blank rows than this uses them as spacing, so the search stops.
MAX_SEPARATORS = 100
# The rows compared at a separator: the last record, then footnotes, titles, a header and a record.
WINDOW_ROWS = 16
# Fewer numeric rows above a separator may be export details, such as `Range,0,9` or `Gain,2`.
MIN_MULTI_NUMBER_ROWS, MIN_ONE_NUMBER_ROWS = 3, 10
SEARCH_CHUNK_BYTES = 2**18
_NAME = re.compile(r"[^\W\d]|^\d{4}$|^%$")
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n|\Z)")


class SecondTable(NamedTuple):
    """Indices of lines, or of a sheet's rows."""

    separator: int
    """The blank row that ends the first table."""
    header: int

    def build_warning(self, row_count: int, line_offset: int) -> Notice:
        """The first table has `row_count` rows, and `line_offset` lines precede index 0."""
        skip_rows = line_offset + self.header
        return Notice(
            code="second_table_skipped",
            message=f"A second table starts at row {row_count + 1:,}, with its header on line "
            f"{skip_rows + 1:,}. Only the {row_count:,} rows above it were read. "
            f"To read it instead, set skip_rows={skip_rows}.",
        )


def find_second_header(window: Sequence[Row], names: Row | None) -> int | None:
    """Return the index in `window` of the header of a second table, or None if the first goes on.

    `window` starts with a row of the first table and a blank row. `names` are that table's header.
    """
    previous, has_title = window[0], False
    for index, (row, following) in enumerate(pairwise(window[2:]), 2):
        cells = list(filter(None, row))
        is_years = is_year_header(row, [following])
        if len(cells) > 1 and any(map(is_number, cells)) and not is_years:
            break
        if not has_title and names and cells == list(filter(None, names)):
            break
        numeric_indices = sorted(_find_numbers(previous) | _find_numbers(following))
        is_set_apart = has_title or _get_width(row) != _get_width(names or previous)
        if len(cells) > 1 and _is_header(row, following, numeric_indices, is_set_apart):
            return index
        has_title |= bool(cells)
    return None


def count_first_table_rows(
    head: Sequence[Row], row_indices: Sequence[int], may_have_preamble: bool
) -> int:
    """Count the rows of `head` above a second table. `row_indices` count blank rows too."""
    for end in range(1, len(head)):
        if row_indices[end] - row_indices[end - 1] > 1 and (
            _ends_with_records(head[:end])
            or (not may_have_preamble and find_skipped_header(head[:end]) == 0)
        ):
            rows = dict(zip(row_indices, head, strict=True))
            window = [rows.get(row_indices[end - 1] + step, ()) for step in range(WINDOW_ROWS)]
            if find_second_header(window, None):
                return end
    return len(head)


def find_skipped_header(preamble: Sequence[Row]) -> int | None:
    """Return the index of a row in `preamble` that may be the header of a short table.

    It has only names, and the two rows below it have numbers and the same width. One such row is
    enough for three or more names: `Operator,Ann` above `Gain,2` is a list of keys and values.
    """
    for index, row in enumerate(preamble):
        names = list(filter(None, row))
        record_count = 1 if len(names) > 2 else 2
        records = preamble[index + 1 : index + 1 + record_count]
        if (
            len(names) > 1
            and all(map(is_text, names))
            and len(records) == record_count
            and all(
                _find_numbers(cells) and _get_width(cells) == _get_width(row) for cells in records
            )
        ):
            return index
    return None


def build_first_table_warning(skip_rows: int) -> Notice:
    """`skip_rows` lines precede the header that `find_skipped_header` found."""
    return Notice(
        code="first_table_skipped",
        message=f"Line {skip_rows + 1:,} may be the header of a short table, which was skipped as "
        f"export details. To read it instead of the table below it, set skip_rows={skip_rows}.",
    )


def find_second_csv_table(
    text: bytes, start: int, delimiter: str, names: Row | None
) -> tuple[int, SecondTable] | None:
    """Return the offset in `text` at which the first table ends, and the lines of the second.

    `start` is the offset of a data row.
    """
    line_end = b"\n" if text.find(b"\n", start) >= 0 else b"\r"
    quote_count, previous_end = 0, start
    for end in islice(_iter_blank_lines(text, start, line_end, delimiter), MAX_SEPARATORS):
        quote_count += text.count(b'"', previous_end, end)
        previous_end = end
        if quote_count % 2:  # The blank line is inside a quoted cell.
            continue
        window_start = max(start, text.rfind(line_end, start, end - 1) + 1)
        lines = islice(_LINE.finditer(text, window_start), WINDOW_ROWS)
        window = [_split_cells(line[0], delimiter) for line in lines]
        if any(window[0]) and (index := find_second_header(window, names)):
            separator = text.count(line_end, 0, end)
            return end, SecondTable(separator, separator + index - 1)
    return None


def can_repeat_header(names: Row, body: Sequence[Row]) -> bool:
    """Return whether a row that equals `names` must be a header. `body` is the rest of the head.

    A text table without a header is named by its first record, whose cells recur in other records.
    """
    name_count = len(set(filter(None, names)))
    match_counts = [len(set(filter(None, compress(names, map(eq, names, row))))) for row in body]
    is_distinct = not any(match_counts[:1]) and set(match_counts) <= {0, name_count}
    return is_distinct and name_count > 1 and any(map(is_text, names))


def find_repeated_headers(columns: Sequence[StringArray], names: Row | None) -> Mask:
    """Return the mask of rows that equal `names`, as in concatenated files or a paged report."""
    is_header = np.full(len(columns[0]), bool(names))
    for name, cells in zip(names or (), columns, strict=False):
        if not is_header.any():
            break
        trimmed = pc.utf8_trim(cells, f" \t{BYTE_ORDER_MARK}").fill_null("")
        is_header &= to_mask(pc.equal(trimmed, name))
    return is_header


def _iter_blank_lines(text: bytes, start: int, line_end: bytes, delimiter: str) -> Iterator[int]:
    """Yield the offsets of the lines after `start` that have only empty cells."""
    padding = b' \t"' + delimiter.encode()
    pattern = re.compile(rb"%b(?=[%b]*+[\r\n])" % (line_end, re.escape(padding)))
    is_blank_byte = np.zeros(256, bool)
    is_blank_byte[list(padding + b"\r\n")] = True
    for offset in range(start, len(text), SEARCH_CHUNK_BYTES):
        # NumPy rules out a chunk several times faster than `pattern` does.
        chunk = np.frombuffer(text, np.uint8)[offset : offset + SEARCH_CHUNK_BYTES + 1]
        if is_blank_byte[chunk[np.flatnonzero(chunk[:-1] == ord(line_end)) + 1]].any():
            yield from (match.end() for match in pattern.finditer(text, offset))
            return


def _ends_with_records(rows: Sequence[Row]) -> bool:
    counts = [len(_find_numbers(row)) for row in rows[-MIN_ONE_NUMBER_ROWS:]]
    if len(counts) == MIN_ONE_NUMBER_ROWS and all(counts):
        return True
    return len(counts) >= MIN_MULTI_NUMBER_ROWS and min(counts[-MIN_MULTI_NUMBER_ROWS:]) > 1


def _is_header(row: Row, record: Row, numeric_indices: list[int], is_set_apart: bool) -> bool:
    """Return whether `row` names the cells of `record`, of which a row label may be unnamed.

    A record may have one word, such as `absent`, in place of its numbers. So a single name counts
    only if `is_set_apart`: the row is below a title, or differs in width from the first table.
    """
    cells = get_cells(row, numeric_indices)
    names = [cell for cell in cells if _NAME.search(cell) and not is_missing(cell)]
    unnamed_indices = [
        index for index, cell in enumerate(record) if cell and not any(row[index : index + 1])
    ]
    if not any(record[1:]) or is_unit_row(cells):
        return False
    if len(set(names)) > 1:
        return len(unnamed_indices) <= 1
    return len(names) == 1 and is_set_apart and not any(unnamed_indices)


def _find_numbers(row: Row) -> set[int]:
    return {index for index, cell in enumerate(row) if is_number(cell.rstrip(" %"))}


def _get_width(row: Row) -> int:
    return max((index for index, cell in enumerate(row, 1) if cell), default=0)


def _split_cells(line: bytes, delimiter: str) -> list[str]:
    text = line.decode(errors="replace").strip("\r\n")
    if delimiter == " ":
        text = " ".join(text.split())
    try:
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:  # The reader of the whole file reports it.
        return []
    return list(map(str.strip, cells))
