"""The colour histogram of an image."""

from dataclasses import dataclass

import numpy as np

from methods.numerics.arrays import Integers, Matrix
from methods.palette import kernels
from methods.palette.colors import Colors, Pixels

MAX_EXACT_COLORS = 2**13
"""Each k-means iteration visits every colour, so larger sets of colours are binned."""
MIN_SAMPLE_PIXELS = 2**17
"""A larger sample includes rarer colours, and takes longer."""
MIN_BINS_PER_COLOR = 8
"""More bins per palette entry position it more precisely, and slow each iteration."""
# Prime strides avoid aliasing with the image width or with a periodic pattern.
_STRIDES = (1, 3, 7, 13, 29, 59)


@dataclass
class Histogram:
    bin_means: Matrix
    """The mean RGBA of each bin, of shape (n_bins, 4)."""
    counts: Integers
    distinct_colors: Colors
    """Distinct colours of the image: all of them, or more than a palette can hold."""

    @classmethod
    def from_pixels(cls, pixels: Pixels, n_colors: int) -> "Histogram":
        """Build an exact histogram, or a binned sample if the image has many colours.

        The bin width is chosen to suit `n_colors`.
        """
        means, counts = _compute_bins(pixels, 1, 0, MAX_EXACT_COLORS)
        distinct_colors = means.astype(np.uint8)
        if len(distinct_colors) < MAX_EXACT_COLORS:
            return cls(means, counts, distinct_colors)
        stride = max(
            stride
            for stride in _STRIDES
            if stride == 1 or stride * MIN_SAMPLE_PIXELS <= len(pixels)
        )
        for dropped_bits in range(3 if n_colors <= 64 else 2, -1, -1):
            means, counts = _compute_bins(pixels, stride, dropped_bits, len(pixels) // stride + 1)
            if (
                len(means) > MAX_EXACT_COLORS
                or _compute_perplexity(counts) >= MIN_BINS_PER_COLOR * n_colors
            ):
                break
        if pixels.shape[1] == 4:
            # Even one transparent or opaque pixel needs an entry, and the sample may omit it.
            extremes = pixels[[pixels[:, 3].argmin(), pixels[:, 3].argmax()]]
            means, counts = np.vstack([means, extremes]), np.append(counts, [1, 1])
        return cls(means, counts, distinct_colors)


def _compute_perplexity(counts: Integers) -> float:
    """Return the effective number of bins, which is low for a sepia print or a large sky."""
    probabilities = counts / counts.sum()
    return float(np.exp(-probabilities @ np.log(probabilities)))


def _compute_bins(
    pixels: Pixels, stride: int, dropped_bits: int, max_bins: int
) -> tuple[Matrix, Integers]:
    """Return the mean RGBA and pixel count of each bin, ignoring the low `dropped_bits`."""
    channel_mask = 255 >> dropped_bits << dropped_bits
    max_bins = min(max_bins, len(pixels), (256 >> dropped_bits) ** pixels.shape[1] * 2)
    slots = np.zeros(2 << (max_bins - 1).bit_length(), np.int32)
    bins = np.zeros((max_bins, 6), np.int64)
    bins = bins[
        : kernels.accumulate_histogram(pixels, stride, channel_mask * 0x01010101, slots, bins)
    ]
    return bins[:, :4] / bins[:, 4:5], bins[:, 4]
