"""Extracts a table's cells as numbers, masks missing-value codes, and rejects other text."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from methods.numerics.arrays import Integers, Matrix, iter_chunks
from methods.preprocessing.placeholders import is_placeholder
from methods.preprocessing.table import MISSING_TOKENS, Table, casefold_text, normalize_text
from schemas.base import Notice
from schemas.errors import CellError, quote_column, quote_names, quote_text
from schemas.tables import Label

Codes = Sequence[float | str]

# Squares of larger numbers, and their sums, overflow.
MAX_MAGNITUDE = np.float64(1e100)
_MAX_SQUARED_MAGNITUDE = MAX_MAGNITUDE**2
# Enough rows to classify the text of a column.
_SAMPLE_ROWS = 200
# Fewer text cells, or a smaller fraction of the non-empty cells, are errors in a numeric column.
_MIN_TEXT_CELLS, _MIN_TEXT_FRACTION = 5, 0.1
# With more distinct values, a column is not a short list of options such as doses or age bands.
_MAX_OPTIONS = 5
# With more distinct numbers, a column is a measurement.
_MAX_DISCRETE_VALUES = 30
# Limits on what an error message quotes.
_MAX_LISTED_CELLS, _MAX_CODE_LENGTH = 30, 200
_QUANTITY_PATTERN = re.compile(
    r"[-+<>]?([$€£¥]?) ?-?\d+(?:[.,]\d{3})*(?:[.,]\d+)? ?([^-+\s\d]{0,6}|[a-z]+[23])"
)
_MISSING_TEXTS = frozenset(map(casefold_text, MISSING_TOKENS))
UNKNOWN_ROW = -1
_UNEXPECTED_LIST_ERROR = CellError("row {row} holds a list, and a single value is needed.", row=0)


class TextCell(NamedTuple):
    """The first occurrence of `text` in `column`, and its number of occurrences."""

    row: int
    column: str
    text: str
    cell_count: int


class UnusableColumnError(CellError):
    """An error that excluding `columns` would avoid. Each route adds the remedies that it offers.

    `values["code"]`, if present, is a quoted cell that may be an undeclared missing-value code.
    """

    column: str

    @property
    def columns(self) -> list[str]:
        return [self.column]

    def add_remedies(self, *remedies: str) -> Self:
        """Set `alternatives` to `remedies`, preceded by a `missing_values` hint for any code."""
        code = self.values.get("code")
        self.alternatives = [f"list {code} in 'missing_values'", *remedies] if code else [*remedies]
        return self


class NonNumericCellsError(UnusableColumnError):
    """Text in numeric columns. `cells` is in row order, and its first item is at `row`."""

    cells: Sequence[TextCell] = ()

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(cell.column for cell in self.cells))

    def add_cells(self, cells: Sequence[TextCell]) -> Self:
        """Append the `cells` that are not yet listed, and set `values["code"]` to all texts."""
        listed = {(cell.column, cell.text) for cell in self.cells}
        self.cells = [*self.cells, *(c for c in cells if (c.column, c.text) not in listed)]
        texts = list(dict.fromkeys(cell.text.strip() for cell in self.cells))
        code = quote_text(texts[0])
        if len(texts) > 1 or "," in texts[0] or code != repr(texts[0]):
            code = json.dumps(texts, ensure_ascii=False)
        is_too_long = len(texts) > _MAX_LISTED_CELLS or max(map(len, texts)) > _MAX_CODE_LENGTH
        self.values["code"] = "" if is_too_long or _are_quantities(self.cells) else code
        return self

    def _format_message(self) -> str:
        first, *others = self.cells
        row_offset = (self.row or 0) - first.row  # `locate_errors` shifts only `row`.
        listed = ", ".join(
            f"{quote_text(cell.text)} ("
            + ("" if cell.row == UNKNOWN_ROW else f"row {cell.row + row_offset + 1:,}, ")
            + f"column {quote_column(cell.column)})"
            for cell in others[: _MAX_LISTED_CELLS - 1]
        )
        clause = f", nor {'are' if len(others) > 1 else 'is'} {listed}" if others else ""
        cell_count = sum(cell.cell_count for cell in self.cells)
        if cell_count > min(len(self.cells), _MAX_LISTED_CELLS):
            clause += f" ({cell_count:,} cells found)"
        self.values["others"] = clause
        return super()._format_message()


def extract_numeric_matrix(
    table: Table, indices: list[int], codes: Sequence[Codes] = (), keep_float32: bool = False
) -> Matrix:
    """Return the columns `indices`. Raise unless each cell is a valid number or is missing.

    `codes` is empty, or has the missing-value codes of each column. The result is `table.numbers`
    itself if that needs no change.
    """
    if table.metadata and not table.metadata.keys().isdisjoint(indices):
        check_numeric_columns(table, indices, codes)
    matrix = table.numbers
    if codes or indices != list(range(matrix.shape[1])):
        # `take` is faster for a row-major array, and many times slower for a column-major block.
        matrix = matrix.take(indices, axis=1) if matrix.flags.c_contiguous else matrix[:, indices]
    is_float32 = keep_float32 and matrix.dtype == np.float32 and not codes
    dtype = np.float32 if is_float32 else np.float64
    if not (matrix.flags.carray and matrix.dtype == dtype):
        matrix = np.array(matrix, dtype, order="C")
    if codes:
        _mask_codes(matrix, codes)
    check_magnitudes(matrix, table, indices)
    return matrix


def _mask_codes(matrix: Matrix, codes: Sequence[Codes]) -> None:
    has_same_codes = all(column_codes == codes[0] for column_codes in codes)
    for values, column_codes in zip([matrix] if has_same_codes else matrix.T, codes, strict=False):
        if numeric_codes := get_numeric_codes(column_codes):
            values[np.isin(values, numeric_codes)] = np.nan


def get_numeric_codes(codes: Codes) -> list[float]:
    return [code for code in codes if not isinstance(code, str)]


def format_codes(codes: Codes) -> set[str]:
    """Return `codes` as case-folded text."""
    return {casefold_text(code if isinstance(code, str) else f"{code:.15g}") for code in codes}


def factorize_cells(cells: Sequence[Label]) -> tuple[list[Label], Integers]:
    """Return the distinct cells in order of appearance, and each cell's index among them."""
    indices = {cell: index for index, cell in enumerate(dict.fromkeys(cells))}
    return list(indices), np.fromiter(map(indices.__getitem__, cells), np.int64, len(cells))


