"""Report items for MDS: the stress per point and the Shepard diagram."""

from collections.abc import Iterator

import numpy as np

from methods.reporting.charts import Plot, Shepard
from methods.reporting.context import ReportContext
from methods.reporting.tables import Column, ReportTable, make_text_column

MAX_TABLE_ROWS = 10


def iter_point_stress_table(context: ReportContext) -> Iterator[ReportTable]:
    if not context.has_fields("stress_per_point"):
        return
    stress_fractions, labels = context.get_array("stress_per_point"), context.fields.get("labels")
    row_indices = np.argsort(-stress_fractions, kind="stable")[:MAX_TABLE_ROWS]
    names = make_text_column("Row", [labels[row] if labels else row + 1 for row in row_indices])
    columns = [names, Column("Fraction of the stress", stress_fractions[row_indices], "percent")]
    note = "" if labels else "Numbered from 1, among the rows that were fitted."
    yield ReportTable("Rows with the highest stress", columns, note)


def iter_shepard_plot(context: ReportContext) -> Iterator[Plot]:
    if context.has_fields("shepard"):
        caption = "The closer the points are to the line, the more accurate the embedding."
        chart = Shepard(**context["shepard"])
        yield Plot("shepard", "Shepard diagram", caption, chart, keeps_name=True)
