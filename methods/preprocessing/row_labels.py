"""Finds the column of row labels, in a training table and in new rows."""

import re
from collections.abc import Collection

import numpy as np

from methods.preprocessing.column_names import find_column, match_names
from methods.preprocessing.table import Table, casefold_text

# The names that R, pandas and Stata give to a first column of row labels.
_ROW_LABEL_NAMES = {"", "...1", "rownames", "row.names", "_index"}
# These may also name a measurement, so they label rows only if no value repeats.
_ROW_NUMBER_NAMES = {"index", "nr", "nr.", "no.", "n°", "#"}
_IDENTIFIER_PATTERN = re.compile(
    r"(?i:^(_row|uuid|rowid|unnamed: 0(\.\d)?|__index_level_\d+__)$|(^|[ _.-])id#?$|^id[ _.-])"
    r"|(?i:^(case|customer|hh|participant|patient|person|respondent|sample|subject|user)id$)"
    r"|[a-z]I[Dd]$"
)


def find_label_column(
    table: Table, used_indices: Collection[int] = (), training_label: str | None = None
) -> int | None:
    """Return the index of the column of row labels, or None.

    `used_indices` have other roles. `training_label` is the column that labelled the training rows.
    """
    if table.index_column is not None:
        return find_column(table, table.index_column, "index")
    if table.index is not None or len(used_indices) == table.n_columns:
        return None
    names = table.names_or_positions
    column_index = None if training_label is None else match_names([training_label], names)[0]
    if column_index is not None and column_index not in used_indices:
        return column_index
    if 0 not in used_indices and is_labelled_square_matrix(table):
        return 0
    unused_indices = (index for index in range(table.n_columns) if index not in used_indices)
    return next((index for index in unused_indices if is_named_identifier(table, index)), None)


def is_named_identifier(table: Table, column_index: int) -> bool:
    """Return whether the name is like `id`, `customer_id` or `PassengerId`, with no fractions."""
    if column_index == 0 and _has_row_label_header(table):
        return True
    if not table.names or not _IDENTIFIER_PATTERN.search(table.names[column_index]):
        return False
    return not _has_fractions(table, column_index)


def _has_row_label_header(table: Table) -> bool:
    if not table.names:
        return False
    if (name := casefold_text(table.names[0])) not in _ROW_NUMBER_NAMES:
        return name in _ROW_LABEL_NAMES
    labels = table.get_labels(0, max_rows=1000)
    return len(set(labels)) == len(labels) and not _has_fractions(table, 0)


def is_labelled_square_matrix(table: Table) -> bool:
    """Return whether column 0 labels a square matrix.

    Its labels must equal the other columns' names, or the matrix must have a constant diagonal.
    """
    if table.n_rows != table.n_columns - 1 or table.n_rows < 2:
        return False
    labels = sorted(casefold_text(str(label)) for label in table.get_labels(0))
    if table.names and labels == sorted(map(casefold_text, table.names[1:])):
        return True
    return table.has_text(0) and len(np.unique(table.numbers[:, 1:].diagonal())) == 1


def _has_fractions(table: Table, column_index: int) -> bool:
    numbers = table.numbers[:1000, column_index]
    return not table.has_text(column_index) and bool((numbers > np.floor(numbers)).any())
