"""Exports a report's tables as an Excel workbook, complete and unrounded."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from methods.reporting.tables import Column, ReportTable, Style, make_text_column
from schemas.base import Notice
from service.codecs.result_sheets import MAX_CELL_CHARACTERS, Percentage, Sheet, write_workbook
from service.codecs.tables.formats import XLSX
from service.messages import OperationResponse


def render_workbook(tables: Sequence[ReportTable], warnings: Sequence[Notice]) -> OperationResponse:
    """Return a workbook with a sheet per table, its note below, and a final sheet of warnings."""
    if warnings:
        messages = make_text_column("Warning", (warning.message for warning in warnings))
        tables = [*tables, ReportTable("Warnings", [messages])]
    sheets = []
    for table in tables:
        names, columns = zip(
            *(exported for column in table.columns for exported in _iter_sheet_columns(column)),
            strict=True,
        )
        sheets.append(Sheet(table.title, names, columns, table.note))
    headers = {"Content-Disposition": 'attachment; filename="report.xlsx"'}
    return OperationResponse(write_workbook(sheets), XLSX, headers=headers)


def _iter_sheet_columns(column: Column) -> Iterator[tuple[str, list[Any]]]:
    """Yield the heading and cells of `column`, then those of its interval bounds, if any."""
    styles = list(map(column.get_style, range(len(column.cells))))
    yield column.heading, list(map(_to_sheet_value, column.cells, styles))
    for bound_name, cells in zip(("lower", "upper"), column.interval or (), strict=False):
        yield f"{column.heading}, {bound_name}", list(map(_to_sheet_value, cells, styles))


def _to_sheet_value(cell: Any, style: Style) -> Any:
    if isinstance(cell, list):
        return ", ".join(map(str, cell))[:MAX_CELL_CHARACTERS]
    if style == "percent" and isinstance(cell, float):
        return Percentage(cell)
    return cell.item() if isinstance(cell, np.generic) else cell
