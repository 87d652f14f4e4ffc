"""Concurrent name moves and deletes. Stores share only their location, as replicas do."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from threading import Barrier

import pytest

from model_store.backup import Backup
from model_store.layout import hash_name
from model_store.storage import NO_LIMIT
from schemas.errors import NotFoundError
from tests.model_store.test_store import open_store, save_model


def list_listing_objects(store, model_id, names):
    directories = [
        "listing",
        f"aliases/{model_id}",
        *(f"index/{hash_name(name)}" for name in names),
    ]
    return [
        key
        for directory in directories
        for key in store.storage.list_directory(directory, "", NO_LIMIT)
    ]


def interleave_action(storage, call_index, action):
    """Run `action` before the storage call numbered `call_index`. Return the call counter."""
    counter = count()

    def wrap_method(method):
        def call_method(*args):
            if next(counter) == call_index:
                action()
            return method(*args)

        return call_method

    for name in ("get", "put", "exists", "delete", "list_directory"):
        setattr(storage, name, wrap_method(getattr(storage, name)))
    return counter


def test_concurrent_moves_to_one_model_all_persist_and_survive_a_backup(location, tmp_path):
    store, names = open_store(location), [f"alias-{index}" for index in range(8)]
    model, barrier = save_model(store, "original"), Barrier(len(names))

    def move_name(name):
        replica = open_store(location)
        barrier.wait()
        replica.move_name(name, model.id)

    with ThreadPoolExecutor(len(names)) as executor:
        list(executor.map(move_name, names))
    newer = save_model(store, second=1)
    for name in names:
        store.move_name(name, newer.id)
    backup_store = open_store(str(tmp_path / "copy"))
    Backup(store.storage, backup_store.storage).run()
    for checked_store in (store, backup_store):
        for name in names:
            versions = checked_store.list_models(10, name=name).models
            assert [(version.id, version.other_names) for version in versions] == [
                (newer.id, names),
                (model.id, names),
            ]


@pytest.mark.parametrize("is_move_interrupted", [True, False])
def test_a_move_that_races_a_delete_leaves_no_listing_objects(location, is_move_interrupted):
    for call_index in count():
        mover, deleter = open_store(location), open_store(location)
        model = save_model(mover, "original")

        def move_name(store=mover, model_id=model.id):
            with suppress(NotFoundError):
                store.move_name("alias", model_id)

        def delete_model(store=deleter, model_id=model.id):
            store.delete(model_id)

        if is_move_interrupted:
            counter = interleave_action(mover.storage, call_index, delete_model)
            move_name()
        else:
            counter = interleave_action(deleter.storage, call_index, move_name)
            delete_model()
        if next(counter) <= call_index:
            break
        assert list_listing_objects(open_store(location), model.id, ["original", "alias"]) == []
    assert call_index > 5
