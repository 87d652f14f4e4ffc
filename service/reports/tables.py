"""Formats a `ReportTable` for HTML: truncated, and rounded as in a publication."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from methods.reporting.tables import Cells, Column, ReportTable, are_years
from service.plots.heat_maps import find_largest_indices

MAX_TABLE_ROWS = 100
MAX_SERIES_COLUMNS = 30
MAX_LISTED_NAMES = 40
MISSING_TEXT = "–"
PAGE_WIDTH_CHARS = 80
"""The number of digits that fit across an A4 or Letter page."""
MAX_COLUMN_WIDTH_CHARS = 30
"""The width at which a text column may wrap."""

Formatter = Callable[[Any], str]


class FormattedColumn(NamedTuple):
    heading: str
    cells: list[str]
    highlighted: list[bool]
    is_text: bool

    @property
    def width(self) -> int:
        """The printed width in characters, including padding. Headings wrap at spaces."""
        max_length = max(map(len, [*self.cells, *self.heading.split()]), default=0)
        return 3 + min(max_length, MAX_COLUMN_WIDTH_CHARS)


class FormattedTable(NamedTuple):
    title: str
    columns: list[FormattedColumn]
    note: str

    @property
    def print_groups(self) -> list[list[FormattedColumn]]:
        """Groups of columns that fit across a printed page, each starting with the row labels."""
        row_labels, *data_columns = self.columns
        groups = [[row_labels]]
        for column in data_columns:
            total_width = sum(member.width for member in [*groups[-1], column])
            if len(groups[-1]) > 1 and total_width > PAGE_WIDTH_CHARS:
                groups.append([row_labels])
            groups[-1].append(column)
        return groups


def format_table(table: ReportTable) -> FormattedTable:
    n_rows, note = len(table.columns[0].cells), table.note
    row_indices = list(range(min(n_rows, MAX_TABLE_ROWS)))
    if n_rows > MAX_TABLE_ROWS and table.row_priorities is not None:
        row_indices = find_largest_indices(table.row_priorities, MAX_TABLE_ROWS).tolist()
        note += f" The strongest {MAX_TABLE_ROWS} of {n_rows:,} features."
    elif n_rows > MAX_TABLE_ROWS:
        note += f" The first {MAX_TABLE_ROWS} of {n_rows:,} rows: the JSON response has them all."
    series_indices = [index for index, column in enumerate(table.columns) if column.series_name]
    if omitted := set(series_indices[MAX_SERIES_COLUMNS:]):
        series_name = table.columns[series_indices[0]].series_name
        note += f" The first {MAX_SERIES_COLUMNS} of {len(series_indices):,} {series_name}."
    row_formatters = {
        row: build_common_formatter(
            [column.cells[row] for column in table.columns if column.get_style(row) == "row"]
        )
        for row in row_indices
    }
    visible_columns = [column for index, column in enumerate(table.columns) if index not in omitted]
    return FormattedTable(
        table.title, [_format_column(column, row_formatters) for column in visible_columns], note
    )


def _format_column(column: Column, row_formatters: dict[int, Formatter]) -> FormattedColumn:
    """Format the rows in `row_formatters`, which maps each index to its `row` style formatter."""
    column_formatter = (
        build_common_formatter(column.cells, resolution=0)
        if column.style == "column"
        else format_significant
    )
    cells = []
    for row, row_formatter in row_formatters.items():
        formatters = _FORMATTERS | {"row": row_formatter, "column": column_formatter}
        formatter = formatters[column.get_style(row)]
        text = _format_cell(column.cells[row], formatter)
        bounds = [bound[row] for bound in column.interval or ()]
        if any(bound is not None for bound in bounds):
            text += f" [{_format_cell(bounds, formatter)}]"
        cells.append(text)
    highlighted = (
        [column.highlighted[row] for row in row_formatters] if len(column.highlighted) else []
    )
    return FormattedColumn(column.heading, cells, highlighted, column.style == "text")


def _format_cell(value: Any, formatter: Formatter) -> str:
    if value is None:
        return MISSING_TEXT
    if isinstance(value, list):
        return format_list([_format_cell(item, formatter) for item in value])
    if isinstance(value, bool):
        return "yes" if value else "no"
    return value if isinstance(value, str) else formatter(value)


def format_significant(value: float, digits: int = 3) -> str:
    """Format `value` to `digits` significant digits, without rounding its integer part."""
    if isinstance(value, int | np.integer):
        return f"{value:,}".replace("-", "−")
    if value and not 1e-4 <= abs(value) < 1e12:
        return f"{value:.{digits - 1}e}".replace("-", "−")
    return format_fixed(value, _count_decimals(value, digits))


def format_fixed(value: float, decimals: int = 2, related_values: Sequence[float] = ()) -> str:
    """Format `value` to `decimals` decimals. Years get no thousands separator."""
    separator = "" if are_years(related_values or [value]) else ","
    return f"{value:z{separator}.{decimals}f}".replace("-", "−")


def build_common_formatter(cells: Cells, resolution: float | None = None) -> Formatter:
    """Return a formatter with enough decimals to distinguish `cells`, which have one unit.

    `resolution` is the difference to resolve. It defaults to the range of `cells`.
    """
    values = [value for value in cells if value is not None]
    max_magnitude = max(map(abs, values), default=0)
    if not 1e-4 <= max_magnitude < 1e12:
        return format_significant
    resolution = max(values) - min(values) if resolution is None else resolution
    decimals = max(
        _count_decimals(max_magnitude, 3),
        _count_decimals(resolution, 2) if resolution > 1e-9 * max_magnitude else 0,
    )
    return lambda value: format_fixed(value, decimals, values)


def format_percent(fraction: float) -> str:
    return f"{fraction:z.1%}"


def format_p_value(p: float) -> str:
    return "< 0.001" if p < 0.001 else f"{p:.3f}"


def format_list(names: Sequence[str]) -> str:
    suffix = f" and {len(names) - MAX_LISTED_NAMES:,} more" if len(names) > MAX_LISTED_NAMES else ""
    return ", ".join(names[:MAX_LISTED_NAMES]) + suffix


def _count_decimals(value: float, digits: int) -> int:
    return max(0, digits - 1 - math.floor(math.log10(abs(value)))) if value else 0


_FORMATTERS: dict[str, Formatter] = {
    "text": str,
    "figure": format_significant,
    "0.0": partial(format_fixed, decimals=1),
    "0.00": format_fixed,
    "0.000": partial(format_fixed, decimals=3),
    "percent": format_percent,
    "p": format_p_value,
}
