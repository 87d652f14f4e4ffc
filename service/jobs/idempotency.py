"""Bind an Idempotency-Key to its client and to the request's content."""

import hashlib
import io
from pathlib import Path

from python_multipart.multipart import parse_options_header

from schemas.errors import InvalidInputError
from service.messages import OperationRequest

MAX_KEY_LENGTH = 255
CHUNK_BYTES = 2**20


def hash_key(client_digest: str, key: str) -> str:
    if not 0 < len(key) <= MAX_KEY_LENGTH:
        raise InvalidInputError(
            f"Idempotency-Key must have 1 to {MAX_KEY_LENGTH} characters, "
            f"got {len(key)}. Use a UUID."
        )
    return "key:" + hashlib.sha256(f"{client_digest} {key}".encode()).hexdigest()


def compute_fingerprint(request: OperationRequest) -> str:
    """Hash the request's content, excluding the multipart boundary, which differs per retry."""
    media_type, parameters = parse_options_header(request.content_type)
    boundary = parameters.pop(b"boundary", b"")
    metadata = (media_type, sorted(parameters.items()), request.content_encoding, request.query)
    digest, tail = hashlib.sha256(repr((*metadata, *request.path_params.values())).encode()), b""
    body = request.body
    with body.open("rb") if isinstance(body, Path) else io.BytesIO(body) as file:
        while chunk := file.read(CHUNK_BYTES):
            if boundary:
                # Carry over the tail, because a boundary may span two chunks.
                stripped = (tail + chunk).replace(boundary, b"")
                chunk, tail = stripped[: -len(boundary)], stripped[-len(boundary) :]
            digest.update(chunk)
    digest.update(tail)
    return digest.hexdigest()
