"""The registry of table file formats, and format detection."""

from collections.abc import Collection
from dataclasses import replace
from importlib import import_module
from typing import NamedTuple

from methods.preprocessing.table import Table
from schemas.errors import (
    DecodeError,
    InvalidInputError,
    UnsupportedFormatError,
    quote_names,
    quote_text,
)
from schemas.limits import Limits
from schemas.tables import TableOptions
from service.codecs.compression import GZIP_SIGNATURE, gunzip
from service.codecs.content import Upload
from service.messages import JSON

CSV = "text/csv"
ARROW_STREAM = "application/vnd.apache.arrow.stream"
ARROW_FILE = "application/vnd.apache.arrow.file"
PARQUET = "application/vnd.apache.parquet"
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
NPY = "application/x-npy"
NPZ = "application/x-npz"
_FILE_OPTIONS = frozenset(
    {"header", "header_rows", "skip_rows", "delimiter", "decimal", "encoding", "sheet"}
)


class TableFormat(NamedTuple):
    name: str
    reader: str
    """`module.function` in this package. It is imported on first use: its library is large."""
    media_types: tuple[str, ...]
    extensions: tuple[str, ...]
    signatures: tuple[bytes, ...] = ()
    options: tuple[str, ...] = ()


FORMATS = [
    TableFormat(
        "CSV",
        "delimited.read_csv",
        (CSV, "text/tab-separated-values"),
        ("csv", "tsv", "tab", "txt", "dat", "data"),
        options=("header", "header_rows", "skip_rows", "delimiter", "decimal", "encoding"),
    ),
    TableFormat(
        "xlsx",
        "workbook.read_xlsx",
        (XLSX,),
        ("xlsx", "xlsm"),
        (b"PK\x03\x04",),
        ("header", "header_rows", "skip_rows", "decimal", "sheet"),
    ),
    TableFormat("Parquet", "arrow.read_parquet", (PARQUET,), ("parquet", "pq"), (b"PAR1\x15",)),
    TableFormat(
        "Arrow",
        "arrow.read_arrow",
        (ARROW_STREAM, ARROW_FILE),
        ("arrow", "arrows", "feather", "ipc"),
        (b"ARROW1\0\0", b"\xff\xff\xff\xff"),
    ),
    TableFormat(".npy", "npy.read_npy", (NPY,), ("npy",), (b"\x93NUMPY",)),
    TableFormat(".npz", "sparse.read_npz", (NPZ,), ("npz",)),
    TableFormat(
        "Matrix Market",
        "sparse.read_matrix_market",
        ("text/x-matrix-market",),
        ("mtx",),
        (b"%%MatrixMarket",),
    ),
    TableFormat("JSON", "json_files.read_json", (JSON,), ("json",), options=("encoding",)),
    TableFormat(
        "JSON Lines",
        "json_files.read_json_lines",
        ("application/x-ndjson", "application/jsonl"),
        ("jsonl", "ndjson"),
        options=("encoding",),
    ),
    TableFormat(
        "SPSS",
        "statistical.read_spss",
        ("application/x-spss-sav",),
        ("sav", "zsav"),
        (b"$FL2", b"$FL3"),
        ("encoding",),
    ),
    TableFormat(
        "Stata",
        "statistical.read_stata",
        ("application/x-stata-dta",),
        ("dta",),
        (b"<stata_dta>",),
        ("encoding",),
    ),
]
MEDIA_TYPES = [
    media_type for entry in FORMATS for media_type in entry.media_types if media_type != JSON
]
_BY_MEDIA_TYPE = {media_type: entry for entry in FORMATS for media_type in entry.media_types}
_BY_EXTENSION = {extension: entry for entry in FORMATS for extension in entry.extensions}
# Common non-specific media types, which rank below the filename extension.
_FALLBACK_MEDIA_TYPES = {
    "text/plain": "csv",
    "text/tsv": "csv",
    "application/csv": "csv",
    "application/vnd.ms-excel": "csv",
    "application/jsonlines": "jsonl",
    "application/x-jsonlines": "jsonl",
    "application/ndjson": "jsonl",
}


def read_file(upload: Upload, options: TableOptions, limits: Limits) -> Table:
    if upload.data[:2] == GZIP_SIGNATURE:
        name = upload.filename.lower().removesuffix(".gz")
        upload = replace(upload, data=gunzip(upload.data, limits), filename=name)
    if not upload.data:
        raise DecodeError("The file is empty. Send a table.")
    table_format = _detect_format(upload)
    check_options_apply(options, table_format.name, table_format.options)
    module, function = table_format.reader.split(".")
    table = getattr(import_module(f"{__package__}.{module}"), function)(upload, options, limits)
    table.header_guessed = (
        "header" in table_format.options and options.header is None and options.header_rows is None
    )
    return table


def check_options_apply(
    options: TableOptions, format_name: str, supported: Collection[str]
) -> None:
    """Reject file options outside `supported`; ignoring one could misread the file."""
    for option in _FILE_OPTIONS & options.model_fields_set:
        if option not in supported and getattr(options, option) is not None:
            raise InvalidInputError(
                f"'{option}' does not apply to this table, which is {format_name}. Omit it."
            )


def _detect_format(upload: Upload) -> TableFormat:
    """Detect the format by signature, then media type, then extension, then fallback type."""
    header = bytes(upload.data[:64])
    # A workbook is a zip archive too. The name of the first member starts at byte 30.
    if header.startswith(b"PK\x03\x04") and b".npy" in header[30:]:
        return _BY_MEDIA_TYPE[NPZ]
    for entry in FORMATS:
        if header.startswith(entry.signatures):
            return entry
    if header.startswith(b"\xd0\xcf\x11\xe0"):
        raise UnsupportedFormatError(
            "The file is an old .xls workbook, or has a password. "
            "Save it as unencrypted xlsx or CSV."
        )
    table_format = (
        _BY_MEDIA_TYPE.get(upload.media_type)
        or _BY_EXTENSION.get(upload.filename.lower().rpartition(".")[2])
        or _BY_EXTENSION.get(_FALLBACK_MEDIA_TYPES.get(upload.media_type, ""))
    )
    if table_format is None:
        filename_clause = f" and the name {quote_text(upload.filename)}" if upload.filename else ""
        raise UnsupportedFormatError(
            f"No table format has the Content-Type {quote_text(upload.media_type)}"
            f"{filename_clause}. "
            f"Supported formats: {quote_names([entry.name for entry in FORMATS])}. "
            "Give a Content-Type such as text/csv or application/json, or a name such as a.csv."
        )
    return table_format
