"""`latentia worker`: runs `fit_workers` RQ workers, each on a thread.

RQ's `SimpleWorker` does not fork. The subclass runs each job in a process of the pool, which
enforces the time and memory limits.
"""

import logging
import math
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import rq
from redis import RedisError
from rq.exceptions import StopRequested
from rq.intermediate_queue import IntermediateQueue
from rq.job import Job
from rq.serializers import JSONSerializer
from rq.timeouts import TimerDeathPenalty

from schemas.errors import InvalidInputError, UnavailableError
from service.jobs.compiler import compile_in_background
from service.jobs.pool import WorkerPool
from service.jobs.redis_queue import (
    ClusterModeError,
    RedisQueue,
    RestrictedJob,
    open_rq_queue,
    parse_job_arguments,
    translate_redis_errors,
)
from service.jobs.scratch import open_scratch_directory
from service.messages import OperationRequest
from service.operations.runtime import Runtime
from service.settings import Settings

POLL_SECONDS = 1
"""The minimum that RQ supports. An idle worker detects SIGTERM within this time."""
FIRST_SEEN_TTL_SECONDS = 86_400

log = logging.getLogger(__name__)


def run_workers(settings: Settings) -> None:
    if settings.queue == "local":
        raise InvalidInputError(
            "A worker takes its fits from Redis. Give --queue redis://host:port."
        )
    stop = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop.set())
    with ExitStack() as stack:
        pool = WorkerPool(settings, stack.enter_context(open_scratch_directory()))
        queue = RedisQueue(settings, Runtime.open(settings).store, pool)
        reject_cluster_mode(queue)
        stack.enter_context(queue.activate())
        for _ in range(settings.fit_workers):
            thread = threading.Thread(target=_run_worker_until_stopped, args=(queue, stop))
            thread.start()
            stack.callback(thread.join)
        stack.enter_context(pool.activate())
        stack.callback(stop.set)
        if settings.warm_up:
            stack.enter_context(compile_in_background(pool.directory))
        log.info("Waiting for fits")
        while not stop.wait(POLL_SECONDS):  # Poll, because the signal may reach another thread.
            pass


def reject_cluster_mode(queue: RedisQueue) -> None:
    try:
        queue.check_ready()
    except ClusterModeError:
        raise
    except UnavailableError:
        pass  # Redis may start after its workers.


def _run_worker_until_stopped(queue: RedisQueue, stop: threading.Event) -> None:
    """RQ's worker exits when Redis fails, so start a new one with a new connection."""
    while not stop.is_set():
        try:
            queue.check_ready()
            with suppress(RedisError):
                Worker(queue, stop).work(logging_level="WARNING")
        except UnavailableError as error:
            log.warning("%s", error)
        stop.wait(POLL_SECONDS)


class JobFailedError(Exception):
    """Tells RQ that a job did not succeed. The reason is in the job's record."""


