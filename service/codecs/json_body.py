"""Parse JSON bodies. Large numeric tables become a matrix, without a Python object per cell."""

import secrets
from codecs import BOM_UTF8
from typing import Any

from pydantic_core import from_json

from schemas.errors import DecodeError
from schemas.limits import Limits
from service.codecs.json_numbers import count_byte, find_data_span, parse_numeric_table
from service.messages import Buffer

# Below this, setting up the number buffer costs more than it saves.
MIN_FAST_PATH_BYTES = 3072
# Replaces the table while the other members are parsed. Random, so no request contains it.
_PLACEHOLDER = secrets.token_hex(8)
_QUOTED_PLACEHOLDER = f'"{_PLACEHOLDER}"'.encode()


def parse_members(body: Buffer, limits: Limits) -> dict[str, Any]:
    if len(body) >= MIN_FAST_PATH_BYTES:
        check_value_count(body, limits)
        if members := parse_members_fast(body):
            return members
    return parse_members_general(body)


def parse_members_general(body: Buffer) -> dict[str, Any]:
    document = parse_json(body)
    return document if isinstance(document, dict) else {"data": document}


def parse_json(body: Buffer, subject: str = "The body") -> Any:
    """Parse `body`, preserving integers of any size and accepting Python's `NaN` literal."""
    try:
        return from_json(bytes(body).removeprefix(BOM_UTF8), cache_strings="keys")
    except ValueError as error:
        raise DecodeError(
            f"{subject} is not valid JSON: {error}. Correct it, or send another format "
            "under its own Content-Type, such as text/csv or application/x-ndjson."
        ) from None


def check_value_count(body: Buffer, limits: Limits) -> None:
    """Reject a `body` whose comma count far exceeds `max_cells`, before parsing it.

    The margin allows for the commas among column names and row labels.
    """
    if len(body) > 4 * limits.max_cells:
        comma_count = count_byte(body, b",") - 2 * limits.max_columns
        if comma_count > 2 * limits.max_cells:
            limits.check("max_cells", comma_count, "values")


def parse_members_fast(body: Buffer) -> dict[str, Any] | None:
    """Parse `body` by the fast path, or return None if `data` is not a regular numeric table."""
    if (span := find_data_span(body)) is None:
        return None
    text = memoryview(body)
    try:
        members = parse_members_general(
            b"".join([text[: span.start], _QUOTED_PLACEHOLDER, text[span.stop :]])
        )
        if members.get("data") != _PLACEHOLDER:  # The array belongs to another member.
            return None
        return members | {"data": parse_numeric_table(text[span])}
    except (DecodeError, ValueError, TypeError, LookupError, RuntimeError, OverflowError):
        return None
