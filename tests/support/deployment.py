"""A complete service on either queue, and helpers to submit jobs and control workers."""

import io
import os
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
import psutil

from tests.support.api import assert_status
from tests.support.backends import Redis
from tests.support.server import Process, Server, wait_until

QUEUES = ["local", "redis"]
ASYNC = {"Prefer": "respond-async"}
NPY = {"Content-Type": "application/x-npy"}
ROWS = [[1.0, 2.0], [2.0, 1.0], [4.0, 4.0]]
FAST_FIT = {"method": "pca", "data": ROWS}
SLOW_FIT = {
    "method": "gaussian_mixture",
    "data": np.random.default_rng(0).normal(size=(5000, 12)).round(3).tolist(),
    "params": {"n_clusters": 100, "n_init": 100, "max_iter": 10_000},
}
FAULT_ROUNDS = int(os.environ.get("FAULT_ROUNDS", "2"))
"""Set FAULT_ROUNDS=100 for the full run."""


def encode_npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def submit_job(api, body, **headers):
    return assert_status(api.post("/fit", json=body, headers=ASYNC | headers), 202)


def get_job(api, job):
    return assert_status(api.get(f"/jobs/{job['id']}"))


def cancel_job(api, job):
    return assert_status(api.delete(f"/jobs/{job['id']}"))


def wait_for_status(api, job, status):
    """Poll until `job` has `status`, and return the updated job."""

    def poll_job():
        current = get_job(api, job)
        assert current["status"] in (status, "queued", "running"), current
        return current["status"] == status and current

    return wait_until(poll_job, timeout=120, interval=0.05)


def list_model_names(api):
    return [
        model["name"]
        for model in assert_status(api.get("/models", params={"limit": 100}))["models"]
    ]


def list_workers(process):
    """Return the children of the fork server of `process`."""
    workers, root_priority = [], psutil.Process().nice()
    for descendant in process.list_processes():
        with suppress(psutil.Error):
            # A fork server is the only parent with a lowered priority and forked children.
            parent = descendant.parent()
            if descendant.cmdline() == parent.cmdline() and parent.nice() > root_priority:
                workers.append(descendant)
    return workers


def has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


class Deployment(ExitStack):
    """`api` accepts fits, and `worker_host` is the process whose worker pool runs them."""

    def __init__(self, queue, directory, store=None, env=None, **settings):
        super().__init__()
        self.store, self._env, self._settings = store or directory / "models", env, settings
        self.redis = Redis(directory) if queue == "redis" else None
        if self.redis:
            settings["queue"] = self.redis.url
        self.server = self.worker_host = self.create_replica()
        self.api = self.server.api
        if self.redis:
            self.worker_host = Process("worker", env, store=self.store, **settings)

    def create_replica(self):
        return Server(self.store, self._env, **self._settings)

    def __enter__(self):
        with ExitStack() as stack:
            if self.redis:
                stack.enter_context(self.redis)
                stack.enter_context(self.worker_host)
            stack.enter_context(self.server)
            self.wait_until_ready()
            self.push(stack.pop_all())
        return self

    def wait_until_ready(self):
        if self.redis:
            wait_until(lambda: "Waiting for fits" in self.worker_host.log)
        assert_status(self.api.post("/fit", json=FAST_FIT), 201)

    def wait_for_busy_worker(self, exclude=()):
        """Return a worker that is using the CPU and is not in `exclude`."""

        def get_cpu_seconds():
            seconds = {}
            for worker in set(list_workers(self.worker_host)) - set(exclude):
                with suppress(psutil.NoSuchProcess):
                    seconds[worker] = worker.cpu_times().user
            return seconds

        initial_seconds = get_cpu_seconds()
        return wait_until(
            lambda: next(
                (
                    worker
                    for worker, current in get_cpu_seconds().items()
                    if current > initial_seconds.get(worker, 0) + 0.3
                ),
                None,
            )
        )

    @contextmanager
    def suspend_workers(self):
        """Suspend the existing workers, so that a fast fit stays running until the block exits."""
        workers = list_workers(self.worker_host)
        for worker in workers:
            worker.suspend()
        try:
            yield workers
        finally:
            for worker in workers:
                with suppress(psutil.NoSuchProcess):
                    worker.resume()
