"""Preserve the original cell text and the blank-row positions of a CSV file or a sheet."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from methods.numerics.arrays import Mask
from methods.preprocessing.table import Table
from methods.registry import METHODS
from schemas.requests import TrainingOptions
from schemas.tables import TableOptions
from service.codecs.tables.assembly import Column
from service.codecs.tables.number_parsing import MISSING_TOKEN_ARRAY, NumberParser, StringArray


def can_discard_float_text(options: TableOptions) -> bool:
    """Return whether the text of floating-point columns can be freed after parsing.

    A fit is long-running, and treats such a column as categorical only if `preprocess.categorical`
    requests it.
    """
    return isinstance(options, TrainingOptions) and not options.preprocess.categorical


def returns_row_results(options: TableOptions) -> bool:
    """Return whether the response has one result per input row, or the model will index them."""
    method = METHODS.get(getattr(options, "method", ""))
    if method and method.capabilities.returns_training_rows:
        return True
    return getattr(options, "return_output", not isinstance(options, TrainingOptions))


def build_text_reader(table: Table, texts: dict[int, StringArray]) -> Callable[[int], list[str]]:
    """Return a function from a column index to the text of its cells.

    For a column that is not in `texts`, the text is derived from its labels.
    """
    table = replace(table)  # Copy, since a reference cycle would delay freeing the table.

    def read_text_cells(index: int) -> list[str]:
        if index not in texts:
            return ["" if label is None else str(label) for label in table.get_labels(index)]
        return pc.utf8_trim_whitespace(texts[index][: table.n_rows]).fill_null("").to_pylist()

    return read_text_cells


def cast_if_lossless(cells: StringArray, parser: NumberParser) -> StringArray:
    """Return `cells` as numbers if that is lossless (unlike 007 or 250.10), else as text."""
    values = pc.replace_substring(pc.utf8_trim_whitespace(cells), ",", ".")
    values = pc.if_else(pc.is_in(values, MISSING_TOKEN_ARRAY), None, values)
    # Arrow formats an integral float as 18, and Python as 18.0.
    has_integers = pc.any(pc.match_substring_regex(values, "^-?[0-9]+$")).as_py()
    shortest = values if has_integers else pc.replace_substring_regex(values, r"\.0$", "")
    for arrow_type in (pa.int64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            numbers = values.cast(arrow_type)
            is_lossless = pc.and_(
                pc.is_finite(numbers), pc.equal(numbers.cast(pa.string()), shortest)
            )
            if pc.all(is_lossless).as_py() and _matches_parsed_column(
                numbers, parser.parse_column(cells)
            ):
                return numbers
    return cells


def _matches_parsed_column(numbers: Any, column: Column) -> bool:
    """False if the point or comma in a cell such as 1.234 is, or may be, a thousands separator."""
    floats = numbers.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return column.parse_error is None and np.array_equal(floats, column.numbers, equal_nan=True)


def build_file_row_mask(
    row_indices: Sequence[int] | np.ndarray, n_rows: int, has_header: bool
) -> Mask | None:
    """Build `Table.file_row_mask`, or return None if no row was skipped.

    `row_indices` are the records' zero-based rows in the file, below the header. Records after the
    first `n_rows`, such as totals, were excluded.
    """
    row_indices = np.asarray(row_indices)
    if not len(row_indices):
        return None
    steps = np.diff(row_indices, prepend=-1) if has_header else np.diff(row_indices)
    if len(steps) > 1 and (steps == 2).all():  # Treat double spacing as a line ending.
        row_indices = np.arange(len(row_indices))
    elif not has_header:
        row_indices = row_indices - row_indices[0]
    row_mask = np.zeros(row_indices[-1] + 1, bool)
    row_mask[row_indices[:n_rows]] = True
    return None if row_mask.all() else row_mask
