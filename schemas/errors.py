"""The errors that are reported to callers.

A message names the cause, the row and column where there is one, and the remedy. Rows are
counted from 1. It never echoes the table: quote a caller's text with `quote_text` or `quote_names`.

Code that has more context sets the error's attributes and re-raises it. Only `str(error)`
formats them, and nothing parses the result. Attributes survive pickling, provided that a
constructor requires no argument besides the message.
"""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from itertools import islice
from typing import SupportsIndex

from schemas.text import truncate_labels, truncate_text

MAX_QUOTED_LENGTH = 60
MAX_QUOTED_COLUMN_LENGTH = 300


class LatentiaError(Exception):
    """Base class of errors whose message is written for the caller."""

    file: str | None = None
    """The name of the dataset's file in which the error occurred."""
    scopes: tuple[str, ...] = ()
    """The subsets of rows in which it occurred, outermost first, such as "group 'a'"."""

    def __str__(self) -> str:
        files = [] if self.file is None else [quote_text(self.file, max_length=300)]
        return format_scoped(self._format_message(), [*files, *self.scopes])

    def _format_message(self) -> str:
        return super().__str__()


class DecodeError(LatentiaError):
    """The body cannot be decoded."""


class UnauthorizedError(LatentiaError):
    """The request has no valid API key."""


class ForbiddenError(LatentiaError):
    """The caller is not permitted to perform this operation."""


class NotFoundError(LatentiaError):
    """The requested resource, such as a model, dataset or job, does not exist."""


class NotAcceptableError(LatentiaError):
    """The result cannot be encoded in the requested format."""


class LimitExceededError(LatentiaError):
    """The request exceeds a limit."""


class UnsupportedFormatError(LatentiaError):
    """The format of the request body is not supported."""


class InvalidInputError(LatentiaError):
    """The request was decoded, but its options or data are invalid."""


class CellError(InvalidInputError):
    """Invalid input at a row, a column, or both.

    `template` is a `str.format` string with the fields `{row}`, `{column}` and the keys of
    `values`. Text from the caller belongs in `values`, never in `template`. `row` is a zero-based
    index, and is formatted from 1. `remedy` is a sentence, and `alternatives` are further remedies.
    """

    def __init__(
        self,
        template: str,
        *,
        row: SupportsIndex | None = None,
        column: str | None = None,
        remedy: str = "",
        **values: object,
    ) -> None:
        super().__init__(template)
        self.template, self.values = template, values
        self.row = None if row is None else int(row)
        self.column, self.remedy = column, remedy
        self.alternatives: list[str] = []

    def _format_message(self) -> str:
        row_number = None if self.row is None else f"{self.row + 1:,}"
        cause = self.template.format(
            row=row_number, column=quote_column(self.column), **self.values
        )
        alternatives = f"Or else {', or '.join(self.alternatives)}." if self.alternatives else ""
        return " ".join(filter(None, [cause, self.remedy, alternatives]))


class DamagedModelError(LatentiaError):
    """A stored model cannot be loaded."""


class NameConflictError(LatentiaError):
    """A fit would replace the live model of a name with one that shares no feature with it."""


class UnavailableError(LatentiaError):
    """The service is at capacity, or a backend is unavailable. A retry may succeed."""


class StorageFullError(LatentiaError):
    """The disk or bucket has no free space."""


@contextmanager
def locate_errors(file: str | None = None, row_offset: int = 0) -> Iterator[None]:
    """Attribute errors to a block of rows that starts at index `row_offset` of `file`."""
    try:
        yield
    except LatentiaError as error:
        error.file = file or error.file
        if isinstance(error, CellError) and error.row is not None:
            error.row += row_offset
        raise


def format_scoped(message: str, scopes: Iterable[str]) -> str:
    return "".join(f"In {scope}: " for scope in scopes) + message


def quote_text(text: object, max_length: int = MAX_QUOTED_LENGTH) -> str:
    """Return `text` in quotes. Above `max_length` characters, its middle is elided."""
    formatted = str(text)
    return repr(formatted if len(formatted) <= max_length else truncate_text(formatted, max_length))


def quote_column(name: object) -> str:
    """Quote one column name. The part that distinguishes it is unknown, so the limit is higher."""
    return quote_text(name, MAX_QUOTED_COLUMN_LENGTH)


def quote_distinctly(names: Iterable[object]) -> list[str]:
    """Quote each name. Long names keep the part in which they differ from each other."""
    texts = list(map(str, names))
    long_texts = list(dict.fromkeys(text for text in texts if len(text) > MAX_QUOTED_LENGTH))
    truncated = dict(zip(long_texts, truncate_labels(long_texts, MAX_QUOTED_LENGTH), strict=True))
    return [repr(truncated.get(text, text)) for text in texts]


def quote_names(names: Collection[object], max_count: int = 10) -> str:
    return join_quoted(quote_distinctly(islice(names, max_count)), len(names))


def join_quoted(quoted_names: Sequence[str], total_count: int) -> str:
    """Join the first of `total_count` names, and count the others."""
    omitted_count = total_count - len(quoted_names)
    return ", ".join(quoted_names) + (f" and {omitted_count:,} more" if omitted_count else "")


def format_list_option(items: Sequence[str]) -> str:
    """Return `items` as the value of a flat option: comma-separated if possible, else JSON."""
    is_plain = not any(re.search(r"^[\[{]|[,\n]", item) for item in items)
    return ",".join(items) if is_plain else json.dumps(items, ensure_ascii=False)


def format_exclusion(names: Sequence[str]) -> str:
    """Return an instruction to exclude `names`, in full if a quoted name would not be valid."""
    if any(len(name) > MAX_QUOTED_LENGTH or "," in name for name in names) and len(names) <= 10:
        return f"Set exclude={format_list_option(names)}"
    return f"Name {quote_names(names)} in 'exclude'"


def suggest_name(name: str, valid_names: Iterable[str], fallback: str = "") -> str:
    """Return a sentence with the closest match to `name`, else `fallback` or the valid names."""
    choices = list(valid_names)
    choices_by_lowercase = {choice.lower(): choice for choice in choices}
    if matches := get_close_matches(name[:200].lower(), choices_by_lowercase, n=1):
        index = choices.index(choices_by_lowercase[matches[0]])
        return f"Did you mean {quote_distinctly(choices)[index]}?"
    return fallback or f"Choose from {quote_names(choices, max_count=20)}."
