"""`Table`, the in-memory representation that every table format is decoded into."""

import math
import unicodedata
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from methods.numerics.arrays import Integers, Mask, Matrix, make_numbered_names
from methods.numerics.sparse import SparseMatrix, is_sparse
from schemas.base import Notice
from schemas.errors import CellError
from schemas.requests import MissingCodes
from schemas.tables import Label

LabelReader = Callable[[int], list[Label]]
"""Returns the first `n` cells of a column as labels. It is lazy, since few columns need it."""
DeclaredRole = Literal["identifier", "time", "note", "nested"]

_BASE_MISSING_TOKENS = ("", "NA", "NaN", "N/A", "Null", "?", ".", "#N/A", "<NA>")
MISSING_TOKENS = frozenset(
    form for token in _BASE_MISSING_TOKENS for form in (token, token.lower(), token.upper())
)
"""The strings that commonly denote a missing value."""


class ColumnMetadata(NamedTuple):
    """Per-column data that the float matrix `Table.numbers` cannot represent."""

    text_mask: Mask | None = None
    """True for the cells that are neither a number nor missing. None if there are none."""
    read_labels: LabelReader | None = None
    """Set if conversion to float loses information, as for text, 007 or a 64-bit id."""
    parse_error: CellError | None = None
    """For an ambiguous or nested column: the error to raise if the column is used."""
    declared_role: DeclaredRole | None = None
    """Set if the file's own metadata or layout shows that the column is not a feature."""
    vectors: Matrix | None = None
    """For a column of equal-length lists: shape (n_rows, length), with NaN for a missing list."""
    dimension_names: list[str] | None = None
    """For a sparse matrix, which is a table's only column: the names of the matrix's columns."""
    levels: list[str] | None = None
    """The categories in order, if the file declares the column an ordered categorical."""
    is_nominal: bool = False
    """Whether the file's value labels show that the numbers are codes of unordered categories."""
    missing_codes: tuple[float | str, ...] = ()
    """The missing-value codes that the file declares."""
    missing_range: list[float] | None = None
    """The inclusive `[low, high]` that the file declares missing. The reader has applied it."""


_NO_METADATA = ColumnMetadata()


