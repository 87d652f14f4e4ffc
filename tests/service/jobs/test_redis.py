"""Job state as RQ reports it, and recovery from worker and Redis failures."""

import gzip
import json
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
import traceback
import zlib
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial

import pytest
import rq

from schemas.errors import InvalidInputError, UnavailableError
from service.jobs.pool import WorkerPool
from service.jobs.redis_queue import RedisQueue, connect, open_rq_queue
from service.jobs.worker import reject_cluster_mode
from service.messages import OperationRequest
from service.operations.runtime import Runtime
from service.settings import Settings
from tests.support.api import assert_error, assert_status
from tests.support.backends import Redis
from tests.support.deployment import (
    ASYNC,
    FAST_FIT,
    ROWS,
    SLOW_FIT,
    Deployment,
    cancel_job,
    get_job,
    has_exited,
    submit_job,
    wait_for_status,
)
from tests.support.server import Process, Server, find_free_port, wait_until


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    directory = tmp_path_factory.mktemp("remote")
    with Deployment("redis", directory, job_lease_seconds=2, fit_workers=2) as service:
        yield service


@pytest.fixture
def queue(service):
    rq_queue = open_rq_queue(service.redis.url)
    with rq_queue.connection:
        yield rq_queue


def get_rq_status(queue, job):
    return queue.fetch_job(job["id"]).get_status().value


def test_rq_reports_job_states_and_redis_stores_no_rows(service, queue):
    redis = queue.connection
    finished_job = submit_job(
        service.api, {"method": "pca", "data": [[271828.25, 2], [2, 1], [4, 4]]}
    )
    failed_job = submit_job(service.api, {"method": "pca", "data": [[1, 1], [1, 1]]})
    running = wait_for_status(service.api, submit_job(service.api, SLOW_FIT), "running")
    wait_until(lambda: finished_job["id"] in queue.finished_job_registry)
    wait_until(lambda: failed_job["id"] in queue.failed_job_registry)
    time.sleep(3.5)  # Longer than the lease, so heartbeats must renew it.
    info = [sys.executable, "-m", "rq.cli", "info", "--url", service.redis.url]
    output = subprocess.check_output(info, text=True)
    assert "0, 1 executing, 2 finished, 1 failed" in output
    assert (output.count(": busy"), output.count(": idle")) == (1, 1)
    assert queue.fetch_job(running["id"]).retries_left == 1

    cancel_job(service.api, running)
    wait_until(lambda: {worker.get_state() for worker in rq.Worker.all(queue=queue)} == {"idle"})
    assert queue.canceled_job_registry.get_job_ids() == [running["id"]]
    assert (queue.count, queue.started_job_registry.count) == (0, 0)
    assert queue.failed_job_registry.count == 1
    for key in redis.keys("rq:job:*"):
        assert redis.ttl(key) > 0
        stored = redis.hgetall(key)
        assert b"271828.25" not in b"".join([*stored.values(), zlib.decompress(stored[b"data"])])
    assert not list((service.store / "jobs").iterdir())


def test_job_uses_worker_limits_instead_of_replica_limits(service):
    body = json.dumps({"method": "pca", "data": [[row, row % 7] for row in range(500)]}).encode()
    headers = ASYNC | {"content-type": "application/json"}
    with Server(
        service.store, queue=service.redis.url, max_cells=10, max_columns=2
    ) as limited_replica:
        uncompressed = limited_replica.api.post("/fit", content=body, headers=headers)
        headers["content-encoding"] = "gzip"  # A worker process decodes a compressed body.
        compressed = limited_replica.api.post("/fit", content=gzip.compress(body), headers=headers)
    for response in (uncompressed, compressed):
        wait_for_status(service.api, assert_status(response, 202), "succeeded")


class MkdirOnUnpickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_worker_ignores_functions_and_webhooks_from_redis(service, queue, tmp_path):
    directory = str(tmp_path / "made")
    pickle_queue = rq.Queue(queue.name, queue.connection)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        hook = rq.Webhook(f"http://127.0.0.1:{listener.getsockname()[1]}", "failed")
        jobs = [
            queue.enqueue("os.mkdir", directory),
            pickle_queue.enqueue(
                "len", MkdirOnUnpickle(directory), meta={"a": MkdirOnUnpickle(directory)}
            ),
            queue.enqueue("fit", on_failure=rq.Callback("this.s"), webhooks=[hook]),
        ]
        wait_until(lambda: all(job.id in queue.failed_job_registry for job in jobs))
        service.api.fit("pca", ROWS)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert "Zen of Python" not in service.worker_host.log  # What importing `this` prints.
    assert not list(tmp_path.iterdir())
    pickle.loads(queue.connection.hget(jobs[1].key, "meta"))
    assert list(tmp_path.iterdir())


def test_jobs_of_killed_rq_worker_are_requeued_once_without_polling(service, queue):
    with service.suspend_workers():
        fast_job = wait_for_status(service.api, submit_job(service.api, FAST_FIT), "running")
        slow_job = wait_for_status(service.api, submit_job(service.api, SLOW_FIT), "running")
        service.worker_host.kill()
    wait_until(lambda: queue.count == 2)
    assert get_job(service.api, fast_job)["status"] == "queued"

    wait_until(lambda: rq.Worker.count(queue=queue) == 0)
    assert "latentia worker" in assert_error(service.api.post("/fit", json=FAST_FIT), 503)
    dequeued_job = submit_job(service.api, FAST_FIT)
    # Simulate a worker that dies immediately after dequeuing the job.
    queue.connection.lmove(queue.key, queue.intermediate_queue_key, "RIGHT")

    service.worker_host.start()
    for job in (fast_job, dequeued_job):
        wait_until(lambda: get_rq_status(queue, job) == "finished")  # noqa: B023
        assert_status(service.api.get(f"/models/{get_job(service.api, job)['model_id']}"))
    assert get_rq_status(queue, slow_job) == "started"
    service.worker_host.kill()
    service.worker_host.start()
    wait_until(lambda: get_rq_status(queue, slow_job) == "failed")
    lost_job = get_job(service.api, slow_job)
    assert (lost_job["error"]["status"], lost_job["started_at"]) == (503, slow_job["started_at"])
    assert lost_job["finished_at"] > lost_job["started_at"]
    wait_until(lambda: service.api.post("/fit", json=FAST_FIT).status_code == 201)


