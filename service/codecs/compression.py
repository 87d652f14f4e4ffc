"""Gzip decompression, with a limit on the decompressed size."""

import gzip
import io
import zlib

from schemas.errors import DecodeError, UnsupportedFormatError, quote_text
from schemas.limits import Limits
from service.messages import Buffer

GZIP_SIGNATURE = b"\x1f\x8b"
# Tables rarely compress beyond this ratio. Data that does is measured first, then decompressed
# again.
MAX_SINGLE_PASS_RATIO = 20
# Decompress in chunks, so that the limit is checked before much memory is allocated.
CHUNK_BYTES = 2**20


def decode_body(body: Buffer, content_encoding: str, limits: Limits) -> Buffer:
    if not content_encoding:
        return body
    coding = content_encoding.strip().lower()
    if coding in ("gzip", "x-gzip"):
        return gunzip(body, limits)
    if coding != "identity":
        raise UnsupportedFormatError(
            f"Content-Encoding {quote_text(coding)} is not supported. Use gzip or identity."
        )
    return body


def gunzip(data: Buffer, limits: Limits) -> bytearray:
    compressed = bytes(data)
    try:
        expanded, size = _decompress(
            compressed, MAX_SINGLE_PASS_RATIO * len(compressed) + CHUNK_BYTES, limits
        )
        return expanded if len(expanded) == size else _decompress(compressed, size, limits)[0]
    except (OSError, EOFError, zlib.error):
        raise DecodeError(
            "The gzip data is damaged, truncated or not gzip. Send it again."
        ) from None


def check_expanded_size(size: int, limits: Limits) -> None:
    limits.check("max_expanded_bytes", size, "bytes of expanded data")


def _decompress(compressed: bytes, max_bytes: int, limits: Limits) -> tuple[bytearray, int]:
    """Return at most `max_bytes` of decompressed data, and the total decompressed size."""
    expanded, size = bytearray(), 0
    with gzip.GzipFile(fileobj=io.BytesIO(compressed)) as file:
        while chunk := file.read(CHUNK_BYTES):
            size += len(chunk)
            check_expanded_size(size, limits)
            if size <= max_bytes:
                expanded += chunk
            else:
                # The trailer's ISIZE field may understate the size, so counting continues.
                check_expanded_size(int.from_bytes(compressed[-4:], "little"), limits)
    return expanded, size
