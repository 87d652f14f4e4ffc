"""Versions, name moves and backups, in a directory and on S3."""

import hashlib
import json

import pytest

from model_store import format
from model_store.backup import Backup
from model_store.storage import open_storage
from schemas.errors import DamagedModelError, NotFoundError
from tests.model_store.test_store import make_document, open_store, save_model


def list_versions(store, name, limit=100):
    entries, cursor = [], None
    while True:
        page = store.list_models(limit, cursor, name)
        entries += [(entry.id, entry.live) for entry in page.models]
        if (cursor := page.next) is None:
            return entries


def save_with_legacy_layout(storage, name, second):
    document = make_document(name, second)
    members = {"id", "name", "method", "created_at", "n_samples", "n_features"}
    inverted_timestamp = 2**63 - round(document.created_at.timestamp() * 1e6)
    storage.put(f"models/{document.id}.joblib", format.encode_model(document, {}))
    entry = json.dumps(document.model_dump(mode="json", include=members))
    storage.put(f"listing/{inverted_timestamp:016x}-{document.id}", entry.encode())
    storage.put(f"names/{hashlib.sha256(name.encode()).hexdigest()}", document.id.encode())
    return document


def run_before_each_read(monkeypatch, storage, action):
    for name in ("get", "exists", "list_directory"):
        method = getattr(storage, name)
        monkeypatch.setattr(
            storage, name, lambda *args, method=method: (action(), method(*args))[1]
        )


class ConcurrentRefit:
    """On each call in `call_numbers`, refit the name in another store and delete its old model."""

    def __init__(self, location, call_numbers):
        self.store, self.call_numbers, self.call_count = open_store(location), call_numbers, 0

    def __call__(self):
        self.call_count += 1
        if self.call_count in self.call_numbers:
            previous_id = self.store.resolve_id("live")
            save_model(self.store, "live", self.call_count)
            self.store.delete(previous_id)


def test_a_version_is_staged_promoted_and_rolled_back(location):
    store = open_store(location)
    first, _ = save_model(store, "live"), save_model(store, "another")
    store.save(staged := make_document("live", 1), {}, promote=False)
    assert list_versions(store, "live") == [(staged.id, False), (first.id, True)]
    for model in (staged, first):
        store.move_name("live", model.id)
        assert store.get("live")[0] == model
        assert [model_id for model_id, live in list_versions(store, "live") if live] == [model.id]


def test_moving_a_name_to_a_model_makes_it_the_live_version(location):
    store = open_store(location)
    model = save_model(store)
    store.move_name("production", model.id)
    assert list_versions(store, "production") == list_versions(store, None) == [(model.id, True)]
    store.delete_name("production")
    assert list_versions(store, "production") == [(model.id, False)]
    assert store.list_names(10).names == []


def test_a_name_does_not_move_to_a_damaged_model(location):
    store = open_store(location)
    damaged, intact = save_model(store, "live"), save_model(store, "live", 1)
    store.storage.put(f"models/{damaged.id}.joblib", b"corrupt")
    with pytest.raises(DamagedModelError):
        store.move_name("live", damaged.id)
    assert store.resolve_id("live") == intact.id


def test_the_error_for_a_name_without_a_live_model_includes_the_remedy(location):
    store = open_store(location)
    _, older, newest = (save_model(store, "café x", second) for second in range(3))
    store.delete(newest.id)
    with pytest.raises(
        NotFoundError, match=r"name=caf%C3%A9%20x .* PUT /names/caf%C3%A9%20x "
    ) as error:
        store.get("café x")
    assert older.id not in str(error.value)
    assert store.find_latest_version("café x") == older.id


def test_versions_from_release_0_1_are_listed_with_later_versions(location):
    storage = open_storage(location)
    ids = [save_with_legacy_layout(storage, "old", second).id for second in range(6)]
    other = save_with_legacy_layout(storage, "other", 3)
    store = open_store(location)
    assert [tuple(dict(entry).values()) for entry in store.list_names(10).names] == [
        ("old", ids[-1]),
        ("other", other.id),
    ]
    ids += [save_model(store, "old", second).id for second in (7, 8)]
    for _ in range(3):
        store.delete(ids.pop(2))
    expected = [(model_id, model_id == ids[-1]) for model_id in reversed(ids)]
    assert list_versions(open_store(location), "old", limit=2) == expected


def test_read_count_of_a_name_listing_and_a_failed_delete_is_independent_of_other_models(
    tmp_path, monkeypatch
):
    def count_reads():
        store, calls = open_store(str(tmp_path)), []
        run_before_each_read(monkeypatch, store.storage, lambda: calls.append(1))
        list_directory = store.storage.list_directory
        monkeypatch.setattr(
            store.storage,
            "list_directory",
            lambda *args: calls.extend(keys := list_directory(*args)) or keys,
        )
        store.list_models(10, name="mine")
        with pytest.raises(NotFoundError):
            store.delete("0" * 32)
        return len(calls)

    store = open_store(str(tmp_path))
    save_model(store, "mine")
    baseline_count = count_reads()
    for second in range(20):
        save_model(store, f"other {second % 2}", second)
    assert count_reads() == baseline_count


@pytest.mark.parametrize("call_numbers", [{1}, {2}, {3}, {2, 4}, {3, 5}])
def test_a_name_resolves_during_a_concurrent_move(location, monkeypatch, call_numbers):
    store = open_store(location)
    save_model(store, "live")
    run_before_each_read(monkeypatch, store.storage, ConcurrentRefit(location, call_numbers))
    assert store.get("live")[0].name == "live"


@pytest.mark.parametrize("first", range(1, 10))
def test_a_backup_includes_a_name_that_moves_concurrently(tmp_path, monkeypatch, first):
    location, copy = str(tmp_path / "store"), str(tmp_path / "copy")
    source = open_store(location)
    save_model(source, "live")
    run_before_each_read(
        monkeypatch, source.storage, ConcurrentRefit(location, {first, first + 2, first + 4})
    )
    Backup(source.storage, open_storage(copy)).run()
    restored = open_store(copy)
    assert (restored.get("live")[0].id, True) in list_versions(restored, "live")


def test_a_backup_is_incremental_and_restores_into_a_store_in_use(location, tmp_path):
    store, copy = open_store(location), open_storage(str(tmp_path / "copy"))
    models = []
    for second in range(2):
        models.append(save_model(store, "live", second))
        (backup := Backup(store.storage, copy)).run()
        assert backup.n_models == 1
    expected_versions = list_versions(store, "live")
    for model in models:
        store.delete(model.id)
    Backup(copy, store.storage).run()
    assert list_versions(store, "live") == expected_versions


def test_a_backup_includes_a_model_whose_listing_entry_is_damaged(tmp_path):
    store, copy = open_store(str(tmp_path / "store")), open_store(str(tmp_path / "copy"))
    model = save_model(store)
    next((tmp_path / "store" / "listing").iterdir()).write_bytes(b"corrupt")
    Backup(store.storage, copy.storage).run()
    assert list_versions(copy, None) == [(model.id, False)]
