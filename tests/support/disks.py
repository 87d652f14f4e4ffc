"""A small tmpfs mount, for tests of a full disk."""

import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest


@contextmanager
def mount_tmpfs(size):
    with tempfile.TemporaryDirectory() as disk:  # Unix socket paths must be short.
        mount_command = ["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", disk]
        if subprocess.run(mount_command, capture_output=True).returncode:
            pytest.skip("mounting a tmpfs requires root")
        try:
            yield Path(disk)
        finally:
            subprocess.run(["umount", "--lazy", disk], check=True)


@contextmanager
def fill_disk(disk):
    with (disk / "filler").open("wb", buffering=0) as filler, suppress(OSError):
        while True:
            filler.write(bytes(2**16))
    try:
        yield
    finally:
        (disk / "filler").unlink()


def clear_disk(disk):
    """Delete all directories on `disk`, as a temporary-file cleaner does."""
    for directory in disk.iterdir():
        shutil.rmtree(directory, ignore_errors=True)
