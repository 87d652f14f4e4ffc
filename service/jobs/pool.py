"""A pool of reusable worker processes, and the bounded executors that submit work to it."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from pathlib import Path
from typing import Any

import psutil

from schemas.errors import LimitExceededError, UnavailableError
from service.jobs.memory import MemoryUsage, measure_service_memory
from service.jobs.process import OperationMonitor, WorkerDiedError, WorkerProcess
from service.messages import OperationRequest, OperationResponse
from service.operations.runtime import Operation, ResultT
from service.settings import Settings
from service.shared_arrays import remove_unused_files

SHUTDOWN_MESSAGE = "The service stopped before this request finished. Send it again."
MAX_ALLOCATION_BYTES_PER_SECOND = 2**31
"""A heuristic. The interval between memory checks is the time to reach the limit at this rate."""
MIN_CHECK_SECONDS, MAX_CHECK_SECONDS = 0.02, 0.5

log = logging.getLogger(__name__)


def check_queue_length(settings: Settings, queued_count: int) -> None:
    """Raise `UnavailableError` if one more queued request would exceed `max_queued_jobs`."""
    settings.check(
        "max_queued_jobs", queued_count + 1, "waiting requests", "Try later", UnavailableError
    )


class BoundedExecutor:
    """Runs up to `max_workers` operations at once, each monitored by a thread, and queues others.

    `timeout_setting` is the name of the setting that limits an operation's running time.
    """

    def __init__(self, pool: "WorkerPool", max_workers: int, timeout_setting: str) -> None:
        self._pool, self._max_workers, self._timeout_setting = pool, max_workers, timeout_setting
        self._lock = threading.Lock()
        self.threads = ThreadPoolExecutor(max_workers, thread_name_prefix="monitor")
        self.pending_futures: set[Future[Any]] = set()

    @property
    def is_closed(self) -> bool:
        return self._pool.is_closed

    def check_capacity(self) -> None:
        self._pool.check_open()
        check_queue_length(self._pool.settings, len(self.pending_futures) - self._max_workers)

    def submit(self, task: Callable[[], ResultT]) -> Future[ResultT]:
        """Schedule `task` on a monitoring thread, from which it may call `run`."""
        with self._lock:
            self.check_capacity()
            future = self.threads.submit(copy_context().run, task)  # Propagates the request id.
            self.pending_futures.add(future)
        future.add_done_callback(self.pending_futures.discard)
        return future

    def run(
        self, operation: Operation[ResultT], request: OperationRequest, monitor: OperationMonitor
    ) -> ResultT | OperationResponse:
        """Return the result or an error response. Retry once if the worker process dies."""
        with suppress(WorkerDiedError), self._pool.acquire_worker() as worker:
            return worker.run(operation, request, self._timeout_setting, monitor)
        with self._pool.acquire_worker() as worker:
            return worker.run(operation, request, self._timeout_setting, monitor)


class WorkerPool:
    """Worker processes shared by four executors. A new one starts when none is idle."""

    def __init__(self, settings: Settings, directory: Path) -> None:
        self.settings, self.directory = settings, directory
        self.fit_executor = BoundedExecutor(self, settings.fit_workers, "max_fit_seconds")
        self.request_executor = BoundedExecutor(
            self, settings.request_workers, "max_request_seconds"
        )
        self.prediction_executor = BoundedExecutor(
            self, settings.request_workers, "max_request_seconds"
        )
        """For small predictions, which must not wait behind plots and diagnoses."""
        self.download_executor = BoundedExecutor(
            self, settings.request_workers, "max_request_seconds"
        )
        """A download occupies a worker for as long as its client reads."""
        self._lock = threading.Lock()
        self._start_lock = threading.Lock()
        self._workers: list[WorkerProcess] = []
        """Oldest first: older workers have loaded the most libraries and models."""
        self._idle_since: dict[WorkerProcess, float] = {}
        """Maps each idle worker to the time when it became idle."""
        self._closed = threading.Event()

    @contextmanager
    def activate(self) -> Iterator[None]:
        """On exit, wait up to `drain_seconds` for fits, then fail all unfinished operations."""
        threading.Thread(target=self._manage_idle_workers, daemon=True).start()
        if self.settings.max_memory_bytes < psutil.virtual_memory().total:
            threading.Thread(target=self._monitor_memory, daemon=True).start()
        try:
            yield
            self._drain_fits()
        finally:
            with self._lock:
                self._closed.set()
                for worker in self._workers:
                    worker.interrupt()
            for executor in (
                self.fit_executor,
                self.request_executor,
                self.prediction_executor,
                self.download_executor,
            ):
                executor.threads.shutdown()

    @property
    def is_closed(self) -> bool:
        return self._closed.is_set()

    def check_open(self) -> None:
        if self.is_closed:
            raise UnavailableError(SHUTDOWN_MESSAGE)

    @contextmanager
    def acquire_worker(self) -> Iterator[WorkerProcess]:
        with self._start_lock:  # Wait for a starting worker instead of starting a second.
            worker = self._pop_idle_worker() or self._start_worker()
        try:
            yield worker
        except WorkerDiedError:
            self.check_open()
            with self._lock:  # The same cause may be killing the idle workers.
                for idle_worker in list(self._idle_since):
                    self._remove_worker(idle_worker)
            raise
        finally:
            with self._lock:
                if worker.is_reusable():
                    self._idle_since[worker] = time.monotonic()
                else:
                    self._remove_worker(worker)

    def _pop_idle_worker(self) -> WorkerProcess | None:
        with self._lock:
            self.check_open()
            for worker in [worker for worker in self._workers if worker in self._idle_since]:
                if worker.is_reusable():
                    del self._idle_since[worker]
                    return worker
                self._remove_worker(worker)
        return None

    def _start_worker(self) -> WorkerProcess:
        # Warm-up costs memory, so additional workers load libraries on demand.
        should_warm_up = self.settings.warm_up and not self._workers
        worker = WorkerProcess(self.settings, self.directory, should_warm_up)
        with self._lock:
            if self._closed.is_set():
                worker.interrupt()
            self._workers.append(worker)
        return worker

    def _remove_worker(self, worker: WorkerProcess) -> None:
        worker.kill()
        self._workers.remove(worker)
        self._idle_since.pop(worker, None)

    def _manage_idle_workers(self) -> None:
        with self._start_lock, suppress(UnavailableError):
            if not self._workers:
                worker = self._start_worker()
                with self._lock:
                    self._idle_since[worker] = time.monotonic()
        idle_timeout = self.settings.worker_idle_seconds
        while not self._closed.wait(idle_timeout / 10):
            with self._lock:
                for worker, idle_since in list(self._idle_since.items()):
                    if time.monotonic() > idle_since + idle_timeout:
                        self._remove_worker(worker)
            remove_unused_files()

    def _monitor_memory(self) -> None:
        """Enforce `max_memory_bytes`. At the container's limit, all processes may be killed."""
        limit_bytes, interval = self.settings.max_memory_bytes, MIN_CHECK_SECONDS
        while not self._closed.wait(interval):
            interval = MIN_CHECK_SECONDS
            # Idle workers matter only if another HTTP process may need their memory.
            if len(self._workers) <= (len(self._idle_since) if self.settings.workers == 1 else 0):
                continue
            with suppress(psutil.Error, OSError):
                usage = measure_service_memory(limit_bytes)
                if usage.total_bytes > limit_bytes and usage.workers:
                    self._free_memory(usage)
                seconds = (limit_bytes - usage.total_bytes) / MAX_ALLOCATION_BYTES_PER_SECOND
                interval = min(max(seconds, MIN_CHECK_SECONDS), MAX_CHECK_SECONDS)

    def _free_memory(self, usage: MemoryUsage) -> None:
        """Kill an idle worker, or else the service's largest worker if this process started it."""
        largest = usage.workers[0]
        message = (
            f"The service used {usage.total_bytes:,} bytes of memory, and max_memory_bytes is "
            f"{self.settings.max_memory_bytes:,}."
        )
        error = (
            WorkerDiedError(f"{message} Retry when fewer requests run, or send a smaller table.")
            if len(usage.workers) > 1
            else LimitExceededError(
                f"{message} Send a smaller table, or give the service more memory."
            )
        )
        with self._lock:
            if self._idle_since:
                self._remove_worker(next(iter(self._idle_since)))
                return
            for worker in self._workers:
                if worker.pid == largest.pid:
                    worker.stop_reason = error
        if psutil.Process(largest.ppid()).ppid() == os.getpid():  # Also the kernel compiler.
            largest.kill()
            largest.wait(MAX_CHECK_SECONDS)  # Otherwise the next check counts its memory again.

    def _drain_fits(self) -> None:
        if not (pending_futures := list(self.fit_executor.pending_futures)):
            return
        seconds = self.settings.drain_seconds
        with suppress(KeyboardInterrupt), ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():  # Required by `signal`.
                previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
                stack.callback(signal.signal, signal.SIGINT, previous_handler)
            log.warning("Waiting up to %g seconds for unfinished jobs. Ctrl-C stops them.", seconds)
            wait(pending_futures, seconds)
