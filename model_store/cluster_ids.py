"""The cluster ids that the versions of a name have used. The record outlives those versions.

    cluster_ids/{sha256 of a name}/{inverted end}-{token}    empty: the ids below `end` are used

Keys sort by descending `end`. No object is modified, so concurrent writers need no lock.
"""

import secrets

from model_store.layout import hash_name
from model_store.storage import Storage

DIRECTORY = "cluster_ids"
_INVERSION_BASE = 2**63


def reserve_cluster_ids(storage: Storage, name: str, minimum: int, count: int) -> int:
    """Mark the ids below `minimum` as used, and return the first of `count` unused ids.

    Each writer lists the records after writing its own. Of two writers whose ranges overlap, at
    least one therefore sees the other's record, and retries with a higher range.
    """
    directory = f"{DIRECTORY}/{hash_name(name)}"
    while True:
        end = _parse_end(storage.list_directory(directory, "", 1))
        start = max(minimum, end)
        if start + count == end:
            return start
        record = f"{_INVERSION_BASE - start - count:016x}-{secrets.token_hex(8)}"
        storage.put(f"{directory}/{record}", b"")
        others = [key for key in storage.list_directory(directory, "", 2) if key != record]
        if _parse_end(others) <= start:
            return start


def copy_cluster_ids(source: Storage, target: Storage, name: str) -> None:
    """Mark in `target` the ids that `name` has used in `source`."""
    end = _parse_end(source.list_directory(f"{DIRECTORY}/{hash_name(name)}", "", 1))
    reserve_cluster_ids(target, name, end, count=0)


def _parse_end(records: list[str]) -> int:
    """Return the `end` of the first record, or 0 if there is none."""
    return _INVERSION_BASE - int(records[0].partition("-")[0], 16) if records else 0
