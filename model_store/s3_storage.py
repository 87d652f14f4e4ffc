"""Storage in an S3 bucket. The address and credentials come from the `AWS_*` variables."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache, cached_property, partial
from itertools import chain, islice
from pathlib import Path

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import S3Store

from schemas.errors import InvalidInputError, StorageFullError, UnavailableError, quote_text

RESPONSE_TIMEOUT_SECONDS = 10
"""obstore's read timeout, which also runs while a request's body is being sent."""
MAX_SMALL_OBJECT_BYTES = 2**18
MAX_CONCURRENT_PARTS = 4
UPLOAD_TIMEOUT_SECONDS = 180
"""Enough for `MAX_CONCURRENT_PARTS` parts of 5 MiB at 1 Mbit/s."""

_STORAGE_FULL = "is full, or past its quota. Delete models or make room, then try again"
# The first pattern that matches obstore's message applies. Its exception classes are too coarse.
_CAUSES_BY_PATTERN = {
    "NoSuchBucket|404 Not Found": "has no such bucket. Make it, or correct {setting}",
    "without LOCATION|AuthorizationHeaderMalformed|IllegalLocationConstraint|InvalidRegion": (
        "is in another region. Correct AWS_REGION"
    ),
    "ExpiredToken|InvalidToken|TokenRefreshRequired": (
        "says that the session token has expired or is wrong. Renew AWS_SESSION_TOKEN"
    ),
    "RequestTimeTooSkewed": "says that this machine's clock is wrong",
    "507 Insufficient|StorageFull|QuotaExceeded|CapExceeded": _STORAGE_FULL,
    "InvalidCertificate": (
        "has a certificate that is not trusted. Check its name and dates, "
        "and point SSL_CERT_FILE to its authority's"
    ),
    "401 Unauthorized|403 Forbidden": "refuses this service's credentials",
    # A response to HEAD has no body, and so no error code.
    "400 Bad Request": "rejects this service's requests. Check AWS_REGION and the credentials",
    "non-2xx": "answers with an error. Try again soon, and see its own log",
    "": "cannot be reached. Try again soon",
}
# Only these codes are logged: the rest of a message may contain a model name or a token.
_LOGGABLE_CODES = re.compile(
    r"(?:status code: |<Code>|InvalidCertificate\(\s*|kind: )(\d{3}|[A-Za-z]+)", re.ASCII
)

log = logging.getLogger(__name__)


class S3Storage:
    lookup_ttl_seconds = 2.0

    def __init__(self, url: str) -> None:
        for name in ("AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
            if name in os.environ and not re.fullmatch(r"https?://[^\s/]\S*", os.environ[name]):
                raise InvalidInputError(
                    f"{name} must be an address that starts with https:// or http://."
                )
        self._url = url
        # obstore retries for three minutes by default; a quick 503 is more useful.
        self._store = connect_s3(url, RESPONSE_TIMEOUT_SECONDS, retry_timeout=3)

    @cached_property
    def _upload_store(self) -> S3Store:
        return connect_s3(self._url, UPLOAD_TIMEOUT_SECONDS, retry_timeout=UPLOAD_TIMEOUT_SECONDS)

    def put(self, key: str, data: bytes | Path) -> None:
        store = self._store
        if (data.stat().st_size if isinstance(data, Path) else len(data)) > MAX_SMALL_OBJECT_BYTES:
            self.check()  # Detects an unresponsive store within the shorter timeout.
            store = self._upload_store
        with translate_s3_errors():
            store.put(key, data, max_concurrency=MAX_CONCURRENT_PARTS)

    def get(self, key: str) -> bytes | None:
        with translate_s3_errors(), suppress(FileNotFoundError):
            return bytes(self._store.get(key).bytes())
        return None

    def download(self, key: str, target: Path) -> bool:
        with translate_s3_errors(), suppress(FileNotFoundError), target.open("wb") as file:
            file.writelines(self._store.get(key).stream())
            return True
        return False

    def exists(self, key: str) -> bool:
        with translate_s3_errors(), suppress(FileNotFoundError):
            self._store.head(key)
            return True
        return False

    def delete(self, key: str) -> None:
        with translate_s3_errors(), suppress(FileNotFoundError):
            self._store.delete(key)

    def list_directory(self, directory: str, after: str, limit: int) -> list[str]:
        # obstore guarantees no order, but preserves S3's, which is by key (except in directory
        # buckets). So the listing can stop after one page.
        with translate_s3_errors():
            offset = f"{directory}/{after}" if after else None
            pages = self._store.list(directory, offset=offset, chunk_size=min(limit, 1000))
            entries = islice(chain.from_iterable(pages), limit)
            return sorted(entry["path"].removeprefix(f"{directory}/") for entry in entries)

    def check(self) -> None:
        self.list_directory("names", "g", 1)  # Empty, because "g" sorts after every hex digest.


class S3OutputStorage:
    def __init__(self, bucket_url: str) -> None:
        self._url = bucket_url
        self._store = connect_s3(bucket_url, RESPONSE_TIMEOUT_SECONDS, retry_timeout=30)
        self._upload_store = connect_s3(bucket_url, UPLOAD_TIMEOUT_SECONDS, UPLOAD_TIMEOUT_SECONDS)
        self._translate_errors = partial(translate_s3_errors, "The data's S3 server", "its address")

    def put(self, key: str, data: bytes) -> None:
        with self._translate_errors():
            self._upload_store.put(self._get_path(key), data)

    def create(self, key: str, data: bytes) -> bool:
        with self._translate_errors(), suppress(AlreadyExistsError):
            self._store.put(self._get_path(key), data, mode="create")
            return True
        return False

    def rename(self, key: str, target: str) -> bool:
        with self._translate_errors():
            try:
                self._upload_store.rename(self._get_path(key), self._get_path(target))
            except (
                BaseError,
                FileNotFoundError,
            ):  # Servers differ in the status for a lost source.
                if self.exists(key):
                    raise
                return False
        return True

    def get(self, key: str) -> bytes | None:
        with self._translate_errors(), suppress(FileNotFoundError):
            return bytes(self._store.get(self._get_path(key)).bytes())
        return None

    def exists(self, key: str) -> bool:
        with self._translate_errors(), suppress(FileNotFoundError):
            self._store.head(self._get_path(key))
            return True
        return False

    def delete(self, key: str) -> None:
        with self._translate_errors(), suppress(FileNotFoundError):
            self._store.delete(self._get_path(key))

    def list_files(self, directory: str) -> Iterator[str]:
        """Omit empty objects: obstore strips the slash that identifies a directory marker."""
        path = self._get_path(directory)
        with self._translate_errors():
            with suppress(FileNotFoundError):
                if path and self._store.head(path)["size"]:
                    raise InvalidInputError(f"{quote_text(directory, 300)} is not a directory.")
            for entry in chain.from_iterable(self._store.list(path or None)):
                if entry["size"]:
                    yield entry["path"].removeprefix(path).lstrip("/")

    def _get_path(self, key: str) -> str:
        return key.removeprefix(self._url).lstrip("/")


open_output_bucket = cache(S3OutputStorage)


def connect_s3(url: str, read_timeout: float, retry_timeout: float) -> S3Store:
    return S3Store.from_url(
        url,
        client_options={
            "allow_http": True,  # Matters only if AWS_ENDPOINT itself says http://.
            "connect_timeout": "2s",
            "read_timeout": timedelta(seconds=read_timeout),
            "timeout": "1h",
        },
        retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=retry_timeout)},
    )


@contextmanager
def translate_s3_errors(
    subject: str = "The model store (S3)", setting: str = "LATENTIA_STORE"
) -> Iterator[None]:
    """Replace obstore's errors, whose messages would reveal the bucket's address to the caller."""
    try:
        yield
    except (BaseError, FileNotFoundError) as error:
        text = re.sub(r"https?://\S+|path:? \S+", "", str(error))  # A name could match a cause.
        cause = next(
            cause for pattern, cause in _CAUSES_BY_PATTERN.items() if re.search(pattern, text)
        )
        message = f"{subject} {cause.format(setting=setting)}."
        log.error(
            message, extra={"fields": {"cause": list(dict.fromkeys(_LOGGABLE_CODES.findall(text)))}}
        )
        raise (StorageFullError if cause == _STORAGE_FULL else UnavailableError)(message) from error
