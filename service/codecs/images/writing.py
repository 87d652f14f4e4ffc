"""Encode a quantized image, with EXIF orientation applied and only colour metadata retained."""

import struct

import imagecodecs
import numpy as np
from PIL import Image

from methods.palette.colors import OPAQUE
from methods.palette.quantize import IndexedImage
from schemas.errors import InvalidInputError
from schemas.images import MAX_COLORS
from service.codecs.images.reading import DecodedImage

MAX_WEBP_SIDE_PIXELS = 16_383

_EXIF_TRANSPOSITIONS: dict[object, Image.Transpose] = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def write_webp(result: IndexedImage, source: DecodedImage) -> bytes:
    if max(result.indices.shape) > MAX_WEBP_SIDE_PIXELS:
        raise InvalidInputError(
            f"WebP allows at most {MAX_WEBP_SIDE_PIXELS:,} pixels per side. Request PNG."
        )
    # For lossless WebP, the level is the compression effort.
    return bytes(imagecodecs.webp_encode(_to_rgba(result, source), 25, lossless=True, method=1))


def write_png(result: IndexedImage, source: DecodedImage) -> bytes:
    """Encode `result` as PNG.

    The chunks are assembled here because neither Pillow nor imagecodecs writes an indexed PNG with
    libdeflate.
    """
    palette = result.palette
    if len(palette) > MAX_COLORS:
        return bytes(imagecodecs.png_encode(_to_rgba(result, source)))
    bit_depth = next(bit_depth for bit_depth in (1, 2, 4, 8) if len(palette) <= 2**bit_depth)
    image = _apply_orientation(result, source).convert("P")
    packed = np.frombuffer(
        image.tobytes("raw", "P" if bit_depth == 8 else f"P;{bit_depth}"), np.uint8
    )
    # Each row starts with its filter type: 0 (none), as the standard advises for palettes.
    rows = np.pad(packed.reshape(image.height, -1), ((0, 0), (1, 0)))
    # The lowest compression levels that approach pngquant's file sizes. Small palettes gain more
    # from a higher level.
    level = 7 if len(palette) <= 32 else 6
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", *image.size, bit_depth, 3, 0, 0, 0),
        b"gAMA": _encode_fixed_point([source.gamma] if source.gamma else []),
        b"cHRM": _encode_fixed_point(list(source.chromaticity or [])),
        b"PLTE": palette[:, :3].tobytes(),
        b"tRNS": palette[:, 3].tobytes().rstrip(bytes([OPAQUE])),
        b"IDAT": bytes(imagecodecs.deflate_encode(rows.tobytes(), level)),
    }
    body = [_encode_chunk(chunk_type, data) for chunk_type, data in chunks.items() if data]
    return b"".join([b"\x89PNG\r\n\x1a\n", *body, _encode_chunk(b"IEND", b"")])


def _apply_orientation(result: IndexedImage, source: DecodedImage) -> Image.Image:
    image, transposition = (
        Image.fromarray(result.indices),
        _EXIF_TRANSPOSITIONS.get(source.orientation),
    )
    return image if transposition is None else image.transpose(transposition)


def _to_rgba(result: IndexedImage, source: DecodedImage) -> np.ndarray:
    return result.palette.take(np.asarray(_apply_orientation(result, source)), axis=0)


def _encode_fixed_point(values: list[float]) -> bytes:
    return b"".join(struct.pack(">I", round(value * 100_000)) for value in values)


def _encode_chunk(chunk_type: bytes, data: bytes) -> bytes:
    checksum = imagecodecs.deflate_crc32(data, imagecodecs.deflate_crc32(chunk_type))
    return b"".join([struct.pack(">I", len(data)), chunk_type, data, struct.pack(">I", checksum)])
