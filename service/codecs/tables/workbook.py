"""Excel workbooks, read by calamine."""

import io
import re
from collections.abc import Sequence
from itertools import compress, repeat
from typing import IO, Any, NamedTuple
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from methods.numerics.arrays import Vector
from methods.preprocessing.column_names import match_names
from methods.preprocessing.table import Table, convert_to_label
from schemas.base import Notice
from schemas.errors import (
    InvalidInputError,
    LimitExceededError,
    UnsupportedFormatError,
    quote_names,
    quote_text,
    suggest_name,
)
from schemas.limits import Limits
from schemas.tables import TableOptions
from service.codecs.compression import check_expanded_size
from service.codecs.content import Upload
from service.codecs.tables.assembly import (
    Column,
    assemble_table,
    build_empty_table,
    check_shape,
    translate_decode_errors,
)
from service.codecs.tables.footnotes import count_footnote_rows
from service.codecs.tables.head import MAX_HEAD_CELLS, MAX_HEAD_ROWS, MIN_HEAD_ROWS
from service.codecs.tables.header_detection import detect_header
from service.codecs.tables.json_data import NUMBER_TYPES, extract_numbers, to_exact_labels
from service.codecs.tables.number_parsing import NumberParser, StringArray, is_number
from service.codecs.tables.originals import build_file_row_mask, build_text_reader
from service.codecs.tables.stacked_tables import (
    MAX_SEPARATORS,
    WINDOW_ROWS,
    SecondTable,
    build_first_table_warning,
    can_repeat_header,
    find_second_header,
)
from service.codecs.tables.totals import drop_totals_row

Rows = list[list[Any]]
_FILLED_CELL = re.compile(rb"""c [^>]*?\br=["']([A-Za-z]+)([0-9]{1,18})["'][^>/]*>""")
# Memory that calamine and Python use per cell of a sheet's bounding box, filled or not.
BYTES_PER_CELL = 40
# A large bounding box that is sparser than this is due to an isolated cell far from the table.
MIN_SPARSE_SHEET_CELLS, MIN_FILLED_FRACTION = 1_000_000, 0.01


class _SplitColumn(NamedTuple):
    raw: Sequence[Any]
    numbers: Vector
    text: StringArray | None
    """The non-numeric cells as strings, or None if there are none."""


def read_xlsx(upload: Upload, options: TableOptions, limits: Limits) -> Table:
    with translate_decode_errors("xlsx"):
        _check_size(ZipFile(io.BytesIO(upload.data)), limits)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(upload.data))
        sheet, others = _select_sheet(workbook, options.sheet)
        rows, row_offset = _read_rows(workbook, sheet, skip=options.skip_rows)
    table = _build_table(rows, row_offset, options, limits)
    if others:
        message = (
            f"Read sheet {quote_text(sheet)}. Set 'sheet' to read {quote_names(others)} instead."
        )
        table.warnings.append(Notice(code="other_sheets", message=message))
    return table


def _check_size(archive: ZipFile, limits: Limits) -> None:
    if "xl/workbook.xml" not in archive.namelist():
        raise UnsupportedFormatError(
            "The file is a zip archive, but not an xlsx workbook. Send the table itself, which "
            "may be gzipped; save an .ods or .xlsb as xlsx."
        )
    check_expanded_size(sum(part.file_size for part in archive.infolist()), limits)
    for part in archive.infolist():
        with archive.open(part) as file:
            n_rows, n_columns, n_filled = _measure_extent(file)
        if n_rows * n_columns > max(MIN_SPARSE_SHEET_CELLS, n_filled / MIN_FILLED_FRACTION):
            raise LimitExceededError(
                f"A sheet reaches to row {n_rows:,} and column {n_columns:,}, but has only "
                f"{n_filled:,} filled cells. Clear the isolated cells far from the table."
            )
        check_shape(n_rows, n_columns, limits)
        quantity = f"bytes for a sheet of {n_rows:,} rows and {n_columns:,} columns"
        remedy = "Save it as CSV"
        limits.check("max_expanded_bytes", n_rows * n_columns * BYTES_PER_CELL, quantity, remedy)


