"""Delimiter detection, and record parsing with Python's csv module."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, islice
from typing import NamedTuple

from methods.preprocessing.table import MISSING_TOKENS
from schemas.errors import DecodeError
from schemas.limits import Limits
from service.codecs.tables.head import (
    MAX_HEAD_CELLS,
    MAX_HEAD_ROWS,
    MIN_HEAD_ROWS,
    TEXT_VECTOR_PATTERN,
    Row,
    get_lower_half,
)
from service.codecs.tables.number_parsing import is_missing_symbol, is_number, match_suffixed_number

# In order of preference: a comma may also be a decimal mark, and any text has spaces. The space
# matches any sequence of spaces and tabs.
DELIMITERS = "\t;|, "
_LINE_END = re.compile(rb"\r\n?|\n")
_TEXT_VECTOR = re.compile(TEXT_VECTOR_PATTERN.encode())
_SENTINEL = "\uffff"
# A delimiter must occur within this prefix of the table.
MAX_SEARCH_BYTES = 2**20
# Enough for ten vector columns in every row of the head.
MAX_HEAD_VECTORS = 10 * MAX_HEAD_ROWS
# Delimiters are scored on the first cells of the last rows of the head.
SCORED_ROWS, MAX_SCORED_COLUMNS = 3, 200
# Shorter cells may be names or category labels.
MIN_SENTENCE_WORDS = 4
# An unclosed quote buffers this many characters. The csv module's default rejects a long document.
csv.field_size_limit(2**24)


class Record(NamedTuple):
    """One row of a CSV file. Lines are numbered from 1, and a quoted cell may span several."""

    first_line: int
    last_line: int
    cells: list[str]


class _DelimiterScore(NamedTuple):
    """Compared lexicographically, so the most significant field is first."""

    has_numbers: bool
    has_valid_header: bool
    numeric_fraction: float
    modal_width_row_count: int


def find_line_offset(text: bytes, line_count: int) -> int:
    """Return the byte offset that follows the first `line_count` lines."""
    if not line_count:
        return 0
    line_ends = islice(_LINE_END.finditer(text), line_count - 1, None)
    return next((match.end() for match in line_ends), len(text))


def iter_records(
    text: bytes, skip_lines: int, delimiter: str, limits: Limits, line_offset: int = 0
) -> Iterator[Record]:
    """Yield the records after `skip_lines` lines, omitting empty lines and Markdown code fences.

    `line_offset` is the number of the file's lines that precede `text`.
    """

    def normalize_line(line: str) -> str:
        if len(line) > limits.max_columns and delimiter != " ":
            limits.check("max_columns", line.count(delimiter), "columns")
        stripped = (line.replace("\t", " ") if delimiter == " " else line).strip(" \r\n")
        return stripped + "\n" if delimiter == " " or not stripped else line

    lines = islice(io.TextIOWrapper(io.BytesIO(text), "utf-8", newline=""), skip_lines, None)
    # An unclosed quote consumes the rest of the input, including the sentinel.
    reader = csv.reader(
        chain(map(normalize_line, lines), [_SENTINEL]), delimiter=delimiter, skipinitialspace=True
    )
    line_offset += skip_lines
    first_line = line_offset + 1
    try:
        for cells in reader:
            if cells == [_SENTINEL]:
                return
            if cells and cells[-1].endswith(_SENTINEL):
                break
            if len(cells) > 1 or (cells and not cells[0].startswith("```")):
                yield Record(first_line, line_offset + reader.line_num, cells)
            first_line = line_offset + reader.line_num + 1
    except csv.Error:
        pass
    raise DecodeError(
        f"Line {first_line:,} opens a quote that is not closed, or has a cell that is too long. "
        "Close the quote, or set 'delimiter'."
    )


def read_head(text: bytes, skip_lines: int, delimiter: str, limits: Limits) -> list[Record]:
    """Return the first non-blank records, with their cells stripped of whitespace."""
    head: list[Record] = []
    cell_count = 0
    for record in iter_records(text, skip_lines, delimiter, limits):
        if any(cells := list(map(str.strip, record.cells))):
            head.append(record._replace(cells=cells))
            cell_count += len(cells)
        if len(head) == MAX_HEAD_ROWS or (
            cell_count > MAX_HEAD_CELLS and len(head) >= MIN_HEAD_ROWS
        ):
            break
    return head


def index_records(records: Sequence[Record], skip_lines: int) -> list[int]:
    """Return each record's row index after `skip_lines` lines, counting omitted lines as rows."""
    previous_ends = [skip_lines, *(record.last_line for record in records)]
    steps = (record.first_line - end for record, end in zip(records, previous_ends, strict=False))
    return list(accumulate(steps, initial=-1))[1:]


def strip_trailing_blanks(cells: list[str]) -> list[str]:
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return cells[:end]


