"""Compiled per-pixel kernels for colour quantization.

They share a file because numba's cache is not invalidated by a change to a kernel in another file.
In this module, `pixels` has shape (n_pixels, 3 or 4).
"""

import numpy as np
from numpy.typing import NDArray

from methods.numerics.arrays import Integers, Mask, Matrix
from methods.numerics.compiled import compile_kernel
from methods.palette.colors import ALPHA_WEIGHT, GREY, OPAQUE, Indices, Pixels

SearchTable = NDArray[np.float32]
PackedColors = NDArray[np.uint32]
Point = tuple[float, float, float, float]

# A score has 32 bits: a squared distance in units of 1/8, then the palette index in the low bits.
_INDEX_RANGE = 512
_SCORE_SCALE = 8 * _INDEX_RANGE
_TRANSPARENCY_PENALTY = 2**18
"""Penalty above the maximum squared distance between opaque colours, 3 × 255²."""
_SIMD_LANES = 8
"""Number of float32 values in a 256-bit SIMD register."""
_CACHE_BITS = 15
"""Gives a 256 KB lookup cache. A larger one has more hits, but exceeds the CPU cache."""


def build_search_table(centers: Matrix) -> SearchTable:
    """Return the terms of |c|² - 2 x·c, of shape (6, n_padded_centers).

    Rows 0-3 are -2c, row 4 is |c|², and row 5 is |c|² with a penalty on non-opaque centres, for use
    with opaque pixels.
    """
    # Repeat the last centre to fill a SIMD register.
    padding = -len(centers) % _SIMD_LANES
    centers = centers.take(np.arange(len(centers) + padding), axis=0, mode="clip")
    squared_norms = np.einsum("ij,ij->i", centers, centers)
    terms = [
        *(-2 * centers.T),
        squared_norms,
        squared_norms + _TRANSPARENCY_PENALTY * (centers[:, 3] > 0),
    ]
    return (_SCORE_SCALE * np.array(terms)).astype(np.float32)


@compile_kernel
def _find_nearest(table: SearchTable, point: Point, is_opaque: bool) -> int:
    """Return the index of the centre nearest to `point`, the lowest index on a tie.

    The result is exact for opaque colours. The exhaustive loop is branch-free, so it is vectorized.
    It is inlined in the per-pixel loops, such as dithering, which cannot call the batched
    `NearestCenterSearch`.
    """
    x, y = np.float32(point[0]), np.float32(point[1])
    z, t = np.float32(point[2]), np.float32(point[3])
    norm_row = 5 if is_opaque else 4
    min_score = np.int32(2**31 - 1)
    for j in range(table.shape[1]):
        score = table[norm_row, j] + x * table[0, j] + y * table[1, j]
        score += z * table[2, j] + t * table[3, j]
        min_score = min(min_score, np.int32(np.int32(score) & -_INDEX_RANGE | j))
    return int(min_score & (_INDEX_RANGE - 1))


@compile_kernel
def _pack_pixel(pixels: Pixels, i: int) -> int:
    """Return pixel `i` packed as by `pack_colors`, or 0 if it is fully transparent."""
    index = np.uint64(i)  # Unsigned, so that no test for a negative index is compiled.
    alpha = np.int64(pixels[index, 3]) if pixels.shape[1] == 4 else OPAQUE
    rgb = (
        np.int64(pixels[index, 0])
        | np.int64(pixels[index, 1]) << 8
        | np.int64(pixels[index, 2]) << 16
    )
    return rgb | alpha << 24 if alpha else 0  # type: ignore[return-value]


@compile_kernel
def _to_point(packed: int) -> Point:
    """Apply `to_points` to one packed colour."""
    opacity = (packed >> 24) / OPAQUE
    return (
        ((packed & 255) - GREY) * opacity,
        ((packed >> 8 & 255) - GREY) * opacity,
        ((packed >> 16 & 255) - GREY) * opacity,
        (OPAQUE - (packed >> 24)) * ALPHA_WEIGHT,
    )


@compile_kernel
def _compute_hash(packed: int, n_bits: int) -> int:
    """Return Knuth's multiplicative hash of `packed`, with `n_bits` bits."""
    return (packed * 0x61C88647 & 0xFFFFFFFF) >> (32 - n_bits)