def factorize_text(table: Table, index: int) -> tuple[list[str], Integers]:
    """Factorize the column's exact text, so that a row's encoding is independent of its batch.

    The result is cached in `table`, and must not be modified.
    """
    if index not in table.factorized_columns:
        cells, inverse = factorize_cells((table.read_text_cells or table.get_labels)(index))
        texts = ["" if cell is None else normalize_text(str(cell)) for cell in cells]
        table.factorized_columns[index] = texts, inverse
    return table.factorized_columns[index]


def has_many_text_cells(text_count: int, number_count: int) -> bool:
    """Return whether a column with these counts of cells is text, and not numeric with errors."""
    min_count = max(_MIN_TEXT_CELLS, _MIN_TEXT_FRACTION * (text_count + number_count))
    return text_count > number_count or text_count >= min_count


def is_text_column(table: Table, index: int, codes: Codes) -> bool:
    """Return whether the column has many text cells, other than `codes` and placeholders.

    Placeholders count if text outnumbers the numbers, since a fit would drop most rows.
    """
    if not table.has_text(index) or table.metadata[index].vectors is not None:
        return False
    numbers = table.numbers[~np.isnan(table.numbers[:, index]), index]
    text_count = int(np.count_nonzero(table.get_text_mask(index)))
    if not numbers.size or (text_count > numbers.size and not codes):
        return True
    if not has_many_text_cells(text_count, numbers.size):
        return False
    cells = find_text_cells(table, index, codes)
    if sum(cell.cell_count for cell in cells) > numbers.size:
        return True
    # Among a few options such as 1, 2 and 3, "None" may be the option for 0.
    is_none_valid = numbers.all() and np.unique(numbers).size <= _MAX_OPTIONS
    text_count = sum(
        cell.cell_count
        for cell in cells
        if not is_placeholder(cell.text) or (is_none_valid and casefold_text(cell.text) == "none")
    )
    return has_many_text_cells(text_count, numbers.size)


