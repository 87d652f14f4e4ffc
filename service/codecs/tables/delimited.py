"""Conversion of a delimited text file, such as CSV or TSV, to a table."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow.compute as pc

from methods.numerics.arrays import Mask
from methods.preprocessing.table import Table
from schemas.limits import Limits
from schemas.tables import TableOptions
from service.codecs.content import Upload
from service.codecs.tables.assembly import assemble_table, build_empty_table, check_shape
from service.codecs.tables.backslash_escapes import convert_backslash_escapes
from service.codecs.tables.csv_layout import CsvLayout, sniff_csv, strip_footer
from service.codecs.tables.csv_records import build_opening_quote_pattern, split_columns
from service.codecs.tables.dialect import find_line_offset, index_records
from service.codecs.tables.encoding import transcode_to_utf8
from service.codecs.tables.number_parsing import NumberParser, StringArray, to_mask
from service.codecs.tables.originals import (
    build_file_row_mask,
    build_text_reader,
    can_discard_float_text,
    cast_if_lossless,
    returns_row_results,
)
from service.codecs.tables.quoted_rows import strip_row_quotes
from service.codecs.tables.stacked_tables import (
    build_first_table_warning,
    find_repeated_headers,
    find_second_csv_table,
)
from service.codecs.tables.totals import drop_totals_row


def read_csv(upload: Upload, options: TableOptions, limits: Limits) -> Table:
    text = transcode_to_utf8(upload, options)
    layout = sniff_csv(text, options, limits)
    if layout.column_count is None:
        return build_empty_table(layout.names)
    if layout.has_backslash_escapes:
        text = convert_backslash_escapes(text, layout.delimiter)
    if layout.has_row_quotes:
        text = strip_row_quotes(text)
    if len(text) > limits.max_cells:  # A cell takes at least one byte.
        line_count = max(text.count(b"\n"), text.count(b"\r"))
        check_shape(line_count - layout.skip_lines, layout.column_count, limits)
    start = find_line_offset(text, layout.skip_lines)
    text = strip_footer(text, start, layout)
    second_table = None
    if boundary := find_second_csv_table(text, start, layout.delimiter, layout.names):
        end, second_table = boundary
        text = text[:end]
    columns, records = split_columns(text, layout.skip_lines, layout, limits)
    row_indices = None
    if records is not None:
        row_indices = np.array(index_records(records, layout.skip_lines), int)
    elif returns_row_results(options):
        row_indices = _index_nonempty_lines(text[start:], layout.delimiter, len(columns[0]))
    columns, names = _drop_unnamed_empty_columns(columns, layout, options)
    parser = NumberParser.from_columns(columns, layout.decimal, layout.delimiter)
    table = parse_columns(columns, parser, names)
    if (skipped := _find_skipped_rows(columns, table, layout)).any():
        columns = [cells.filter(~skipped) for cells in columns]
        row_indices = None if row_indices is None else row_indices[~skipped]
        table = parse_columns(columns, parser, names)
    if layout.skipped_header_index is not None:
        table.warnings.append(build_first_table_warning(layout.skipped_header_index))
    if second_table:
        table.warnings.append(second_table.build_warning(table.n_rows, 0))
    table = drop_totals_row(table)
    table.header_rows = max(1, layout.header_rows)
    strings = dict(enumerate(columns))
    if can_discard_float_text(options):
        strings = {
            index: strings[index] for index, column in table.metadata.items() if column.read_labels
        }
    table.read_text_cells = build_text_reader(table, strings)
    table.read_original_cells = lambda index: cast_if_lossless(strings[index], parser)
    if row_indices is not None:
        table.file_row_mask = build_file_row_mask(
            row_indices, table.n_rows, has_header=names is not None
        )
    return table


def parse_columns(
    columns: Sequence[StringArray], parser: NumberParser, names: list[str] | None = None
) -> Table:
    table = assemble_table(
        map(parser.parse_column, columns), (len(columns[0]), len(columns)), names
    )
    table.warnings += parser.warnings
    return table


def find_blank_cells(cells: StringArray) -> Mask:
    return ~to_mask(pc.not_equal(pc.utf8_trim_whitespace(cells), ""))


def find_blank_rows(columns: Sequence[StringArray], candidates: Mask | None = None) -> Mask:
    """Return the mask of rows that have only blank cells, among the `candidates`."""
    is_blank = np.ones(len(columns[0]), bool) if candidates is None else candidates
    for cells in columns:
        if not is_blank.any():
            break
        is_blank &= find_blank_cells(cells)
    return is_blank


def find_unnamed_empty_columns(
    names: list[str] | None, column_count: int, min_count: int, is_empty: Callable[[int], bool]
) -> list[int]:
    """Return the indices of the columns with no name and no value, as trailing delimiters create.

    Without `names`, only trailing columns qualify, and at least `min_count` columns remain.
    """
    if names is not None:
        unnamed = (index for index in range(column_count) if not any(names[index : index + 1]))
        return list(filter(is_empty, unnamed))
    end = column_count
    while end > max(1, min_count) and is_empty(end - 1):
        end -= 1
    return list(range(end, column_count))


def _drop_unnamed_empty_columns(
    columns: list[StringArray], layout: CsvLayout, options: TableOptions
) -> tuple[list[StringArray], list[str] | None]:
    names, min_count, row_count = layout.names, len(options.columns or ()), len(columns[0])
    if names is not None:
        names = names + [""] * (len(columns) - len(names))
    elif 2 < row_count <= len(columns) and find_blank_cells(columns[-2][:1]).all():
        # A lower triangle without its diagonal has an empty last column, and may have row labels.
        min_count = max(min_count, row_count + 1)
    dropped_indices = find_unnamed_empty_columns(
        names, len(columns), min_count, lambda index: bool(find_blank_cells(columns[index]).all())
    )
    indices = sorted(set(range(len(columns))) - set(dropped_indices))
    return [columns[index] for index in indices], names and [names[index] for index in indices]


def _find_skipped_rows(columns: list[StringArray], table: Table, layout: CsvLayout) -> Mask:
    """Find the repeated headers and the blank rows.

    In a numeric table, only trailing blank rows are skipped: others are missing values.
    """
    is_blank = np.isnan(table.numbers[:, 0])
    if table.has_text(0):
        is_blank &= ~table.get_text_mask(0)
    is_blank = find_blank_rows(columns, is_blank)
    if table.text_columns and layout.skips_repeated_headers:
        return is_blank | find_repeated_headers(columns, table.names)
    if is_blank.any() and not table.text_columns:
        if table.n_rows == table.n_columns > 2 and np.isnan(table.numbers.diagonal()).all():
            # A triangular matrix without its diagonal has an empty row.
            return np.zeros_like(is_blank)
        is_blank[: np.flatnonzero(~is_blank)[-1]] = False
    return is_blank


def _index_nonempty_lines(body: bytes, delimiter: str, row_count: int) -> np.ndarray:
    """Return each row's index below the header, counting the empty lines that Arrow skips."""
    if b"\r" not in body and body.count(b"\n") + (not body.endswith(b"\n")) == row_count:
        return np.arange(row_count)
    is_nonempty = list(map(bool, body.splitlines()))
    if sum(is_nonempty) != row_count:  # Quoted cells contain line breaks.
        quoted_cell = build_opening_quote_pattern(delimiter) + rb'(?:[^"]++|"")*+"'
        is_nonempty = list(map(bool, re.sub(quoted_cell, b"cell", body).splitlines()))
    return np.flatnonzero(is_nonempty)