def test_redis_outage_returns_503_and_recovers_without_restart(service):
    model = service.api.fit("pca", ROWS)
    job = wait_for_status(service.api, submit_job(service.api, SLOW_FIT), "running")
    worker = service.wait_for_busy_worker()
    service.redis.stop()
    for response in (
        service.api.post("/fit", json=FAST_FIT),
        service.api.post("/fit", json=FAST_FIT, headers=ASYNC | {"Idempotency-Key": "down"}),
        service.api.get(f"/jobs/{job['id']}"),
        service.api.get("/ready"),
    ):
        detail = assert_error(response, 503)
        assert "Redis" in detail
        assert str(service.redis.port) not in detail
    service.api.predict(model, ROWS)
    assert not has_exited(worker)

    service.redis.start()  # Redis restarts empty, so the job no longer exists.
    assert_status(service.api.get("/ready"))
    wait_for_status(service.api, submit_job(service.api, FAST_FIT), "succeeded")
    wait_until(lambda: has_exited(worker))


def test_unresponsive_redis_returns_503_without_blocking_predictions(service):
    model = service.api.fit("pca", ROWS)  # Not cached yet, so its prediction needs a thread.
    with ThreadPoolExecutor(45) as executor:  # More than Starlette's 40 threads.
        service.redis.process.send_signal(signal.SIGSTOP)
        try:
            fit_futures = [
                executor.submit(service.api.post, "/fit", json=FAST_FIT) for _ in range(45)
            ]
            time.sleep(0.5)
            service.api.predict(model, ROWS)
            assert not any(fit.done() for fit in fit_futures)
            assert "Redis" in assert_error(next(as_completed(fit_futures)).result(), 503)
        finally:
            service.redis.process.send_signal(signal.SIGCONT)
    wait_for_status(service.api, submit_job(service.api, FAST_FIT), "succeeded")


def test_synchronous_fit_survives_short_redis_outage(service, queue):
    with ThreadPoolExecutor() as executor:
        with service.suspend_workers():
            response = executor.submit(service.api.post, "/fit", json=FAST_FIT)
            wait_until(lambda: queue.started_job_registry.count)
            queue.connection.execute_command("ACL SETUSER default -hmget")
            time.sleep(0.5)
            queue.connection.execute_command("ACL SETUSER default +hmget")
        assert_status(response.result(), 201)


def test_service_reconnects_to_new_primary_after_failover(tmp_path_factory):
    """A symlink to a socket simulates the DNS name that a managed Redis moves on failover."""
    directory = tmp_path_factory.mktemp("r")
    old, new, address = Redis(directory), Redis(directory), directory / "primary"
    for name, node in {"old": old, "new": new}.items():
        node.command += ["--unixsocket", str(directory / name)]
    address.symlink_to("old")
    settings = {"queue": f"unix://{address}", "fit_workers": 1}
    server = Server(directory / "models", **settings)
    with old, new, Process("worker", store=server.store, **settings), server:
        wait_for_status(server.api, submit_job(server.api, FAST_FIT), "succeeded")
        connect(old.url).replicaof("127.0.0.1", new.port)
        assert "ReadOnly" in assert_error(server.api.get("/ready"), 503)
        address.unlink()
        address.symlink_to("new")
        wait_until(lambda: server.api.get("/ready").status_code == 200)
        wait_for_status(server.api, submit_job(server.api, FAST_FIT), "succeeded")


def test_cluster_mode_is_rejected(tmp_path):
    node = Redis(tmp_path)
    node.command += ["--cluster-enabled", "yes", "--cluster-port", str(find_free_port())]
    settings = Settings(queue=node.url, store=str(tmp_path / "models"))
    queue = RedisQueue(settings, Runtime.open(settings).store, WorkerPool(settings, tmp_path))
    with node:
        for check in (queue.check_ready, queue.check_capacity, partial(reject_cluster_mode, queue)):
            with pytest.raises(UnavailableError, match="cluster mode"):
                check()


def test_acl_user_without_dangerous_commands_can_enqueue(tmp_path):
    node = Redis(tmp_path)
    settings = Settings(queue=node.url, store=str(tmp_path / "models"))
    queue = RedisQueue(settings, Runtime.open(settings).store, WorkerPool(settings, tmp_path))
    with node, connect(node.url) as redis:
        redis.execute_command("ACL SETUSER", "default", "-@dangerous")
        queue.check_capacity()
        job, _ = queue.submit("fit", OperationRequest(b"{}"), None, False, lambda request: None)
        assert queue.get(job.id).status == "queued"


def test_invalid_queue_url_error_omits_password():
    with pytest.raises(InvalidInputError, match="Percent-encode") as caught:
        connect("redis://user:hunter/2@127.0.0.1")
    assert "hunter" not in "".join(traceback.format_exception(caught.value, limit=0))
