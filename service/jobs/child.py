"""The main loop of a worker process.

The worker receives an operation and its request, sends `Progress` messages, sends `MAY_STORE`
and waits for permission before it writes to the store, and finally sends `OperationResult`.
Messages are pickled, on a pipe that only the worker and its parent have open.
"""

import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from service.jobs import scratch, warm_up
from service.logs import configure_logs, request_id
from service.messages import OperationRequest, OperationResponse
from service.operations.runtime import Operation, Runtime, share_indexes
from service.problems import to_problem_response
from service.settings import Settings
from service.shared_arrays import release_free_memory

MAY_STORE = "may store"
MAX_PIPED_RESPONSE_BYTES = 4 * 2**20
"""A larger response is passed as a file, so that the HTTP process never has it all in memory."""
PROGRESS_INTERVAL_SECONDS = 0.1
IDLE_SECONDS = 3.0
"""Warm-up starts after this much idle time, so that it does not slow a burst of requests."""


class OperationResult(NamedTuple):
    value: Any
    """The operation's return value, or an error response if it raised."""


class Progress(NamedTuple):
    """The fields of a `JobProgress`, which is much slower to pickle."""

    stage: str
    fraction: float


class Rollback(NamedTuple):
    """Sent before an operation writes files that a failure or a kill must not leave behind."""

    run: Callable[[], None]


class StreamPart(NamedTuple):
    """Part of a streamed response, sent before `OperationResult`."""

    value: OperationResponse | bytes
    """First the status and headers, and then each chunk of the body."""


def run_worker_loop(
    parent: Connection, settings: Settings, directory: Path, should_warm_up: bool
) -> None:
    _configure_child_process()
    configure_logs(settings.log_level)
    worker = _Worker(parent, settings, directory)
    steps = warm_up.list_steps() if should_warm_up else []
    with suppress(EOFError, ConnectionError):
        while True:
            worker.warm_up_while_idle(steps)
            worker.handle_next_request()


def compile_kernels(directory: Path) -> None:
    _configure_child_process()
    os.nice(19)
    warm_up.compile_kernels()
    (directory / warm_up.COMPILED_MARKER).touch()


class _Worker:
    def __init__(self, parent: Connection, settings: Settings, directory: Path) -> None:
        self._parent, self._settings, self._directory = parent, settings, directory
        self._runtime: Runtime | None = None
        self._send_lock = threading.Lock()
        self._stage, self._reported_at = "", 0.0

    def warm_up_while_idle(self, steps: list[warm_up.WarmUpStep]) -> None:
        """Run `steps` only once kernels are cached, so a request waits one short step at most."""
        marker = self._directory / warm_up.COMPILED_MARKER
        while steps and not self._parent.poll(IDLE_SECONDS):
            while steps and marker.exists() and not self._parent.poll():
                steps.pop(0)()
                release_free_memory()

    def handle_next_request(self) -> None:
        result = self._run_operation(*self._parent.recv())
        self._parent.send(OperationResult(result))
        if isinstance(result, OperationResponse) and result.prediction_counts:
            share_indexes(result.prediction_counts.model_id)

    def _run_operation(
        self,
        operation: Operation[object],
        request: OperationRequest,
        response_file: Path,
        parent_request_id: str | None,
    ) -> object:
        request_id.set(parent_request_id)
        try:
            if self._runtime is None:
                self._runtime = Runtime.open(self._settings)
                self._runtime.progress = self._report_progress
                self._runtime.before_storing = self._request_store_permission
                self._runtime.set_rollback = lambda run: self._parent.send(Rollback(run))
            self._runtime.store.clear_lookup_cache()
            result = operation(request, self._runtime)
            if isinstance(result, OperationResponse) and (chunks := result.chunks):
                result = replace(result, chunks=None)
                self._send_stream(result, chunks)
            if (
                isinstance(result, OperationResponse)
                and len(result.body) > MAX_PIPED_RESPONSE_BYTES
            ):
                with scratch.translate_os_errors():
                    response_file.write_bytes(result.body)
                result.body, result.file = b"", response_file
            return result
        except BaseException as error:  # A Rust panic does not derive from Exception.
            return to_problem_response(error)

    def _send_stream(self, head: OperationResponse, chunks: Iterator[bytes]) -> None:
        """Each `send` blocks while the client is not reading."""
        first_chunk = next(chunks, b"")  # An error in it can still be sent as an error response.
        self._parent.send(StreamPart(head))
        for chunk in chain([first_chunk], chunks):
            for start in range(0, len(chunk), MAX_PIPED_RESPONSE_BYTES):
                self._parent.send(StreamPart(chunk[start : start + MAX_PIPED_RESPONSE_BYTES]))

    def _report_progress(self, stage: str, fraction: float) -> None:
        now = time.monotonic()
        if stage != self._stage or now > self._reported_at + PROGRESS_INTERVAL_SECONDS:
            self._stage, self._reported_at = stage, now
            with self._send_lock:
                self._parent.send(Progress(stage, float(min(max(fraction, 0), 1))))

    def _request_store_permission(self) -> None:
        self._parent.send(MAY_STORE)
        self._parent.recv()


def _configure_child_process() -> None:
    """Make this process the OOM killer's first choice, and exit when the parent does."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