def _measure_extent(file: IO[bytes]) -> tuple[int, int, int]:
    """Return the bounding box that calamine allocates (rows, columns) and its filled cell count."""
    letters: set[bytes] = set()
    n_rows, n_filled, tail = 0, 0, b""
    while chunk := file.read(2**20):
        if matches := _FILLED_CELL.findall(tail + chunk):
            columns, rows = zip(*matches, strict=True)
            letters.update(columns)
            n_filled += len(matches)
            n_rows = max(n_rows, *map(int, set(rows)))
        tail = chunk[-200:]
    n_columns = 0
    for letter in max(letters, key=lambda name: (len(name), name.upper()), default=b"")[:8].upper():
        n_columns = 26 * n_columns + letter - ord("A") + 1
    return n_rows, n_columns, n_filled


def _select_sheet(workbook: CalamineWorkbook, requested: str | None) -> tuple[str, list[str]]:
    """Return the name of the sheet to read, and those of the other candidates."""
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if requested is not None:
        if (index := match_names([requested], names)[0]) is None:
            suggestion = suggest_name(requested, names)
            raise InvalidInputError(
                f"The workbook has no sheet {quote_text(requested)}. {suggestion}"
            )
        return names[index], []
    visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible] or names
    if len(visible) == 1:
        return visible[0], []
    counts = {
        name: _count_numbers(_read_rows(workbook, name, max_rows=MAX_HEAD_ROWS)[0])
        for name in visible
    }
    # A sheet of notes may contain one or two numbers.
    tables = [name for name in visible if counts[name] > 2] or [
        max(visible, key=counts.__getitem__)
    ]
    return tables[0], tables[1:]


def _count_numbers(rows: Rows) -> int:
    return sum(bool(is_number(cell)) for row in rows for cell in _to_strings(row))


def _read_rows(
    workbook: CalamineWorkbook, name: str, skip: int | None = 0, max_rows: int | None = None
) -> tuple[Rows, int]:
    """Return the rows and the number of rows above them.

    Like `skip`, that is counted from row 1 of the sheet, including leading empty rows.
    """
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
    if sheet.start is None:
        return [], 0
    rows = sheet.to_python(nrows=max_rows, preserve_errors=True)
    row_offset = max(skip or 0, sheet.start[0])
    return rows[row_offset - sheet.start[0] :], row_offset


def _is_blank(cells: Sequence[Any]) -> bool:
    return all(isinstance(cell, str) and not cell.strip() for cell in cells)


def _to_strings(cells: Sequence[Any]) -> list[str]:
    values = [cell.value if isinstance(cell, CellError) else cell for cell in cells]
    return [str(label).strip() for label in to_exact_labels(values)]


