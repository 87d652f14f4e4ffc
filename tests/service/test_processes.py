"""Several HTTP processes, a restart, metrics and logs."""

import json
import os
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import disks
from tests.support.api import assert_error, assert_status
from tests.support.server import Process, Server, find_free_port, wait_until

ROWS = [[1.0, 2.0], [2.0, 1.0], [4.0, 4.0]]
NEW_CONNECTION = {"Connection": "close"}


@pytest.fixture(scope="module")
def disk():
    with disks.mount_tmpfs("1m") as disk:
        yield disk


@pytest.fixture(scope="module")
def two_worker_server(tmp_path_factory, disk):
    with Server(tmp_path_factory.mktemp("pair"), {"TMPDIR": str(disk)}, workers=2) as server:
        wait_until(lambda: server.log.count("Application startup complete") == 2)
        server.api.headers.update(NEW_CONNECTION)
        yield server


def test_every_worker_serves_a_model_until_it_is_deleted(two_worker_server):
    model = two_worker_server.api.fit("pca", ROWS, name="shared")
    predictions = [two_worker_server.api.predict({"id": "shared"}, ROWS) for _ in range(30)]
    assert predictions == predictions[:1] * 30
    assert two_worker_server.api.delete(f"/models/{model['id']}").status_code == 204
    for name in [model["id"], "shared"] * 15:
        assert_error(two_worker_server.api.try_apply("/predict", {"id": name}, ROWS), 404)


def test_metrics_count_the_requests_of_every_worker(two_worker_server):
    for _ in range(40):
        assert_status(two_worker_server.api.get("/models"))

    def get_request_counts():
        families = text_string_to_metric_families(two_worker_server.api.get("/metrics").text)
        samples = [sample for processes in families for sample in processes.samples]
        labels = {"method": "GET", "route": "/models", "status": "200"}
        return [sample.value for sample in samples if sample.labels == labels]

    wait_until(lambda: get_request_counts() == [40], timeout=5)
    assert [get_request_counts() for _ in range(10)] == [[40]] * 10


def test_logs_are_json_and_include_the_request_id(two_worker_server):
    generated_id = two_worker_server.api.get("/health").headers["x-request-id"]
    assert (
        two_worker_server.api.get("/ready", headers={"X-Request-ID": "a-1"}).headers["x-request-id"]
        == "a-1"
    )
    wait_until(lambda: "a-1" in two_worker_server.log and generated_id in two_worker_server.log)
    lines = {
        line.get("request_id"): line for line in map(json.loads, two_worker_server.log.splitlines())
    }
    assert (lines[generated_id]["route"], lines["a-1"]["status"]) == ("/health", 200)


def test_a_model_survives_a_restart(tmp_path):
    with Server(tmp_path) as server:
        model = server.api.fit("pca", ROWS, name="kept", return_output=True)
    with server:
        assert server.api.predict({"id": "kept"}, ROWS) == model["output"]


def test_a_multi_worker_startup_failure_exits_with_an_error_status(tmp_path):
    settings = {"store": tmp_path, "queue": "redis://127.0.0.1:no-port"}
    with Process("serve", port=find_free_port(), workers=2, **settings) as service:
        assert service.process.wait(120) == 3, service.log


def test_metrics_survive_tmpdir_cleanup_and_a_full_disk(two_worker_server, disk):
    def has_expected_count():
        return two_worker_server.api.get("/metrics").text.count('route="/v2",status="200"} 20.0')

    for _ in range(20):
        assert_status(two_worker_server.api.get("/v2"))
    disks.clear_disk(disk)
    wait_until(has_expected_count)
    with disks.fill_disk(disk):
        for path in ("/jobs/none", "/names/none", "/models/none/export") * 4:
            assert_error(two_worker_server.api.get(path), 404)
        assert has_expected_count()
    assert "died" not in two_worker_server.log


def test_workers_exit_when_their_parent_is_killed(two_worker_server):
    """This test must run last, because it kills the shared server."""
    processes = two_worker_server.list_processes()
    two_worker_server.process.kill()

    def is_running(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    try:
        wait_until(lambda: not any(map(is_running, processes)))
    finally:
        for survivor in filter(is_running, processes):
            survivor.kill()
    assert not two_worker_server.api.is_up()


def test_the_command_limits_blas_threads_before_numpy_is_imported():
    script = """
import atexit, threadpoolctl, service.__main__
atexit.register(lambda: print({pool["num_threads"] for pool in threadpoolctl.threadpool_info()
                               if pool["user_api"] == "blas"}))
service.__main__.main()
"""
    environment = {name: value for name, value in os.environ.items() if "_NUM_THREADS" not in name}
    output = subprocess.check_output([sys.executable, "-c", script, "--help"], env=environment)
    assert output.splitlines()[-1] == b"{1}"
