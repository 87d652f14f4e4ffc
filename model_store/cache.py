"""A thread-safe LRU cache whose capacity is a number of bytes."""

from collections.abc import Callable
from threading import Condition
from typing import Any, Generic, TypeVar

from cachetools import LRUCache, cached

Value = TypeVar("Value")


class Cache(Generic[Value]):
    def __init__(self, max_bytes: int) -> None:
        self._entries = _SizeBoundedLRU(max_bytes, getsizeof=lambda entry: entry[1])
        self._lock = Condition()
        memoize = cached(self._entries, key=lambda key, load: key, condition=self._lock)
        self._load_once = memoize(lambda key, load: load(key))

    def get(self, key: str) -> Value | None:
        with self._lock:
            entry = self._entries.get(key)
        return entry[0] if entry else None

    def get_or_load(self, key: str, load: Callable[[str], tuple[Value, int]]) -> Value:
        """On a miss, call `load(key)` for `(value, size)`. Concurrent misses share one call."""
        return self._load_once(key, load)[0]

    def put(self, key: str, value: Value, size: int) -> None:
        with self._lock:
            self._entries[key] = (value, size)

    def discard(self, key: str) -> None:
        with self._lock:
            self._entries.pop(key, None)


class _SizeBoundedLRU(LRUCache[str, tuple[Any, int]]):
    """Also retains the latest oversized value, with size 0, so that it is not reloaded per use."""

    _oversized_key = ""

    def __setitem__(self, key: str, entry: tuple[Any, int]) -> None:
        if entry[1] > self.maxsize:
            self.pop(self._oversized_key, None)
            self._oversized_key, entry = key, (entry[0], 0)
        super().__setitem__(key, entry)
