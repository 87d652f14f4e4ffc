"""The listing entry of each model, and the indexes between models and names.

    listing/{inverted time}-{id}                   the entry; keys sort newest first
    index/{sha256 of a name}/{inverted time}-{id}  empty: the entry is a version of the name
    aliases/{id}/{sha256 of a name}                the name, unless it is the model's `name`

The key of each object determines its content. No object is read, modified and written back, so
concurrent writers need no lock. `index/` is derived from the other two directories.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from pydantic import ValidationError

from model_store.layout import hash_name, make_model_key
from model_store.storage import NO_LIMIT, Storage, map_reads
from schemas.responses import ListedModel, ModelEntry


class Listing:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def add(self, model: ModelEntry, names: Iterable[str] = ()) -> bool:
        """List `model` under its own name and under `names`. Return False if it was deleted.

        A delete calls `remove` after deleting the model's file, and this method checks for the
        file after writing. In any interleaving, one of the two removes what was written here.
        """
        entry_json = (
            make_listing_entry(model).model_dump_json(exclude={"live", "other_names"}).encode()
        )
        objects = build_index_objects(model, names) | {
            f"listing/{make_listing_key(model)}": entry_json
        }
        for key, data in objects.items():
            if self._storage.get(key) != data:
                self._storage.put(key, data)
        if self._storage.exists(make_model_key(model.id)):
            return True
        for key in reversed(objects):
            self._storage.delete(key)
        return False

    def remove(self, model: ModelEntry) -> None:
        self._storage.delete(f"listing/{make_listing_key(model)}")
        if model.name is not None:
            self._storage.delete(f"index/{hash_name(model.name)}/{make_listing_key(model)}")
        self._remove_aliases(model.id, make_listing_key(model))

    def remove_by_id(self, model_id: str) -> None:
        """`remove` for a model whose file is damaged. This scans all of `listing/`."""
        for listing_key in self._storage.list_directory("listing", "", NO_LIMIT):
            if listing_key.endswith(model_id):
                if entry := self.read_entry(listing_key):
                    self.remove(entry)
                else:
                    self._storage.delete(f"listing/{listing_key}")
                    self._remove_aliases(model_id, listing_key)

    def read_entry(self, listing_key: str) -> ListedModel | None:
        """Return None for a deleted or damaged entry, so that the rest of a page can be listed."""
        with suppress(ValidationError):
            return ListedModel.model_validate_json(
                self._storage.get(f"listing/{listing_key}") or b""
            )
        return None

    def read_aliases(self, model_id: str) -> list[str]:
        """Return the model's other names, sorted. Damaged objects are skipped."""
        aliases = []
        for name_hash in self._storage.list_directory(f"aliases/{model_id}", "", NO_LIMIT):
            data = self._storage.get(f"aliases/{model_id}/{name_hash}") or b""
            if hash_name(name := data.decode(errors="replace")) == name_hash:
                aliases.append(name)
        return sorted(aliases)

    def list_entries(self, name: str | None, after: str, limit: int) -> list[ListedModel]:
        """Return up to `limit` entries past `after`, newest first: all, or those of `name`."""
        entries: list[ListedModel] = []
        listing_keys = self._iter_listing_keys(name, after, limit)
        while batch := list(islice(listing_keys, limit - len(entries))):
            entries += filter(None, map_reads(self._storage, self._read_if_stored, batch))
        return entries

    def _remove_aliases(self, model_id: str, listing_key: str) -> None:
        for name_hash in self._storage.list_directory(f"aliases/{model_id}", "", NO_LIMIT):
            self._storage.delete(f"index/{name_hash}/{listing_key}")
            self._storage.delete(f"aliases/{model_id}/{name_hash}")

    def _read_if_stored(self, listing_key: str) -> ListedModel | None:
        """Check the model file too: a copy made during a delete can have an entry without one."""
        entry = self.read_entry(listing_key)
        if entry is None or not self._storage.exists(make_model_key(entry.id)):
            return None
        entry.other_names = self.read_aliases(entry.id)
        return entry

    def _iter_listing_keys(self, name: str | None, after: str, page_size: int) -> Iterator[str]:
        directory = "listing" if name is None else f"index/{hash_name(name)}"
        while True:
            listing_keys = self._storage.list_directory(directory, after, page_size)
            yield from listing_keys
            if len(listing_keys) < page_size:
                return
            after = listing_keys[-1]


def build_index_objects(model: ModelEntry, names: Iterable[str]) -> dict[str, bytes]:
    """Return the objects that make `model` a version of its own name and of `names`, by key.

    They are in writing order: an alias precedes its index key, which `remove` finds through it.
    """
    objects = {}
    for name in filter(None, [model.name, *names]):
        if name != model.name:
            objects[f"aliases/{model.id}/{hash_name(name)}"] = name.encode()
        objects[f"index/{hash_name(name)}/{make_listing_key(model)}"] = b""
    return objects


def make_listing_key(model: ModelEntry) -> str:
    inverted_time = 2**63 - round(model.created_at.timestamp() * 1e6)
    return f"{inverted_time:016x}-{model.id}"


def make_listing_entry(model: ModelEntry) -> ListedModel:
    return ListedModel(**{field: getattr(model, field) for field in ModelEntry.model_fields})
