"""Decode SPSS and Stata files with ReadStat.

Cells keep their codes: value labels only mark a variable as nominal. User-defined missing codes
are treated as missing values.
"""

import io
import re
import struct
from collections.abc import Iterable
from functools import partial
from typing import Any

import pyreadstat

from methods.preprocessing.table import Table
from schemas.limits import Limits
from schemas.tables import TableOptions
from service.codecs.compression import check_expanded_size
from service.codecs.content import Upload
from service.codecs.tables.assembly import assemble_table, check_shape, translate_decode_errors
from service.codecs.tables.encoding import ENCODING_REMEDY, EncodingError
from service.codecs.tables.json_data import decode_typed_column
from service.codecs.tables.value_labels import mark_nominal_columns

# pyreadstat allocates a Python float and a list slot per cell.
BYTES_PER_CELL = 32
# Date display formats. pyreadstat converts only some, and returns the others as numbers.
_DATE_FORMAT = re.compile(r"%-?[td]|[AEJS]?DATE|YMDHMS|MOYR|QYR|WKYR")
# Stata 14 introduced format 118, the first in UTF-8. Earlier formats do not declare an encoding.
_STATA_UTF8_HEADER = re.compile(rb"<stata_dta><header><release>(?!117)")


def read_spss(upload: Upload, options: TableOptions, limits: Limits) -> Table:
    with translate_decode_errors("SPSS (if its text cannot be decoded, set 'encoding')"):
        is_declared = _has_spss_encoding(bytes(upload.data))
        return _read_with_readstat(pyreadstat.read_sav, upload, options, limits, is_declared)


def read_stata(upload: Upload, options: TableOptions, limits: Limits) -> Table:
    with translate_decode_errors("Stata (if its text cannot be decoded, set 'encoding')"):
        is_declared = bool(_STATA_UTF8_HEADER.match(upload.data))
        return _read_with_readstat(pyreadstat.read_dta, upload, options, limits, is_declared)


def _has_spss_encoding(data: bytes) -> bool:
    """Look for an encoding record (type 7, subtype 20), or a code page in subtype 3."""
    for byte_order in "<>":
        if struct.pack(f"{byte_order}3i", 7, 20, 1) in data:
            return True
        offset = data.find(struct.pack(f"{byte_order}4i", 7, 3, 4, 8))
        # Codes 1 to 4 are legacy values, which writers use regardless of the encoding.
        if offset >= 0 and struct.unpack_from(f"{byte_order}i", data, offset + 44)[0] > 4:
            return True
    return False


def _check_ascii(columns: Iterable[Iterable[Any]]) -> None:
    if not all(cell.isascii() for cells in columns for cell in cells if isinstance(cell, str)):
        raise EncodingError(
            f"The file has non-ASCII text, and does not declare its encoding. {ENCODING_REMEDY}"
        )


def _read_with_readstat(
    reader: Any, upload: Upload, options: TableOptions, limits: Limits, is_encoding_declared: bool
) -> Table:
    read = partial(reader, output_format="dict", encoding=options.encoding)
    _, metadata = read(io.BytesIO(upload.data), metadataonly=True, user_missing=True)
    n_columns = max(1, metadata.number_columns)
    row_bytes = sum(metadata.variable_storage_width.values()) + BYTES_PER_CELL * n_columns

    def check_size(n_rows: int) -> None:
        check_shape(n_rows, n_columns, limits)
        check_expanded_size(n_rows * row_bytes, limits)

    check_size(metadata.number_rows or 0)
    # The row count is optional in the header, so read at most one row beyond the limits.
    max_rows = min(limits.max_cells // n_columns, limits.max_expanded_bytes // row_bytes) + 1
    columns, _ = read(io.BytesIO(upload.data), row_limit=0 if metadata.number_rows else max_rows)
    n_rows = len(next(iter(columns.values()), []))
    check_size(n_rows)
    names = [name or "" for name in columns]
    if not (options.encoding or is_encoding_declared or metadata.file_encoding == "UTF-8"):
        string_names = (
            name for name in columns if metadata.readstat_variable_types[name] == "string"
        )
        _check_ascii([names, *map(columns.get, string_names)])
    table = assemble_table(map(decode_typed_column, columns.values()), (n_rows, len(names)), names)
    table.read_original_cells = list(columns.values()).__getitem__
    for index, name in enumerate(columns):
        if _DATE_FORMAT.match(metadata.original_variable_types.get(name) or ""):
            table.update_metadata(index, declared_role="time")
        # SPSS allows one range per variable. pyreadstat returns a single code as a range with lo ==
        # hi.
        for bounds in metadata.missing_ranges.get(name, []):
            if bounds["lo"] == bounds["hi"]:
                codes = (*table.get_metadata(index).missing_codes, bounds["lo"])
                table.update_metadata(index, missing_codes=codes)
            else:
                table.update_metadata(index, missing_range=[bounds["lo"], bounds["hi"]])
    labels = metadata.variable_value_labels
    mark_nominal_columns(
        table,
        {index: labels[name] for index, name in enumerate(columns) if name in labels},
        dict(enumerate(map(metadata.variable_measure.get, columns))),
    )
    return table
