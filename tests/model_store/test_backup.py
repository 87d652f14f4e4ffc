"""Checksum verification, repair and dataset expiry in backups, in a directory and on S3."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from model_store.backup import Backup
from model_store.datasets import CHECKSUMS_PART, DatasetStore, make_part_key
from model_store.layout import generate_id, make_model_key, make_name_key
from model_store.storage import NO_LIMIT, open_storage
from schemas.datasets import Dataset
from schemas.errors import InvalidInputError
from tests.model_store.test_store import open_store, save_model
from tests.support.server import ROOT


@pytest.fixture
def stores(location, tmp_path):
    """A live store and its backup."""
    return open_store(str(tmp_path / "live")), open_store(location)


def run_backup(source, target, **options):
    (backup := Backup(source.storage, target.storage, **options)).run()
    return backup


def get_outcome(backup):
    return backup.repaired, backup.damaged_in_source, backup.damaged_in_target


def save_dataset(store, expires_in=None):
    now = datetime.now(UTC)
    expires_at = None if expires_in is None else now + timedelta(seconds=expires_in)
    dataset = Dataset(
        id=generate_id(), n_rows=2, columns=["a"], created_at=now, expires_at=expires_at
    )
    store.storage.put(make_part_key(dataset.id, "upload"), b"a\n1\n22222\n")
    DatasetStore(store.storage).save(dataset)
    return dataset.id


def create_object(store, kind):
    """Return the storage key and the description of a new object."""
    if kind == "model":
        model_id = save_model(store, "production").id
        return make_model_key(model_id), f"model {model_id}"
    if kind == "name":
        save_model(store, "production")
        return make_name_key("production"), f"name {make_name_key('production')}"
    dataset_id = save_dataset(store)
    key = make_part_key(dataset_id, "upload") if kind == "rows" else f"datasets/{dataset_id}"
    return key, f"dataset {dataset_id}"


def truncate_object(store, key):
    store.storage.put(key, store.storage.get(key)[:-3])


def flip_bit(store, key):
    data = bytearray(store.storage.get(key))
    data[-6] ^= 1
    store.storage.put(key, bytes(data))


@pytest.mark.parametrize("damage_object", [truncate_object, flip_bit])
@pytest.mark.parametrize("kind", ["model", "name", "rows", "document"])
def test_damage_is_reported_never_copied_and_repaired_on_both_sides(stores, kind, damage_object):
    live_store, backup_store = stores
    key, description = create_object(live_store, kind)
    expected = live_store.storage.get(key)

    damage_object(live_store, key)
    assert get_outcome(run_backup(live_store, backup_store)) == ([], [description], [])
    assert backup_store.storage.get(key) is None

    live_store.storage.put(key, expected)
    assert get_outcome(run_backup(live_store, backup_store)) == ([], [], [])
    damage_object(backup_store, key)
    assert get_outcome(run_backup(live_store, backup_store)) == ([description], [], [])
    assert backup_store.storage.get(key) == expected

    for repair_only in (False, True):
        damage_object(live_store, key)
        assert get_outcome(run_backup(live_store, backup_store)) == ([], [description], [])
        assert get_outcome(run_backup(backup_store, live_store, repair_only=repair_only))[0] == [
            description
        ]
        assert live_store.storage.get(key) == expected

    for store in stores:
        damage_object(store, key)
    assert get_outcome(run_backup(live_store, backup_store)) == ([], [description], [description])


@pytest.mark.parametrize(
    ("part", "old", "new"),
    [("upload", b"22222", b"22"), ("upload", b"1", b"3"), (CHECKSUMS_PART, b":", b":1")],
)
def test_a_damaged_dataset_is_not_read_until_it_is_repaired(stores, part, old, new):
    live_store, backup_store = stores
    datasets, dataset_id = DatasetStore(live_store.storage), save_dataset(live_store)
    expected = live_store.storage.get(make_part_key(dataset_id, "upload"))
    run_backup(live_store, backup_store)
    key = make_part_key(dataset_id, part)
    live_store.storage.put(key, live_store.storage.get(key).replace(old, new))
    with pytest.raises(InvalidInputError, match="latentia repair"):
        datasets.read_part(dataset_id, "upload")
    assert run_backup(backup_store, live_store, repair_only=True).repaired == [
        f"dataset {dataset_id}"
    ]
    assert datasets.read_part(dataset_id, "upload") == expected


def test_a_backed_up_name_does_not_move_to_a_damaged_model(stores):
    live_store, backup_store = stores
    intact = save_model(live_store, "production")
    run_backup(live_store, backup_store)
    truncate_object(live_store, make_model_key(save_model(live_store, "production", 1).id))
    run_backup(live_store, backup_store)
    assert backup_store.resolve_id("production") == intact.id


def test_a_write_that_the_target_corrupts_is_reported(stores, monkeypatch):
    live_store, backup_store = stores
    descriptions = [create_object(live_store, kind)[1] for kind in ("model", "rows")]
    put = backup_store.storage.put
    monkeypatch.setattr(backup_store.storage, "put", lambda key, data: put(key, data[:-1]))
    assert run_backup(live_store, backup_store).damaged_in_target == descriptions


def test_a_repair_moves_no_name_and_restores_nothing_that_was_deleted(stores):
    live_store, backup_store = stores
    damaged, deleted = save_model(live_store, "production"), save_model(live_store, "production", 1)
    dataset_id = save_dataset(live_store)
    run_backup(live_store, backup_store)
    newest = save_model(live_store, "production", 2)
    live_store.delete(deleted.id)
    DatasetStore(live_store.storage).delete(dataset_id)
    truncate_object(live_store, make_model_key(damaged.id))
    run_backup(backup_store, live_store, repair_only=True)
    assert live_store.get(damaged.id)[0] == damaged
    assert live_store.resolve_id("production") == newest.id
    assert [entry.id for entry in live_store.list_models(10).models] == [newest.id, damaged.id]
    assert live_store.storage.list_directory("rows", "", NO_LIMIT) == []


def test_a_backup_omits_datasets_that_expire(stores):
    live_store, backup_store = stores
    save_dataset(live_store, expires_in=3600)
    save_dataset(backup_store, expires_in=-1)  # Release 0.2.0 copied such datasets.
    assert get_outcome(run_backup(live_store, backup_store)) == ([], [], [])
    assert [
        backup_store.storage.list_directory(name, "", NO_LIMIT) for name in ("datasets", "rows")
    ] == [
        [],
        [],
    ]
    run_backup(backup_store, live_store)
    assert len(DatasetStore(live_store.storage).list_datasets(10, None).datasets) == 1


def test_a_dataset_without_checksums_is_verified_from_its_first_backup_on(stores):
    live_store, backup_store = stores
    dataset_id = save_dataset(live_store)
    key, description = make_part_key(dataset_id, "upload"), f"dataset {dataset_id}"
    expected = live_store.storage.get(key)
    live_store.storage.delete(make_part_key(dataset_id, CHECKSUMS_PART))
    assert run_backup(live_store, backup_store).n_datasets == 1
    truncate_object(live_store, key)
    assert get_outcome(run_backup(live_store, backup_store)) == ([], [description], [])
    backup_store.storage.delete(make_part_key(dataset_id, CHECKSUMS_PART))
    assert get_outcome(run_backup(live_store, backup_store)) == ([], [description], [description])
    assert backup_store.storage.get(key) == expected


def test_the_commands_exit_with_1_until_the_damage_is_repaired(location, tmp_path):
    def run_command(name):
        command = [sys.executable, "-m", "service", name, "--store", location, tmp_path / "copy"]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    live_store = open_store(location)
    model = save_model(live_store)
    Backup(live_store.storage, open_storage(str(tmp_path / "copy"))).run()
    truncate_object(live_store, make_model_key(model.id))
    failure = run_command("backup")
    assert failure.returncode == 1
    assert f"model {model.id} in {location} is damaged" in failure.stderr
    repair = run_command("repair")
    assert (repair.returncode, repair.stdout) == (0, f"Repaired: model {model.id}\n")
    assert run_command("backup").returncode == 0
    assert live_store.get(model.id)[0] == model
