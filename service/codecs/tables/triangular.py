"""Detection of a distance or correlation matrix that is written as a ragged lower triangle."""

from collections.abc import Sequence
from typing import Any


def is_lower_triangular(rows: Sequence[Sequence[Any]]) -> bool:
    """Return whether each row is one cell longer than the previous, from the top left corner.

    Cells are typed, and the first of a row may be a label. If the diagonal is present, it must be
    all 0 or all 1, which excludes rows that are ragged by accident.
    """
    if len(rows) < 3 or any(len(row) != len(rows[0]) + index for index, row in enumerate(rows)):
        return False
    has_labels = isinstance(rows[-1][0], str)
    first_row_value_count = len(rows[0]) - 1 if has_labels else len(rows[0])
    if first_row_value_count == 1:
        return any(all(row[-1] == diagonal for row in rows) for diagonal in (0, 1))
    return first_row_value_count == 0
