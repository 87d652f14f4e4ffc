"""Colour quantization: palette selection, palettes stored as models, and pixel remapping.

The submodules load numba, so callers import them lazily.
"""


def warm_up() -> None:
    """Compile every kernel."""
    import numpy as np

    from methods.palette.quantize import quantize_pixels

    pixels = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)
    for dither in (False, True):
        quantize_pixels(pixels, 2, dither=dither).compute_psnr(pixels)
