"""Share the large arrays of loaded models, and of their search indexes, among processes.

Each array is replaced by a copy-on-write mapping of a file that is named by its content, so the
processes that load a model use the same pages. The store's own files are never mapped: truncating
one would raise SIGBUS, and S3 has none. A mapping holds a shared lock on its file, and a file that
no process has locked is garbage.
"""

import ctypes
import fcntl
import mmap
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from schemas.errors import LatentiaError
from service.jobs import scratch

MIN_SHARED_BYTES = 2**22
"""Each mapping needs a file descriptor, so smaller arrays stay private."""
MAX_FREE_SPACE_FRACTION = 0.25
"""Of TMPDIR's free space, for one array. Request bodies need the rest."""
_COMPARISON_BYTES = 2**20
_DIRECTORY_VARIABLE = "_LATENTIA_SHARED_ARRAYS"
_TRAVERSED_PACKAGES = ("methods.", "sklearn.", "scipy.sparse.")
_attempted_arrays: WeakValueDictionary[int, np.ndarray] = WeakValueDictionary()
"""By `id`. An attempt reads the whole array, so a failed one is not repeated for each request."""


@contextmanager
def enable_array_sharing() -> Iterator[None]:
    """Provide the directory for this process and its descendants."""
    with scratch.open_scratch_directory() as directory:
        os.environ[_DIRECTORY_VARIABLE] = str(directory)
        yield


def share_arrays(model: object, model_id: str) -> bool:
    """Map the large arrays that `model` refers to. Return whether it has any.

    An array that cannot be written to TMPDIR stays private. Other threads may be using `model`.
    """
    if not (directory := os.environ.get(_DIRECTORY_VARIABLE)):
        return False
    references = list(_find_large_arrays(model, set()))
    private = [
        (owner, key)
        for owner, key in references
        if not (_is_mapped(owner[key]) or id(owner[key]) in _attempted_arrays)
    ]
    if private:
        remove_unused_files()
        for owner, key in private:
            _attempted_arrays[id(owner[key])] = owner[key]
            with suppress(OSError, LatentiaError):
                owner[key] = _map_array(owner[key], Path(directory), model_id)
        release_free_memory()
    return bool(references)


def remove_model_files(model_id: str) -> None:
    """Remove a deleted model's data from the disk. Existing mappings remain valid."""
    for path in _list_files(f"{model_id}-*"):
        with suppress(OSError):
            path.unlink()


def remove_unused_files() -> None:
    for path in _list_files("*"):
        with suppress(OSError), path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()


def release_free_memory() -> None:
    """Return the free pages of glibc's heaps to the system."""
    with suppress(AttributeError):  # Other C libraries have no `malloc_trim`.
        ctypes.CDLL(None).malloc_trim(0)


def _list_files(pattern: str) -> list[Path]:
    with suppress(KeyError, OSError):
        return list(Path(os.environ[_DIRECTORY_VARIABLE]).glob(pattern))
    return []


def _find_large_arrays(value: Any, visited_ids: set[int]) -> Iterator[tuple[Any, Any]]:
    """Yield `(owner, key)` for each replaceable array `owner[key]` that `value` refers to."""
    if type(value).__module__.startswith(_TRAVERSED_PACKAGES):
        value = getattr(value, "__dict__", value)
    if not isinstance(value, dict | list | tuple) or id(value) in visited_ids:
        return
    visited_ids.add(id(value))
    if isinstance(value, list) and value and isinstance(value[0], str | int | float):
        return  # Such as the labels of all rows.
    for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
        if type(item) is not np.ndarray:
            yield from _find_large_arrays(item, visited_ids)
        elif _is_shareable(item) and not isinstance(value, tuple):
            yield value, key


def _is_shareable(array: np.ndarray) -> bool:
    return array.nbytes >= MIN_SHARED_BYTES and array.flags.forc and not array.dtype.hasobject


def _is_mapped(array: Any) -> bool:
    return isinstance(array, mmap.mmap) or (
        isinstance(array, np.ndarray) and _is_mapped(array.base)
    )


def _map_array(array: np.ndarray, directory: Path, model_id: str) -> np.ndarray:
    """Return an equal array. It is writable, since numba compiles read-only arrays separately."""
    scratch.ensure_directory(directory)
    content = array.ravel("K").view(np.uint8)
    path = directory / f"{model_id}-{len(content)}-{zlib.crc32(content.data):08x}"
    with tempfile.NamedTemporaryFile(dir=directory) as draft:
        fcntl.flock(draft, fcntl.LOCK_SH)
        if not path.exists():
            if len(content) > MAX_FREE_SPACE_FRACTION * shutil.disk_usage(directory).free:
                return array
            draft.write(content.data)
            draft.flush()
            with suppress(FileExistsError):  # Another process has just written it.
                os.link(draft.name, path)
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            if os.fstat(file.fileno()).st_size != len(content):
                return array
            mapping = mmap.mmap(file.fileno(), len(content), access=mmap.ACCESS_COPY)
    if not _are_equal(content, np.frombuffer(mapping, np.uint8)):
        return array
    return np.ndarray(array.shape, array.dtype, mapping, strides=array.strides)


def _are_equal(first: np.ndarray, second: np.ndarray) -> bool:
    return all(
        np.array_equal(first[start:][:_COMPARISON_BYTES], second[start:][:_COMPARISON_BYTES])
        for start in range(0, len(first), _COMPARISON_BYTES)
    )
