"""Copies a store that is in use, and verifies the checksums in the source and in the target.

A file-by-file copy is unsafe in any order: between two steps, a name can move and its old model can
be deleted. Here a name is written only after its model has been copied.
"""

from contextlib import suppress

from model_store import format
from model_store.cluster_ids import copy_cluster_ids
from model_store.datasets import DatasetStore
from model_store.layout import NamePointer, make_model_key, make_name_key
from model_store.layout_migration import migrate_layout
from model_store.listing import Listing, make_listing_entry
from model_store.storage import NO_LIMIT, Storage
from schemas.errors import DamagedModelError
from schemas.requests import MODEL_ID
from schemas.responses import ModelEntry


class Backup:
    """Copies what `target` lacks or holds damaged. Damaged data is never copied.

    With `repair_only`, only damaged objects of `target` are replaced: nothing is added, and no
    intact name moves. `source` is never written to.
    """

    def __init__(self, source: Storage, target: Storage, *, repair_only: bool = False) -> None:
        self._source, self._target, self._repair_only = source, target, repair_only
        self._source_listing = Listing(migrate_layout(source, read_only=True))
        self._target_listing = Listing(migrate_layout(target))
        self._verified_models: dict[str, ModelEntry | None] = {}
        self.n_models = self.n_datasets = 0
        """Counts of the models and datasets that were new to the target."""
        self.repaired: list[str] = []
        """Descriptions of the damaged objects that were replaced in the target."""
        self.damaged_in_source: list[str] = []
        self.damaged_in_target: list[str] = []
        """Descriptions of the objects that are still damaged after the run."""

    def run(self) -> None:
        for file_name in self._list_keys("models"):
            if MODEL_ID.fullmatch(model_id := file_name.removesuffix(".joblib")):
                self._copy_model(model_id)
        for name_hash in self._list_keys("names"):
            self._copy_name(f"names/{name_hash}")
        for dataset_id in filter(MODEL_ID.fullmatch, self._list_keys("datasets")):
            self._copy_dataset(dataset_id)

    def _list_keys(self, directory: str) -> list[str]:
        storages = [self._target] if self._repair_only else [self._source, self._target]
        return sorted(
            {key for storage in storages for key in storage.list_directory(directory, "", NO_LIMIT)}
        )

    def _copy_model(self, model_id: str) -> ModelEntry | None:
        """Return the model's entry, or None unless the target now holds an intact file."""
        if model_id not in self._verified_models:
            entry = self._verified_models[model_id] = self._copy_model_file(model_id)
            if entry:
                self._target_listing.add(entry, self._source_listing.read_aliases(model_id))
        return self._verified_models[model_id]

    def _copy_model_file(self, model_id: str) -> ModelEntry | None:
        key, description = make_model_key(model_id), f"model {model_id}"
        source_data, target_data = self._source.get(key), self._target.get(key)
        source_entry = target_entry = _decode_entry(model_id, source_data)
        if target_data != source_data:
            target_entry = _decode_entry(model_id, target_data)
        if source_data is not None and source_entry is None:
            self.damaged_in_source.append(description)
        if target_entry or (target_data is None and (self._repair_only or not source_entry)):
            return target_entry
        if source_data and source_entry:
            self._target.put(key, source_data)
            if self._target.get(key) == source_data:
                if target_data is None:
                    self.n_models += 1
                else:
                    self.repaired.append(description)
                return source_entry
        self.damaged_in_target.append(description)
        return None

    def _copy_name(self, key: str) -> None:
        description, is_target_damaged = f"name {key}", _is_pointer_damaged(self._target, key)
        if self._repair_only and not is_target_damaged:
            return
        if _is_pointer_damaged(self._source, key):
            self.damaged_in_source.append(description)
        elif pointer := self._copy_named_model(key):
            copy_cluster_ids(self._source, self._target, pointer.name)
            self._target.put(key, pointer.encode())
            if is_target_damaged:
                self.repaired.append(description)
            return
        if is_target_damaged:
            self.damaged_in_target.append(description)

    def _copy_named_model(self, key: str) -> NamePointer | None:
        """Return the pointer to write, or None if it is absent or its model is damaged.

        A pointer whose model was deleted is returned unchanged.
        """
        previous_pointer = None
        while (pointer := NamePointer.read(self._source, key)) != previous_pointer:
            if not pointer.model_id:
                return None
            if entry := self._copy_model(pointer.model_id):
                self._target_listing.add(entry, [pointer.name])
                return pointer
            previous_pointer = pointer
        return None if self._source.exists(make_model_key(pointer.model_id)) else pointer

    def _copy_dataset(self, dataset_id: str) -> None:
        """Datasets with an expiry time are skipped, because nothing would delete their copies."""
        source, target = DatasetStore(self._source), DatasetStore(self._target)
        target.delete_if_expired(dataset_id)
        if source.has_expiry(dataset_id) or target.has_expiry(dataset_id):
            return
        description = f"dataset {dataset_id}"
        source_checksums = source.compute_checksums(dataset_id)
        target_checksums = target.compute_checksums(dataset_id)
        recorded = [c for store in (source, target) if (c := store.read_checksums(dataset_id))]
        if recorded:
            is_source_intact = source_checksums in recorded
            is_target_intact = target_checksums in recorded
        else:  # Without recorded checksums, two copies that differ are both suspect.
            is_subset = target_checksums.items() <= source_checksums.items()
            is_source_intact = source.is_complete(dataset_id) and is_subset
            is_target_intact = target.is_complete(dataset_id) and not source_checksums

        # A delete removes the document first, so these exclude a concurrent delete.
        is_in_source, is_in_target = source.exists(dataset_id), target.exists(dataset_id)
        if is_in_source and not is_source_intact:
            self.damaged_in_source.append(description)
        if is_target_intact and target.read_checksums(dataset_id) not in (None, target_checksums):
            target.write_checksums(dataset_id, target_checksums)  # Only the checksums were damaged.
            self.repaired.append(description)
        if is_target_intact or not (is_in_target or (is_source_intact and not self._repair_only)):
            return
        if not is_source_intact:
            self.damaged_in_target.append(description)
        elif not source.copy_dataset(dataset_id, source_checksums, target):
            if source.exists(dataset_id):
                self.damaged_in_target.append(description)
        elif not is_in_target:
            self.n_datasets += 1
        elif target_checksums != source_checksums:
            self.repaired.append(description)


def _decode_entry(model_id: str, data: bytes | None) -> ModelEntry | None:
    """Return None unless `data` is an intact file of that model, in a supported format."""
    with suppress(DamagedModelError):
        if data and (document := format.decode_model(model_id, data)[0]).id == model_id:
            return make_listing_entry(document)
    return None


def _is_pointer_damaged(storage: Storage, key: str) -> bool:
    if (data := storage.get(key)) is None:
        return False
    model_id, name = NamePointer.decode(data)
    return not model_id or (bool(name) and make_name_key(name) != key)
