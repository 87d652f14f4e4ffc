"""Neither a Redis outage nor clock skew interrupts a healthy job."""

import os
import signal
import time
from contextlib import contextmanager

import pytest

from service.jobs.redis_queue import open_rq_queue
from tests.support.deployment import FAST_FIT, Deployment, get_job, submit_job, wait_for_status
from tests.support.server import Server, wait_until

LEASE_SECONDS = 2
SETTINGS = {"job_lease_seconds": LEASE_SECONDS, "fit_workers": 1}
OUTAGE_SECONDS = 4
"""Longer than a lease, and than the Redis client's timeout."""
CLOCK_OFFSET_SOURCE = """
import datetime, time, rq.utils
real_time = time.time
time.time = lambda: real_time() + {seconds}
rq.utils.now = lambda: datetime.datetime.fromtimestamp(time.time(), datetime.UTC)
"""


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Deployment("redis", tmp_path_factory.mktemp("leases"), **SETTINGS) as deployment:
        yield deployment


@contextmanager
def restart_redis(redis):
    with open_rq_queue(redis.url).connection as connection:
        connection.save()
    redis.stop()
    yield
    redis.start()


@contextmanager
def suspend_redis(redis):
    redis.process.send_signal(signal.SIGSTOP)
    yield
    redis.process.send_signal(signal.SIGCONT)


@contextmanager
def reject_writes(redis):
    with open_rq_queue(redis.url).connection as connection:
        connection.config_set("min-replicas-to-write", 1)
        yield
        connection.config_set("min-replicas-to-write", 0)


def create_clock_environment(directory, offset_seconds):
    directory.mkdir()
    (directory / "sitecustomize.py").write_text(CLOCK_OFFSET_SOURCE.format(seconds=offset_seconds))
    return {"PYTHONPATH": os.pathsep.join([str(directory), os.environ.get("PYTHONPATH", ".")])}


def assert_first_attempt_succeeds(service, job):
    wait_for_status(service.api, job, "succeeded")
    queue = open_rq_queue(service.redis.url)
    with queue.connection:
        wait_until(lambda: job["id"] in queue.finished_job_registry)
        assert b'"attempt":1,' in queue.connection.hget(f"rq:job:{job['id']}", "latentia")


@pytest.mark.parametrize("start_outage", [restart_redis, reject_writes])
def test_fit_that_finishes_during_outage_succeeds(service, start_outage):
    with service.suspend_workers() as workers:
        job = wait_for_status(service.api, submit_job(service.api, FAST_FIT), "running")
        with start_outage(service.redis):
            for worker in workers:
                worker.resume()
            time.sleep(OUTAGE_SECONDS)
    assert_first_attempt_succeeds(service, job)


def test_fit_is_not_restarted_by_two_outages(service):
    with service.suspend_workers():
        job = wait_for_status(service.api, submit_job(service.api, FAST_FIT), "running")
        for start_outage in (restart_redis, suspend_redis):
            with start_outage(service.redis):
                service.worker_host.process.send_signal(signal.SIGSTOP)
                time.sleep(OUTAGE_SECONDS)
            time.sleep(LEASE_SECONDS / 3)  # The replica reconnects before the worker does.
            service.worker_host.process.send_signal(signal.SIGCONT)
            time.sleep(LEASE_SECONDS)
            assert get_job(service.api, job)["status"] == "running"
    assert_first_attempt_succeeds(service, job)


def test_clock_skew_neither_expires_nor_extends_a_lease(tmp_path):
    slow_clock = create_clock_environment(tmp_path / "slow", -3600)
    fast_clock = create_clock_environment(tmp_path / "fast", 3600)
    with Deployment("redis", tmp_path, env=slow_clock, **SETTINGS) as service:
        queue = open_rq_queue(service.redis.url)
        replica = Server(service.store, fast_clock, queue=service.redis.url, **SETTINGS)
        with replica, service.suspend_workers():
            job = wait_for_status(service.api, submit_job(service.api, FAST_FIT), "running")
            time.sleep(2 * LEASE_SECONDS)
            assert queue.started_job_registry.count == 1  # As in `rq info`, this runs a cleanup.
        assert_first_attempt_succeeds(service, job)

        service.worker_host.kill()
        service.worker_host.env |= fast_clock
        service.worker_host.start()
        wait_until(lambda: service.api.post("/fit", json=FAST_FIT).status_code == 201)
        with service.suspend_workers():
            job = wait_for_status(service.api, submit_job(service.api, FAST_FIT), "running")
            service.worker_host.kill()
        wait_until(lambda: queue.job_ids == [job["id"]])
