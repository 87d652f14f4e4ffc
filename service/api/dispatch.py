"""Run each operation where its `OperationSpec` allows: inline, in a worker or as a job."""

import asyncio
import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from anyio import CapacityLimiter, to_thread
from fastapi import Request, Response
from numpy.lib.format import MAGIC_PREFIX
from starlette.concurrency import run_in_threadpool

from schemas.errors import LimitExceededError, UnavailableError
from schemas.jobs import JobProgress
from service.api.downloads import run_download
from service.api.job_polling import wait_for_job, watch_disconnect
from service.api.request_log import CLIENT_CLOSED_REQUEST
from service.api.responses import to_http_response
from service.api.uploads import MAX_SMALL_BODY_BYTES, BodyReceiver
from service.codecs.tables.formats import NPY
from service.jobs import idempotency
from service.jobs.job_store import JobRecord
from service.jobs.pool import SHUTDOWN_MESSAGE, BoundedExecutor, WorkerPool
from service.jobs.process import OperationCancelled, WorkerDiedError
from service.jobs.queue import Queue
from service.messages import JSON, OperationRequest, OperationResponse
from service.operations.registry import OPERATIONS, JobSpec, Placement
from service.operations.runtime import (
    ExecutionBudgetExceeded,
    Operation,
    ResultT,
    Runtime,
    run_without_datasets,
)

_EVENT_LOOP_MEDIA_TYPES = ("*/*", JSON, NPY)
"""Encoding these imports no library."""
_THREAD_LIMITER = CapacityLimiter(40)
"""Separate from Starlette's 40 threads, all of which an unresponsive store or Redis can block."""
_RESPOND_ASYNC = re.compile(rb"(^|,)\s*respond-async\s*($|[,;])", re.IGNORECASE)


async def dispatch(http_request: Request, name: str, **arguments: Any) -> Response:
    """Run the operation `OPERATIONS[name]`, passing it `arguments` as keywords."""
    return await http_request.app.state.dispatcher.dispatch(http_request, name, arguments)


class Dispatcher:
    def __init__(
        self, runtime: Runtime, uploads: BodyReceiver, pool: WorkerPool, queue: Queue
    ) -> None:
        self._runtime, self._uploads, self._pool, self._queue = runtime, uploads, pool, queue
        self._loop_runtime = build_loop_runtime(runtime)
        self._thread_runtime = build_thread_runtime(runtime)

    async def dispatch(
        self, http_request: Request, name: str, arguments: dict[str, Any]
    ) -> Response:
        spec = OPERATIONS[name]
        operation = partial(spec.run, **arguments)
        is_fit = spec.placement is Placement.FIT_WORKER
        executor = self._pool.fit_executor if is_fit else self._pool.request_executor
        if is_download := spec.placement is Placement.DOWNLOAD_WORKER:
            executor = self._pool.download_executor
        try:
            if spec.job and (
                _prefers_async(http_request) or (is_fit and self._requires_job(http_request))
            ):
                return to_http_response(await self._run_job(http_request, name, spec.job, is_fit))
            if spec.placement is not Placement.INLINE:
                executor.check_capacity()  # Reject the request before its body is uploaded.
            request = await self._uploads.receive(http_request)
            try:
                if is_download:
                    return await run_download(http_request, operation, request, executor)
                if spec.placement is Placement.INLINE:
                    response = await self._run_inline_or_offload(http_request, operation, request)
                else:
                    response = await _run_in_worker(http_request, operation, request, executor)
                return to_http_response(response)
            finally:
                self._uploads.release(request)
        except OperationCancelled:
            return Response(status_code=CLIENT_CLOSED_REQUEST)
        except asyncio.CancelledError:  # uvicorn's graceful shutdown has timed out.
            raise UnavailableError(SHUTDOWN_MESSAGE) from None
        finally:
            if spec.writes == "models":
                self._runtime.store.clear_lookup_cache()

    def _requires_job(self, http_request: Request) -> bool:
        return self._queue.settings.queue != "local" or "idempotency-key" in http_request.headers

    async def _run_inline_or_offload(
        self,
        http_request: Request,
        operation: Operation[OperationResponse],
        request: OperationRequest,
    ) -> OperationResponse:
        """Try the event loop, a thread, a prediction worker and a request worker, in that order."""
        body = request.body
        is_small = isinstance(body, bytes) and len(body) <= MAX_SMALL_BODY_BYTES
        if isinstance(body, bytes) and _is_safe_to_decode(request, body):
            if is_small and (request.accept or JSON).startswith(_EVENT_LOOP_MEDIA_TYPES):
                with suppress(ExecutionBudgetExceeded, LimitExceededError):
                    return operation(request, self._loop_runtime)
            with suppress(ExecutionBudgetExceeded, LimitExceededError):
                return await _run_in_thread(operation, request, self._thread_runtime)
        if is_small:
            restricted = partial(run_without_datasets, operation)
            executor = self._pool.prediction_executor
            if response := await _run_in_worker(http_request, restricted, request, executor):
                return response
        return await _run_in_worker(http_request, operation, request, self._pool.request_executor)

    async def _run_job(
        self, http_request: Request, name: str, spec: JobSpec, is_fit: bool
    ) -> OperationResponse:
        """Submit a job. Return 202 if the client prefers that, and otherwise the job's response."""
        queue, is_async = self._queue, _prefers_async(http_request)
        if (key := http_request.headers.get("idempotency-key")) is not None:
            key = idempotency.hash_key(http_request.state.key_digest, key)
        elif is_fit:
            await run_in_threadpool(queue.check_capacity)
        request, is_new = await self._uploads.receive(http_request), False
        try:
            if is_async:
                match await self._validate_job(http_request, spec, request, default=is_fit):
                    case OperationResponse() as error_response:
                        return error_response
                    case False:
                        operation = OPERATIONS[name].run
                        return await self._run_inline_or_offload(http_request, operation, request)
            while True:
                job, is_new = await run_in_threadpool(
                    queue.submit, name, request, key, not is_async, self._uploads.release
                )
                if is_async:
                    return _build_accepted_response(job)
                job = await wait_for_job(http_request, queue, job, is_owner=is_new)
                # If an earlier request's job with this key did not succeed, submit a new one.
                if is_new or job.status == "succeeded":
                    return await run_in_threadpool(queue.get_response, job)
        finally:
            if not is_new:  # The queue releases the body of a new job.
                self._uploads.release(request)

    async def _validate_job(
        self, http_request: Request, spec: JobSpec, request: OperationRequest, default: bool
    ) -> bool | OperationResponse:
        """Return whether to queue a job, or an error response.

        Return `default` if the body exceeds this process's limits: a remote worker's may be higher.
        """
        with suppress(LimitExceededError, WorkerDiedError):
            if isinstance(request.body, bytes) and not request.content_encoding:
                return await _run_in_thread(spec.validate, request, self._runtime)
            executor = self._pool.prediction_executor
            result = await _run_in_worker(http_request, spec.validate, request, executor)
            if isinstance(result, bool) or result.status != 413:
                return result
        return default


