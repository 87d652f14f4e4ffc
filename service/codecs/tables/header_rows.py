"""Multi-row headers: the rows that they span, and the single name that each column gets."""

import re
from collections.abc import Sequence
from itertools import groupby, zip_longest

from service.codecs.tables.head import Row, get_cells, has_numbers, is_text
from service.codecs.tables.numeric_headers import count_axis_rows

_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}\b")
_UNIT = r"[kcdmµμnp]?(?:m|g|s|l|L|Hz|Pa|mol|W|Wh|V|J)[23²³]?|h|hPa|min|t|ha|K|°[CF]?|%|pp[mb]|[$€£]"
_UNITS = re.compile(rf"[\[(].*[\])]|(?:{_UNIT})(?:/(?:{_UNIT}))*|-")
# Survey exports write these below a question that has no sub-items.
_PLACEHOLDER_NAMES = ("Response", "Open-Ended Response")


def is_unit_row(cells: Sequence[str]) -> bool:
    """Require two cells: a single one, such as `cm` below a title, is its column's only name."""
    return len(cells) > 1 and 2 * sum(bool(_UNITS.fullmatch(cell)) for cell in cells) > len(cells)


def find_header_rows(head: Sequence[Row], start: int, numeric_indices: list[int]) -> range:
    """Return the indices of the rows of the header whose column names are in `head[start]`.

    A row that could be a record with text in its numeric columns is excluded, so that it is
    rejected later as data.
    """
    if axis_count := count_axis_rows([get_cells(row, numeric_indices) for row in head[start:]]):
        return range(start, start + axis_count)
    end = start + 1
    if end < len(head):
        names, row, body = head[start], head[end], head[end + 1 :]
        if has_numbers(row, numeric_indices):
            # Sub-items may be numbers, such as the points of a scale.
            end += _lacks_record_id(row, body, numeric_indices) and _has_placeholders(
                names, row, body
            )
        elif (
            _has_placeholders(names, row, body)
            or _is_subheader(names, row, numeric_indices)
            or _is_question_row(row, body, numeric_indices)
            or _is_unlike_records(names, row, body, numeric_indices)
        ):
            end += 1
    for index in range(start + 1, min(start + 3, len(head))):
        if is_json_row(head[index]) and not any(map(is_json_row, head[index + 1 :])):
            end = index + 1
    if start and _needs_previous_row(head[start], head[start - 1]):
        start -= 1
    return range(start, end)


def has_description_rows(head: Sequence[Row], span: range, numeric_indices: list[int]) -> bool:
    """Return whether the header at `span` is a row of names above questions or exporter's ids.

    Most names span one column, unlike group names, which are repeated or followed by empty cells.
    """
    if len(rows := head[span.start : span.stop]) < 2 or _has_empty_name(rows[0][1:], rows[1][1:]):
        return False
    single_count = sum(len(list(cells)) == 1 for _, cells in groupby(rows[0]))
    return any(map(is_json_row, rows[1:])) or (
        2 * single_count > len(rows[0])
        and _is_question_row(rows[1], head[span.stop :], numeric_indices)
    )


def merge_header_rows(rows: Sequence[Row]) -> list[str]:
    """Return one name per column.

    Use the first row, as above units or questions, or the last row if the first has group names.
    If those names have duplicates, join the levels, as in `Spring pH`.
    """
    first_row, *other_rows = [row for row in rows if not is_json_row(row)] or rows
    other_rows = [
        ["" if cell in _PLACEHOLDER_NAMES else cell for cell in row] for row in other_rows
    ]
    columns = list(zip_longest(first_row, *other_rows, fillvalue=""))
    has_groups = any(any(cells) and not cells[0] for cells in columns[1:])
    if has_groups:
        names = [next(filter(None, reversed(cells)), "") for cells in columns]
    else:
        names = [cells[0] for cells in columns]
    if not _has_duplicates(names):
        return names
    names, levels = [], [""] * (1 + len(other_rows))
    for cells in columns:
        # Forward-fill: like a merged cell, a group name is only in the group's first column.
        first_level = next((level for level, cell in enumerate(cells) if cell), 0)
        levels[first_level:] = cells[first_level:]
        names.append(" ".join(dict.fromkeys(filter(None, levels))))
    return names


