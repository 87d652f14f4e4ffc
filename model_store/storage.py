"""The key-value interface that the local and S3 backends implement."""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol, TypeVar

from schemas.errors import InvalidInputError

ResultT = TypeVar("ResultT")
NO_LIMIT = 10**9
"""As `limit`: list the whole directory."""
PARALLEL_READS = 16


class Storage(Protocol):
    """A key is `directory/name`. Failures raise `UnavailableError` or `StorageFullError`."""

    lookup_ttl_seconds: float
    """How long a name's resolution may be cached; 0 if a lookup is cheap."""

    def put(self, key: str, data: bytes | Path) -> None:
        """Write or replace the object atomically. It is durable when this returns."""

    def get(self, key: str) -> bytes | None: ...

    def download(self, key: str, target: Path) -> bool:
        """Stream the object to the file `target`. Return False if the key does not exist."""

    def exists(self, key: str) -> bool: ...

    def delete(self, key: str) -> None:
        """Delete the object. A missing key is not an error."""

    def list_directory(self, directory: str, after: str, limit: int) -> list[str]:
        """Return the first `limit` names in `directory` that sort after `after`."""

    def check(self) -> None:
        """Raise unless the storage can be read now."""


class OutputStorage(Protocol):
    """Files that other programs read. A key is an absolute path or an s3:// URL."""

    def put(self, key: str, data: bytes) -> None:
        """Write the file durably, but not necessarily atomically."""

    def create(self, key: str, data: bytes) -> bool:
        """Write the file unless it exists. Of concurrent calls, exactly one returns True."""

    def rename(self, key: str, target: str) -> bool:
        """Return False if `key` does not exist."""

    def get(self, key: str) -> bytes | None: ...

    def exists(self, key: str) -> bool: ...

    def delete(self, key: str) -> None: ...

    def list_files(self, directory: str) -> Iterator[str]:
        """Yield the relative paths of all files below `directory`."""


def map_reads(storage: Storage, read: Callable[[str], ResultT], keys: list[str]) -> list[ResultT]:
    """Return `read(key)` for each key. Reads of remote storage run concurrently."""
    if storage.lookup_ttl_seconds == 0:
        return list(map(read, keys))
    with ThreadPoolExecutor(PARALLEL_READS) as threads:
        return list(threads.map(read, keys))


def open_storage(location: str) -> Storage:
    if re.match(r"s3://\w", location):
        from model_store.s3_storage import S3Storage

        return S3Storage(location)
    if "://" in location:  # Otherwise the URL would silently become a local directory.
        raise InvalidInputError(
            "The store must be a directory or s3://bucket/prefix. No other URL is supported."
        )
    from model_store.local_storage import LocalStorage

    return LocalStorage(Path(location))


def open_output_storage(location: str) -> OutputStorage:
    """Return the bucket or the local file system that contains `location`."""
    if location.startswith("s3://"):
        from model_store.s3_storage import open_output_bucket

        return open_output_bucket("/".join(location.split("/")[:3]))
    from model_store.local_storage import LocalOutputStorage

    return LocalOutputStorage()
