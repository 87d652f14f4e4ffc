"""Detection of the title rows and the header in the head of a CSV file or a worksheet.

Two ordered lists of rules decide. In each, the first rule that does not return None applies:
`START_RULES` find the first row below the titles, and `HEADER_RULES` whether it is a header.
"""

from collections.abc import Callable, Sequence
from itertools import dropwhile, zip_longest
from typing import NamedTuple, TypeVar

from schemas.errors import InvalidInputError, quote_text
from schemas.tables import TableOptions
from service.codecs.tables.head import (
    Row,
    find_numeric_columns,
    get_cells,
    has_numbers,
    is_text,
    replace_text_vectors,
    strip_number_suffixes,
)
from service.codecs.tables.header_rows import (
    find_header_rows,
    has_description_rows,
    is_json_row,
    is_unit_row,
    merge_header_rows,
)
from service.codecs.tables.number_parsing import is_missing, is_number
from service.codecs.tables.numeric_headers import (
    MAX_COMPARED_ROWS,
    MIN_AXIS_VALUES,
    classify_numeric_header,
    count_axis_rows,
    count_monotonic_rows,
    is_index_sequence,
    is_year_header,
    select_axis_columns,
)
from service.codecs.tables.stacked_tables import count_first_table_rows, find_skipped_header

_HEADER_REMEDY = "Set 'header' to true if it holds the column names, or to false if it is data."
RuleInput = TypeVar("RuleInput")
Decision = TypeVar("Decision")


class Header(NamedTuple):
    names: list[str] | None
    data_start: int
    """The index in the head of the first data row."""
    row_count: int = 1
    skipped_header_index: int | None = None
    """The index in the head of a skipped row that may be the header of another table."""


def detect_header(
    raw_rows: Sequence[Row], row_indices: Sequence[int], options: TableOptions
) -> Header:
    """`raw_rows` are the first non-blank rows after `options.skip_rows`.

    Their `row_indices` count blank rows too, but not the line breaks within a cell.
    """
    has_header = options.header if options.header_rows is None else options.header_rows > 0
    if options.header not in (None, has_header):
        raise InvalidInputError(
            "'header' and 'header_rows' contradict each other. Give one of them."
        )
    raw_rows = raw_rows[: count_first_table_rows(raw_rows, row_indices, options.skip_rows is None)]
    rows = strip_number_suffixes(replace_text_vectors(raw_rows))
    numeric_indices = find_numeric_columns(rows)
    start = 0
    if options.skip_rows is None:
        head = _Head(rows, row_indices, numeric_indices, bool(has_header))
        start = _apply_rules(START_RULES, head, default=0)
    skipped_header_index = find_skipped_header(raw_rows[:start])
    if has_header is None:
        candidate = _Candidate(rows[start:], numeric_indices)
        has_header = _apply_rules(HEADER_RULES, candidate, default=False)
    if not has_header:
        return Header(None, start, skipped_header_index=skipped_header_index)
    span = find_header_rows(rows, start, numeric_indices)
    if options.header_rows:
        span = _align_header(rows, span.start, options.header_rows, numeric_indices)
    name_span = span[:1] if has_description_rows(rows, span, numeric_indices) else span
    names = merge_header_rows(raw_rows[name_span.start : name_span.stop])
    return Header(names, min(span.stop, len(rows)), len(span), skipped_header_index)


def _apply_rules(
    rules: Sequence[Callable[[RuleInput], Decision | None]],
    rule_input: RuleInput,
    default: Decision,
) -> Decision:
    return next((decision for rule in rules if (decision := rule(rule_input)) is not None), default)


def _align_header(rows: Sequence[Row], start: int, count: int, numeric_indices: list[int]) -> range:
    """Return a range of `count` header rows, shifted up if it would include a data row."""
    while start and any(rows[start - 1][1:]) and not has_numbers(rows[start], numeric_indices):
        if not any(has_numbers(row, numeric_indices) for row in rows[start : start + count]):
            break
        start -= 1
    return range(start, start + count)


