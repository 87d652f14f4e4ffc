"""Colour quantization of an image, with a computed or a supplied palette."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from methods.numerics.arrays import Mask, Vector, iter_chunks
from methods.numerics.compiled import map_in_threads
from methods.palette import kernels
from methods.palette.clustering import select_palette
from methods.palette.colors import (
    OPAQUE,
    TRANSPARENT,
    Colors,
    Indices,
    Pixels,
    exclude_colors,
    pack_colors,
    to_points,
    unpack_colors,
)
from methods.palette.histogram import Histogram
from schemas.errors import InvalidInputError
from schemas.images import MAX_COLORS

_PIXELS_PER_TASK = 2**19
"""Smaller tasks balance the load better, but each starts with an empty lookup cache."""


@dataclass
class IndexedImage:
    palette: Colors
    indices: NDArray[np.uint8 | np.uint16]
    """Shape (height, width). The dtype is uint16 only for a palette of more than 256 entries."""

    def compute_fractions(self) -> Vector:
        """Return the fraction of pixels assigned to each palette entry."""
        flat_indices, n_colors = self.indices.ravel(), len(self.palette)
        counts = [
            np.bincount(flat_indices[chunk], minlength=n_colors)
            for chunk in iter_chunks(len(flat_indices), 1)
        ]
        return np.sum(counts, axis=0) / len(flat_indices)

    def sort_by_frequency(self) -> "IndexedImage":
        """Return a copy whose palette is sorted by descending pixel count."""
        order = np.argsort(-self.compute_fractions(), kind="stable")
        new_indices = np.argsort(order).astype(self.indices.dtype)
        return IndexedImage(self.palette[order], new_indices[self.indices])

    def compute_psnr(self, pixels: Pixels) -> float | None:
        """Return 10 log10(255² / mean squared error per channel), or None if the error is 0."""
        indices = self.indices.ravel().astype(np.uint16)
        error = kernels.compute_squared_error(
            _flatten_pixels(pixels), to_points(self.palette), indices
        )
        # The smallest nonzero error is 255⁻²: one level of a pixel with alpha 1. Anything smaller
        # is floating-point rounding.
        return float(10 * np.log10(255**2 * 3 * len(indices) / error)) if error > 1e-6 else None


def quantize_pixels(
    pixels: Pixels, n_colors: int, pinned: Colors = TRANSPARENT[:0], dither: bool = False
) -> IndexedImage:
    """Quantize `pixels` to `n_colors` colours, including `pinned`.

    The image is unchanged if its distinct colours and `pinned` fit in the palette.
    """
    histogram = Histogram.from_pixels(_flatten_pixels(pixels), n_colors)
    palette = np.vstack([pinned, exclude_colors(histogram.distinct_colors, pinned)])
    if len(palette) <= n_colors:
        return IndexedImage(palette, _find_nearest_entries(pixels, palette)[0])
    fixed = pinned if histogram.bin_means[:, 3].all() else np.vstack([TRANSPARENT, pinned])
    if len(fixed) > n_colors:
        raise InvalidInputError(
            f"Transparent pixels need one of the {n_colors} colours, and all are pinned. "
            "Pin fewer, or raise 'n_colors'."
        )
    palette = select_palette(histogram, n_colors, fixed)
    while True:
        indices, is_used = _find_nearest_entries(pixels, palette)
        is_used[: len(fixed)] = True
        if is_used.sum() == n_colors:
            return IndexedImage(palette, _dither(pixels, palette) if dither else indices)
        # Replace unused entries with colours of the image. Each matches a pixel exactly and stays
        # in use, so the loop terminates.
        palette = palette[is_used]
        candidates = _sort_by_error(exclude_colors(histogram.distinct_colors, palette), palette)
        palette = np.vstack([palette, candidates])[:n_colors]


def apply_palette(pixels: Pixels, palette: Colors, dither: bool = False) -> IndexedImage:
    """Map `pixels` to the opaque colours of `palette`, preserving each pixel's alpha."""
    rgb = np.ascontiguousarray(pixels[..., :3])
    indices = _dither(rgb, palette) if dither else _find_nearest_entries(rgb, palette)[0]
    if pixels.shape[2] == 3:
        return IndexedImage(palette, indices)
    return _add_alpha_entries(palette, indices, pixels[..., 3])


def _add_alpha_entries(palette: Colors, indices: Indices, alpha: Indices) -> IndexedImage:
    """Add an entry per (colour, alpha) pair, coarsening alpha to fit `MAX_COLORS`."""
    pairs = indices.astype(np.uint16) << 8 | alpha
    is_present = np.zeros(len(palette) << 8, bool)
    is_present[pairs] = True
    present_pairs = np.flatnonzero(is_present)
    for n_levels in (255, 85, 51, 25, 17, 12, 8, 6, 5, 4, 3, 2, 1):
        pair_colors = palette[present_pairs >> 8]
        pair_colors[:, 3] = np.rint(
            np.rint((present_pairs & 255) * n_levels / OPAQUE) * OPAQUE / n_levels
        )
        pair_colors[pair_colors[:, 3] == 0] = TRANSPARENT
        entries = np.vstack(
            [palette, exclude_colors(unpack_colors(np.unique(pack_colors(pair_colors))), palette)]
        )
        if len(entries) <= MAX_COLORS:
            break
    pair_to_index = np.zeros(len(is_present), np.min_scalar_type(len(entries) - 1))
    pair_to_index[present_pairs] = (
        pack_colors(pair_colors)[:, None] == pack_colors(entries)
    ).argmax(axis=1)
    return IndexedImage(entries, pair_to_index[pairs])


def _flatten_pixels(pixels: Pixels) -> Pixels:
    return pixels.reshape(-1, pixels.shape[2])


def _find_nearest_entries(pixels: Pixels, palette: Colors) -> tuple[Indices, Mask]:
    """Return each pixel's nearest palette index, and the mask of the entries used."""
    flat_pixels, table = _flatten_pixels(pixels), kernels.build_search_table(to_points(palette))
    indices = np.empty(len(flat_pixels), np.uint8)

    def remap_chunk(chunk: slice) -> Mask:
        is_used = np.zeros(len(palette), bool)
        kernels.remap_pixels(
            flat_pixels[chunk], table, pack_colors(palette), indices[chunk], is_used
        )
        return is_used

    is_used = map_in_threads(
        remap_chunk,
        iter_chunks(len(flat_pixels), 1, min(_PIXELS_PER_TASK, len(flat_pixels) // 2 + 2**14)),
    )
    return indices.reshape(pixels.shape[:2]), np.any(is_used, axis=0)


def _dither(pixels: Pixels, palette: Colors) -> Indices:
    centers, indices = to_points(palette), np.empty(pixels.shape[:2], np.uint8)
    table = kernels.build_search_table(centers)
    kernels.diffuse_error(_flatten_pixels(pixels), pixels.shape[1], table, centers, indices.ravel())
    return indices


def _sort_by_error(colors: Colors, palette: Colors) -> Colors:
    """Return `colors` sorted by descending distance from the nearest `palette` entry."""
    nearest = palette[_find_nearest_entries(colors[None], palette)[0][0]]
    errors = ((to_points(colors) - to_points(nearest)) ** 2).sum(axis=1)
    return colors[np.argsort(-errors, kind="stable")]
