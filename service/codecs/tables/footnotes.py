"""Comment lines above a table, and footnotes below it."""

import re
from collections.abc import Sequence

from service.codecs.tables.head import Row
from service.codecs.tables.number_parsing import is_number

_PREFIXED_LINES = re.compile(rb'(?:(?:"?[#%][^\r\n]*+|[ \t,;]*+)(?:\r\n?|\n))*+')
# `#1`, `#N/A` and the header `#,name` have the prefix too, but are not comments.
_COMMENT = re.compile(rb'"?[#%](?:[ #%=*-]|[\t,;]*$)')
# A footnote is a sentence, or a symbol and its definition.
MAX_FOOTNOTE_CELLS = 2


def count_comment_lines(text: bytes) -> int:
    """Count the leading comment lines, including blank lines between them."""
    match = _PREFIXED_LINES.match(text)
    lines = match[0].splitlines() if match and match.end() < len(text) else []
    return max((number for number, line in enumerate(lines, 1) if _COMMENT.match(line)), default=0)


def count_footnote_rows(tail: Sequence[Row], column_count: int) -> int:
    """Count the trailing rows of `tail` that are footnotes, including blank rows.

    Footnotes contain no numeric cell, and are comments or follow a blank row.
    """
    start = len(tail)
    while start and _is_footnote(tail[start - 1], column_count):
        start -= 1
    if start < 2 or not any(tail[start - 2]):  # In a double-spaced file, blank rows mean nothing.
        return 0
    for index in range(start, len(tail)):
        if not any(tail[index]) or tail[index][0].startswith("# "):
            # A record with missing numbers starts with a label, and a footnote with a phrase.
            has_phrase = any(" " in row[0] or ":" in row[0] for row in tail[index:] if row)
            return len(tail) - index if has_phrase else 0
    return 0


def _is_footnote(row: Row, column_count: int) -> bool:
    cells = list(filter(None, row))
    if cells and cells[0].startswith("# "):
        return True
    is_short = len(row) < column_count or not any(row[MAX_FOOTNOTE_CELLS:])
    return is_short and len(cells) < column_count and not any(map(is_number, cells))
