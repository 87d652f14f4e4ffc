"""The request and response of `/quantize-image`."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from schemas.base import Schema

DEFAULT_COLORS = 16
MAX_COLORS = 256

ImageFormat = Literal["png", "webp"]


def _validate_color(code: str) -> str:
    if not re.fullmatch(r"#?[0-9a-fA-F]{6}", code):
        raise ValueError("should be colours like '#ff8800' (in a URL, omit the '#')")
    return code


class QuantizeOptions(Schema):
    n_colors: int = Field(default=DEFAULT_COLORS, ge=2, le=MAX_COLORS)
    """Number of colours in the palette that is fitted to the image."""
    model_id: str | None = Field(default=None, max_length=128)
    """The id or name of a k-means model whose cluster centres are the palette. Use it instead of
    `n_colors`."""
    pinned_colors: list[Annotated[str, AfterValidator(_validate_color)]] = Field(
        default_factory=list, max_length=MAX_COLORS
    )
    """Colours like `#ff8800` that the palette must contain. They count towards `n_colors`."""
    dither: bool = False
    """Apply Floyd-Steinberg dithering, which gives smoother gradients and a larger file."""
    format: ImageFormat | None = None
    """Default `png`, unless `Accept` prefers `image/webp`. WebP is lossless."""
    return_image: bool = True
    """If false, return only `palette`, `shares` and `psnr`, as JSON."""

    @model_validator(mode="after")
    def _validate_palette_source(self) -> Self:
        if self.model_id is not None and self.model_fields_set & {"n_colors", "pinned_colors"}:
            raise ValueError(
                "A stored palette cannot be changed. Set either 'model_id', or 'n_colors' and "
                "'pinned_colors'."
            )
        if len(self.pinned_colors) > self.n_colors:
            raise ValueError(
                f"{len(self.pinned_colors)} colours are pinned, but 'n_colors' is "
                f"{self.n_colors}. Pin fewer, or raise 'n_colors'."
            )
        return self


class QuantizedImage(Schema):
    image: str | None = None
    """The image file, base64-encoded. Absent if `return_image` is false."""
    palette: list[str]
    """Colours as `#rrggbb`, or `#rrggbbaa` if not opaque. The most frequent is first; with
    `model_id`, they are in the model's cluster order."""
    shares: list[float]
    """The fraction of pixels that has each palette colour."""
    psnr: float | None
    """Peak signal-to-noise ratio in dB. Null if no pixel changed."""