class _Head:
    """The input of `START_RULES`."""

    def __init__(
        self,
        rows: Sequence[Row],
        row_indices: Sequence[int],
        numeric_indices: list[int],
        requires_header: bool,
    ) -> None:
        self.rows, self.row_indices = rows, row_indices
        self.numeric_indices, self.requires_header = numeric_indices, requires_header
        self.filled_counts = [sum(map(bool, row)) for row in rows]
        self.width = sorted(self.filled_counts)[len(rows) // 2]
        self.has_numbers = [has_numbers(row, numeric_indices) for row in rows]
        numeric_row_indices = (
            index
            for index, row in enumerate(rows)
            if self.has_numbers[index]
            and len(row) >= self.width
            and 2 * self.filled_counts[index] > self.width
        )
        self.first_numeric_row = next(numeric_row_indices, 0)
        """The index of the first row that has numbers and is more than half filled."""

    def follows_separator(self, index: int) -> bool:
        """Return whether a row has a blank line above it and none below, and is not units."""
        previous, current, following = (self.row_indices[index + step] for step in (-1, 0, 1))
        is_separated = current - previous > following - current == 1
        return is_separated and not is_unit_row(get_cells(self.rows[index], self.numeric_indices))

    def spans_columns(self, row: Row) -> bool:
        """Return whether `row` has enough cells to name the columns."""
        if 2 * sum(map(bool, get_cells(row, self.numeric_indices))) > len(self.numeric_indices):
            return True
        # Index columns are often unnamed, and pandas may write several.
        names = list(dropwhile(lambda cell: not cell, row))
        if len(names) < len(row) == self.width and all(names):
            return True
        return sum(map(bool, row[1:])) >= max(1, self.width - 1)

    def is_title(self, row: Row) -> bool:
        """Return whether `row`, above a table without a header, cannot be a data row."""
        if row[0].startswith("#") and not is_missing(row[0]) and not any(map(is_number, row)):
            return True
        cells = list(filter(None, row))
        if len(cells) > 1 or self.width < 2 or not is_text(cells[0]):
            return False
        is_phrase = len(row) == 1 and " " in cells[0] and self.width > 2
        return is_phrase or row.index(cells[0]) in self.numeric_indices


def _find_year_header(head: _Head) -> int | None:
    rows, counts = head.rows, head.filled_counts
    has_several_numbers = (sum(bool(is_number(cell)) for cell in row) > 1 for row in rows)
    index = next((index for index, matches in enumerate(has_several_numbers) if matches), 0)
    is_widest = all(count < counts[index] for count in counts[:index])
    return index if is_widest and is_year_header(rows[index], rows[index + 1 :]) else None


def _find_start_of_text_table(head: _Head) -> int | None:
    if head.numeric_indices:
        return None
    counts = enumerate(head.filled_counts)
    return next(index for index, count in counts if count > 1 or count >= head.width)


def _find_header_after_metadata(head: _Head) -> int | None:
    """Key-value rows such as `Rate,100` resemble data, but a blank line and the header follow."""
    for index, row in enumerate(head.rows[:-1]):
        cells = get_cells(row, head.numeric_indices)
        if len(row) > head.numeric_indices[-1] and all(map(is_text, cells)):
            is_header = index and head.has_numbers[index + 1] and head.follows_separator(index)
            return index if is_header else None
        if not is_text(row[0]) or head.filled_counts[index] >= max(3, head.width):
            break
    return None


def _find_most_distinct_text_row(head: _Head) -> int | None:
    """Among text rows such as groups, names and units, the names have the most distinct cells.

    In a tie, a blank line separates the title from the header. Descriptions of the columns may be
    more distinct than their names, so they yield to the row that they describe.
    """
    scores = {
        index: (
            len(names),
            head.filled_counts[index] > 1,
            index > 0 and head.follows_separator(index),
        )
        for index, row in enumerate(head.rows[: head.first_numeric_row])
        if not head.has_numbers[index]
        and not (index and is_json_row(row))
        and (names := set(filter(is_text, get_cells(row, head.numeric_indices))))
        and head.spans_columns(row)
    }
    best_index = max(scores, key=scores.__getitem__, default=None)
    for index in scores:
        if best_index is None or index >= best_index or scores[best_index][-1]:
            break
        span = range(index, find_header_rows(head.rows, index, head.numeric_indices).stop)
        if best_index in span and has_description_rows(head.rows, span, head.numeric_indices):
            return index
    return best_index


def _find_numeric_header(head: _Head) -> int | None:
    index = head.first_numeric_row
    rows = head.rows[index : index + 1 + MAX_COMPARED_ROWS]
    cells, *body = (get_cells(row, head.numeric_indices) for row in rows)
    may_be_header = not any(head.has_numbers[:index]) and (
        head.requires_header
        or any(map(is_text, cells))
        or classify_numeric_header(list(filter(is_number, cells)), body)
    )
    return index if may_be_header else None


def _find_first_non_title(head: _Head) -> int | None:
    return next((index for index, row in enumerate(head.rows) if not head.is_title(row)), None)


START_RULES: list[Callable[[_Head], int | None]] = [
    _find_year_header,
    _find_start_of_text_table,
    _find_header_after_metadata,
    _find_most_distinct_text_row,
    _find_numeric_header,
    _find_first_non_title,
]


class _Candidate:
    """The input of `HEADER_RULES`: the first row below the titles, and the `body` below it."""

    def __init__(self, rows: Sequence[Row], numeric_indices: list[int]) -> None:
        self.row, self.body, self.numeric_indices = rows[0], rows[1:], numeric_indices
        self.row_labels = [row[0] for row in self.body]
        self.numeric_rows = [get_cells(row, numeric_indices) for row in rows]
        """`row` and `body`, in the numeric columns only. So are `texts` and `numbers`, of `row`."""
        self.texts = list(filter(is_text, self.numeric_rows[0]))
        self.numbers = list(filter(is_number, self.numeric_rows[0]))


def _classify_single_row(candidate: _Candidate) -> bool | None:
    if candidate.body:
        return None
    return not any(map(is_number, candidate.row)) and any(map(is_text, candidate.row))


def _classify_text_table(candidate: _Candidate) -> bool | None:
    """The row is a record if most of its cells recur in their columns, among other categories."""
    if candidate.numeric_indices:
        return None
    records = (record for record in candidate.body if record != candidate.row)
    columns = (set(filter(is_text, set(cells))) for cells in zip_longest(*records, fillvalue=""))
    recurring_count = sum(
        cell in values and len(values) > 1
        for cell, values in zip(candidate.row, columns, strict=False)
    )
    return 2 * recurring_count <= len(candidate.row)


def _accept_text_majority(candidate: _Candidate) -> bool | None:
    return len(candidate.texts) > len(candidate.numbers) or None


def _accept_years(candidate: _Candidate) -> bool | None:
    return is_year_header(candidate.row, candidate.body) or None


def _accept_axis(candidate: _Candidate) -> bool | None:
    """Beside the name of a numeric column, an axis need not be far from the values below."""
    if candidate.texts and len(candidate.numbers) >= MIN_AXIS_VALUES:
        numbers, *body = select_axis_columns(candidate.numeric_rows)
        if classify_numeric_header(numbers, body):
            return True
    return count_axis_rows(candidate.numeric_rows) > 0 or None


def _accept_matrix_labels(candidate: _Candidate) -> bool | None:
    """A square matrix has the same labels on both axes."""
    row, labels = candidate.row, candidate.row_labels
    is_square = len(row) > 2 and list(row[1 : len(labels) + 1]) == labels[: len(row) - 1]
    is_square |= len(row) > 3 and sorted(row[1:]) == sorted(labels)
    return (is_square and len(labels) > 1 and not is_number(row[0])) or None


def _accept_pandas_default_names(candidate: _Candidate) -> bool | None:
    row = candidate.row
    return (not row[0] and all(candidate.row_labels) and is_index_sequence(row[1:])) or None


def _reject_mixed_types(candidate: _Candidate) -> None:
    if candidate.texts:
        row, text = candidate.row, candidate.texts[0]
        index = next(index for index in candidate.numeric_indices if row[index] == text)
        raise InvalidInputError(
            f"Row 1 has both numbers and text: {quote_text(text)} in column {index + 1:,}, "
            f"which is numeric below. {_HEADER_REMEDY}"
        )


def _reject_monotonic_rows(candidate: _Candidate) -> None:
    if (count := count_monotonic_rows(candidate.numeric_rows)) > 1:
        raise InvalidInputError(
            f"The first {count} rows look like sorted column names, from "
            f"{quote_text(candidate.numbers[0])}. "
            f"Set 'header_rows' to {count} if they are, or to 0 if they are data."
        )


def _reject_ambiguous_numbers(candidate: _Candidate) -> None:
    numbers, labels, corner = candidate.numbers, candidate.row_labels, candidate.row[0]
    description = classify_numeric_header(numbers, candidate.numeric_rows[1:], is_text(corner))
    if numbers and not corner and len(set(labels)) == len(labels) and all(map(is_text, labels)):
        description = description or "a header beside an empty corner"
    if description:
        raise InvalidInputError(
            f"Row 1 looks like {description}, from {quote_text(numbers[0])}. {_HEADER_REMEDY}"
        )


# A `_reject_` rule raises an error if the row is ambiguous. If no rule applies, the row is data.
HEADER_RULES: list[Callable[[_Candidate], bool | None]] = [
    _classify_single_row,
    _classify_text_table,
    _accept_text_majority,
    _accept_years,
    _accept_axis,
    _accept_matrix_labels,
    _accept_pandas_default_names,
    _reject_mixed_types,
    _reject_monotonic_rows,
    _reject_ambiguous_numbers,
]