def build_loop_runtime(runtime: Runtime) -> Runtime:
    """Return `runtime` with the budget of the event loop, which must not block."""
    return replace(_restrict_runtime(runtime, max_cells=2**17, seconds=0.003), may_block=False)


def build_thread_runtime(runtime: Runtime) -> Runtime:
    """Return `runtime` with the budget of a thread in the HTTP process."""
    return _restrict_runtime(runtime, max_cells=2**18, seconds=0.1)


def _restrict_runtime(runtime: Runtime, max_cells: int, seconds: float) -> Runtime:
    max_cells = min(max_cells, runtime.limits.max_cells)
    limits = runtime.limits.model_copy(update={"max_cells": max_cells})
    return replace(runtime, limits=limits, time_budget_seconds=seconds, may_read_datasets=False)


async def _run_in_thread(
    operation: Operation[ResultT], request: OperationRequest, runtime: Runtime
) -> ResultT:
    return await to_thread.run_sync(operation, request, runtime, limiter=_THREAD_LIMITER)


async def _run_in_worker(
    http_request: Request,
    operation: Operation[ResultT],
    request: OperationRequest,
    executor: BoundedExecutor,
) -> ResultT | OperationResponse:
    """Return the result or an error response. A client disconnect cancels the operation."""
    monitor = _DisconnectMonitor()
    future = executor.submit(lambda: executor.run(operation, request, monitor))
    result, disconnected = asyncio.wrap_future(future), watch_disconnect(http_request)
    try:
        events: list[asyncio.Future[Any]] = [result, disconnected]
        await asyncio.wait(events, return_when=asyncio.FIRST_COMPLETED)
    finally:
        disconnected.cancel()
        monitor.is_disconnected = True
    if future.cancel():
        raise OperationCancelled
    return await result


class _DisconnectMonitor:
    """Cancels an operation once its client has disconnected."""

    is_disconnected = False

    def report_progress(self, progress: JobProgress) -> None:
        self.begin_storing()

    def begin_storing(self) -> None:
        if self.is_disconnected:
            raise OperationCancelled


def _prefers_async(http_request: Request) -> bool:
    headers = http_request.scope["headers"]  # `.headers` would copy them for every prediction.
    return any(_RESPOND_ASYNC.search(value) for name, value in headers if name == b"prefer")


def _is_safe_to_decode(request: OperationRequest, body: bytes) -> bool:
    """Return whether the HTTP process may decode `body`: uncompressed JSON or .npy.

    Other formats can expand many times over, and a corrupt file can crash their native readers.
    """
    media_type = request.content_type.partition(";")[0]
    is_safe = media_type == JSON or (media_type == NPY and body.startswith(MAGIC_PREFIX))
    return not body or (is_safe and not request.content_encoding)


def _build_accepted_response(job: JobRecord) -> OperationResponse:
    response = OperationResponse.from_schema(job.to_schema(), status=202)
    response.headers = {"Location": f"/jobs/{job.id}", "Preference-Applied": "respond-async"}
    return response
