"""Parse multipart/form-data bodies."""

from dataclasses import dataclass, field

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from schemas.errors import DecodeError, InvalidInputError, LimitExceededError, quote_text
from service.codecs.content import Upload
from service.messages import Buffer

# Far more than a directory of images needs. Even an empty part allocates Python objects.
MAX_PARTS = 10_000
# Enough for tens of thousands of column names. A larger part is treated as a file.
MAX_FIELD_BYTES = 2**20


@dataclass
class _Part:
    headers: list[list[bytes]] = field(default_factory=list)
    data: bytearray = field(default_factory=bytearray)

    def parse_header(self, name: bytes) -> tuple[bytes, dict[bytes, bytes]]:
        values = {key.lower(): value for key, value in self.headers}
        return parse_options_header(values.get(name))


def read_form(body: Buffer, boundary: bytes) -> tuple[list[tuple[str, str]], list[Upload]]:
    fields, uploads = [], []
    for part in _split_parts(memoryview(body), boundary):
        _, disposition = part.parse_header(b"content-disposition")
        name = disposition.get(b"name", b"").decode(errors="replace")
        if name == "file":
            media_type, parameters = part.parse_header(b"content-type")
            filename = disposition.get(b"filename", b"").decode(errors="replace")
            charset = parameters.get(b"charset", b"").decode("latin-1")
            uploads.append(
                Upload(part.data, media_type.decode("latin-1").lower(), filename, charset)
            )
        elif b"filename" in disposition or len(part.data) > MAX_FIELD_BYTES:
            raise InvalidInputError(
                f"The form's file is named {quote_text(name)}. Name that part 'file'."
            )
        else:
            fields.append((name, part.data.decode(errors="replace")))
    return fields, uploads


def _split_parts(body: memoryview, boundary: bytes) -> list[_Part]:
    parts: list[_Part] = []
    end_events: list[bool] = []

    def begin_part() -> None:
        if len(parts) == MAX_PARTS:
            raise LimitExceededError(f"The form has more than {MAX_PARTS:,} parts.")
        parts.append(_Part())

    def add_to_header(item_index: int, fragment: bytes) -> None:
        parts[-1].headers[-1][item_index] += fragment

    try:
        parser = MultipartParser(
            boundary,
            {
                "on_part_begin": begin_part,
                "on_header_begin": lambda: parts[-1].headers.append([b"", b""]),
                "on_header_field": lambda data, start, end: add_to_header(0, data[start:end]),
                "on_header_value": lambda data, start, end: add_to_header(1, data[start:end]),
                "on_part_data": lambda data, start, end: parts[-1].data.extend(data[start:end]),
                "on_end": lambda: end_events.append(True),
            },
        )
        for start in range(0, len(body), 2**20):
            parser.write(bytes(body[start : start + 2**20]))
    except FormParserError:
        end_events.clear()
    if not end_events:
        raise DecodeError("The multipart form is malformed or truncated. Send it again.")
    return parts
