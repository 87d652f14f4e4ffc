"""Access to source files, on a local disk or in S3, restricted to the data roots."""

import io
import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from schemas.errors import ForbiddenError, InvalidInputError, quote_text

REGISTER_AGAIN = "since the dataset was registered. Register the source again."
CLAIM_NAME = "_latentia.claim"
"""Without `_SUCCESS` beside it, this file marks the unfinished output of a scoring job."""
MAX_PROBED_NAMES = 1000


class File(NamedTuple):
    location: str
    name: str
    """The path relative to the source."""
    size: int
    version: str
    """The modification time or ETag. Empty for a file in the store, since a backup changes it."""

    @property
    def quoted_name(self) -> str:
        return quote_text(self.name, max_length=300)

    def make_changed_error(self) -> InvalidInputError:
        return InvalidInputError(f"The file {self.quoted_name} has changed {REGISTER_AGAIN}")


def resolve_location(location: str) -> str:
    """Return the absolute location, with `..` and symbolic links resolved."""
    if not location.startswith("s3://"):
        return os.path.realpath(Path(location).expanduser())
    bucket, _, key = location.removeprefix("s3://").partition("/")
    return f"s3://{bucket}{posixpath.normpath('/' + key.lstrip('/'))}".rstrip("/")


def is_within(location: str, directory: str) -> bool:
    return f"{location}/".startswith(directory.rstrip("/") + "/")


def resolve_within_roots(
    location: str, roots: Sequence[str], display_name: str | None = None
) -> str:
    """Return the resolved location. The error does not reveal whether it exists."""
    if location.startswith(("/", "s3://")):
        resolved = resolve_location(location)
        if any(is_within(resolved, resolve_location(root)) for root in roots):
            return resolved
    remedy = (
        "Give an absolute path or s3:// URL under one of LATENTIA_DATA_ROOTS"
        if roots
        else "None is set. Set LATENTIA_DATA_ROOTS"
    )
    raise ForbiddenError(
        f"{quote_text(display_name or location, 300)} is under no data root. {remedy}."
    )


def is_hidden(name: str) -> bool:
    """Apply Hadoop's rule, which covers `_SUCCESS`, checksums and temporary files."""
    return any(
        segment[0] == "." or (segment[0] == "_" and "=" not in segment)
        for segment in name.split("/")
    )


