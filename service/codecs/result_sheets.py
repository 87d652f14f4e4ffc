"""Write columns of cells as an Excel workbook."""

import io
import math
import re
from collections.abc import Sequence
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, NamedTuple

from xlsxwriter import Workbook

from schemas.errors import LimitExceededError

# Excel's limits. It also stores only 15 significant digits, and no date before 1900.
MAX_SHEET_ROWS, MAX_SHEET_COLUMNS, MAX_CELL_CHARACTERS = 1_048_576, 16_384, 32_767
EXACT_INTEGER_LIMIT, MIN_YEAR, MAX_TITLE_CHARACTERS = 10**15, 1900, 31
_DATE_FORMATS = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss"}


class Percentage(float):
    """A fraction that a sheet displays as a percentage."""


class Sheet(NamedTuple):
    title: str
    names: Sequence[str]
    columns: Sequence[list[Any]]
    note: str = ""


def write_workbook(sheets: Sequence[Sheet]) -> bytes:
    file = io.BytesIO()
    with Workbook(file, {"constant_memory": True}) as workbook:
        styles = {
            cell_type: workbook.add_format({"num_format": number_format})
            for cell_type, number_format in (_DATE_FORMATS | {Percentage: "0.0%"}).items()
        }
        for sheet_number, (title, names, columns, note) in enumerate(sheets, start=1):
            _check_size(len(columns[0]), len(names))
            title = re.sub(r"[][:*?/\\']", " ", title)[:MAX_TITLE_CHARACTERS]
            if workbook.get_worksheet_by_name(title):
                title = f"{sheet_number} {title}"[:MAX_TITLE_CHARACTERS]
            sheet = workbook.add_worksheet(title)
            sheet.freeze_panes(1, 0)
            sheet.set_column(0, len(names) - 1, len(_DATE_FORMATS[datetime]))
            footer_rows = [[], [note]] if note else []
            for row, cells in enumerate([names, *zip(*columns, strict=True), *footer_rows]):
                for column, cell in enumerate(cells):
                    _write_cell(sheet, row, column, cell, styles)
    return file.getvalue()


def _check_size(n_rows: int, n_columns: int) -> None:
    if n_rows >= MAX_SHEET_ROWS or n_columns > MAX_SHEET_COLUMNS:
        raise LimitExceededError(
            f"The result has {n_rows:,} rows and {n_columns:,} columns, and a sheet allows "
            f"{MAX_SHEET_ROWS - 1:,} and {MAX_SHEET_COLUMNS:,}. Accept CSV or Parquet."
        )


def _write_cell(sheet: Any, row: int, column: int, cell: Any, styles: dict[type, Any]) -> None:
    """Write `cell` by type: XlsxWriter's `write` would interpret text as a formula or URL."""
    cell_type = type(cell)
    if cell is None or cell != cell:
        return
    if cell_type is bool:
        sheet.write_boolean(row, column, cell)
    elif cell_type is Percentage:
        sheet.write_number(row, column, cell, styles[Percentage])
    elif (cell_type is float and math.isfinite(cell)) or (
        cell_type in (int, Decimal) and abs(cell) < EXACT_INTEGER_LIMIT
    ):
        sheet.write_number(row, column, cell)
    elif cell_type in styles and _is_excel_datetime(cell):
        sheet.write_datetime(row, column, cell, styles[cell_type])
    elif len(text := str(cell)) > MAX_CELL_CHARACTERS:
        raise LimitExceededError(
            f"Row {row:,} has a text of {len(text):,} characters, and a sheet's cell allows "
            f"{MAX_CELL_CHARACTERS:,}. Accept CSV or Parquet."
        )
    elif text.startswith("<r>"):  # Unsplit, XlsxWriter would treat it as rich-text XML.
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    else:
        sheet.write_string(row, column, text)


def _is_excel_datetime(value: date | time) -> bool:
    return not getattr(value, "tzinfo", None) and getattr(value, "year", MIN_YEAR) >= MIN_YEAR
