"""Cell and column types in the head (the first rows) of a CSV file or a worksheet."""

import re
from collections import Counter
from collections.abc import Sequence

from service.codecs.tables.number_parsing import is_missing, is_number, match_suffixed_number

Row = Sequence[str]
"""Cells stripped of surrounding whitespace."""

# Twice the longest common preamble, so that the lower half of the head is data.
MAX_HEAD_ROWS = 60
# The head is parsed cell by cell in Python, so a wide table has a shorter head.
MAX_HEAD_CELLS, MIN_HEAD_ROWS = 20_000, 10
# A column's type is a majority vote, so the count is odd.
TYPE_VOTE_ROWS = 9
TEXT_VECTOR_PATTERN = r"[\[{]\s*+([-+.\de]++)(?:[\s,]++[-+.\de]++){2,}+\s*+[\]}]"
"""A list of three or more numbers, which cannot be an interval. Group 1 is the first number."""
_match_text_vector = re.compile(TEXT_VECTOR_PATTERN).fullmatch


def is_text(cell: str) -> bool:
    return not is_missing(cell) and not is_number(cell)


def get_cells(row: Row, column_indices: Sequence[int]) -> list[str]:
    return [row[index] for index in column_indices if index < len(row)]


def has_numbers(row: Row, column_indices: Sequence[int]) -> bool:
    return any(map(is_number, get_cells(row, column_indices)))


def get_lower_half(head: Sequence[Row]) -> Sequence[Row]:
    """Return the rows that are least likely to be titles."""
    return head[len(head) // 2 :]


def replace_text_vectors(head: Sequence[Row]) -> list[Row]:
    """Replace each vector such as `[1, 2, 3]` by its first number, so that it counts as numeric."""
    return [
        [match[1] if (match := _match_text_vector(cell)) else cell for cell in row]
        if "[" in (text := "".join(row)) or "{" in text
        else row
        for row in head
    ]


def strip_number_suffixes(head: Sequence[Row]) -> list[Row]:
    """Strip suffixes, as in `41%` and `70.2 p`, from the columns whose data rows have them.

    In any other column, a cell such as `25%` may be a column name and is unchanged.
    """
    suffixed_indices = {
        index
        for row in get_lower_half(head)[-TYPE_VOTE_ROWS:]
        for index, cell in enumerate(row)
        if match_suffixed_number(cell)
    }
    if not suffixed_indices:
        return list(head)

    def strip_suffix(index: int, cell: str) -> str:
        match = match_suffixed_number(cell) if index in suffixed_indices else None
        return match["number"] if match else cell

    return [[strip_suffix(index, cell) for index, cell in enumerate(row)] for row in head]


def find_numeric_columns(head: Sequence[Row]) -> list[int]:
    """Return the indices of columns with at least as many numbers as texts in the last rows."""
    rows = get_lower_half(head)
    if any(is_number(cell) for row in rows[-TYPE_VOTE_ROWS:] for cell in row):
        rows = rows[-TYPE_VOTE_ROWS:]
    number_counts: Counter[int] = Counter()
    text_counts: Counter[int] = Counter()
    for row in rows:
        for index, cell in enumerate(row):
            if is_number(cell):
                number_counts[index] += 1
            elif not is_missing(cell):
                text_counts[index] += 1
    return [index for index in sorted(number_counts) if number_counts[index] >= text_counts[index]]
