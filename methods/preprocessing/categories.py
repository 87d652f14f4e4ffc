"""Finds the categories of a column, and one-hot encodes it."""

import math
from collections import Counter
from contextlib import suppress
from functools import lru_cache
from itertools import compress

import numpy as np

from methods.numerics.arrays import Matrix
from methods.preprocessing.cells import (
    Codes,
    check_is_numeric,
    factorize_text,
    format_codes,
    get_numeric_codes,
)
from methods.preprocessing.table import MISSING_TOKENS, Table, casefold_text
from schemas.base import Notice
from schemas.errors import quote_column, quote_names, quote_text
from schemas.limits import Limits

_UNSEEN, _MISSING = -1, -2
# Heuristics. In fewer cells, the values of a real category are often distinct by chance. A lower
# fraction would reject categories of about two rows each, such as pairs of twins.
_MIN_DISTINCT_CELLS, _MIN_DISTINCT_FRACTION = 10, 0.8


def find_categories(table: Table, index: int, codes: Codes, limits: Limits) -> list[str]:
    """Return the column's categories, sorted alphabetically, or by value if it is numeric."""
    name, numbers = table.names_or_positions[index], table.numbers[:, index]
    if table.has_text(index):
        cells, inverse = factorize_text(table, index)
        present = np.unique(inverse[table.get_text_mask(index) | ~np.isnan(numbers)])
        code_texts = format_codes(codes)
        categories = sorted(
            {cells[i] for i in present if casefold_text(cells[i]) not in code_texts}
        )
    else:
        check_is_numeric(table, index, codes)
        values, first_rows = np.unique(numbers, return_index=True)
        is_present = np.isfinite(values) & ~np.isin(values, get_numeric_codes(codes))
        labels = table.get_labels(index)
        categories = [str(labels[row]) for row in first_rows[is_present]]
    check_category_count(name, len(categories), limits)
    return categories


def has_distinct_texts(table: Table, index: int, codes: Codes) -> bool:
    """Return whether nearly all values of the text column are distinct, as names and ids are."""
    missing_texts = format_codes([*codes, *MISSING_TOKENS])
    max_repeats = (1 - _MIN_DISTINCT_FRACTION) * table.n_rows
    # In a column of few values, a prefix already has more repeats than the whole column may have.
    for max_rows in (table.n_rows // 4, None):
        counts = [
            count
            for cell, count in Counter(table.get_labels(index, max_rows)).items()
            if cell is not None and casefold_text(str(cell)) not in missing_texts
        ]
        if sum(counts) - len(counts) > max_repeats:
            return False
    return sum(counts) >= _MIN_DISTINCT_CELLS and len(counts) > _MIN_DISTINCT_FRACTION * sum(counts)


def check_category_count(name: str, count: int, limits: Limits) -> None:
    description = f"categories of {quote_column(name)}"
    limits.check("max_categories", count, description, "Name that column in 'exclude'")


def warn_of_similar_categories(name: str, categories: list[str]) -> Notice | None:
    """Return a warning if two categories differ only in case or in a trailing full stop."""
    first_by_key: dict[str, str] = {}
    for category in categories:
        first = first_by_key.setdefault(casefold_text(category).rstrip("."), category)
        if first != category:
            pair = f"{quote_text(first)} and {quote_text(category)}"
            message = f"{pair} are treated as two categories of {quote_column(name)}."
            return Notice(code="similar_categories", message=message)
    return None


def encode_one_hot(
    table: Table,
    index: int,
    categories: list[str],
    codes: Codes,
    out: Matrix,
    fitted_on_typed_table: bool,
) -> Notice | None:
    """Write indicators to `out`, a zero matrix of shape (n_rows, n_categories).

    A missing value gives a row of NaN. An unseen category gives a row of zeros and a warning.
    "NA" and similar tokens are missing unless both the training table and `table` are typed.
    """
    if not table.has_text(index):
        check_is_numeric(table, index, codes)
    cells, inverse = factorize_text(table, index)
    numbers = np.empty(len(cells))
    numbers[inverse] = table.numbers[:, index]
    missing_tokens = {""} if fitted_on_typed_table and table.is_typed else MISSING_TOKENS
    missing_texts, code_set = format_codes(codes) | missing_tokens, set(codes)
    by_text, by_folded_text, by_value = _build_lookups(tuple(categories))
    if not table.is_typed and len(by_value) < len(categories):
        by_value = {}

    def find_category(cell: str, number: float) -> int:
        folded = casefold_text(cell)
        if number in code_set or (
            folded in missing_texts and (cell not in by_text or cell not in MISSING_TOKENS)
        ):
            return _MISSING
        return by_text.get(cell, by_folded_text.get(folded, by_value.get(number, _UNSEEN)))

    cell_categories = list(map(find_category, cells, numbers.tolist()))
    row_categories = np.array(cell_categories, np.int64)[inverse]
    rows = (row_categories >= 0).nonzero()[0]
    out[rows, row_categories[rows]] = 1
    if _MISSING in cell_categories:
        out[row_categories == _MISSING] = np.nan
    if _UNSEEN not in cell_categories:
        return None
    unseen = sorted(compress(cells, (category == _UNSEEN for category in cell_categories)))
    message = (
        f"In {np.count_nonzero(row_categories == _UNSEEN):,} of {len(inverse):,} rows, column "
        f"{quote_column(table.names_or_positions[index])} has a category that the model has not "
        f"seen: {quote_names(unseen, max_count=5)}. Their indicator columns are all 0."
    )
    return Notice(code="unseen_category", message=message)


@lru_cache(maxsize=256)  # Building these dominates the cost of encoding a single row.
def _build_lookups(categories: tuple[str, ...]) -> tuple[dict[object, int], ...]:
    """Return the category indices by exact text, by case-folded text, and by numeric value.

    The last is needed because a number's formatting is lost in JSON, and is irrelevant in a column
    of numeric codes.
    """
    key_functions = (str, casefold_text, _parse_float)
    return tuple(_index_unique_keys(list(map(get_key, categories))) for get_key in key_functions)


def _index_unique_keys(keys: list[object]) -> dict[object, int]:
    """Return the index of each key that occurs once and is not NaN."""
    counts = Counter(keys)
    return {key: index for index, key in enumerate(keys) if counts[key] == 1 and key == key}


def _parse_float(text: str) -> float:
    with suppress(ValueError):
        return float(text)
    return math.nan