def _build_table(sheet_rows: Rows, row_offset: int, options: TableOptions, limits: Limits) -> Table:
    if sheet_rows:
        tail = [_to_strings(row) for row in sheet_rows[-_count_head_rows(sheet_rows) :]]
        sheet_rows = sheet_rows[: len(sheet_rows) - count_footnote_rows(tail, len(sheet_rows[0]))]
    row_indices = [index for index, row in enumerate(sheet_rows) if not _is_blank(row)]
    if not (rows := [sheet_rows[index] for index in row_indices]):
        return build_empty_table()
    check_shape(len(rows), len(rows[0]), limits)
    head = [_to_strings(row) for row in rows[: _count_head_rows(rows)]]
    header, start, header_rows, skipped_index = detect_header(
        head, row_indices[: len(head)], options
    )
    is_header_inferred = options.header is None and options.header_rows is None
    if header is None and is_header_inferred and _has_text_typed_header(rows[start : start + 2]):
        header, start = head[start], start + 1
    data_indices = row_indices[start:]
    if second_table := _find_second_table(sheet_rows, data_indices, header):
        data_indices = [index for index in data_indices if index < second_table.separator]
    if header and header_rows == 1 and can_repeat_header(header, head[start:]):
        data_indices = [index for index in data_indices if sheet_rows[index] != rows[start - 1]]
    if not (records := [sheet_rows[index] for index in data_indices]):
        return build_empty_table(header and list(filter(None, header)))
    named_columns = zip(header or repeat(""), zip(*records, strict=True), strict=False)
    used_columns = [(name, cells) for name, cells in named_columns if name or not _is_blank(cells)]
    split_columns = [_split_by_type(cells) for _, cells in used_columns]
    parser = NumberParser.from_columns(
        [cells.text for cells in split_columns if cells.text], options.decimal
    )
    columns = (_parse_column(cells, parser) for cells in split_columns)
    names = None if header is None else [name for name, _ in used_columns]
    table = drop_totals_row(assemble_table(columns, (len(records), len(used_columns)), names))
    table.warnings += parser.warnings
    if skipped_index is not None:
        table.warnings.append(build_first_table_warning(row_offset + row_indices[skipped_index]))
    if second_table:
        table.warnings.append(second_table.build_warning(len(records), row_offset))
    table.header_rows = header_rows
    table.read_text_cells = build_text_reader(table, {})
    table.read_original_cells = lambda index: list(map(_to_original_value, used_columns[index][1]))
    first_index = row_indices[start - 1] + 1 if header else 0
    table.file_row_mask = build_file_row_mask(
        np.array(data_indices) - first_index, table.n_rows, bool(header)
    )
    return table


def _find_second_table(
    sheet_rows: Rows, data_indices: list[int], names: list[str] | None
) -> SecondTable | None:
    """`data_indices` are those of the non-blank `sheet_rows` below the header."""
    for position in np.flatnonzero(np.diff(data_indices) > 1)[:MAX_SEPARATORS]:
        start = data_indices[position]
        window = list(map(_to_strings, sheet_rows[start : start + WINDOW_ROWS]))
        if index := find_second_header(window, names):
            return SecondTable(start + 1, start + index)
    return None


def _to_original_value(cell: Any) -> Any:
    """calamine returns every number as a float, and an empty cell as an empty string."""
    if isinstance(cell, CellError):
        return cell.value
    return convert_to_label(cell) if type(cell) is float else None if cell == "" else cell


def _count_head_rows(rows: Rows) -> int:
    return min(MAX_HEAD_ROWS, max(MIN_HEAD_ROWS, MAX_HEAD_CELLS // len(rows[0])))


def _has_text_typed_header(rows: Rows) -> bool:
    """Detect names such as 101 and 7 that have the string type, above cells of a numeric type."""
    if len(rows) < 2 or set(map(type, rows[0])) != {str}:
        return False
    names = [name for name, below in zip(*rows, strict=True) if type(below) in NUMBER_TYPES]
    return len(set(names)) == len(names) > 1 and all(map(is_number, names))


def _split_by_type(cells: Sequence[Any]) -> _SplitColumn:
    if set(map(type, cells)) <= NUMBER_TYPES:
        return _SplitColumn(cells, np.array(cells, float), None)
    numbers, is_numeric = extract_numbers(cells)
    texts = np.full(len(cells), None)
    others = list(compress(cells, (~is_numeric).tolist()))
    texts[~is_numeric] = others if set(map(type, others)) == {str} else _to_strings(others)
    return _SplitColumn(cells, numbers, pa.array(texts, pa.string()))


def _parse_column(cells: _SplitColumn, parser: NumberParser) -> Column:
    """Parse numbers that have the string type too."""
    if cells.text is None:
        return Column(cells.numbers)
    parsed = parser.parse_column(cells.text, has_typed_numbers=not np.isnan(cells.numbers).all())

    def get_labels(count: int) -> list[Any]:
        return [label or None for label in _to_strings(cells.raw[:count])]

    return parsed._replace(numbers=np.fmax(cells.numbers, parsed.numbers), read_labels=get_labels)
