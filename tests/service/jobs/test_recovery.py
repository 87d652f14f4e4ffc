"""Recovery from kills, restarts and SIGTERM."""

import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import numpy as np
import pytest

from tests.support.api import assert_error, assert_status
from tests.support.deployment import (
    ASYNC,
    FAST_FIT,
    FAULT_ROUNDS,
    QUEUES,
    ROWS,
    SLOW_FIT,
    Deployment,
    get_job,
    has_exited,
    list_workers,
    submit_job,
    wait_for_status,
)
from tests.support.server import Server, wait_until

LEASE_SETTINGS = {"job_lease_seconds": 3}


def test_restart_fails_running_jobs_and_retains_finished_jobs(tmp_path):
    key = {"Idempotency-Key": "kept"}
    with Server(tmp_path, **LEASE_SETTINGS) as server:
        model = assert_status(server.api.post("/fit", json=FAST_FIT, headers=key), 201)
        job = wait_for_status(server.api, submit_job(server.api, SLOW_FIT), "running")
        processes = server.list_processes()
        server.process.kill()
        server.process.wait()
        wait_until(lambda: all(map(has_exited, processes)))
        server.start()
        assert (
            "Send the request again"
            in wait_for_status(server.api, job, "failed")["error"]["detail"]
        )
        assert assert_status(server.api.post("/fit", json=FAST_FIT, headers=key), 201) == model


@pytest.mark.parametrize("queue", QUEUES)
def test_sigterm_drains_jobs_then_fails_unfinished_jobs(queue, tmp_path):
    with Deployment(queue, tmp_path, drain_seconds=3) as service:
        with service.suspend_workers():
            fast_job = wait_for_status(service.api, submit_job(service.api, FAST_FIT), "running")
            slow_job = wait_for_status(service.api, submit_job(service.api, SLOW_FIT), "running")
            service.wait_for_busy_worker()
            processes = service.worker_host.list_processes()
            os.killpg(service.worker_host.process.pid, signal.SIGTERM)
            time.sleep(0.5)
        assert service.worker_host.process.wait(60) == 0
        wait_until(lambda: all(map(has_exited, processes)))
        assert "Traceback" not in service.worker_host.log
        if not service.redis:
            service.server.start()
        assert_status(service.api.get(f"/models/{get_job(service.api, fast_job)['model_id']}"))
        assert "service stopped" in get_job(service.api, slow_job)["error"]["detail"]


def test_synchronous_fit_does_not_block_shutdown(tmp_path):
    with (
        Deployment("local", tmp_path, drain_seconds=0) as service,
        ThreadPoolExecutor() as executor,
    ):
        response = executor.submit(service.api.post, "/fit", json=SLOW_FIT)
        service.wait_for_busy_worker()
        service.server.process.terminate()
        assert "service stopped" in assert_error(response.result(), 503)
        assert service.server.process.wait(60) == 0


def test_sigkill_under_concurrent_fits_loses_no_acknowledged_model(tmp_path, tmp_path_factory):
    temp_directory = tmp_path_factory.mktemp("tmp")
    server = Server(tmp_path / "models", {"TMPDIR": str(temp_directory)}, **LEASE_SETTINGS)
    X, rng = np.random.default_rng(0).normal(size=(200, 40)), random.Random(0)
    models, jobs = [], []

    def fit_until_disconnected(headers):
        body = {"method": "pca", "data": X.tolist(), "name": "newest"}
        with suppress(httpx.TransportError):
            while True:
                response = server.api.post("/fit", json=body, headers=headers)
                if response.status_code == 202:
                    jobs.append(response.json())
                    time.sleep(0.05)
                elif response.status_code != 503:  # The workers may die a moment before the server.
                    models.append(assert_status(response, 201))

    for _ in range(FAULT_ROUNDS):
        with ThreadPoolExecutor(4) as executor, server:
            initial_count = len(models)
            futures = [
                executor.submit(fit_until_disconnected, headers) for headers in ({}, {}, {}, ASYNC)
            ]
            wait_until(lambda: len(models) > initial_count)  # noqa: B023
            time.sleep(rng.uniform(0, 0.5))
        for future in futures:
            future.result()

    with server:
        listed_ids, page = [], {"next": ""}
        while page["next"] is not None:
            query = {"cursor": page["next"]} if page["next"] else {}
            page = assert_status(server.api.get("/models", params=query))
            listed_ids += [entry["id"] for entry in page["models"]]
        for model in models:
            assert assert_status(server.api.get(f"/models/{model['id']}")) == model
        for job in jobs:
            wait_until(lambda: get_job(server.api, job)["status"] in ("succeeded", "failed"))  # noqa: B023
        job_model_ids = {get_job(server.api, job)["model_id"] for job in jobs} - {None}
        assert job_model_ids | {model["id"] for model in models} <= set(listed_ids)
        variances = np.linalg.eigvalsh(np.corrcoef(X.T))[::-1]
        for name in [*listed_ids, "newest"]:
            scores = server.api.transform({"id": name}, X)
            np.testing.assert_allclose(
                scores.var(axis=0, ddof=1), variances[: scores.shape[1]], 0.01
            )
        server.process.terminate()
        assert server.process.wait(60) == 0
        assert list(temp_directory.iterdir()) == []


def test_killed_idle_worker_does_not_fail_next_request(server):
    server.api.fit("pca", ROWS)
    for worker in list_workers(server):
        worker.kill()
        wait_until(lambda: has_exited(worker))  # noqa: B023
    server.api.fit("pca", ROWS)


def test_request_is_retried_if_worker_dies_before_reading_it(server):
    server.api.fit("pca", ROWS)
    workers = list_workers(server)
    for worker in workers:
        worker.suspend()
    with ThreadPoolExecutor() as executor:
        fit = executor.submit(server.api.fit, "pca", ROWS)
        time.sleep(0.5)
        for worker in workers:
            worker.kill()
        assert fit.result()["n_samples"] == len(ROWS)


def test_model_and_name_are_stored_when_response_cannot_be_saved(tmp_path):
    (tmp_path / "jobs").write_text("a file that blocks the payload directory")
    with Server(tmp_path) as server:
        body = FAST_FIT | {"name": "live", "return_output": True}
        model = assert_status(
            server.api.post("/fit", json=body, headers={"Idempotency-Key": "k"}), 201
        )
        assert model["warnings"][-1]["code"] == "answer_not_kept"
        assert server.api.predict({"id": "live"}, ROWS)["model_id"] == model["id"]


def test_second_sigint_aborts_drain(tmp_path):
    with Server(tmp_path, drain_seconds=600) as server:
        wait_for_status(server.api, submit_job(server.api, SLOW_FIT), "running")
        server.process.send_signal(signal.SIGINT)
        wait_until(lambda: "Ctrl-C stops them" in server.log)
        server.process.send_signal(signal.SIGINT)
        server.process.wait(20)
        assert '"status":"failed"' in server.log
