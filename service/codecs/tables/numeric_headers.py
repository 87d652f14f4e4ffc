"""Tests for whether a first row of numbers is a header."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import compress, islice, takewhile

import numpy as np

from methods.numerics.arrays import Vector
from service.codecs.tables.number_parsing import is_number

# The head of even a wide table has this many rows.
MAX_COMPARED_ROWS = 10
# A value is an outlier if its distance from a column exceeds this multiple of the column's range.
OUTLIER_RANGE_FACTOR = 10
# Six random numbers are monotonic with probability 1/360.
MIN_AXIS_VALUES = 6
# A spectrum's header may have wavelengths, wavenumbers and channel numbers.
MAX_AXIS_ROWS = 3


def is_year_header(row: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    """Return whether the numbers in `row` are monotonic years, and those in `body` are not."""
    years = list(filter(is_number, row))
    if len(years) < 2 or not body or not all(map(_is_year, years)) or not _is_monotonic(years):
        return False
    rows = [list(filter(is_number, other)) for other in body[:MAX_COMPARED_ROWS]]
    if len(years) > 2 and _is_evenly_spaced(years):
        return not any(
            other and all(map(_is_year, other)) and _is_evenly_spaced(other) for other in rows
        )
    has_four_digits = any(_is_four_digits(cell) for other in rows for cell in other)
    return not has_four_digits and any(rows) and (_is_consecutive(years) or not is_number(row[0]))


def select_axis_columns(rows: list[list[str]]) -> list[list[str]]:
    """Return the leading `rows`, without the columns whose first cell is a name or is empty."""
    is_axis = list(map(is_number, rows[0]))
    return [list(compress(row, is_axis)) for row in rows[: MAX_AXIS_ROWS + MAX_COMPARED_ROWS]]


def count_axis_rows(rows: list[list[str]]) -> int:
    """Count the leading rows that are axes, such as wavelengths: monotonic, and outliers."""
    rows = select_axis_columns(rows)
    monotonic_rows = takewhile(lambda row: len(row) >= MIN_AXIS_VALUES and _is_monotonic(row), rows)
    for count in range(len(list(islice(monotonic_rows, MAX_AXIS_ROWS))), 0, -1):
        body = rows[count : count + MAX_COMPARED_ROWS]
        values = _parse_floats([cell for row in body for cell in row])
        if np.isnan(values).all():
            continue
        low, high = np.nanmin(values), np.nanmax(values)
        if high > low and all(_are_outliers(_parse_floats(row), low, high) for row in rows[:count]):
            return count
    return 0


def count_monotonic_rows(rows: list[list[str]]) -> int:
    """Count the leading monotonic rows, if one is evenly spaced and no later row is monotonic."""
    compared_rows = rows[: MAX_AXIS_ROWS + MAX_COMPARED_ROWS]
    is_monotonic = [len(row) > 3 and _is_monotonic(row) for row in compared_rows]
    count = sum(is_monotonic)
    are_leading = count <= min(MAX_AXIS_ROWS, len(is_monotonic) // 2) and all(is_monotonic[:count])
    return count if are_leading and any(map(_is_evenly_spaced, rows[:count])) else 0


def classify_numeric_header(
    numbers: list[str], body: list[list[str]], has_index_name: bool = False
) -> str | None:
    """Describe the header that `numbers` resemble, or return None if they resemble `body`.

    `has_index_name` is whether the row starts with text.
    """
    if not numbers or not body or len(set(numbers)) < len(numbers):
        return None
    body = body[:MAX_COMPARED_ROWS]
    body_cells = [cell for row in body for cell in row if any(map(str.isdigit, cell))]
    if _are_years(numbers, body, body_cells, has_index_name):
        return "a header of years"
    if len(numbers) > 2 and any(map(_is_evenly_spaced, body[:2])):
        return None
    if _are_column_numbers(numbers, body, body_cells, has_index_name):
        return "column numbers"
    if len(numbers) > 4 and _is_evenly_spaced(numbers):
        return "evenly spaced column names"
    if len(numbers) > 6 and _is_sorted(numbers) and not any(map(_is_sorted, body)):
        return "sorted column names"
    if len(body) < 3 or len(numbers) < 2:
        return None
    if (
        len(numbers) > 2
        and all(map(str.isdigit, numbers))
        and not any(map(_is_integer, body_cells))
    ):
        return "integers that name columns of decimals"
    return "names, far from the values below" if _is_outlier_row(numbers, body) else None


def is_index_sequence(cells: Sequence[str]) -> bool:
    """Return whether `cells` are 0, 1, 2, ... or 1, 2, 3, ..."""
    return any(list(cells) == list(map(str, range(start, start + len(cells)))) for start in (0, 1))


def _are_years(
    numbers: list[str], body: list[list[str]], body_cells: list[str], has_index_name: bool
) -> bool:
    if not all(map(_is_year, numbers)):
        return False
    if 2 * sum(map(_is_year, body_cells)) >= len(body_cells):
        return _is_consecutive(numbers) and not any(map(_is_consecutive, body))
    return len(numbers) > 1 or has_index_name or not any(map(_is_four_digits, body_cells))


def _are_column_numbers(
    numbers: list[str], body: list[list[str]], body_cells: list[str], has_index_name: bool
) -> bool:
    """A short row such as 1,2,3 is also common as data, so it needs further evidence."""
    if not is_index_sequence(numbers):
        return False
    if len(numbers) > 3 or (len(numbers) > 1 and not all(map(_is_integer, body_cells))):
        return True
    if len(body) < 3 or _is_evenly_spaced([row[0] for row in (numbers, *body) if row]):
        return False
    if len(numbers) == 1:
        return numbers == ["0"] and not any(map(_is_integer, body_cells))
    return (has_index_name and len(numbers) == 3) or (numbers[0] == "0" and "0" not in body_cells)


def _is_outlier_row(numbers: list[str], body: list[list[str]]) -> bool:
    rows = np.array([_parse_floats(row) for row in body if len(row) == len(numbers)])
    if len(rows) < 3:
        return False
    low, high = np.fmin.reduce(rows), np.fmax.reduce(rows)
    return _are_outliers(_parse_floats(numbers), low, high) and bool((high > low).any())


def _are_outliers(values: Vector, low: Vector | float, high: Vector | float) -> bool:
    """Require only 80% of `values`: an axis may start near zero, within the range of the data."""
    distances = np.maximum(low - values, values - high)
    return bool((distances > OUTLIER_RANGE_FACTOR * (high - low)).mean() > 0.8)


def _parse_floats(cells: Sequence[str]) -> Vector:
    """Parse approximately, with either decimal mark. Other cells become NaN."""
    values = np.full(len(cells), np.nan)
    for index, cell in enumerate(cells):
        with suppress(ValueError):
            values[index] = float(cell.replace(",", "."))
    return np.where(np.abs(values) < 1e100, values, np.nan)


def _is_four_digits(cell: str) -> bool:
    return len(cell) == 4 and cell.isdigit()


def _is_year(cell: str) -> bool:
    return _is_four_digits(cell) and "1800" <= cell <= "2100"


def _is_integer(cell: str) -> bool:
    return cell.lstrip("-").isdigit()


def _is_consecutive(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and bool((np.diff(_parse_floats(cells)) == 1).all())


def _is_sorted(cells: Sequence[str]) -> bool:
    steps = np.diff(_parse_floats(cells))
    return not ((steps > 0).any() and (steps < 0).any())


def _is_monotonic(cells: Sequence[str]) -> bool:
    steps = np.diff(_parse_floats(cells))
    return bool((steps > 0).all() or (steps < 0).all())


def _is_evenly_spaced(cells: Sequence[str]) -> bool:
    """The tolerance is 5%, because column names are rounded."""
    steps = np.diff(_parse_floats(cells))
    return bool(steps.size and steps[0] != 0 and np.allclose(steps, steps[0], rtol=0.05, atol=0))