def find_text_cells(table: Table, index: int, codes: Codes) -> list[TextCell]:
    """Return the column's distinct text cells in row order, except `codes` and missing tokens."""
    if not (rows := np.flatnonzero(table.get_text_mask(index))).size:
        return []
    labels = table.get_labels(index, max_rows=int(rows[-1]) + 1)
    texts, inverse = factorize_cells([labels[row] for row in rows.tolist()])
    _, first_indices, counts = np.unique(inverse, return_index=True, return_counts=True)
    # A typed format keeps "NA" as text, since its reader cannot know that numbers are expected.
    name, code_texts = table.names_or_positions[index], format_codes(codes) | _MISSING_TEXTS
    return [
        TextCell(row, name, str(text), count)
        for text, row, count in zip(
            texts, rows[first_indices].tolist(), counts.tolist(), strict=True
        )
        if casefold_text(str(text)) not in code_texts
    ]


def check_numbers_stored_as_text(
    table: Table, index: int, codes: Codes, is_requested: bool
) -> Notice | None:
    """Return a warning if the text column may be a measurement.

    Raise if it is one, and either `is_requested` or only its number format is invalid. Strings of
    digits alone may be category codes, so they only get a warning.
    """
    numbers = table.numbers[~np.isnan(table.numbers[:, index]), index]
    text_count, name = np.count_nonzero(table.get_text_mask(index)), table.names_or_positions[index]
    head = table if numbers.size else table.select_rows(slice(_SAMPLE_ROWS))
    text_cells = find_text_cells(head, index, codes)
    cells = [cell for cell in text_cells if not is_placeholder(cell.text)][:_SAMPLE_ROWS]
    texts = [cell.text.strip() for cell in cells]
    quantities = [match for text in texts if (match := _QUANTITY_PATTERN.fullmatch(text))]
    units = {match[1] + match[2] for match in quantities}
    distinct_count = np.unique(numbers).size
    is_continuous = distinct_count > _MAX_DISCRETE_VALUES or (numbers > np.floor(numbers)).any()
    if numbers.size and len(cells) > _MAX_OPTIONS and units == {"%"}:
        check_is_numeric(table, index, codes)
    if is_requested and is_continuous and numbers.size >= text_count:
        check_is_numeric(table, index, codes)
    if not texts or len(quantities) < len(texts):
        # A few numbers among many distinct texts are names, such as the car model 900.
        is_measurement = distinct_count > max(len(texts), _MAX_OPTIONS) or not texts
        if not (text_cells and numbers.size and (is_measurement or 3 * numbers.size >= text_count)):
            return None
        examples = quote_names([cell.text for cell in text_cells])
        return Notice(
            code="numbers_among_text",
            message=f"Column {quote_column(name)} is treated as text, but also has "
            f"{numbers.size:,} numbers. If its text ({examples}) means missing, list it in "
            "'missing_values'.",
        )
    example = quote_text(texts[0])
    remedy = f"send plain numbers{_format_number_hint(texts[0])}"
    is_misformatted = units == {""} and not all(map(str.isdigit, texts))
    has_one_unit = len(units) == 1 and units != {""}
    if len(texts) > _MAX_OPTIONS and (is_misformatted or (has_one_unit and is_requested)):
        raise UnusableColumnError(
            "Column {column} holds numbers as text, such as {example} in row {row}.",
            row=cells[0].row,
            column=name,
            remedy=f"To use it, {remedy}.",
            example=example,
        )
    cause = f"Column {quote_column(name)} holds numbers as text, such as {example}"
    return Notice(code="numbers_as_text", message=f"{cause}. If it is a measurement, {remedy}.")


def check_is_numeric(table: Table, index: int, codes: Codes) -> None:
    """Raise unless each cell of the column is a number, is missing, or is among `codes`."""
    check_numeric_columns(table, [index], [codes])


