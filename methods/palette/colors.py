"""Colour conversions, and the 4-D space in which colour distances are measured.

A colour's point is its RGB composited over mid-grey, plus a coordinate for transparency. The
squared distance between two points is then the mean of the squared RGB errors over black and over
white. For opaque colours it equals the squared Euclidean distance in RGB.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from methods.numerics.arrays import Matrix

Pixels = NDArray[np.uint8]
"""sRGB or sRGB with straight alpha, on the last axis. C-ordered and writable."""
Colors = NDArray[np.uint8]
"""RGBA, of shape (n_colors, 4). The fully transparent colour is all zeros."""
Indices = NDArray[np.uint8]
"""The palette index of each pixel."""

OPAQUE = 255
GREY = 127.5
ALPHA_WEIGHT = 3**0.5 / 2
"""Over black or white, each of 3 channels differs from grey by half the change in alpha."""
TRANSPARENT = np.zeros((1, 4), np.uint8)


def to_points(colors: Colors | Matrix) -> Matrix:
    """Convert RGBA `colors` to points in the distance space, of shape (n_colors, 4)."""
    alpha = colors[:, 3:].astype(float)
    return np.hstack([(colors[:, :3] - GREY) * (alpha / OPAQUE), (OPAQUE - alpha) * ALPHA_WEIGHT])


def to_colors(points: Matrix) -> Colors:
    """Convert `points` to the nearest RGBA colours with an alpha of at least 1."""
    alpha = np.rint(OPAQUE - points[:, 3:] / ALPHA_WEIGHT).clip(1, OPAQUE)
    rgb = np.rint(points[:, :3] * (OPAQUE / alpha) + GREY).clip(0, 255)
    return np.hstack([rgb, alpha]).astype(np.uint8)


def add_alpha(pixels: Pixels) -> Pixels:
    if pixels.shape[-1] == 4:
        return pixels
    return np.concatenate([pixels, np.full_like(pixels[..., :1], OPAQUE)], axis=-1)


def pack_colors(colors: Colors) -> NDArray[np.uint32]:
    """Pack each RGBA colour into a uint32, with red in the lowest byte."""
    return np.ascontiguousarray(colors).view("<u4")[..., 0]


def unpack_colors(packed: NDArray[np.uint32]) -> Colors:
    return packed.view(np.uint8).reshape(-1, 4)


def exclude_colors(colors: Colors, excluded: Colors) -> Colors:
    return colors[~np.isin(pack_colors(colors), pack_colors(excluded))]


def from_hex(codes: Sequence[str]) -> Colors:
    """Parse `#rrggbb` codes into opaque colours, in order and without duplicates."""
    distinct = dict.fromkeys(bytes.fromhex(code.removeprefix("#") + "ff") for code in codes)
    return np.frombuffer(bytearray().join(distinct), np.uint8).reshape(-1, 4)


def to_hex(colors: Colors) -> list[str]:
    """Format each colour as `#rrggbb`, or as `#rrggbbaa` if it is not opaque."""
    return ["#" + color.tobytes().hex().removesuffix("ff") for color in colors]