def detect_delimiter(text: bytes, skip_lines: int, decimal: str | None, limits: Limits) -> str:
    """Return the delimiter with the best score, or, for one column, one that `text` lacks."""
    offset = find_line_offset(text, skip_lines)
    prefix = text[offset : offset + MAX_SEARCH_BYTES]
    if (b"[" in prefix or b"{" in prefix) and _TEXT_VECTOR.search(prefix):
        # The commas and spaces within a vector are not delimiters.
        text = text[:offset] + _TEXT_VECTOR.sub(rb"\1", text[offset:], count=MAX_HEAD_VECTORS)
        prefix = text[offset : offset + MAX_SEARCH_BYTES]
    scores: dict[str, _DelimiterScore] = {}
    first_error = None
    for delimiter in DELIMITERS:
        if delimiter.encode() not in prefix and not (delimiter == " " and "\t" in scores):
            continue
        try:
            rows = [record.cells for record in read_head(text, skip_lines, delimiter, limits)]
        except DecodeError as error:
            first_error = first_error or error
            continue
        if not _has_several_columns(rows, delimiter, decimal):
            continue
        score = _score_delimiter(rows)
        if delimiter != " " or _is_space_plausible(rows, scores, first_error is not None):
            scores[delimiter] = score
    if scores:
        return max(scores, key=scores.__getitem__)
    if first_error:
        raise first_error
    return next((delimiter for delimiter in "\t;|" if delimiter.encode() not in prefix), "\x1f")


def _has_several_columns(rows: list[list[str]], delimiter: str, decimal: str | None) -> bool:
    data_rows = get_lower_half(rows)
    if 2 * sum(len(row) > 1 for row in data_rows) < max(1, len(data_rows)):
        return False
    if _is_single_numeric_column(rows, delimiter) or _is_single_text_column(rows, delimiter):
        return False
    return delimiter != decimal or not all(is_number(delimiter.join(row)) for row in data_rows)


def _is_space_plausible(
    rows: Sequence[Row], other_scores: dict[str, _DelimiterScore], other_failed: bool
) -> bool:
    """Any text has spaces, so require more numeric cells the better other delimiters score."""
    data_rows = get_lower_half(rows)
    is_numeric = [bool(is_number(cell)) and not cell.endswith(",") for cell in data_rows[0]]
    if not other_scores and not other_failed:
        return any(is_numeric)
    if other_scores.keys() == {"\t"} and not other_scores["\t"].has_numbers:
        return 2 * sum(is_numeric) > len(is_numeric) and len(set(map(len, data_rows))) == 1
    if "\t" in other_scores and other_scores["\t"].modal_width_row_count == len(rows):
        return False
    return all(is_numeric)


def _is_single_numeric_column(rows: list[list[str]], delimiter: str) -> bool:
    """Detect one name above numbers such as `1,5` or `1 200`, some of which lack `delimiter`."""
    name, *cells = map(delimiter.join, rows)
    if len(rows[0]) > 1 or is_number(name) or all(len(row) > 1 for row in rows[1:]):
        return False
    return all(cell in MISSING_TOKENS or is_number(cell) for cell in cells)


def _is_single_text_column(rows: list[list[str]], delimiter: str) -> bool:
    """Detect sentences in which `delimiter` separates words or clauses, and not columns."""
    data_rows = get_lower_half(rows)
    is_ragged = len(set(map(len, data_rows))) > 1
    if delimiter == " ":
        is_mostly_sentences = 2 * sum(map(_is_sentence, data_rows)) > len(data_rows)
        return is_mostly_sentences and (is_ragged or len(rows[0]) == 1)
    # A title also has one cell, but the header below it has no sentence.
    if delimiter == "\t" or len(rows[0]) > 1 or len(rows) < 2:
        return False
    has_sentence = [any(_is_sentence(cell.split()) for cell in row) for row in rows[1:]]
    has_numeric_column = any(all(map(is_number, cells)) for cells in zip(*data_rows, strict=False))
    is_mostly_sentences = 2 * sum(has_sentence) > len(has_sentence)
    header = next((row for row in rows if len(row) > 1), rows[0])
    has_header = not is_ragged and not any(_is_sentence(cell.split()) for cell in header)
    return is_mostly_sentences and not has_numeric_column and not has_header


def _is_sentence(tokens: Sequence[str]) -> bool:
    word_count = sum(token[:1].isalpha() and token not in MISSING_TOKENS for token in tokens)
    return word_count >= MIN_SENTENCE_WORDS and 2 * word_count > len(tokens)


def _score_delimiter(rows: list[list[str]]) -> _DelimiterScore:
    data_rows = get_lower_half(rows)
    modal_width = Counter(map(len, reversed(data_rows))).most_common(1)[0][0]
    cells = [cell for row in data_rows[-SCORED_ROWS:] for cell in row[:MAX_SCORED_COLUMNS] if cell]
    numeric_count = sum(
        bool(is_number(cell) or match_suffixed_number(cell) or is_missing_symbol(cell))
        for cell in cells
    )
    modal_rows = [row for row in rows if len(row) == modal_width]
    header = modal_rows[0]
    # Column names may be numbers, such as years, if the index column has a text name.
    has_index_name = len(modal_rows) == len(rows) and not is_number(header[0])
    return _DelimiterScore(
        has_numbers=numeric_count > 0,
        has_valid_header=has_index_name or not any(map(is_number, header)),
        numeric_fraction=numeric_count / max(1, len(cells)),
        modal_width_row_count=len(modal_rows),
    )
