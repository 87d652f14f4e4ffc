"""Transcoding of text files to UTF-8."""

from collections.abc import Iterator
from contextlib import contextmanager

from charset_normalizer.constant import IANA_SUPPORTED
from charset_normalizer.utils import iana_name, identify_sig_or_bom

from schemas.errors import DecodeError, quote_text
from schemas.tables import TableOptions
from service.codecs.content import Upload
from service.messages import Buffer

BYTE_ORDER_MARK = "\ufeff"
ENCODING_REMEDY = (
    "Set 'encoding' to its encoding, such as cp1252 (Western European), cp1250 (Central "
    "European), cp1251 (Cyrillic) or shift_jis, or save it as UTF-8."
)


class EncodingError(DecodeError):
    """The file's text needs an `encoding` option, or a different one."""


def resolve_encoding(prefix: Buffer, requested: str | None) -> str:
    """Return the codec for `requested`, else for the byte-order mark in `prefix`, else UTF-8.

    A table has too little prose to identify a code page. Of 414 small CSV files in 13 languages,
    charset-normalizer misread 226, chardet 142 and chardetng 48.
    """
    if not requested:
        return identify_sig_or_bom(bytes(prefix[:4]))[0] or "utf_8"
    encoding = iana_name(requested.lower().removesuffix("-sig"), strict=False)
    if encoding not in IANA_SUPPORTED:
        raise EncodingError(f"The encoding {quote_text(requested)} is unknown. {ENCODING_REMEDY}")
    return encoding


@contextmanager
def translate_unicode_errors(encoding: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        name = encoding.replace("utf_", "UTF-")
        raise EncodingError(f"The file is not text in {name}. {ENCODING_REMEDY}") from None


def transcode_to_utf8(upload: Upload, options: TableOptions) -> bytes:
    encoding = resolve_encoding(upload.data, options.encoding or upload.charset)
    with translate_unicode_errors(encoding):
        return str(upload.data, encoding).removeprefix(BYTE_ORDER_MARK).encode()
