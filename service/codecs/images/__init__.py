"""Decode image files to sRGB pixels, and encode quantized images.

The submodules load the image libraries, so callers import them lazily.
"""

import binascii
import re
from typing import Any

from schemas.errors import DecodeError, InvalidInputError
from service.codecs.content import Content, Upload

SIGNATURES = {
    "PNG": rb"\x89PNG",
    "JPEG": rb"\xff\xd8\xff",
    "WEBP": rb"RIFF....WEBP",
    "GIF": rb"GIF8[79]a",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "BMP": rb"BM....\0\0\0\0",
    "AVIF": rb"....ftyp.{0,40}avi[fs]",
}
MEDIA_TYPES = [f"image/{name.lower()}" for name in SIGNATURES]


def detect_image_format(upload: Upload) -> str | None:
    """Detect the image format by signature; filenames and media types are often wrong."""
    header = bytes(upload.data[:64])
    return next(
        (name for name, signature in SIGNATURES.items() if re.match(signature, header, re.S)), None
    )


def has_images(content: Content) -> bool:
    return content.image is not None or any(
        upload.media_type.startswith("image/") or detect_image_format(upload)
        for upload in content.uploads
    )


def get_image_files(content: Content) -> list[Upload]:
    if content.data is not None:
        raise InvalidInputError("'data' is for tables. Send the image alone, as base64 in 'image'.")
    texts = content.image if isinstance(content.image, list) else [content.image]
    files = content.uploads or [_from_base64(text) for text in texts if text is not None]
    if not files:
        raise InvalidInputError(
            "The request has no image. Send it as the body, as the part 'file' of a form "
            "(`-F file=@photo.jpg`), or as base64 in the JSON member 'image'."
        )
    return files


def _from_base64(text: Any) -> Upload:
    if not isinstance(text, str):
        raise InvalidInputError("'image' should be text: the image file in base64.")
    try:
        # Strip a data URL's prefix, and the line breaks that the `base64` command inserts.
        encoded = "".join(text.rpartition(",")[2].split())
        return Upload(binascii.a2b_base64(encoded, strict_mode=True), "")
    except ValueError:
        raise DecodeError("'image' is not valid base64. Send the file's bytes in base64.") from None
