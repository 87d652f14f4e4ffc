"""Storage in a local directory. Unlike obstore's `LocalStore`, it calls fsync on every write."""

import errno
import heapq
import io
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from schemas.errors import InvalidInputError, StorageFullError, UnavailableError, quote_text

MAX_TEMPORARY_FILE_AGE_SECONDS = 3600


class LocalStorage:
    lookup_ttl_seconds = 0.0

    def __init__(self, root: Path) -> None:
        self._root = root.expanduser().absolute()
        self._staging_directory = self._root / "unfinished"
        with _translate_os_errors():
            self._make_directory(self._root)
        with suppress(OSError):  # A read-only store still serves its models.
            self._make_directory(self._staging_directory)
            self._remove_abandoned_writes()

    def put(self, key: str, data: bytes | Path) -> None:
        target, temporary_file = self._root / key, self._staging_directory / secrets.token_hex(16)
        directory = target.parent
        with _translate_os_errors():
            if not (self._staging_directory.is_dir() and directory.is_dir()):
                for missing_directory in (self._root, self._staging_directory, directory):
                    self._make_directory(missing_directory)
            try:
                if isinstance(data, Path):
                    shutil.copyfile(data, temporary_file)
                    _fsync_path(temporary_file)
                else:
                    with temporary_file.open("wb", io.DEFAULT_BUFFER_SIZE) as file:
                        file.write(data)
                        file.flush()
                        os.fsync(file)
                temporary_file.replace(target)
            except BaseException:
                temporary_file.unlink(missing_ok=True)
                raise
            _fsync_path(directory)

    def get(self, key: str) -> bytes | None:
        # Called for every prediction by name, where a Path and a buffer cost more than the read.
        try:
            with io.FileIO(f"{self._root}/{key}") as file:
                return file.readall()
        except FileNotFoundError:
            return None
        except OSError:
            with _translate_os_errors():
                raise

    def download(self, key: str, target: Path) -> bool:
        with _translate_os_errors(), suppress(FileNotFoundError):
            shutil.copyfile(self._root / key, target)
            return True
        return False

    def exists(self, key: str) -> bool:
        # Called for every prediction, where building a Path costs more than the system call.
        return os.access(f"{self._root}/{key}", os.F_OK)

    def delete(self, key: str) -> None:
        path = self._root / key
        with _translate_os_errors(), suppress(FileNotFoundError):
            path.unlink()
            _fsync_path(path.parent)

    def list_directory(self, directory: str, after: str, limit: int) -> list[str]:
        with _translate_os_errors(), suppress(FileNotFoundError):
            names = os.listdir(self._root / directory)  # noqa: PTH208 - ten times as fast
            return heapq.nsmallest(limit, (name for name in names if name > after))
        return []

    def check(self) -> None:
        with _translate_os_errors():
            if not os.access(self._root, os.R_OK):
                raise PermissionError(errno.EACCES, "its directory is missing or unreadable")

    def _make_directory(self, directory: Path) -> None:
        if not directory.is_dir():
            # Some models contain training rows, so only the owner has access.
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            _fsync_path(directory.parent)

    def _remove_abandoned_writes(self) -> None:
        for temporary_file in self._staging_directory.iterdir():
            with suppress(FileNotFoundError):
                if time.time() - temporary_file.stat().st_mtime > MAX_TEMPORARY_FILE_AGE_SECONDS:
                    temporary_file.unlink()


class LocalOutputStorage:
    """Unlike `LocalStorage`, it has no staging directory, and the umask sets the permissions."""

    def put(self, key: str, data: bytes) -> None:
        with _translate_output_errors(key):
            Path(key).parent.mkdir(parents=True, exist_ok=True)
            Path(key).write_bytes(data)
            with suppress(FileNotFoundError):  # Deleted by a concurrent cleanup.
                _fsync_path(Path(key))

    def create(self, key: str, data: bytes) -> bool:
        with _translate_output_errors(key), suppress(FileExistsError):
            with Path(key).open("xb") as file:
                file.write(data)
            _fsync_path(Path(key).parent)
            return True
        return False

    def rename(self, key: str, target: str) -> bool:
        with _translate_output_errors(target), suppress(FileNotFoundError):
            Path(key).rename(target)
            _fsync_path(Path(target).parent)
            return True
        return False

    def get(self, key: str) -> bytes | None:
        with _translate_output_errors(key), suppress(FileNotFoundError):
            return Path(key).read_bytes()
        return None

    def exists(self, key: str) -> bool:
        return os.access(key, os.F_OK)

    def delete(self, key: str) -> None:
        with _translate_output_errors(key):
            Path(key).unlink(missing_ok=True)

    def list_files(self, directory: str) -> Iterator[str]:
        with _translate_output_errors(directory), suppress(FileNotFoundError):
            for entry in list(os.scandir(directory)):
                if entry.is_dir(follow_symlinks=False):
                    yield from (f"{entry.name}/{name}" for name in self.list_files(entry.path))
                else:
                    yield entry.name


@contextmanager
def _translate_output_errors(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"{quote_text(path, 300)} cannot be used: {error.strerror}."
        raise InvalidInputError(message) from error


def _fsync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _translate_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise StorageFullError(
                "The model store's disk is full. Delete models or free some space, then try again."
            ) from error
        raise UnavailableError(f"The model store cannot be used: {error.strerror}.") from error
