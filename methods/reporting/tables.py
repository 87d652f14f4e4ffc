"""Report tables, complete and unrounded. The renderer rounds and truncates them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

Style = Literal["text", "figure", "0.0", "0.00", "0.000", "percent", "p", "column", "row"]
"""The number format. `figure` is three significant digits, and `p` a p-value. `column` and `row`
are for values in one unit: all cells of that column or row get the same number of decimals."""
Cells = Sequence[Any] | np.ndarray
"""Each cell is a number, a string, a list of either, or None."""


@dataclass
class Column:
    heading: str
    cells: Cells
    style: Style | Sequence[Style] = "figure"
    """One style for all cells, or one per cell."""
    highlighted: Sequence[bool] = ()
    interval: tuple[Cells, Cells] | None = None
    """Each cell's lower and upper bound."""
    series_name: str = ""
    """The plural noun, such as "clusters", if this column repeats for each. HTML shows only the
    first columns of a series."""

    def get_style(self, row: int) -> Style:
        return self.style if isinstance(self.style, str) else self.style[row]


@dataclass
class ReportTable:
    """A titled table whose first column contains the row labels."""

    title: str
    columns: list[Column]
    note: str = ""
    row_priorities: np.ndarray | None = None
    """Shape (n_rows,). A truncated table keeps the rows with the highest priority, not the
    first."""


def make_text_column(heading: str, cells: Iterable[object]) -> Column:
    return Column(heading, list(map(str, cells)), "text")


def are_years(values: Iterable[float]) -> bool:
    """Return whether all `values` could be years, which take no thousands separator."""
    return all(1800 <= value <= 2100 for value in values)
