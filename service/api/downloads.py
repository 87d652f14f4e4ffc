"""Relay a response from a worker to the client as it is produced, at the client's pace."""

import asyncio
import logging
import threading

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from schemas.errors import LatentiaError
from schemas.jobs import JobProgress
from service.api.job_polling import watch_disconnect
from service.api.responses import to_http_response
from service.jobs.pool import BoundedExecutor
from service.jobs.process import REPORT_INTERVAL_SECONDS, OperationCancelled
from service.messages import OperationRequest, OperationResponse
from service.operations.runtime import Operation
from service.problems import to_problem_response

log = logging.getLogger(__name__)


async def run_download(
    http_request: Request,
    operation: Operation[OperationResponse],
    request: OperationRequest,
    executor: BoundedExecutor,
) -> Response:
    """Return as soon as the operation has finished, or has started to stream its response."""
    download = _Download(http_request, operation, request, executor)
    try:
        if isinstance(head := await download.receive_part(), OperationResponse):
            return _StreamedResponse(head, download)
        download.cancel()
        return to_http_response(download.get_result())
    except BaseException:
        download.cancel()
        raise


class _Download:
    """Monitors the operation, and passes one part at a time from its thread to the event loop."""

    def __init__(
        self,
        http_request: Request,
        operation: Operation[OperationResponse],
        request: OperationRequest,
        executor: BoundedExecutor,
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._parts = asyncio.Queue[OperationResponse | bytes | None]()
        self._capacity, self._is_cancelled = threading.Semaphore(1), False
        self._future = executor.submit(lambda: executor.run(operation, request, self))
        self._future.add_done_callback(lambda _: self._enqueue_part(None))
        self._disconnected = watch_disconnect(http_request)
        self._disconnected.add_done_callback(lambda _: self.cancel())

    def report_progress(self, progress: JobProgress) -> None:
        self.begin_storing()

    def begin_storing(self) -> None:
        if self._is_cancelled:
            raise OperationCancelled

    def forward_part(self, part: OperationResponse | bytes) -> None:
        while not self._capacity.acquire(timeout=REPORT_INTERVAL_SECONDS):
            self.begin_storing()
        self._enqueue_part(part)

    async def receive_part(self) -> OperationResponse | bytes | None:
        """Return None once the operation has ended."""
        part = await self._parts.get()
        if not self._is_cancelled:
            self._capacity.release()
        return part

    def get_result(self) -> OperationResponse:
        if self._future.cancelled():
            raise OperationCancelled
        return self._future.result()

    def cancel(self) -> None:
        self._is_cancelled = True
        self._future.cancel()
        self._disconnected.cancel()

    def _enqueue_part(self, part: OperationResponse | bytes | None) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._parts.put_nowait, part)


class _StreamedResponse(StreamingResponse):
    """After a failure, the connection closes before the last HTTP chunk, so the client fails."""

    def __init__(self, head: OperationResponse, download: _Download) -> None:
        super().__init__((), head.status, head.headers, head.media_type)
        self._download = download

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await send(
                {
                    "type": "http.response.start",
                    "status": self.status_code,
                    "headers": self.raw_headers,
                }
            )
            while isinstance(part := await self._download.receive_part(), bytes):
                await send({"type": "http.response.body", "body": part, "more_body": True})
            # A second head is from a retry after the worker died, which would repeat the rows.
            status = 503 if part else self._download.get_result().status
        except OperationCancelled:
            return
        except LatentiaError as error:
            status = to_problem_response(error).status
        finally:
            self._download.cancel()
        if status == self.status_code:
            await send({"type": "http.response.body", "body": b""})
        else:
            log.warning("A download failed with status %d after its response had started.", status)