@dataclass
class Table:
    numbers: Matrix
    """Shape (n_rows, n_columns), with NaN where a cell is missing or is not a number."""
    names: list[str] | None = None
    """Unique column names, normalised by `normalize_text`."""
    header_guessed: bool = False
    """Whether the reader, and not the request, decided if row 1 is a header."""
    repeated_names: Collection[str] = ()
    """The names that several columns have in the input. `names` numbers all but the first."""
    header_rows: int = 1
    """The number of header rows in the file."""
    metadata: dict[int, ColumnMetadata] = field(default_factory=dict)
    """By column index. A column that `numbers` describes completely has no entry."""
    missing_values: MissingCodes | None = None
    """The request's missing-value codes for new rows. None if the route accepts none."""
    read_text_cells: Callable[[int], list[str]] | None = None
    """For untyped formats such as CSV: returns a column's exact text, such as `250.10` or `NA`."""
    read_original_cells: Callable[[int], Any] | None = None
    """Returns a column as it was sent, as a list or an Arrow array, for the `keep` option."""
    file_row_mask: Mask | None = None
    """True for each file row in the table. None if no row, such as a blank one, was skipped."""
    index: list[Label] | None = None
    """Row labels that were sent separately from the columns."""
    index_column: str | None = None
    """The column that the request or the file names as the row labels."""
    warnings: list[Notice] = field(default_factory=list)

    @property
    def n_rows(self) -> int:
        return self.numbers.shape[0]

    @property
    def n_columns(self) -> int:
        return self.numbers.shape[1]

    @property
    def is_typed(self) -> bool:
        """Whether each cell has a type, so that a missing cell is a null and not a token."""
        return self.read_text_cells is None

    @property
    def is_unnamed_matrix(self) -> bool:
        """Whether the table is typed and has no names. No roles or codes are inferred for it."""
        return self.names is None and self.is_typed

    @property
    def names_or_positions(self) -> list[str]:
        return self.names or make_numbered_names("x", self.n_columns, start=0)

    @property
    def text_columns(self) -> list[int]:
        """The indices of the columns that have at least one text cell."""
        return [index for index, column in self.metadata.items() if column.text_mask is not None]

    @property
    def vector_columns(self) -> dict[int, Matrix]:
        """The vectors of each list column, by column index."""
        columns = self.metadata.items()
        return {index: column.vectors for index, column in columns if column.vectors is not None}

    @property
    def sparse_rows(self) -> SparseMatrix | None:
        """The matrix, if the table was read from a sparse one."""
        vectors = self.get_metadata(0).vectors
        return vectors if is_sparse(vectors) else None

    @cached_property
    def factorized_columns(self) -> dict[int, tuple[list[str], Integers]]:
        """The results of `factorize_text` by column index. A copy of the table starts empty."""
        return {}

    def get_metadata(self, column_index: int) -> ColumnMetadata:
        return self.metadata.get(column_index, _NO_METADATA)

    def update_metadata(self, column_index: int, **fields: Any) -> None:
        """Set `fields` of the column's `ColumnMetadata`."""
        self.metadata[column_index] = self.get_metadata(column_index)._replace(**fields)
        self.factorized_columns.pop(column_index, None)

    def has_text(self, column_index: int) -> bool:
        return column_index in self.metadata and self.metadata[column_index].text_mask is not None

    def get_text_mask(self, column_index: int) -> Mask:
        """Return a mask of shape (n_rows,) that is True for the column's text cells."""
        mask = self.get_metadata(column_index).text_mask
        return np.zeros(self.n_rows, bool) if mask is None else mask

    def get_labels(self, column_index: int, max_rows: int | None = None) -> list[Label]:
        """Return the first `max_rows` cells, with text unchanged and integral numbers as `int`."""
        row_count = self.n_rows if max_rows is None else min(max_rows, self.n_rows)
        if column_index in self.metadata and (read := self.metadata[column_index].read_labels):
            return read(row_count)
        numbers = self.numbers[:row_count, column_index]
        if row_count > 100 and ((numbers == np.floor(numbers)) & (np.abs(numbers) < 2**53)).all():
            return numbers.astype(np.int64).tolist()
        return list(map(convert_to_label, numbers.tolist()))

    def select_rows(self, rows: Integers | slice) -> "Table":
        """Return a table of `rows`. For a slice, its arrays are views of this table's."""

        def select_cells(cells: list[Any]) -> list[Any]:
            return cells[rows] if isinstance(rows, slice) else [cells[i] for i in rows.tolist()]

        def select_metadata(column: ColumnMetadata) -> ColumnMetadata:
            mask = None if column.text_mask is None else column.text_mask[rows]
            read = column.read_labels
            return column._replace(
                text_mask=mask if mask is not None and mask.any() else None,
                read_labels=read and (lambda count: select_cells(read(self.n_rows))[:count]),
                vectors=None if column.vectors is None else column.vectors[rows],
            )

        read_text = self.read_text_cells
        return replace(
            self,
            numbers=self.numbers[rows],
            metadata={index: select_metadata(column) for index, column in self.metadata.items()},
            index=self.index and select_cells(self.index),
            read_text_cells=read_text and (lambda index: select_cells(read_text(index))),
        )

    def cache_cells(self) -> "Table":
        """Return a copy that decodes each column's text once, for repeated `select_rows` calls."""
        metadata = {
            index: column._replace(read_labels=column.read_labels and cache(column.read_labels))
            for index, column in self.metadata.items()
        }
        read_text = self.read_text_cells
        return replace(self, metadata=metadata, read_text_cells=read_text and cache(read_text))


def convert_to_label(number: float) -> Label:
    """Return `number` as an `int` if it is integral, or None if it is not finite."""
    if not math.isfinite(number):
        return None
    return int(number) if number.is_integer() and abs(number) < 2**63 else number


def normalize_text(text: str) -> str:
    """Strip surrounding whitespace and apply Unicode NFC normalisation."""
    return unicodedata.normalize("NFC", text.strip())


def casefold_text(text: str) -> str:
    """Return the key for a case-insensitive comparison of `text`."""
    return unicodedata.normalize("NFKC", text).strip().casefold()