def _has_duplicates(row: Row) -> bool:
    names = list(filter(None, row))
    return len(set(names)) < len(names)


def _has_empty_name(row: Row, other_row: Row) -> bool:
    return any(other and not name for name, other in zip(row, other_row, strict=False))


def _needs_previous_row(row: Row, previous: Row) -> bool:
    """Detect duplicate or empty names below a row that has more cells than a title."""
    is_incomplete = _has_empty_name(row, previous) or _has_duplicates(row)
    return len(previous) == len(row) and any(previous[1:]) and is_incomplete


def _is_subheader(groups: Row, row: Row, numeric_indices: list[int]) -> bool:
    """Detect a `row` with names below empty cells of `groups`, and below the preceding cells."""
    pairs = list(zip_longest(groups, row, fillvalue=""))
    first_group_index = next(index for index, name in enumerate(groups) if name)
    spanned_indices = [
        index
        for index, (group, name) in enumerate(pairs)
        if index > first_group_index and name and not group
    ]
    has_spans = bool(spanned_indices) and all(
        is_text(pairs[index - 1][1]) for index in spanned_indices
    )
    return has_spans and (bool(numeric_indices) or not row[first_group_index])


def _is_question_row(row: Row, body: Sequence[Row], numeric_indices: list[int]) -> bool:
    """Detect a survey's questions: a distinct text per column, even in date and numeric columns."""
    cells = list(filter(None, row))
    if not all(map(is_text, cells)) or 2 * len(set(cells)) <= len(row):
        return False
    last_row = body[-1] if body else ()
    date_indices = [index for index, cell in enumerate(last_row) if _DATE.match(cell)]
    texts = get_cells(row, numeric_indices + date_indices)
    if len(set(texts)) < 2 or not all(texts) or any(map(_DATE.match, texts)):
        return False
    # Two distinct phrases may be two non-response codes.
    return bool(date_indices) or (
        len(set(texts)) > 2 and 2 * sum(" " in cell for cell in texts) > len(texts)
    )


def _has_placeholders(names: Row, row: Row, body: Sequence[Row]) -> bool:
    """Detect `_PLACEHOLDER_NAMES` that no record has. A single one in full rows may be a value."""
    indices = [index for index, cell in enumerate(row) if cell in _PLACEHOLDER_NAMES]
    if not indices or len(indices) + row.count("") + names[1:].count("") < 2:
        return False
    values = {cell for record in body for cell in get_cells(record, indices)}
    return values.isdisjoint(_PLACEHOLDER_NAMES)


def _lacks_record_id(row: Row, body: Sequence[Row], numeric_indices: list[int]) -> bool:
    return not row[0] and 0 in numeric_indices and all(record[0] for record in body)


def _is_unlike_records(
    names: Row, row: Row, body: Sequence[Row], numeric_indices: list[int]
) -> bool:
    """Detect a row of unseen categories that lacks the record id, or fills an empty name."""
    if not (_lacks_record_id(row, body, numeric_indices) or _has_empty_name(names[1:], row[1:])):
        return False
    columns = list(zip_longest(*body, fillvalue=""))
    categorical = [
        (cell, values)
        for cell, values in zip(row, columns, strict=False)
        if cell and 2 * len(set(values)) <= len(values)
    ]
    return len(categorical) > 1 and all(cell not in values for cell, values in categorical)


def is_json_row(row: Row) -> bool:
    """Detect a row of JSON objects, in which an exporter records each column's id."""
    cells = list(filter(None, row))
    return len(row) > 1 and 2 * sum(cell.startswith("{") for cell in cells) > len(cells)
