"""Conversion to sRGB, using the embedded ICC profile."""

from contextlib import suppress
from functools import lru_cache

import imagecodecs
import numpy as np
from PIL import Image

from methods.numerics.arrays import iter_chunks
from methods.numerics.compiled import map_in_threads
from methods.palette.colors import Pixels

_SRGB = imagecodecs.cms_profile("srgb")
_LEVELS = np.arange(256, dtype=np.uint8)
_PIXELS_PER_TASK = 2**20
_MAX_CACHED_PROFILE_BYTES = 2**17


def to_srgb(samples: Pixels, is_cmyk: bool, profile: object) -> Pixels:
    """Convert `samples` to sRGB, preserving alpha.

    As in browsers, a `profile` that is corrupt or for another colour space is ignored.
    """
    n_channels = samples.shape[2]
    n_color_channels = 4 if is_cmyk else 3 if n_channels >= 3 else 1
    if isinstance(profile, bytes):
        with suppress(imagecodecs.CmsError):
            if n_color_channels == 1:
                greys = _apply_profile(_LEVELS[None], profile, "gray")[0]
                return np.dstack([greys[samples[..., 0]], samples[..., 1:]])
            if is_cmyk:
                return _apply_profile_in_strips(samples, profile, "cmyk")
            if len(profile) > _MAX_CACHED_PROFILE_BYTES or not _is_srgb(profile):
                return _apply_profile_in_strips(
                    samples, profile, "rgba" if n_channels == 4 else "rgb"
                )
    if is_cmyk:
        size = samples.shape[1::-1]
        return np.asarray(Image.frombytes("CMYK", size, samples.tobytes()).convert("RGB"))
    return samples if n_color_channels == 3 else np.dstack([samples[..., 0]] * 2 + [samples])


@lru_cache(maxsize=32)
def _is_srgb(profile: bytes) -> bool:
    """Return whether `profile` is equivalent to sRGB, to within one level.

    sRGB profiles have many names, and applying one would only add rounding error.
    """
    probe = np.stack(np.meshgrid(*[_LEVELS[::17]] * 3), axis=-1).reshape(1, -1, 3)
    return bool(np.abs(_apply_profile(probe, profile, "rgb").astype(int) - probe).max() <= 1)


def _apply_profile_in_strips(samples: Pixels, profile: bytes, color_space: str) -> Pixels:
    strips = iter_chunks(len(samples), samples.shape[1], _PIXELS_PER_TASK)
    return np.vstack(
        map_in_threads(lambda rows: _apply_profile(samples[rows], profile, color_space), strips)
    )


def _apply_profile(samples: Pixels, profile: bytes, color_space: str) -> Pixels:
    return imagecodecs.cms_transform(
        samples,
        profile,
        _SRGB,
        colorspace=color_space,
        outcolorspace="rgba" if color_space == "rgba" else "rgb",
        flags=imagecodecs.CMS.FLAGS.COPY_ALPHA if color_space == "rgba" else 0,
    )
