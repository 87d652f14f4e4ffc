"""`ModelStore`, its cache and its storage backends, in a directory and on S3."""

import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from model_store.cache import Cache
from model_store.storage import open_storage
from model_store.store import ModelStore
from schemas.errors import DamagedModelError, InvalidInputError, NotFoundError, UnavailableError
from schemas.responses import ModelDocument

START_TIME = datetime(2027, 1, 1, tzinfo=UTC)


def make_document(name=None, second=0):
    return ModelDocument(
        id=secrets.token_hex(16),
        name=name,
        method="pca",
        created_at=START_TIME + timedelta(seconds=second),
        n_samples=2,
        n_features=1,
        features=["a"],
        ignored_columns=[],
        n_dropped=0,
        params={},
        preprocess={},
        summary={},
        outliers={"calibrated": True},
        warnings=[],
    )


def open_store(location):
    return ModelStore(open_storage(location), lambda document, state: (document, state), 10**6)


def save_model(store, *args, **kwargs):
    store.save(new_document := make_document(*args, **kwargs), {"values": np.arange(3.0)})
    return new_document


def test_a_model_round_trips_through_another_store_instance(location):
    first = save_model(open_store(location))
    loaded, state = open_store(location).get(first.id)
    assert (loaded, state["values"].tolist()) == (first, [0, 1, 2])


def test_a_name_resolves_to_the_newest_model_until_that_is_deleted(location):
    store = open_store(location)
    older = save_model(store, "café ..")
    assert store.get("café ..")[0] == older
    newer = save_model(store, "café ..", second=1)
    assert store.get("café ..")[0] == newer
    with pytest.raises(InvalidInputError, match=newer.id):
        store.delete("café ..")
    store.delete(newer.id)
    for deleted in ("café ..", newer.id):
        with pytest.raises(NotFoundError):
            store.get(deleted)
    assert store.get(older.id)[0] == older


@pytest.mark.parametrize("reference", ["0" * 32, "../models", "", "\x00", "\ud800"])
def test_an_unknown_model_is_not_found(location, reference):
    store = open_store(location)
    for action in (store.get, store.delete):
        with pytest.raises(NotFoundError):
            action(reference)


def test_pagination_lists_every_model_once_newest_first(location):
    store = open_store(location)
    ids = [save_model(store, second=second).id for second in range(7)]
    store.delete(ids.pop(3))
    listed_ids, cursor = [], None
    for _ in range(3):
        page = store.list_models(2, cursor)
        listed_ids, cursor = listed_ids + [entry.id for entry in page.models], page.next
    assert (listed_ids, cursor) == (ids[::-1], None)


def test_a_damaged_model_does_not_affect_others_and_can_be_deleted(location):
    store = open_store(location)
    damaged, intact = save_model(store), save_model(store, second=1)
    store.storage.put(f"models/{damaged.id}.joblib", b"corrupt")
    with pytest.raises(DamagedModelError, match=damaged.id):
        store.get(damaged.id)
    assert store.get(intact.id)[0] == intact
    store.delete(damaged.id)
    assert [entry.id for entry in store.list_models(10).models] == [intact.id]


def test_a_large_file_is_uploaded_and_downloaded_by_path(location, tmp_path):
    storage, data = open_storage(location), secrets.token_bytes(12 * 2**20)
    (tmp_path / "in").write_bytes(data)
    storage.put("bodies/large", tmp_path / "in")
    assert storage.download("bodies/large", tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == data
    assert not storage.download("bodies/absent", tmp_path / "out")


def test_the_cache_evicts_the_least_recently_used_entry():
    cache = Cache(100)
    for key in "ab":
        cache.put(key, key, 40)
    cache.get("a")
    cache.put("c", "c", 40)
    assert [cache.get(key) for key in "abc"] == ["a", None, "c"]
    for key in "XY":
        cache.put(key, key, 101)
    assert [cache.get(key) for key in "acXY"] == ["a", "c", None, "Y"]


@pytest.mark.parametrize("cache_bytes", [10**6, 1], ids=["fits", "too large"])
def test_concurrent_gets_load_a_model_once(tmp_path, cache_bytes):
    loaded_documents = []

    def rebuild_model(document, state):
        loaded_documents.append(document)
        time.sleep(0.1)
        return document

    store = ModelStore(open_storage(str(tmp_path)), rebuild_model, cache_bytes)
    model = save_model(store)
    with ThreadPoolExecutor(40) as executor:
        assert list(executor.map(store.get, [model.id] * 40)) == [model] * 40
    assert store.get_if_cached(model.id) == store.get(model.id) == model
    assert len(loaded_documents) == 1


@pytest.mark.parametrize(
    "store_url", ["gs://bucket/models", "S3://bucket", "s3://", "file:///models"]
)
def test_an_unsupported_url_is_not_treated_as_a_directory(store_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidInputError, match="s3://bucket/prefix"):
        open_storage(store_url)


def test_a_name_write_that_succeeds_but_times_out_keeps_its_model(location, monkeypatch):
    store = open_store(location)
    save_model(store, "live")
    put = store.storage.put

    def put_and_time_out(key, data):
        put(key, data)
        if key.startswith("names/"):
            raise UnavailableError("timed out")

    monkeypatch.setattr(store.storage, "put", put_and_time_out)
    with pytest.raises(UnavailableError):
        save_model(store, "live", second=1)
    assert open_store(location).get("live")[0].name == "live"


def test_a_model_whose_file_is_missing_is_not_listed(location):
    store = open_store(location)
    deleted = save_model(store)
    store.storage.delete(f"models/{deleted.id}.joblib")
    assert store.list_models(10).models == []


@pytest.mark.parametrize(
    ("bucket", "secret", "cause"),
    [("absent", "test-secret", "no such bucket"), ("latentia", "wrong", "credentials")],
)
def test_the_s3_check_reports_the_configuration_error(s3, monkeypatch, bucket, secret, cause):
    for name, value in (s3.env | {"AWS_SECRET_ACCESS_KEY": secret}).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(UnavailableError, match=cause):
        open_storage(f"s3://{bucket}/models").check()
