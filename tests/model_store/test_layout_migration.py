"""Stores with the layouts of releases 0.1.0 and 0.2.0."""

import json

import pytest

from model_store import format
from model_store.backup import Backup
from model_store.layout import hash_name, make_model_key, make_name_key
from model_store.layout_migration import COMPLETION_KEY, LEGACY_INDEX_KEY
from model_store.listing import make_listing_entry, make_listing_key
from schemas.errors import StorageFullError
from tests.model_store.test_store import make_document, open_store


@pytest.fixture
def expected_versions(location):
    """Write a store that both releases used. Return each name's (id, other_names), newest first."""
    storage = open_store(location).storage
    first, second, third = make_document("old"), make_document("new", 1), make_document("new", 2)
    for model, other_names in [(first, None), (second, ["kept"]), (third, [])]:
        entry = make_listing_entry(model).model_dump(
            mode="json", exclude={"live", "other_names", "tags"}
        )
        entry |= {} if other_names is None else {"tags": {}, "other_names": other_names}
        storage.put(make_model_key(model.id), format.encode_model(model, {}))
        storage.put(f"listing/{make_listing_key(model)}", json.dumps(entry).encode())
    storage.put(make_name_key("old"), first.id.encode())
    storage.put(LEGACY_INDEX_KEY, f"{hash_name('old')[:24]} {make_listing_key(first)}\n".encode())
    # A concurrent move dropped "lost" from the second model's `other_names`.
    for name, model in [("new", second), ("new", third), ("kept", second), ("lost", second)]:
        storage.put(f"index/{hash_name(name)}/{make_listing_key(model)}", b"")
        storage.put(make_name_key(name), f"{model.id} {name}".encode())
    aliased = (second.id, ["kept", "lost"])
    return {
        "kept": [aliased],
        "lost": [aliased],
        "new": [(third.id, []), aliased],
        "old": [(first.id, [])],
    }


def list_versions(store):
    return {
        name.name: [
            (version.id, version.other_names)
            for version in store.list_models(10, name=name.name).models
        ]
        for name in store.list_names(10).names
    }


def reject_write(key, data):
    raise StorageFullError("full")


def test_the_migration_runs_once(location, expected_versions, monkeypatch):
    assert list_versions(open_store(location)) == expected_versions
    store, directories = open_store(location), []
    list_directory = store.storage.list_directory
    monkeypatch.setattr(
        store.storage, "list_directory", lambda *a: directories.append(a[0]) or list_directory(*a)
    )
    assert list_versions(store) == expected_versions
    assert "listing" not in directories
    assert not store.storage.exists(LEGACY_INDEX_KEY)


def test_an_unwritable_store_is_complete_and_migrates_on_the_next_write(
    location, expected_versions, monkeypatch
):
    store = open_store(location)
    with monkeypatch.context() as patch:
        patch.setattr(store.storage, "put", reject_write)
        assert list_versions(store) == expected_versions
    store.move_name("kept", store.resolve_id("kept"))
    assert store.storage.exists(COMPLETION_KEY)
    assert list_versions(open_store(location)) == expected_versions


def test_a_backup_is_complete_and_leaves_its_source_unmigrated(
    location, expected_versions, tmp_path
):
    source, backup_store = open_store(location), open_store(str(tmp_path / "copy"))
    Backup(source.storage, backup_store.storage).run()
    assert not source.storage.exists(COMPLETION_KEY)
    assert list_versions(backup_store) == expected_versions


def test_a_deleted_index_is_rebuilt(location, expected_versions):
    store = open_store(location)
    store.move_name("kept", store.resolve_id("kept"))
    for name in expected_versions:
        for key in store.storage.list_directory(f"index/{hash_name(name)}", "", 10):
            store.storage.delete(f"index/{hash_name(name)}/{key}")
    store.storage.delete(COMPLETION_KEY)
    assert list_versions(open_store(location)) == expected_versions
