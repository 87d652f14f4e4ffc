"""Stores, loads and lists models, and resolves names to model ids.

A model is written first, then its listing, then its name. A crash therefore leaves at worst a file
whose id was never returned.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from threading import Lock
from typing import Generic, TypeVar
from urllib.parse import quote as quote_url

from model_store import format
from model_store.cache import Cache
from model_store.cluster_ids import reserve_cluster_ids
from model_store.layout import NamePointer, make_model_key, make_name_key
from model_store.layout_migration import migrate_layout, migrate_pointer
from model_store.listing import Listing, make_listing_key
from model_store.storage import Storage, map_reads
from schemas.errors import (
    DamagedModelError,
    InvalidInputError,
    LatentiaError,
    NotFoundError,
    quote_text,
)
from schemas.requests import MODEL_ID
from schemas.responses import ModelDocument, ModelList, Name, NameList

Model = TypeVar("Model")
LOOKUP_ENTRY_BYTES = 500
"""The assumed size of an entry in the cache that maps names to model ids."""


class ModelStore(Generic[Model]):
    """Models in `storage`, behind an LRU cache of `cache_bytes`.

    `rebuild` deserializes a model from its document and state, so that this package need not
    import `methods`.
    """

    def __init__(
        self,
        storage: Storage,
        rebuild: Callable[[ModelDocument, format.State], Model],
        cache_bytes: int,
    ) -> None:
        self.storage = storage
        self._migrated_listing: Listing | None = None
        self._migration_lock = Lock()
        self._rebuild = rebuild
        self._models: Cache[Model] = Cache(cache_bytes)
        self.clear_lookup_cache()

    @property
    def _listing(self) -> Listing:
        """The layout is migrated on first use, so the service starts while the storage is down."""
        with self._migration_lock:
            if self._migrated_listing is None:
                self._migrated_listing = Listing(migrate_layout(self.storage))
            return self._migrated_listing

    def clear_lookup_cache(self) -> None:
        """Call this after a name may have moved or a model may have been deleted."""
        self._lookup_cache: Cache[tuple[str, float]] = Cache(10_000 * LOOKUP_ENTRY_BYTES)

    def save(self, document: ModelDocument, state: format.State, promote: bool = True) -> None:
        self.storage.put(make_model_key(document.id), format.encode_model(document, state))
        try:
            self._listing.add(document)
            if document.name is not None and promote:
                self._write_pointer(document.name, document.id)
        except LatentiaError:
            with suppress(LatentiaError):
                # A write that timed out may have succeeded, and a name must not lose its model.
                if document.name is None or self._read_pointer_target(document.name) != document.id:
                    self._listing.remove(document)
                    self.storage.delete(make_model_key(document.id))
            raise

    def get(self, id_or_name: str) -> Model:
        deleted_id = None
        while (model_id := self.resolve_id(id_or_name)) != deleted_id:
            with suppress(NotFoundError):
                return self._models.get_or_load(model_id, self._load_model)
            deleted_id = model_id  # It was just deleted, and the name may have moved.
            self.clear_lookup_cache()
        raise self._make_not_found_error(id_or_name)

    def get_if_cached(self, id_or_name: str) -> Model | None:
        """Return the model, or None if that would need network I/O or loading its file."""
        resolve = self._get_cached_id if self.storage.lookup_ttl_seconds else self._read_current_id
        model_id = resolve(id_or_name)
        return None if model_id is None else self._models.get(model_id)

    def resolve_id(self, id_or_name: str) -> str:
        """Return the id of the existing model that `id_or_name` refers to."""
        if model_id := self._get_cached_id(id_or_name) or self._read_current_id(id_or_name):
            return model_id
        raise self._make_not_found_error(id_or_name)

    def find_latest_version(self, name: str) -> str | None:
        """Return the id of the live version or, if that was deleted, of the newest version."""
        if not self._read_pointer_target(name):
            return None
        return self._read_current_id(name) or self._find_newest_version(name)

    def delete(self, model_id: str) -> None:
        if not MODEL_ID.fullmatch(model_id):
            target_id = self.resolve_id(model_id)
            raise InvalidInputError(
                f"DELETE takes an id, as a name can move. This name points to {target_id}."
            )
        try:
            remove_listing = partial(self._listing.remove, self._read_document(model_id))
        except DamagedModelError:
            remove_listing = partial(self._listing.remove_by_id, model_id)
        remove_listing()  # Before the file, so that an interrupted delete can be retried.
        self.storage.delete(make_model_key(model_id))
        remove_listing()  # For what a concurrent `move_name` has written since.
        self._models.discard(model_id)
        self.clear_lookup_cache()

    def list_models(
        self, limit: int, cursor: str | None = None, name: str | None = None
    ) -> ModelList:
        entries = self._listing.list_entries(name, cursor or "", limit + 1)
        names = [name] if name else list({alias for entry in entries for alias in entry.names})
        live_ids = set(map_reads(self.storage, self._read_pointer_target, names))
        for entry in entries:
            entry.live = entry.id in live_ids
        next_cursor = make_listing_key(entries[limit - 1]) if len(entries) > limit else None
        return ModelList(models=entries[:limit], next=next_cursor)

    def move_name(self, name: str, id_or_name: str) -> Name:
        """Point `name` to an intact model, which becomes one of its versions."""
        document = self._read_document(self.resolve_id(id_or_name))
        if not self._listing.add(document, [name]):
            raise self._make_not_found_error(document.id)
        reserve_cluster_ids(self.storage, name, document.next_cluster_id, count=0)
        self._write_pointer(name, document.id)
        return Name(name=name, model_id=document.id)

    def delete_name(self, name: str) -> None:
        if not self.storage.exists(make_name_key(name)):
            raise NotFoundError(
                f"There is no name {quote_text(name)}. GET /names lists the existing names."
            )
        self.storage.delete(make_name_key(name))
        self.clear_lookup_cache()

    def list_names(self, limit: int, cursor: str | None = None) -> NameList:
        hashes = self.storage.list_directory("names", cursor or "", limit + 1)
        names = filter(None, map_reads(self.storage, self._read_name, hashes[:limit]))
        next_cursor = hashes[limit - 1] if len(hashes) > limit else None
        return NameList(names=sorted(names, key=lambda entry: entry.name), next=next_cursor)

    def _read_name(self, hashed_name: str) -> Name | None:
        pointer = NamePointer.read(self.storage, f"names/{hashed_name}")
        if not self._model_exists(pointer.model_id):
            return None
        model_id, name = migrate_pointer(self.storage, pointer)
        return Name(name=name, model_id=model_id) if name else None

    def _load_model(self, model_id: str) -> tuple[Model, int]:
        data = self.storage.get(make_model_key(model_id))
        if data is None:
            raise self._make_not_found_error(model_id)
        document, state = format.decode_model(model_id, data)
        return self._rebuild(document, state), _estimate_memory_bytes(document, data)

    def _read_document(self, model_id: str) -> ModelDocument:
        data = self.storage.get(make_model_key(model_id))
        if data is None:
            raise self._make_not_found_error(model_id)
        return format.decode_model(model_id, data)[0]

    def _write_pointer(self, name: str, model_id: str) -> None:
        self.storage.put(make_name_key(name), NamePointer(model_id, name).encode())
        self.clear_lookup_cache()

    def _read_pointer_target(self, name: str) -> str:
        return NamePointer.read(self.storage, make_name_key(name)).model_id

    def _model_exists(self, model_id: str) -> bool:
        return bool(model_id) and self.storage.exists(make_model_key(model_id))

    def _find_newest_version(self, name: str) -> str | None:
        return next((entry.id for entry in self._listing.list_entries(name, "", 1)), None)

    def _get_cached_id(self, id_or_name: str) -> str | None:
        entry = self._lookup_cache.get(id_or_name)
        return entry[0] if entry and time.monotonic() < entry[1] else None

    def _read_current_id(self, id_or_name: str) -> str | None:
        ttl, is_id = self.storage.lookup_ttl_seconds, MODEL_ID.fullmatch(id_or_name)
        lookup_cache, expires = self._lookup_cache, time.monotonic() + ttl
        model_id = id_or_name if is_id else self._read_pointer_target(id_or_name)
        while not self._model_exists(model_id):
            self._models.discard(model_id)
            # Between the two reads, the name may have moved and its old model been deleted.
            deleted_id, model_id = (
                model_id,
                id_or_name if is_id else self._read_pointer_target(id_or_name),
            )
            if model_id == deleted_id:
                return None
        if ttl:
            lookup_cache.put(id_or_name, (model_id, expires), LOOKUP_ENTRY_BYTES)
        return model_id

    def _make_not_found_error(self, id_or_name: str) -> NotFoundError:
        """The message omits version ids: an apply-only key could use one to run a staged model."""
        if MODEL_ID.fullmatch(id_or_name) or self._find_newest_version(id_or_name) is None:
            return NotFoundError(
                f"There is no model {quote_text(id_or_name)}. GET /models lists the stored models."
            )
        cause = (
            "has lost its model" if self._read_pointer_target(id_or_name) else "has no live version"
        )
        encoded_name = quote_url(id_or_name)
        return NotFoundError(
            f"The name {quote_text(id_or_name)} {cause}. GET /models?name={encoded_name} lists its "
            f'versions. To make one live: PUT /names/{encoded_name} with {{"model_id": ...}}.'
        )


def _estimate_memory_bytes(document: ModelDocument, file: bytes) -> int:
    """Arrays have the same size as in the file; the document's Python objects are larger."""
    return len(file) + 3 * len(document.model_dump_json()) + 10_000