@compile_kernel
def accumulate_histogram(
    pixels: Pixels, stride: int, mask: int, slots: NDArray[np.int32], bins: Integers
) -> int:
    """Accumulate every `stride`-th pixel into `bins`, grouping colours equal under `mask`.

    Each row of `bins` has the sums of R, G, B and A, the pixel count, and the key. `slots` is a
    zeroed hash table whose length is a power of two. Return the number of bins used; stop early
    when all are used.
    """
    n_bits, n_used, i = int(np.log2(len(slots)) + 0.5), 0, 0
    while i < len(pixels) and n_used < len(bins):
        packed, run_length = _pack_pixel(pixels, i), 1
        i += stride
        while i < len(pixels) and _pack_pixel(pixels, i) == packed:
            i, run_length = i + stride, run_length + 1
        # Transparent, opaque and translucent pixels never share a bin.
        key = (
            packed & mask | OPAQUE << 24
            if packed >> 24 == OPAQUE
            else packed & mask
            if packed
            else -1
        )
        slot = _compute_hash(key, n_bits)
        while slots[slot] and bins[slots[slot] - 1, 5] != key:
            slot = (slot + 1) & (len(slots) - 1)
        if not slots[slot]:
            bins[n_used, 5] = key
            n_used += 1
            slots[slot] = n_used
        bin_index = slots[slot] - 1
        for channel in range(4):
            bins[bin_index, channel] += run_length * (packed >> 8 * channel & 255)
        bins[bin_index, 4] += run_length
    return n_used


@compile_kernel
def add_moments(points: Matrix, table: SearchTable, moments: Matrix, n_rows: int) -> None:
    """Add w v v' to `moments[j]`, where v = (1, point) and j is the point's nearest centre.

    The last column of `points` is w. Only the first `n_rows` rows of each 5 x 5 matrix are
    accumulated.
    """
    for i in range(len(points)):
        point = (points[i, 0], points[i, 1], points[i, 2], points[i, 3])
        j = _find_nearest(table, point, point[3] == 0)
        for row in range(n_rows):
            weight = points[i, 4] * (points[i, row - 1] if row else 1.0)
            moments[j, row, 0] += weight
            for axis in range(4):
                moments[j, row, axis + 1] += weight * points[i, axis]


@compile_kernel
def remap_pixels(
    pixels: Pixels,
    table: SearchTable,
    packed_palette: PackedColors,
    indices: Indices,
    is_used: Mask,
) -> None:
    """Write each pixel's nearest palette index to `indices`, and mark it in `is_used`.

    Recent colours are cached, so most pixels need no search.
    """
    cache = np.full(1 << _CACHE_BITS, -1, np.int64)
    for i in range(len(pixels)):
        packed = _pack_pixel(pixels, i)
        slot = np.uint64(_compute_hash(packed, _CACHE_BITS))
        cached = cache[slot]
        if cached >> 8 != packed:
            is_opaque = packed >> 24 == OPAQUE
            palette_index = _find_nearest(table, _to_point(packed), is_opaque)
            if not is_opaque:
                # Low-alpha colours differ by less than a score's resolution, so prefer an exact
                # match.
                for j in range(len(packed_palette)):
                    palette_index = j if packed_palette[j] == packed else palette_index
            cached = cache[slot] = packed << 8 | palette_index
            is_used[palette_index] = True
        indices[i] = cached & 255


@compile_kernel
def diffuse_error(
    pixels: Pixels, width: int, table: SearchTable, centers: Matrix, indices: Indices
) -> None:
    """Fill `indices` by Floyd-Steinberg (1976) error diffusion, in serpentine order."""
    errors = np.zeros((2, width + 2, 4))
    target = np.zeros(4)
    for y in range(len(pixels) // width):
        current_row, next_row, direction = y % 2, 1 - y % 2, 1 - 2 * (y % 2)
        for offset in range(width):
            x = width - offset if y % 2 else offset + 1
            packed = _pack_pixel(pixels, y * width + x - 1)
            point, is_opaque = _to_point(packed), packed >> 24 == OPAQUE
            for axis in range(4):
                # Clamp to the gamut: error that no colour can offset would accumulate and smear.
                limit = GREY if axis < 3 else OPAQUE * ALPHA_WEIGHT
                diffused_error = (
                    errors[current_row, x, axis] if packed and (axis < 3 or not is_opaque) else 0.0
                )
                target[axis] = min(max(point[axis] + diffused_error, -limit), limit)
                errors[current_row, x, axis] = 0.0
            palette_index = _find_nearest(
                table, (target[0], target[1], target[2], target[3]), is_opaque
            )
            indices[y * width + x - 1] = palette_index
            for axis in range(4):
                error = (target[axis] - centers[palette_index, axis]) / 16
                errors[current_row, x + direction, axis] += 7 * error
                errors[next_row, x - direction, axis] += 3 * error
                errors[next_row, x, axis] += 5 * error
                errors[next_row, x + direction, axis] += error


@compile_kernel
def compute_squared_error(pixels: Pixels, centers: Matrix, indices: NDArray[np.uint16]) -> float:
    """Return the sum of squared distances from the pixels to their assigned `centers`."""
    total = 0.0
    for i in range(len(pixels)):
        point = _to_point(_pack_pixel(pixels, i))
        for axis in range(4):
            total += (point[axis] - centers[indices[i], axis]) ** 2
    return total
