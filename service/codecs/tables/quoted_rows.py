"""Rows enclosed in quotes, as a spreadsheet saves a CSV file that it parsed as one column."""

import re

from schemas.errors import InvalidInputError, quote_text
from schemas.tables import TableOptions
from service.codecs.tables.head import MAX_HEAD_ROWS
from service.codecs.tables.number_parsing import is_number

_QUOTED_ROW = re.compile(rb'(?m)^"((?:[^"\r\n]|"")*+)"(?=\r?$)')
_DELIMITERS = "\t;|,"
# Enough to contain the head, unless its rows are very long.
MAX_SEARCH_BYTES = 2**20


def has_row_quotes(text: bytes, options: TableOptions) -> bool:
    if not _QUOTED_ROW.match(text):
        return False
    lines = text[:MAX_SEARCH_BYTES].splitlines()
    complete_lines = lines[:-1] if len(text) > MAX_SEARCH_BYTES else lines
    lines = list(filter(None, complete_lines))[:MAX_HEAD_ROWS]
    rows = [match[1].decode() for line in lines if (match := _QUOTED_ROW.fullmatch(line))]
    return 0 < len(rows) == len(lines) and _have_several_cells(rows, options)


def strip_row_quotes(text: bytes) -> bytes:
    return _QUOTED_ROW.sub(lambda row: row[1].replace(b'""', b'"'), text)


def _have_several_cells(rows: list[str], options: TableOptions) -> bool:
    candidates = options.delimiter or _DELIMITERS
    delimiter = next((char for char in candidates if all(char in row for row in rows)), None)
    if delimiter is None:
        return False
    if not all(map(is_number, rows[1:] or rows)):
        return any(map(is_number, rows[-1].split(delimiter)))
    if options.decimal or options.delimiter:
        return not options.decimal
    if is_number(rows[0]) or ", " in rows[0]:  # `a,b` is two names, and `mass, kg` may be one.
        raise InvalidInputError(
            f"Rows such as {quote_text(rows[-1])} may be one number or several. For one column, "
            "set 'decimal' to ','; for several, set 'delimiter' to 'comma'."
        )
    return True