def check_numeric_columns(table: Table, indices: list[int], codes: Sequence[Codes]) -> None:
    """Like `check_is_numeric`, with one error for the text cells of all columns `indices`.

    `codes` is empty, or has the missing-value codes of each column.
    """
    invalid_cells: list[TextCell] = []
    for position, index in enumerate(indices):
        if (metadata := table.metadata.get(index)) is None:
            continue
        if metadata.parse_error is not None or metadata.vectors is not None:
            error = metadata.parse_error or _UNEXPECTED_LIST_ERROR
            raise UnusableColumnError(
                "Column {column}, " + error.template,
                row=error.row,
                column=table.names_or_positions[index],
                remedy=error.remedy,
                **error.values,
            )
        if metadata.text_mask is not None:
            cells = find_text_cells(table, index, codes[position] if codes else ())
            cells = [cell for cell in cells if not is_placeholder(cell.text)]
            _check_percent_signs(table, index, cells)
            invalid_cells += cells
    if invalid_cells:
        raise _build_non_numeric_error(table, sorted(invalid_cells, key=lambda cell: cell.row))


def _check_percent_signs(table: Table, index: int, cells: list[TextCell]) -> None:
    """Raise for the plain numbers in a column of percentages: 0.33 may mean 33% or 0.33%."""
    percent_count = sum(cell.cell_count for cell in cells if cell.text.endswith("%"))
    if table.is_typed or not percent_count:
        return
    rows = np.flatnonzero(np.nan_to_num(table.numbers[:, index]))
    if 0 < rows.size < percent_count:
        raise UnusableColumnError(
            "Row {row}, column {column}: {cell:.15g} has no '%' sign{others}, unlike {count:,} "
            "other cells.",
            row=rows[0],
            column=table.names_or_positions[index],
            remedy="Write the sign in every cell of the column, or in none.",
            cell=table.numbers[rows[0], index],
            others=f" (nor have {rows.size - 1:,} more)" if rows.size > 1 else "",
            count=percent_count,
        )


def _build_non_numeric_error(table: Table, cells: list[TextCell]) -> NonNumericCellsError:
    first, remedy = cells[0], "Correct them." if len(cells) > 1 else "Correct it."
    is_near_header = cells[-1].row < 3 and all(cell.cell_count == 1 for cell in cells)
    if _are_quantities(cells):
        remedy = f"Send a plain number{_format_number_hint(first.text)}."
    elif is_near_header and table.names and table.n_rows > 3 and not table.is_typed:
        header_rows = table.header_rows + cells[-1].row + 1
        remedy = f"If that row belongs to the header, set header_rows={header_rows}."
    error = NonNumericCellsError(
        "Row {row}, column {column}: {cell} is not a number{others}.",
        row=first.row,
        column=first.column,
        remedy=remedy,
        cell=quote_text(first.text),
    )
    return error.add_cells(cells)


def _are_quantities(cells: Sequence[TextCell]) -> bool:
    return all(_QUANTITY_PATTERN.fullmatch(cell.text.strip()) for cell in cells)


def _format_number_hint(text: str) -> str:
    if not re.fullmatch(r"[-+\d.,\s]+", text):
        return ", without the unit"
    return ": in JSON without quotes, and in a file with one decimal mark (see 'decimal')"


def check_magnitudes(matrix: Matrix, table: Table, indices: list[int]) -> None:
    """Raise if a value exceeds `MAX_MAGNITUDE`. `indices` maps `matrix`'s columns to `table`'s."""
    # The sum of squares bounds every value, and needs no temporary array.
    if np.vdot(matrix, matrix) < _MAX_SQUARED_MAGNITUDE:
        return
    for rows in iter_chunks(*matrix.shape):
        if (is_too_large := np.abs(matrix[rows]) > MAX_MAGNITUDE).any():
            row, column = np.argwhere(is_too_large)[0]
            raise UnusableColumnError(
                "Row {row}, column {column} is infinite or beyond {limit:g}.",
                row=rows.start + row,
                column=table.names_or_positions[indices[column]],
                remedy="Correct it, or send null for a missing value.",
                limit=MAX_MAGNITUDE,
            )