class LocalFileSystem:
    def list_files(self, location: str, roots: Sequence[str]) -> list[File]:
        """Return the file at `location`, or all files below it. Follow links within `roots`."""
        with self._translate_errors(location):
            if Path(location).is_file():
                return [self._stat_file(Path(location), Path(location).name)]
            return (
                list(self._iter_files([Path(location)], "", roots))
                if Path(location).exists()
                else []
            )

    def find_file(self, location: str) -> File | None:
        path = Path(location)
        with self._translate_errors(location):
            return self._stat_file(path, path.name) if path.is_file() else None

    def list_first_names(self, directory: str) -> list[str]:
        """Return some of the names in `directory`, or none if it is absent or inaccessible."""
        with suppress(OSError), os.scandir(directory) as entries:
            return [entry.name for entry in islice(entries, MAX_PROBED_NAMES)]
        return []

    def _iter_files(
        self, ancestors: list[Path], prefix: str, roots: Sequence[str]
    ) -> Iterator[File]:
        for entry in os.scandir(ancestors[-1]):
            name, path = prefix + entry.name, Path(entry.path)
            if is_hidden(name):
                yield File(entry.path, name, 0, "")
                continue
            if entry.is_symlink():
                path = Path(resolve_within_roots(entry.path, roots, display_name=name))
            if not path.is_dir():
                yield self._stat_file(path, name)
            elif path not in ancestors:
                yield from self._iter_files([*ancestors, path], f"{name}/", roots)

    def _stat_file(self, path: Path, name: str) -> File:
        with self._translate_errors(name):
            stat = path.stat()
        return File(str(path), name, stat.st_size, str(stat.st_mtime_ns))

    def open(self, file: File) -> Any:
        import pyarrow as pa

        with self._translate_errors(file.name):
            handle = pa.OSFile(file.location)
        stat = os.fstat(handle.fileno())
        if stat.st_size != file.size or file.version not in ("", str(stat.st_mtime_ns)):
            raise file.make_changed_error()
        return handle

    @contextmanager
    def _translate_errors(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else "it is not a regular file"
            raise InvalidInputError(f"{quote_text(name, 300)} cannot be used: {cause}.") from error


class S3FileSystem:
    """One bucket. Like the store, it is configured by the `AWS_*` environment variables."""

    def __init__(self, url: str) -> None:
        from model_store import s3_storage

        self._url = url
        self._store = s3_storage.connect_s3(
            url, s3_storage.RESPONSE_TIMEOUT_SECONDS, retry_timeout=30
        )
        self._translate_errors = partial(
            s3_storage.translate_s3_errors, "The data's S3 server", "its address"
        )

    def _get_key(self, location: str) -> str:
        return location.removeprefix(self._url).lstrip("/")

    def list_files(self, location: str, roots: Sequence[str]) -> list[File]:
        key = self._get_key(location)
        with self._translate_errors():
            entries = self._store.list(key or None).collect()
        if not entries and key and (file := self.find_file(location)):
            return [file]
        return [self._build_file(entry, entry["path"].removeprefix(key)) for entry in entries]

    def find_file(self, location: str) -> File | None:
        with self._translate_errors(), suppress(FileNotFoundError):
            entry = self._store.head(self._get_key(location))
            return self._build_file(entry, posixpath.basename(location))
        return None

    def list_first_names(self, directory: str) -> list[str]:
        """Return one page of the names below `directory`, or none if listing it is forbidden."""
        key = self._get_key(directory)
        with self._translate_errors():
            try:
                page = next(iter(self._store.list(key, chunk_size=MAX_PROBED_NAMES)), [])
            except Exception as error:
                if "403 Forbidden" not in str(error):  # obstore has no class for it in a listing.
                    raise
                return []  # The credentials may cover only a prefix below `directory`.
        return [entry["path"].removeprefix(f"{key}/") for entry in page]

    def _build_file(self, entry: Any, name: str) -> File:
        location = f"{self._url}/{entry['path']}"
        return File(location, name.lstrip("/"), entry["size"], entry["e_tag"] or "")

    def open(self, file: File) -> Any:
        import pyarrow as pa

        return pa.PythonFile(_S3RangeReader(self, file), "r")

    def read(self, file: File, start: int, end: int) -> Any:
        key = self._get_key(file.location)
        with self._translate_errors(), suppress(FileNotFoundError):
            response = self._store.get(key, options={"range": (start, end)})
            if file.version in ("", response.meta["e_tag"]):
                return memoryview(response.bytes())
        raise file.make_changed_error()


class _S3RangeReader(io.BytesIO):
    """A seekable file over S3 range requests, for pyarrow. The base class tracks the position.

    obstore's own reader does not check the ETag, so it could mix two versions of a file.
    """

    def __init__(self, filesystem: S3FileSystem, file: File) -> None:
        self._filesystem, self._file = filesystem, file

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return super().seek(offset + (0, self.tell(), self._file.size)[whence])

    def read(self, size: int | None = -1) -> Any:
        start, file_size = self.tell(), self._file.size
        end = self.seek(file_size if size is None or size < 0 else min(start + size, file_size))
        return self._filesystem.read(self._file, start, end) if end > start else b""


_get_s3_filesystem = lru_cache(S3FileSystem)


def get_filesystem(location: str) -> LocalFileSystem | S3FileSystem:
    return (
        _get_s3_filesystem("/".join(location.split("/")[:3]))
        if location.startswith("s3://")
        else LocalFileSystem()
    )
