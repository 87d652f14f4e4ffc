"""The process's temporary directory, for large request and response bodies."""

import errno
import fcntl
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from schemas.errors import StorageFullError, UnavailableError

PREFIX = "latentia-scratch-"


@contextmanager
def open_scratch_directory(parent_directory: str | None = None) -> Iterator[Path]:
    """Create a private, locked directory, and remove those that killed processes left behind.

    `parent_directory` defaults to TMPDIR.
    """
    parent_directory = parent_directory or tempfile.gettempdir()
    _remove_abandoned_directories(parent_directory)
    staging_directory = Path(tempfile.mkdtemp(dir=parent_directory))
    with _lock_directory(staging_directory):
        directory = staging_directory.rename(
            staging_directory.with_name(PREFIX + secrets.token_hex(4))
        )
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)


def allocate_path(directory: Path) -> Path:
    ensure_directory(directory)
    return directory / secrets.token_hex(16)


def ensure_directory(directory: Path) -> None:
    """Recreate `directory` if a cleanup job has removed it."""
    with translate_os_errors():
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if directory.lstat().st_uid != os.getuid():
            raise PermissionError(errno.EACCES, "it is owned by another user")


def check_writable(directory: Path) -> None:
    """Raise unless a file can be written in `directory`."""
    ensure_directory(directory)
    try:
        with tempfile.TemporaryFile(dir=directory) as file:
            file.write(b".")
    except OSError as error:
        raise UnavailableError(f"TMPDIR cannot be written: {error.strerror}.") from error


@contextmanager
def translate_os_errors() -> Iterator[None]:
    """Convert an `OSError` from a write to `StorageFullError` or `UnavailableError`."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise StorageFullError(
                "The service's temporary directory has no space for this request. Try again when "
                "fewer large requests run, or point TMPDIR to a larger disk."
            ) from error
        raise UnavailableError(
            f"The temporary directory cannot be used: {error.strerror}."
        ) from error


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _remove_abandoned_directories(parent_directory: str) -> None:
    for directory in Path(parent_directory).glob(f"{PREFIX}*"):
        with suppress(OSError), _lock_directory(directory):
            if directory.stat().st_uid == os.getuid():
                shutil.rmtree(directory)
