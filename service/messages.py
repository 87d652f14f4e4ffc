"""Request and response types, independent of the web framework so that any process can use them."""

import mmap
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import orjson
from pydantic import BaseModel

JSON = "application/json"
HTML = "text/html"

Buffer = bytes | bytearray | memoryview


@dataclass(slots=True)
class OperationRequest:
    body: bytes | Path
    """A large body is spooled to a file."""
    content_type: str = ""
    content_encoding: str = ""
    accept: str = ""
    query: str = ""
    """The raw, percent-encoded query string."""
    path_params: dict[str, str] = field(default_factory=dict)
    inference_header_length: str = ""
    """In the Open Inference Protocol, the length of the JSON that precedes the binary tensors."""
    applies_only: bool = False
    """Whether the request was authenticated with an apply-only key."""

    def read_body(self) -> Buffer:
        if isinstance(self.body, bytes):
            return self.body
        if self.body.stat().st_size == 0:
            return b""  # An empty file cannot be mapped.
        with self.body.open("rb") as file:
            # Copy-on-write, so that an array can use the mapped pages without a copy.
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))


class PredictionCounts(NamedTuple):
    """Row counts of one prediction, for the request log and the metrics."""

    model_id: str
    name: str | None
    scored: int
    flagged: int
    not_scored: int


@dataclass(slots=True)
class OperationResponse:
    body: bytes
    media_type: str = JSON
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    file: Path | None = None
    """A temporary file with a large body, which replaces `body`. The consumer deletes it."""
    chunks: Iterator[bytes] | None = None
    """The rest of a body of any size. Only a `DOWNLOAD_WORKER` operation may set it."""
    prediction_counts: PredictionCounts | None = None

    @classmethod
    def from_schema(cls, schema: BaseModel, status: int = 200) -> "OperationResponse":
        return cls(orjson.dumps(schema.model_dump(mode="json")), status=status)
