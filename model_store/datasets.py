"""Dataset documents and parts, stored under these keys:

datasets/{id}        the document. It is written last, and deleted first
rows/{id}-{part}     an upload's bytes or a result's files, the manifest, and the checksums
due/{time}-{id}      a scheduled cleanup: delete the dataset if it is expired or incomplete
"""

import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import takewhile

from pydantic import TypeAdapter, ValidationError

from model_store.storage import Storage, map_reads
from schemas.datasets import Dataset, DatasetList
from schemas.errors import InvalidInputError, LatentiaError, NotFoundError, quote_text
from schemas.requests import MODEL_ID

LIST_PAGE_SIZE = 1000
GRACE_SECONDS = 3600
"""Added to a write's timeout, to allow for clock skew and for a write still in progress."""
CHECKSUMS_PART = "checksums.json"

Checksums = dict[str, int]
"""The CRC-32 of a dataset's document and of each part, by storage key."""
_CHECKSUMS_ADAPTER = TypeAdapter(Checksums)


def make_part_key(dataset_id: str, part: str) -> str:
    return f"rows/{dataset_id}-{part}"


class DatasetStore:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage

    @contextmanager
    def write_transaction(
        self, dataset_id: str, timeout: float, destination: str = ""
    ) -> Iterator[None]:
        """Delete the written parts on an error. After a kill, a scheduled cleanup deletes them."""
        self._schedule_cleanup(dataset_id, time.time() + timeout + GRACE_SECONDS, destination)
        try:
            yield
        except BaseException:
            with suppress(LatentiaError):
                self.delete(dataset_id)
            raise

    def save(self, dataset: Dataset) -> None:
        key, data = f"datasets/{dataset.id}", dataset.model_dump_json().encode()
        if dataset.expires_at:
            self._schedule_cleanup(dataset.id, dataset.expires_at.timestamp())
        else:  # Only these datasets are backed up.
            checksums = self.compute_checksums(dataset.id) | {key: zlib.crc32(data)}
            self.write_checksums(dataset.id, checksums)
        self.storage.put(key, data)

    def get(self, dataset_id: str) -> Dataset:
        if MODEL_ID.fullmatch(dataset_id) and (dataset := self._read_unexpired(dataset_id)):
            return dataset
        raise NotFoundError(
            f"There is no dataset {quote_text(dataset_id)}. It may have expired. "
            "GET /datasets lists the existing datasets."
        )

    def read_part(self, dataset_id: str, part: str) -> bytes:
        """Return the part's bytes, verified against its checksum if one is recorded."""
        key = make_part_key(dataset_id, part)
        data, checksums = self.storage.get(key), self.read_checksums(dataset_id)
        if data is None or (checksums and checksums.get(key) != zlib.crc32(data)):
            self.get(dataset_id)  # Raises NotFoundError after a concurrent delete.
            raise InvalidInputError(
                f"A stored file of dataset {dataset_id} is missing or damaged. Restore it from a "
                "backup with `latentia repair BACKUP`, or create the dataset again."
            )
        return data

    def list_datasets(self, limit: int, cursor: str | None) -> DatasetList:
        ids = self.storage.list_directory("datasets", cursor or "", limit + 1)
        datasets = filter(None, map_reads(self.storage, self._read_unexpired, ids[:limit]))
        return DatasetList(
            datasets=list(datasets), next=ids[limit - 1] if len(ids) > limit else None
        )

    def delete(self, dataset_id: str) -> None:
        self.storage.delete(f"datasets/{dataset_id}")
        for key in self._list_part_keys(dataset_id):
            self.storage.delete(key)

    def run_due_cleanups(self, clean_destination: Callable[[str, str], None]) -> None:
        """Run due cleanups, calling `clean_destination(id, destination)` where one was recorded."""
        now = f"{int(time.time()):012d}"
        for name in takewhile(
            lambda name: name < now, self.storage.list_directory("due", "", LIST_PAGE_SIZE)
        ):
            dataset_id = name.partition("-")[2]
            if MODEL_ID.fullmatch(dataset_id) and self._is_expired_or_absent(dataset_id):
                self.delete(dataset_id)
                if destination := self.storage.get(f"due/{name}"):
                    clean_destination(dataset_id, destination.decode())
            self.storage.delete(f"due/{name}")

    def exists(self, dataset_id: str) -> bool:
        return self.storage.exists(f"datasets/{dataset_id}")

    def is_complete(self, dataset_id: str) -> bool:
        """Whether the document parses and at least one part is stored."""
        return bool(self._read_document(dataset_id) and self._list_part_keys(dataset_id))

    def has_expiry(self, dataset_id: str) -> bool:
        dataset = self._read_document(dataset_id)
        return dataset is not None and dataset.expires_at is not None

    def delete_if_expired(self, dataset_id: str) -> None:
        if (dataset := self._read_document(dataset_id)) and _has_expired(dataset):
            self.delete(dataset_id)

    def compute_checksums(self, dataset_id: str) -> Checksums:
        """Read the dataset's document and parts, and return their checksums."""

        def compute_checksum(key: str) -> int | None:
            data = self.storage.get(key)
            return None if data is None else zlib.crc32(data)

        keys = [
            key
            for key in self._list_part_keys(dataset_id)
            if key != make_part_key(dataset_id, CHECKSUMS_PART)
        ]
        keys.append(f"datasets/{dataset_id}")
        checksums = zip(keys, map_reads(self.storage, compute_checksum, keys), strict=True)
        return {key: checksum for key, checksum in checksums if checksum is not None}

    def read_checksums(self, dataset_id: str) -> Checksums | None:
        """Return the recorded checksums, or None if they are absent or unreadable."""
        data = self.storage.get(make_part_key(dataset_id, CHECKSUMS_PART)) or b""
        with suppress(ValidationError):
            return _CHECKSUMS_ADAPTER.validate_json(data)
        return None

    def copy_dataset(self, dataset_id: str, checksums: Checksums, target: "DatasetStore") -> bool:
        """Copy the objects in `checksums`, and return whether `target` then matches them.

        An object that no longer matches its checksum, as after a concurrent delete, is not copied.
        """
        is_new = not target.exists(dataset_id)
        target.write_checksums(dataset_id, checksums)
        for key in sorted(checksums, reverse=True):  # `rows/` precedes `datasets/`.
            data = self.storage.get(key)
            if data is None or zlib.crc32(data) != checksums[key]:
                break
            target.storage.put(key, data)
        is_intact = target.compute_checksums(dataset_id) == checksums
        if is_new and not is_intact:
            target.delete(dataset_id)
        return is_intact

    def write_checksums(self, dataset_id: str, checksums: Checksums) -> None:
        self.storage.put(
            make_part_key(dataset_id, CHECKSUMS_PART), _CHECKSUMS_ADAPTER.dump_json(checksums)
        )

    def _schedule_cleanup(self, dataset_id: str, due_time: float, destination: str = "") -> None:
        self.storage.put(f"due/{int(due_time) + 1:012d}-{dataset_id}", destination.encode())

    def _read_document(self, dataset_id: str) -> Dataset | None:
        try:
            return Dataset.model_validate_json(self.storage.get(f"datasets/{dataset_id}") or b"")
        except ValidationError:
            return None

    def _read_unexpired(self, dataset_id: str) -> Dataset | None:
        dataset = self._read_document(dataset_id)
        return None if dataset and _has_expired(dataset) else dataset

    def _is_expired_or_absent(self, dataset_id: str) -> bool:
        """Return False for an unparsable document, which a newer release may have written."""
        if dataset := self._read_document(dataset_id):
            return _has_expired(dataset)
        return not self.exists(dataset_id)

    def _list_part_keys(self, dataset_id: str) -> list[str]:
        names = [dataset_id]
        while names[-1].startswith(dataset_id):
            if not (page := self.storage.list_directory("rows", names[-1], LIST_PAGE_SIZE)):
                break
            names += page
        return [f"rows/{name}" for name in names[1:] if name.startswith(dataset_id)]


def _has_expired(dataset: Dataset) -> bool:
    return dataset.expires_at is not None and dataset.expires_at <= datetime.now(UTC)
