"""The service keeps running when TMPDIR is full or is emptied by another process."""

import numpy as np
import pytest

from tests.support import disks
from tests.support.api import assert_error, assert_status
from tests.support.backends import Redis
from tests.support.server import Process, Server, wait_until

ROWS = np.random.default_rng(0).normal(size=(20, 3))
MANY_ROWS = np.tile(ROWS, (1500, 1))


@pytest.fixture(scope="module")
def disk():
    with disks.mount_tmpfs("16m") as disk:
        yield disk


@pytest.fixture(scope="module")
def service(tmp_path_factory, disk):
    with Server(tmp_path_factory.mktemp("temporary"), {"TMPDIR": str(disk)}) as server:
        server.api.fit("pca", ROWS, name="axes")
        yield server


def test_a_full_tmpdir_fails_only_large_bodies_and_the_readiness_check(service, disk):
    api = service.api
    with disks.fill_disk(disk):
        assert "TMPDIR" in assert_error(api.try_fit("pca", MANY_ROWS), 507)
        assert "TMPDIR" in assert_error(api.get("/ready"), 503)
        for path in ("/jobs/none", "/names/none", "/models/none", "/models/none/export"):
            assert_error(api.get(path), 404)
        assert api.transform(api.fit("pca", ROWS), ROWS).shape == (20, 2)
        wait_until(lambda: 'status="507"' in api.get("/metrics").text)
    assert_status(api.get("/ready"))


def test_deleted_temporary_directories_are_recreated(service, disk):
    disks.clear_disk(disk)
    for process in service.list_processes()[1:]:
        if process.ppid() != service.process.pid:
            # Kill a worker. Its replacement is requested through a socket in TMPDIR.
            process.kill()
    assert service.api.fit("pca", MANY_ROWS)["n_samples"] == len(MANY_ROWS)
    assert "latentia_requests_total" in service.api.get("/metrics").text
    assert_status(service.api.get("/ready"))


def test_files_left_by_a_killed_server_are_removed_at_the_next_start(service, disk):
    service.kill()
    leftover_paths = set(disk.iterdir())
    service.start()
    assert leftover_paths
    assert not leftover_paths & set(disk.iterdir())
    service.process.terminate()
    service.process.wait()
    assert not list(disk.iterdir())


def test_serve_and_worker_run_with_a_tmpdir_longer_than_a_socket_path(tmp_path):
    temporary_directory = tmp_path / ("é" * 100) / ("x" * 200)
    temporary_directory.mkdir(parents=True)
    env, store = {"TMPDIR": str(temporary_directory)}, tmp_path / "store"
    with (
        Redis(tmp_path) as redis,
        Server(store, env, queue=redis.url) as server,
        Process("worker", env, store=store, queue=redis.url) as worker,
    ):
        wait_until(lambda: "Waiting for fits" in worker.log or worker.process.poll() is not None)
        model = server.api.fit("pca", MANY_ROWS)
        assert model["n_samples"] == len(MANY_ROWS)
        assert server.api.transform(model, MANY_ROWS).shape[0] == len(MANY_ROWS)
