"""Quoted cells in which a backslash escapes a quote, as Spark writes them."""

import re

from service.codecs.tables.dialect import DELIMITERS

BACKSLASH_CONTENT = rb'(?:[^"\\]++|\\[\s\S])*+'
STANDARD_CONTENT = rb'(?:[^"]++|"")*+'
"""These match the text between a cell's quotes."""
_ESCAPE = re.compile(rb'\\(["\\])')


def has_backslash_escapes(text: bytes, delimiter: str | None) -> bool:
    r"""Return whether `text` is well quoted only if `\"` is an escape, unlike `"C:\dir\"`.

    `text` starts at a record, and may end within a cell.
    """
    if b"\\" not in text or b'\\"' not in text:  # A search for one byte is much faster.
        return False
    end = _find_first_invalid_quote(text, BACKSLASH_CONTENT, delimiter)
    is_valid = end == len(text) or re.compile(b'"' + BACKSLASH_CONTENT).fullmatch(text, end)
    return bool(is_valid) and end > _find_first_invalid_quote(text, STANDARD_CONTENT, delimiter)


def convert_backslash_escapes(text: bytes, delimiter: str | None) -> bytes:
    """Return `text` with standard quoting. A backslash outside quotes is literal."""

    def convert_cell(cell: re.Match[bytes]) -> bytes:
        return _ESCAPE.sub(lambda match: b'""' if match[1] == b'"' else b"\\", cell[0])

    return re.sub(_build_cell_pattern(BACKSLASH_CONTENT, delimiter), convert_cell, text)


def _find_first_invalid_quote(text: bytes, content: bytes, delimiter: str | None) -> int:
    """Return the offset of the first quote that is not part of a quoted cell, or `len(text)`."""
    match = re.match(rb'(?:[^"]++|%b)*+' % _build_cell_pattern(content, delimiter), text)
    return match.end() if match else 0


def _build_cell_pattern(content: bytes, delimiter: str | None) -> bytes:
    """The delimiter is detected later, so any of `DELIMITERS` may be next to a cell."""
    other = rb"[^%b\r\n]" % re.escape((DELIMITERS + (delimiter or "")).encode())
    return rb'"(?<!%b")%b"(?!%b)' % (other, content, other)
