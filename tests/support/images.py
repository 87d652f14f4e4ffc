"""Helpers that encode, decode and compare test images."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

from tests.support.data import EXAMPLES

COFFEE = EXAMPLES / "coffee.jpg"


def encode_image(image, format="PNG", **options):
    file = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file, format, **options)
    return file.getvalue()


def decode_image(data, mode="RGBA"):
    return np.array(Image.open(io.BytesIO(data)).convert(mode))


def build_png(width, height, bit_depth, color_type, rows=(), **chunks):
    """Build a PNG from header fields, unfiltered `rows` of bytes and extra `chunks`."""
    parts = {
        "IHDR": struct.pack(">IIBBBBB", width, height, bit_depth, color_type, 0, 0, 0),
        **chunks,
        "IDAT": zlib.compress(b"".join(b"\0" + bytes(row) for row in rows)),
        "IEND": b"",
    }
    file = b"\x89PNG\r\n\x1a\n"
    for name, data in parts.items():
        payload = name.encode() + data
        file += struct.pack(">I", len(data)) + payload + struct.pack(">I", zlib.crc32(payload))
    return file


def make_noise_image(height, width, channels=3, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8)


def zero_transparent_pixels(rgba):
    """Return `rgba` with the RGB of fully transparent pixels set to 0."""
    return rgba * (rgba[..., 3:] > 0)


def count_colors(pixels):
    return len(Image.fromarray(pixels).getcolors(pixels.size))


def compute_psnr(actual, expected):
    return 10 * np.log10(255**2 / np.mean((actual.astype(float) - expected) ** 2))


def try_quantize(api, data, headers=None, **options):
    return api.post("/quantize-image", files={"file": data}, data=options, headers=headers)


def quantize_image(api, data, **options):
    response = try_quantize(api, data, **options)
    assert response.status_code == 200, response.text
    return response.content
