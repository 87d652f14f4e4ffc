"""Decode image files to 8-bit sRGB pixels."""

import ctypes
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, PngImagePlugin, _imaging

from methods.palette.colors import Pixels
from schemas.errors import (
    DecodeError,
    InvalidInputError,
    LatentiaError,
    LimitExceededError,
    UnsupportedFormatError,
    quote_text,
)
from schemas.limits import Limits
from service.codecs.content import Upload
from service.codecs.images import MEDIA_TYPES, detect_image_format
from service.codecs.images.profiles import to_srgb

# Recoverable defects in an uploaded file do not belong in the operator's log.
logging.getLogger("imagecodecs").setLevel(logging.ERROR)
warnings.filterwarnings("ignore", module=r"PIL\.")
# libtiff writes errors to stderr. Pillow has no option for that, and some builds do not export this
# symbol.
with suppress(AttributeError):
    ctypes.CDLL(_imaging.__file__).TIFFSetErrorHandler(None)
# Image editors write profiles and histories that decompress beyond Pillow's 1 MB limit.
PngImagePlugin.MAX_TEXT_CHUNK = 2**24


@dataclass
class DecodedImage:
    pixels: Pixels
    """Not yet rotated by `orientation`: rotating the palette indices later is cheaper."""
    orientation: object
    """The value of the EXIF tag."""
    gamma: float | None = None
    chromaticity: tuple[float, ...] | None = None
    """With `gamma`, the colour metadata of a PNG that has no ICC profile."""


def read_images(files: list[Upload], limits: Limits) -> list[DecodedImage]:
    """Decode `files`, after checking the total size in their headers against `max_pixels`."""
    # Some decoders allocate memory when the file is opened.
    Image.MAX_IMAGE_PIXELS = limits.max_pixels
    images = [_open_image(file) for file in files]
    n_pixels = sum(image.width * image.height for image in images)
    limits.check("max_pixels", n_pixels, "pixels", "Send a smaller image")
    return [_decode_image(image, file) for image, file in zip(images, files, strict=True)]


def _describe_file(file: Upload) -> str:
    return f"The file {quote_text(file.filename)}" if file.filename else "The file"


@contextmanager
def _translate_decoder_errors(file: Upload) -> Iterator[None]:
    """Translate decoder exceptions, which may be of any class, to errors that name `file`."""
    try:
        yield
    except (LatentiaError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise LimitExceededError(
            f"{_describe_file(file)} has more pixels than the limit of {Image.MAX_IMAGE_PIXELS:,} "
            "(max_pixels). Send a smaller image, or raise LATENTIA_MAX_PIXELS."
        ) from None
    except Exception:
        raise DecodeError(
            f"{_describe_file(file)} cannot be read as {detect_image_format(file)}: it is "
            "damaged, truncated or an unsupported variant. Save it again."
        ) from None


def _open_image(file: Upload) -> Image.Image:
    format_name = detect_image_format(file)
    if format_name is None:
        error_class = DecodeError if file.media_type in MEDIA_TYPES else UnsupportedFormatError
        raise error_class(
            f"{_describe_file(file)} is not a PNG, JPEG, WebP, GIF, TIFF, BMP or AVIF image. "
            "Convert it to one of these."
        )
    with _translate_decoder_errors(file):
        return Image.open(io.BytesIO(file.data), formats=[format_name])


def _decode_image(image: Image.Image, file: Upload) -> DecodedImage:
    with _translate_decoder_errors(file):
        # A camera's JPEG (MPO) may carry a preview or a depth map as further frames.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            problem = "has several pages" if image.format == "TIFF" else "is an animation"
            raise InvalidInputError(
                f"{_describe_file(file)} {problem}. Send one frame as a still image."
            )
        samples = _read_samples(image, file)
    if samples.dtype.itemsize == 2:
        samples = np.rint(np.arange(2**16) / 257).astype(np.uint8)[samples]
    profile = image.info.get("icc_profile")
    pixels = to_srgb(np.atleast_3d(samples), image.mode == "CMYK", profile)
    decoded = DecodedImage(np.require(pixels, requirements=["C", "W"]), _read_orientation(image))
    if image.format == "PNG" and not profile and "srgb" not in image.info:
        decoded.gamma = image.info.get("gamma")
        decoded.chromaticity = image.info.get("chromaticity")
    return decoded


def _read_samples(image: Image.Image, file: Upload) -> np.ndarray:
    """Return 8- or 16-bit samples: grey or RGB with optional alpha, or CMYK.

    imagecodecs decodes directly into an array, whereas Pillow makes three copies.
    """
    if image.format == "PNG":  # Pillow also misreads the transparency of grey and 16-bit files.
        return imagecodecs.png_decode(bytes(file.data))
    # imagecodecs pads a truncated JPEG with grey, so require the end-of-image marker.
    if image.format in ("JPEG", "MPO") and image.mode == "RGB" and file.data[-2:] == b"\xff\xd9":
        return imagecodecs.jpeg8_decode(bytes(file.data), outcolorspace="RGB")
    if image.mode in ("I", "F"):
        raise InvalidInputError(
            f"{_describe_file(file)} has signed, 32-bit or floating-point samples, which have "
            "no defined white level. Save it with 8 or 16 bits per channel."
        )
    image.load()
    if image.mode in ("RGB", "RGBA", "CMYK", "L", "LA") and "transparency" not in image.info:
        return np.asarray(image)
    if image.mode.startswith("I;16"):
        return np.asarray(image)
    return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))


def _read_orientation(image: Image.Image) -> object:
    try:
        # The PNG subclass's override would decode the pixels again.
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except Exception:  # Ignore corrupt EXIF data, as image viewers do.
        return None
