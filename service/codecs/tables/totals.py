"""Detection of a last row that contains the column totals or means."""

import re
from dataclasses import dataclass

import numpy as np

from methods.numerics.arrays import Integers, Vector
from methods.preprocessing.table import Table
from schemas.base import Notice

_TOTALS_LABEL = re.compile(
    r"(?i)(grand )?(total[es]?|totaal|sum|summe|suma|somme|(ins)?gesamt\w*|ergebnis|all"
    r"|mean|average|mittelwert|durchschnitt|moyenne)\b.{0,20}"
)
# This many columns do not match by chance, and the limit avoids summing all of a wide table.
MAX_TESTED_COLUMNS = 4
# Relative tolerances: totals are rounded, and means to even fewer digits.
SUM_TOLERANCE, MEAN_TOLERANCE = 1e-3, 1e-2
# An unlabelled row may equal the sum of fewer rows by chance.
MIN_UNLABELLED_ROWS = 10


@dataclass
class ColumnTotals:
    """Running totals over blocks. `sums` and `value_counts` have shape (n_columns,)."""

    sums: Vector
    value_counts: Integers
    row_count: int = 0
    has_text: bool = False

    @classmethod
    def from_column_count(cls, column_count: int) -> "ColumnTotals":
        return cls(np.zeros(column_count), np.zeros(column_count, np.int64))

    def add_block(self, table: Table) -> None:
        with np.errstate(all="ignore"):
            self.sums += np.nansum(table.numbers, axis=0)
        self.value_counts += np.count_nonzero(~np.isnan(table.numbers), axis=0)
        self.row_count += table.n_rows
        self.has_text |= bool(table.text_columns)


def drop_totals_row(table: Table, preceding: ColumnTotals | None = None) -> Table:
    """Drop the last row if it aggregates the others and is distinguishable from a record.

    It is distinguishable by a label such as Total, or by lacking the text that other rows have.
    Otherwise it stays, with a warning. `preceding` covers the file's blocks before `table`.
    """
    preceding = preceding or ColumnTotals.from_column_count(table.n_columns)
    last = table.n_rows - 1
    if (record_count := preceding.row_count + last) < 2:
        return table
    row = table.numbers[last]
    indices = np.flatnonzero(np.isfinite(row) & (row != 0))[:MAX_TESTED_COLUMNS]
    with np.errstate(all="ignore"):
        values = table.numbers[:last].take(indices, axis=1)
        sums = preceding.sums[indices] + np.nansum(values, axis=0)
        counts = preceding.value_counts[indices] + np.count_nonzero(~np.isnan(values), axis=0)
        is_sum = np.isclose(row[indices], sums, rtol=SUM_TOLERANCE, atol=0)
        is_mean = np.isclose(row[indices], sums / counts, rtol=MEAN_TOLERANCE, atol=0)
    are_all_sums = record_count > 2 and len(indices) > 1 and is_sum.all()
    if label_indices := [index for index in table.text_columns if table.get_text_mask(index)[last]]:
        is_totals = is_sum.any() or (len(indices) > 0 and is_mean.all())
        is_totals = is_totals and _TOTALS_LABEL.fullmatch(
            str(table.get_labels(label_indices[0])[last])
        )
    else:
        has_text = preceding.has_text or bool(table.text_columns)
        is_totals = are_all_sums and record_count >= MIN_UNLABELLED_ROWS and has_text
    prefix = f"Row {record_count + 1:,} aggregates the rows above it"
    if is_totals:
        table.numbers = table.numbers[:last]
        for index in table.text_columns:
            mask = table.get_text_mask(index)[:last]
            table.update_metadata(index, text_mask=mask if mask.any() else None)
        message = f"{prefix}, and was skipped."
        table.warnings.append(Notice(code="totals_row_skipped", message=message))
    elif are_all_sums:
        message = f"{prefix}. If it is a row of totals, remove it."
        table.warnings.append(Notice(code="possible_totals_row", message=message))
    return table