class Worker(rq.SimpleWorker):
    death_penalty_class = TimerDeathPenalty  # The default needs the main thread.
    exponential_backoff_factor = 1

    def __init__(self, queue: RedisQueue, stop: threading.Event) -> None:
        self._queue, self._stop = queue, stop
        self._lease_seconds = math.ceil(queue.settings.job_lease_seconds) + POLL_SECONDS
        super().__init__(
            [open_rq_queue(queue.settings.queue)],
            job_class=RestrictedJob,
            serializer=JSONSerializer,
            worker_ttl=POLL_SECONDS,
            maintenance_interval=0,
        )

    def execute_job(self, job: Job, queue: rq.Queue) -> None:
        if self._stop.is_set():  # Dequeued during shutdown: return it for another worker.
            queue.push_job_id(job.id, at_front=True)
            queue.intermediate_queue.remove(job.id)
        else:
            vars(job)["run"] = partial(self._run_job, job)
            super().execute_job(job, queue)

    def prepare_job_execution(self, job: Job, remove_from_intermediate_queue: bool = False) -> None:
        """RQ would count a Redis outage at this point as a failed attempt."""
        prepare = partial(super().prepare_job_execution, job, remove_from_intermediate_queue)
        self._queue.runner.retry_while_unavailable(translate_redis_errors(self.connection)(prepare))

    def _run_job(self, job: Job, /, **arguments: Any) -> None:
        runner, (payload, request) = self._queue.runner, parse_job_arguments(arguments)
        run = partial(runner.run, job.id, self._download_body(request, payload))
        attempt = runner.executor.submit(run)
        while wait([attempt], self._queue.settings.heartbeat_seconds).not_done:
            with suppress(UnavailableError), translate_redis_errors(self.connection):
                self.maintain_heartbeats(job, self.execution)  # type: ignore[arg-type]
        record = attempt.result()
        if record.is_finished:
            job.retries_left = 0
            runner.payloads.delete(payload)
        if record.status == "cancelled":  # RQ may have started it just after the cancellation.
            self._queue.remove_cancelled(job.id)
        if record.status != "succeeded":
            raise JobFailedError(f"See GET /jobs/{job.id}")

    @contextmanager
    def _download_body(self, request: OperationRequest, payload: str) -> Iterator[OperationRequest]:
        file = self._queue.payloads.download(payload)
        try:
            yield replace(request, body=file)
        finally:
            file.unlink(missing_ok=True)  # A TMPDIR cleanup job may have removed it.

    def handle_job_failure(self, job: Job, *args: Any, **kwargs: Any) -> None:
        """Record the failure, unless the job was cancelled or requeued while this worker ran it."""
        field_values: Any = self.connection.hmget(job.key, ["status", "worker_name"])
        execution = kwargs.get("execution")
        if not execution:  # It was dequeued but never started, so it keeps its retry.
            self.queues[0].push_job_id(job.id, at_front=True)
        elif field_values[0] and field_values != [b"started", self.name.encode()]:
            with self.connection.pipeline() as pipeline:
                self.cleanup_execution(job, pipeline, execution)
                pipeline.execute()
        else:
            super().handle_job_failure(job, *args, **kwargs)

    def run_maintenance_tasks(self) -> None:
        """Called before each poll. `RedisQueue` runs the rest of RQ's maintenance."""
        is_registered = self.connection.sismember(self.redis_workers_keys, self.key)
        if self._stop.is_set() or not is_registered:  # Redis lost its data, or the worker expired.
            raise StopRequested
        queue = self.queues[0]
        _DequeuedJobs(queue, self._lease_seconds).cleanup(self, queue)

    # RQ would wait a minute longer than `job_lease_seconds` for each kind of heartbeat.
    def heartbeat(self, timeout: int | None = None, pipeline: Any = None) -> None:
        super().heartbeat(self._lease_seconds, pipeline)

    def get_heartbeat_ttl(self, job: Job, working_time: float = 0) -> int:
        return self._lease_seconds

    def handle_exception(self, job: Job, *exc_info: Any) -> None:
        """Override RQ's handler, which logs the job's arguments and therefore client data."""
        if exc_info[0] is not JobFailedError:
            log.warning("Job %s was interrupted by %s", job.id, exc_info[0].__name__)

    def subscribe(self) -> None:
        """Do not subscribe to commands from Redis."""

    def _install_signal_handlers(self) -> None:
        """The main thread handles signals."""


class _DequeuedJobs(IntermediateQueue):
    """RQ's list of dequeued jobs that have not started. They are requeued after `lease_seconds`."""

    def __init__(self, queue: rq.Queue, lease_seconds: int) -> None:
        super().__init__(queue.key, queue.connection)
        self._lease_seconds = lease_seconds

    def set_first_seen(self, job_id: str) -> bool:
        """Use Redis's clock, because RQ would compare the clocks of two workers."""
        key, (now, _) = self.get_first_seen_key(job_id), self.connection.time()
        return bool(self.connection.set(key, now, nx=True, ex=FIRST_SEEN_TTL_SECONDS))

    def should_be_cleaned_up(self, job_id: str) -> bool:
        first_seen, (now, _) = self.get_first_seen(job_id), self.connection.time()
        is_lost = first_seen is not None and now - first_seen.timestamp() > self._lease_seconds
        # If several workers detect this, only the one that deletes the key requeues the job.
        return is_lost and self.connection.delete(self.get_first_seen_key(job_id)) == 1
