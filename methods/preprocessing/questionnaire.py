"""Decides whether a table is a questionnaire, and which of its columns are items."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TypeVar

import numpy as np

from methods.numerics.arrays import Integers, Vector, sample_row_indices
from methods.preprocessing.ordinal_encoding import MIN_ITEMS, ResponseScale

KeyT = TypeVar("KeyT")
ScaleRange = tuple[float, float]

# No common response scale is longer than 0 to 10.
MAX_SCALE_POINTS = 11
# Sex, marital status and employment are three binary columns, but not a block of items.
MIN_BINARY_ITEMS = 5
# This many ratings on one scale of four points or more are the main content of a survey.
MIN_LONG_BLOCK_ITEMS = 5
# An item may have some data-entry errors, or missing values that were imputed with a mean.
MAX_OFF_SCALE_FRACTION = 0.1
# With fewer rows, the observed responses may not cover the whole scale.
MIN_ROWS_FOR_EXACT_RANGE = 50
# A column's lowest or highest response is an endpoint of its scale if at least this many rows, and
# a tenth of all rows, have it.
MIN_ENDPOINT_COUNT = 100
# Enough rows to observe every response that is not rare.
_SAMPLE_ROWS = 5000


def sample_item_rows(n_rows: int) -> Integers:
    """Return the indices of the rows whose values `find_off_scale_columns` needs."""
    return sample_row_indices(n_rows, _SAMPLE_ROWS)


def has_ordinal_block(scales: Iterable[ResponseScale]) -> bool:
    """Return whether at least `MIN_ITEMS` of `scales` have the same responses."""
    return max(Counter(map(frozenset, scales)).values(), default=0) >= MIN_ITEMS


def find_off_scale_columns(columns: Mapping[KeyT, Vector], n_ordinal: int) -> list[KeyT] | None:
    """Return the keys of the `columns` that are not items, or None if this is no questionnaire.

    `columns` has the non-missing values of each numeric column, and `n_ordinal` counts the items
    with text responses. A table is a questionnaire if its items are most of the non-constant
    columns, or a third of them with a long block of ratings.
    """
    distinct = {key: np.unique(values) for key, values in columns.items()}
    ranges = {key: (points[0], points[-1]) for key, points in distinct.items() if _is_scale(points)}
    scales = [
        (low, high)
        for (low, high), count in Counter(ranges.values()).items()
        if count >= (MIN_BINARY_ITEMS if high - low == 1 else MIN_ITEMS)
    ]
    off_scale = [
        key
        for key, values in columns.items()
        if ranges.get(key) not in scales
        and not (len(distinct[key]) > 2 and any(_is_on_scale(values, scale) for scale in scales))
    ]
    n_items = n_ordinal + len(columns) - len(off_scale)
    n_others = sum(len(distinct[key]) > 1 for key in off_scale)
    block_sizes = Counter((low, high) for low, high in ranges.values() if high - low >= 3)
    has_long_block = max([n_ordinal, *block_sizes.values()]) >= MIN_LONG_BLOCK_ITEMS
    has_enough_items = n_items > (n_others / 2 if has_long_block else n_others)
    return off_scale if n_items >= MIN_ITEMS and has_enough_items else None


def _is_scale(points: Vector) -> bool:
    return len(points) > 1 and not (points % 1).any() and points[-1] - points[0] < MAX_SCALE_POINTS


def _is_on_scale(values: Vector, scale: ScaleRange) -> bool:
    margin = 0 if len(values) >= MIN_ROWS_FOR_EXACT_RANGE else 2
    low, high = scale[0] - margin, scale[1] + margin
    counts = np.array([np.count_nonzero(values == point) for point in np.arange(low, high + 1)])
    if counts.sum() < (1 - MAX_OFF_SCALE_FRACTION) * len(values):
        return False
    used = np.flatnonzero(counts)
    interior_end_counts = [counts[end] for end in (used[0], used[-1]) if 0 < end < len(counts) - 1]
    return max(interior_end_counts, default=0) < max(MIN_ENDPOINT_COUNT, len(values) / 10)
