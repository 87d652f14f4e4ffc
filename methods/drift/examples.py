"""Identifies rows of a compared table, as the examples of an emerging group."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from methods.numerics.arrays import Integers
from methods.preprocessing.table import Table
from methods.preprocessing.words import compute_mean_word_count
from schemas.tables import Label, stringify_large_integers

MAX_TEXT_CHARACTERS = 300
MIN_MEAN_WORD_COUNT = 3
"""A column of shorter texts is taken for categories or identifiers."""
_INSPECTED_ROWS = 100


@dataclass
class ExampleReader:
    """Reads the labels and texts of rows of `table`.

    Attributes
    ----------
    row_labels : list or None
        The label of each row.
    source_indices : ndarray of shape (n_rows,) or None
        If `table` is a sample, each row's index in its source.
    """

    table: Table
    row_labels: list[Label] | None
    source_indices: Integers | None

    def read_labels(self, rows: Integers) -> list[Label]:
        """Return the rows' labels, or else their indices in the table as it was sent."""
        if self.row_labels is not None:
            return stringify_large_integers([self.row_labels[row] for row in rows])
        mask = self.table.file_row_mask
        indices = self.source_indices if mask is None else np.flatnonzero(mask)
        return (rows if indices is None else indices[rows]).tolist()

    def read_texts(self, rows: Integers, feature: str) -> list[str] | None:
        """Return the texts of the column `feature`, or else of the column with the most words."""
        names, word_counts = self.table.names_or_positions, self._word_counts
        index = max(word_counts, key=lambda i: (names[i] == feature, word_counts[i]), default=None)
        if index is None or (names[index] != feature and word_counts[index] < MIN_MEAN_WORD_COUNT):
            return None
        cells = self.table.get_labels(index, int(rows.max()) + 1)
        return ["" if cells[row] is None else str(cells[row])[:MAX_TEXT_CHARACTERS] for row in rows]

    @cached_property
    def _word_counts(self) -> dict[int, float]:
        """The mean number of words per cell of each text column, by column index."""
        table, counts = self.table, {}
        for index in table.text_columns:
            if index not in table.vector_columns:
                cells = table.get_labels(index, _INSPECTED_ROWS)
                counts[index] = compute_mean_word_count(list(map(str, cells)))
        return counts
