"""Parse a request into options and content, from JSON, a multipart form or a raw body."""

from typing import Any
from urllib.parse import parse_qsl

from python_multipart.multipart import parse_options_header

from schemas.errors import DecodeError, InvalidInputError, UnsupportedFormatError
from schemas.limits import Limits
from schemas.validation import SchemaT, validate_members
from service.codecs.compression import decode_body
from service.codecs.content import Content, Upload
from service.codecs.flat_options import add_flat_members
from service.codecs.json_body import parse_members
from service.codecs.multipart import read_form
from service.messages import JSON, OperationRequest


def parse_request(
    request: OperationRequest, schema: type[SchemaT], limits: Limits, needs_content: bool = True
) -> tuple[SchemaT, Content]:
    """Without `needs_content`, a query or a form of only options is a complete request."""
    media_type, parameters = _parse_content_type(request.content_type)
    body = decode_body(request.read_body(), request.content_encoding, limits)
    flat_pairs = _parse_query_pairs(request.query)
    members: dict[str, Any] = {}
    if not body:
        if needs_content and not _has_table_reference(flat_pairs):
            raise DecodeError(
                "The request has no body. Send JSON, a file, or a form with a 'file'."
            )
        content = Content()
    elif media_type == JSON:
        members = parse_members(body, limits)
        if "index" in members and isinstance(names := members.get("columns"), list):
            # In pandas' split format, a frame without column names has integer labels.
            members["columns"] = [str(name) if type(name) is int else name for name in names]
        content = Content(data=members.pop("data", None), image=members.pop("image", None))
    elif media_type == "multipart/form-data":
        fields, uploads = read_form(body, parameters.get(b"boundary", b""))
        flat_pairs += fields
        if needs_content and not (uploads or _has_table_reference(flat_pairs)):
            raise InvalidInputError(
                "The form has no part named 'file'. Add one: `-F file=@table.csv`."
            )
        content = Content(uploads)
    elif media_type == "application/x-www-form-urlencoded":
        raise UnsupportedFormatError(
            "The body is labelled as a web form, which is what `curl -d` does. Send JSON with "
            "`curl --json`, and a file with `-F file=@table.csv`, or with "
            "`-H 'content-type: text/csv' --data-binary @table.csv` (`-d` strips its line ends)."
        )
    else:
        charset = parameters.get(b"charset", b"").decode("latin-1")
        content = Content([Upload(body, media_type, charset=charset)])
    if flat_pairs:
        add_flat_members(members, flat_pairs, schema)
    return validate_members(schema, members), content


def parse_query(query: str, schema: type[SchemaT]) -> SchemaT:
    """Parse and validate the options in a query string."""
    members: dict[str, Any] = {}
    add_flat_members(members, _parse_query_pairs(query), schema)
    return validate_members(schema, members)


def _parse_query_pairs(query: str) -> list[tuple[str, str]]:
    return parse_qsl(query, keep_blank_values=True) if query else []


def _has_table_reference(flat_pairs: list[tuple[str, str]]) -> bool:
    return any(name in ("dataset", "source") for name, _ in flat_pairs)


def _parse_content_type(header: str) -> tuple[str, dict[bytes, bytes]]:
    if header == JSON:
        return JSON, {}
    media_type, parameters = parse_options_header(header)
    return media_type.decode("latin-1").lower(), parameters
