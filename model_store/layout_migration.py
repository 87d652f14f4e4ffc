"""Converts the store layouts of earlier releases to the current one.

- Release 0.1.0 had no `index/`, and its name pointers hold only an id.
- Release 0.2.0 kept the versions written by 0.1.0 in the single object `index/earlier`, and a
  model's aliases in the `other_names` member of its listing entry.

The migration only adds write-once objects, so it can be interrupted, and several processes can run
it concurrently. It also rebuilds an `index/` that was deleted.
"""

from collections import defaultdict
from contextlib import suppress
from functools import partial
from typing import Any

from model_store import format
from model_store.layout import NamePointer, hash_name, make_model_key
from model_store.listing import Listing, build_index_objects, make_listing_key
from model_store.storage import NO_LIMIT, Storage, map_reads
from schemas.errors import DamagedModelError, LatentiaError
from schemas.responses import ListedModel

COMPLETION_KEY = "index/complete"
LEGACY_INDEX_KEY = "index/earlier"


def migrate_layout(storage: Storage, *, read_only: bool = False) -> Storage:
    """Return `storage` in the current layout.

    With `read_only`, or if `storage` rejects writes, the new objects are kept in memory.
    """
    # A 0.2.0 process writes LEGACY_INDEX_KEY again, so its presence means new legacy writes.
    if storage.exists(COMPLETION_KEY) and not storage.exists(LEGACY_INDEX_KEY):
        return storage
    overlay = _MigrationOverlay(storage)
    if not read_only:
        with suppress(LatentiaError):
            overlay.flush_objects()
            return storage
    return overlay


def migrate_pointer(storage: Storage, pointer: NamePointer) -> NamePointer:
    """Return `pointer` with its name, which is empty if a 0.1.0 pointer's model is unreadable.

    Pointers are converted on load: rewriting one could overwrite a concurrent move of its name.
    """
    if pointer.name:
        return pointer
    with suppress(DamagedModelError):
        data = storage.get(make_model_key(pointer.model_id)) or b""
        return pointer._replace(name=format.decode_model(pointer.model_id, data)[0].name or "")
    return pointer


class _MigrationOverlay:
    """A `Storage` whose reads include the objects that the migration has not written yet."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._is_flushed = False
        self._objects: dict[str, bytes] = {}
        self._model_ids: dict[str, str] = {}
        self._directories: dict[str, set[str]] = defaultdict(set)
        for entry in _read_legacy_entries(storage):
            for key, data in build_index_objects(entry, entry.other_names).items():
                self._objects[key], self._model_ids[key] = data, entry.id
                directory, _, name = key.rpartition("/")
                self._directories[directory].add(name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._storage, name)

    def get(self, key: str) -> bytes | None:
        return self._objects[key] if key in self._objects else self._storage.get(key)

    def list_directory(self, directory: str, after: str, limit: int) -> list[str]:
        pending = (name for name in self._directories.get(directory, ()) if name > after)
        return sorted({*self._storage.list_directory(directory, after, limit), *pending})[:limit]

    def put(self, key: str, data: Any) -> None:
        # This write may replace a 0.2.0 entry, which is the only record of its aliases.
        if not self._is_flushed:
            self.flush_objects()
        self._storage.put(key, data)

    def flush_objects(self) -> None:
        map_reads(self._storage, self._write_object, list(self._objects))
        self._storage.put(COMPLETION_KEY, b"")
        self._storage.delete(LEGACY_INDEX_KEY)
        self._is_flushed = True

    def _write_object(self, key: str) -> None:
        if not self._storage.exists(key):
            self._storage.put(key, self._objects[key])
            if not self._storage.exists(make_model_key(self._model_ids[key])):
                self._storage.delete(key)


def _read_legacy_entries(storage: Storage) -> list[ListedModel]:
    """Return all listing entries, with `other_names` merged from every record of an alias."""
    listing = Listing(storage)

    def read_entry(listing_key: str) -> ListedModel | None:
        if entry := listing.read_entry(listing_key):
            entry.other_names += listing.read_aliases(entry.id)
        return entry

    listing_keys = storage.list_directory("listing", "", NO_LIMIT)
    entries = {make_listing_key(e): e for e in map_reads(storage, read_entry, listing_keys) if e}

    # In 0.2.0, concurrent moves could drop a name from `other_names`, but not from `index/`.
    pointer_keys = [
        f"names/{name_hash}" for name_hash in storage.list_directory("names", "", NO_LIMIT)
    ]
    pointers = map_reads(storage, partial(NamePointer.read, storage), pointer_keys)
    aliases = {name for entry in entries.values() for name in entry.other_names}
    names = list(aliases | {pointer.name for pointer in pointers if pointer.name})
    indexed_keys = map_reads(
        storage,
        lambda name: storage.list_directory(f"index/{hash_name(name)}", "", NO_LIMIT),
        names,
    )
    for name, keys in zip(names, indexed_keys, strict=True):
        for listing_key in entries.keys() & keys:
            entries[listing_key].other_names.append(name)
    return list(entries.values())
