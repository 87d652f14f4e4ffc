"""Error responses when the store fails, and recovery without a restart."""

import shutil

import numpy as np
import pytest

from tests.support import disks
from tests.support.api import assert_error, assert_status
from tests.support.backends import S3
from tests.support.server import Server, wait_until

ROWS = np.random.default_rng(0).normal(size=(20, 3))


@pytest.fixture
def small_disk():
    with disks.mount_tmpfs("1m") as disk:
        yield disk


def test_a_full_disk_returns_507_and_stores_nothing(small_disk):
    with Server(small_disk / "store") as server:
        api = server.api
        existing = api.fit("pca", ROWS)
        (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free))
        assert "full" in assert_error(api.try_fit("pca", ROWS), 507)
        assert api.transform(existing, ROWS).shape == (20, 2)
        (small_disk / "filler").unlink()
        newer_model = api.fit("pca", ROWS)
        listed_ids = [entry["id"] for entry in assert_status(api.get("/models"))["models"]]
        assert listed_ids == [newer_model["id"], existing["id"]]


def test_a_damaged_file_affects_only_its_model(tmp_path):
    with Server(tmp_path) as server:
        damaged, intact = (server.api.fit("pca", ROWS) for _ in range(2))
        file = tmp_path / "models" / f"{damaged['id']}.joblib"
        file.write_bytes(file.read_bytes()[:-40])
        assert "damaged" in assert_error(server.api.try_apply("/predict", damaged, ROWS), 409)
        assert server.api.transform(intact, ROWS).shape == (20, 2)


def test_replicas_share_a_bucket_and_recover_from_its_outage(tmp_path):
    with S3(tmp_path) as s3:
        store = s3.create_store()
        with Server(store, s3.env) as first, Server(store, s3.env) as second:
            model_reference = {"id": "shared"}
            older = first.api.fit("pca", ROWS, name="shared")
            assert second.api.predict(model_reference, ROWS)["model_id"] == older["id"]
            newer = first.api.fit("pca", ROWS, name="shared")
            wait_until(
                lambda: second.api.predict(model_reference, ROWS)["model_id"] == newer["id"], 10
            )
            assert first.api.delete(f"/models/{newer['id']}").status_code == 204
            wait_until(lambda: second.api.try_apply("/predict", newer, ROWS).status_code == 404, 10)

            s3.stop()
            for response in (first.api.try_fit("pca", ROWS), first.api.get("/ready")):
                assert "S3" in assert_error(response, 503)
                assert response.headers["retry-after"]
            assert assert_status(first.api.get("/health"))
            s3.start()
            assert second.api.transform(first.api.fit("pca", ROWS), ROWS).shape == (20, 2)
