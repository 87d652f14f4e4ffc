"""Options for parsing a request's table."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from schemas.base import Schema

Label = str | int | float | None
Location = Annotated[str, Field(max_length=1024, pattern=r"^[^\x00-\x1f\x7f]+$")]
ExpiresIn = Annotated[float, Field(gt=0, le=10**9)]
MAX_HEADER_ROWS = 9
_DELIMITERS_BY_NAME = {"comma": ",", "semicolon": ";", "space": " ", "tab": "\t", "\\t": "\t"}


def stringify_large_integers(column: list[Any]) -> list[Any]:
    """Convert all integers to text if any has magnitude >= 2**53, which JavaScript rounds."""
    integers = [cell for cell in column if type(cell) is int]
    if not integers or (min(integers) > -(2**53) and max(integers) < 2**53):
        return column
    return [str(cell) if type(cell) is int else cell for cell in column]


def _parse_delimiter(delimiter: str) -> str:
    delimiter = _DELIMITERS_BY_NAME.get(delimiter, delimiter)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '\0\r\n"':
        raise ValueError(
            "should be one ASCII character (no quote), or comma, semicolon, space or tab"
        )
    return delimiter


class TableOptions(Schema):
    columns: list[str] | None = None
    """Column names, for a table that has none."""
    index: str | list[Label] | None = None
    """The name of the column that contains the row labels, or a list of row labels."""
    header: bool | None = None
    """CSV and xlsx: whether the first row contains the column names. Default: detected."""
    header_rows: int | None = Field(default=None, ge=0, le=MAX_HEADER_ROWS)
    """CSV and xlsx: the number of header rows, such as 2 for names and units. Blank rows are not
    counted. Default: detected."""
    skip_rows: int | None = Field(default=None, ge=0, le=1_000_000)
    """CSV and xlsx: the number of rows above the table, blank rows included. Default: detected."""
    delimiter: Annotated[str, AfterValidator(_parse_delimiter)] | None = None
    """CSV: the field separator, or its name, such as `tab`. Default: detected."""
    decimal: Literal[".", ","] | None = None
    """CSV and xlsx: the decimal separator. The other character is the thousands separator. Default:
    detected."""
    encoding: str | None = Field(default=None, max_length=40)
    """Text, SPSS and Stata files: an encoding such as `cp1252` or `shift_jis`. Text files that
    are not in UTF-8 and have no byte-order mark need it."""
    sheet: str | None = None
    """xlsx: the sheet's name. Default: the first sheet that contains a table."""


class TableOrDataset(TableOptions):
    dataset: str | None = Field(default=None, max_length=128)
    """The id of a dataset to use instead of a table in the request."""
