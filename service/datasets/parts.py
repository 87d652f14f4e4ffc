"""Types and file access that the Parquet and CSV readers share."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import pyarrow as pa

from schemas.base import Notice
from schemas.errors import InvalidInputError
from service.codecs.tables.csv_layout import CsvLayout
from service.datasets.files import File, get_filesystem


class Part(NamedTuple):
    """The smallest independently readable range of a file, usually one block.

    A manifest stores the fields by position.
    """

    file: File
    n_rows: int
    n_bytes: int
    """The estimated size in memory. In Parquet, texts and lists can take far more."""
    n_blocks: int
    """The number of blocks that `n_bytes` implies."""
    row_group_range: tuple[int, int] = (0, 0)
    """Parquet only: the half-open range of row group indices."""
    first_row: int = 0
    """The index of the part's first row in its file."""
    start: int = 0
    """The index of the part's first row in the source."""
    layout: CsvLayout | None = None
    """CSV only."""


class FileMetadata(NamedTuple):
    schema: Any
    """An Arrow schema. It is unused if there are no `parts`."""
    parts: list[Part]
    unnamed_empty_columns: Collection[str] = ()
    """The columns of `schema` that have neither a name in the file nor a value."""
    warnings: Sequence[Notice] = ()


@contextmanager
def open_file(file: File, error_description: str) -> Iterator[Any]:
    """Replace pyarrow's error messages, which may quote the data, with `error_description`."""
    try:
        with get_filesystem(file.location).open(file) as handle:
            yield handle
    except MemoryError:
        raise
    except (OSError, ValueError, pa.ArrowException) as error:
        raise InvalidInputError(f"The file {file.quoted_name} {error_description}.") from error


def is_gzip(file: File) -> bool:
    return file.name.lower().endswith(".gz")


@contextmanager
def open_decompressed(file: File, error_description: str) -> Iterator[Any]:
    with open_file(file, error_description) as handle:
        yield pa.CompressedInputStream(handle, "gzip") if is_gzip(file) else handle
