"""The parent's handle to a worker process: start, monitor, enforce limits, and kill."""

import multiprocessing
import select
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import psutil

from schemas.errors import LatentiaError, UnavailableError
from schemas.jobs import JobProgress
from service.jobs import child, scratch
from service.jobs.fork_server import start_process
from service.jobs.memory import get_resident_bytes
from service.logs import request_id
from service.messages import OperationRequest, OperationResponse
from service.operations.runtime import Operation, ResultT
from service.settings import Settings

MEMORY_CHECK_SECONDS = 0.05
"""A worker can exceed its memory limit by what it allocates in this interval."""
REPORT_INTERVAL_SECONDS = 0.25
"""Each progress report writes to the job store, and also detects a cancellation."""
ROLLBACK_DELAY_SECONDS = 1
"""Time for S3 to complete the requests that a killed worker had sent."""
LIMIT_REMEDY = "Send less data, or request a smaller computation"


class OperationCancelled(Exception):
    """The client disconnected, or the job was cancelled."""


class WorkerDiedError(UnavailableError):
    """The operation itself may be valid, so it is retried once."""


class OperationMonitor(Protocol):
    """Monitors one operation. Either method may raise to cancel it."""

    def report_progress(self, progress: JobProgress) -> None:
        """Called a few times a second."""

    def begin_storing(self) -> None:
        """Called before the operation writes to the store: the last chance to cancel it."""


@runtime_checkable
class StreamConsumer(Protocol):
    """The monitor of an operation that streams its response."""

    def forward_part(self, part: OperationResponse | bytes) -> None:
        """Block until the client can take `part`."""


class WorkerProcess:
    def __init__(self, settings: Settings, directory: Path, should_warm_up: bool) -> None:
        self._settings, self._directory = settings, directory
        self.stop_reason: Exception | None = None
        """If set, `run` raises this instead of `WorkerDiedError` when the process has died."""
        self._rollback: child.Rollback | None = None
        self._pipe, child_pipe = multiprocessing.Pipe()
        self._poller = select.poll()  # `Connection.poll` builds a selector for each call.
        self._poller.register(self._pipe, select.POLLIN)
        with child_pipe:
            self._process = start_process(
                child.run_worker_loop, child_pipe, settings, directory, should_warm_up
            )

    @property
    def pid(self) -> int:
        return int(self._process.pid)

    def run(
        self,
        operation: Operation[ResultT],
        request: OperationRequest,
        timeout_setting: str,
        monitor: OperationMonitor,
    ) -> ResultT | OperationResponse:
        """Return the result or an error response. If this raises, the worker has been killed."""
        response_file = scratch.allocate_path(self._directory)
        self._rollback = None
        try:
            self._pipe.send((operation, request, response_file, request_id.get()))
            result = self._wait_for_result(timeout_setting, monitor)
        except BaseException as error:
            self.kill()
            response_file.unlink(missing_ok=True)
            self._roll_back(ROLLBACK_DELAY_SECONDS)
            if isinstance(error, EOFError | OSError):
                raise self.stop_reason or WorkerDiedError(
                    "The worker process was killed or crashed during this request, possibly "
                    "because the machine ran out of memory. Try again, or send less data."
                ) from error
            raise
        if not (isinstance(result, OperationResponse) and result.file):
            response_file.unlink(missing_ok=True)
        if isinstance(result, OperationResponse) and result.status >= 400:
            self._roll_back(delay_seconds=0)
        return result

    def is_reusable(self) -> bool:
        """Return whether the worker is alive and uses less than half of `max_worker_bytes`.

        Otherwise memory left by earlier operations would count against the next one.
        """
        if self._pipe.closed or self._poller.poll(0):
            return False
        return self._get_memory_bytes() < self._settings.max_worker_bytes / 2

    def interrupt(self) -> None:
        """Kill the process from any thread. A concurrent `run` then raises."""
        with suppress(psutil.NoSuchProcess):
            self._process.kill()

    def kill(self) -> None:
        self.interrupt()
        self._pipe.close()

    def _roll_back(self, delay_seconds: float) -> None:
        if self._rollback:
            time.sleep(delay_seconds)
            with suppress(LatentiaError):  # A scheduled cleanup repeats it.
                self._rollback.run()

    def _wait_for_result(self, timeout_setting: str, monitor: OperationMonitor) -> Any:
        progress, is_storing = child.Progress("starting", 0), False
        started_at = reported_at = check_at = time.monotonic()
        check_limit = self._settings.check
        while True:
            seconds = MEMORY_CHECK_SECONDS if is_storing else max(check_at - time.monotonic(), 0)
            match self._pipe.recv() if self._poller.poll(1000 * seconds) else None:
                case child.OperationResult(value):
                    return value
                case child.Progress() as latest:
                    progress = latest
                case child.Rollback() as rollback:
                    self._rollback = rollback
                case child.StreamPart(part) if isinstance(monitor, StreamConsumer):
                    monitor.forward_part(part)
                    started_at = time.monotonic()  # A download may take any time in total.
                case child.MAY_STORE:
                    monitor.begin_storing()
                    self._pipe.send(True)
                    is_storing = True
            if is_storing:
                continue  # Killing it now could leave a stored model that is never reported.
            if (now := time.monotonic()) < check_at:
                continue
            check_at = now + MEMORY_CHECK_SECONDS
            check_limit(
                timeout_setting, round(now - started_at, 2), "seconds of work", LIMIT_REMEDY
            )
            check_limit(
                "max_worker_bytes", self._get_memory_bytes(), "bytes of memory", LIMIT_REMEDY
            )
            if now > reported_at + REPORT_INTERVAL_SECONDS:
                monitor.report_progress(JobProgress(**progress._asdict()))
                reported_at = time.monotonic()  # The report may have blocked on the job store.

    def _get_memory_bytes(self) -> int:
        return get_resident_bytes(self._process)
