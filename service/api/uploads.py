"""Receive request bodies within the limits: small ones in memory, large ones in a file."""

import asyncio
from contextlib import nullcontext, suppress
from pathlib import Path

from fastapi import Request

from schemas.errors import DecodeError, UnavailableError
from service.jobs import scratch
from service.messages import OperationRequest
from service.settings import Settings

MAX_SMALL_BODY_BYTES = 2**18
"""A body up to this size is exempt from the capacity limits, and may be decoded on the loop."""
MAX_BUFFERED_BYTES = 2**20
"""A larger body is spooled to a file. An upload holds two such buffers: one is being written."""


class BodyReceiver:
    def __init__(self, settings: Settings, directory: Path) -> None:
        self._settings, self._directory = settings, directory
        self._loop = asyncio.get_running_loop()
        self._received_bytes: dict[int, int] = {}
        """Bytes received of each large body, keyed by the `id` of its `OperationRequest`."""

    async def receive(self, request: Request) -> OperationRequest:
        """Read the headers and the body. The caller must pass the result to `release`."""
        headers = {name: value.decode("latin-1") for name, value in request.scope["headers"]}
        operation_request = OperationRequest(
            b"",
            headers.get(b"content-type", ""),
            headers.get(b"content-encoding", ""),
            headers.get(b"accept", ""),
            request.scope["query_string"].decode(errors="replace"),
            request.path_params,
            headers.get(b"inference-header-content-length", ""),
            request.scope.get("applies_only", False),
        )
        if (content_length := int(headers.get(b"content-length", 0))) > MAX_SMALL_BODY_BYTES:
            self._check_capacity(operation_request, content_length)
        self._settings.check("max_body_bytes", content_length, "bytes of body")
        chunks, size, has_more = await self._receive_chunks(request)
        self._settings.check("max_body_bytes", size, "bytes of body")
        if has_more or size > MAX_SMALL_BODY_BYTES:
            try:
                await self._spool_body(request, operation_request, chunks, has_more)
            except BaseException:
                self.release(operation_request)
                raise
        else:
            operation_request.body = b"".join(chunks)
        return operation_request

    def release(self, operation_request: OperationRequest) -> None:
        """Free the body and its share of the limits. Thread-safe."""
        body, operation_request.body = operation_request.body, b""
        self._received_bytes.pop(id(operation_request), None)
        if isinstance(body, Path):
            # Unlinking a large file frees its pages, which would block the event loop.
            with suppress(RuntimeError):  # The loop is closed; shutdown removes the directory.
                self._loop.call_soon_threadsafe(
                    self._loop.run_in_executor, None, _remove_file, body
                )

    def check_writable(self) -> None:
        """Raise unless a large body can be spooled now. May block."""
        scratch.check_writable(self._directory)

    async def _spool_body(
        self,
        request: Request,
        operation_request: OperationRequest,
        buffered_chunks: list[bytes],
        has_more: bool,
    ) -> None:
        """Receive the rest of the body, while a thread writes the previous buffer."""
        size, written_bytes = sum(map(len, buffered_chunks)), 0
        pending_write: asyncio.Future[None] | None = None
        try:
            while True:
                self._check_capacity(operation_request, size)
                self._received_bytes[id(operation_request)] = size
                if size - written_bytes > MAX_BUFFERED_BYTES or (written_bytes and not has_more):
                    if pending_write:
                        await pending_write
                    pending_write = self._start_write(operation_request, buffered_chunks)
                    buffered_chunks, written_bytes = [], size
                if not has_more:
                    break
                chunks, received_bytes, has_more = await self._receive_chunks(request)
                buffered_chunks += chunks
                size += received_bytes
        finally:
            if pending_write:  # After an error too, or the write could recreate a removed file.
                await pending_write
        if not written_bytes:
            operation_request.body = b"".join(buffered_chunks)

    async def _receive_chunks(self, request: Request) -> tuple[list[bytes], int, bool]:
        """Return `(chunks, size, has_more)`, once `size` exceeds a small body or the body ends.

        The timeout covers all the chunks, so a very slow upload also times out.
        """
        chunks, size, has_more = [], 0, True
        seconds = self._settings.max_upload_pause_seconds
        has_arrived = request.scope["state"].get("body_has_arrived")  # Then no timer is needed.
        try:
            async with nullcontext() if has_arrived else asyncio.timeout(seconds):
                while has_more and size <= MAX_SMALL_BODY_BYTES:
                    message = await request.receive()
                    if message["type"] == "http.disconnect":
                        raise DecodeError("The connection closed before the body ended.")
                    chunks.append(message.get("body", b""))
                    size, has_more = size + len(chunks[-1]), message.get("more_body", False)
        except TimeoutError:
            raise DecodeError(
                f"The body stalled for {seconds:g} seconds (max_upload_pause_seconds). "
                "Send it again."
            ) from None
        return chunks, size, has_more

    def _start_write(
        self, operation_request: OperationRequest, chunks: list[bytes]
    ) -> asyncio.Future[None]:
        if not isinstance(operation_request.body, Path):
            operation_request.body = scratch.allocate_path(self._directory)
        return self._loop.run_in_executor(None, _append_chunks, operation_request.body, chunks)

    def _check_capacity(self, operation_request: OperationRequest, size: int) -> None:
        settings = self._settings
        settings.check("max_body_bytes", size, "bytes of body")
        settings.check("max_spooled_bytes", size, "bytes of body")
        received_bytes = self._received_bytes | {id(operation_request): size}
        count, total = len(received_bytes), sum(received_bytes.values())
        settings.check("max_uploads", count, "large bodies at once", "Try later", UnavailableError)
        settings.check("max_spooled_bytes", total, "bytes of bodies", "Try later", UnavailableError)


def _append_chunks(path: Path, chunks: list[bytes]) -> None:
    with scratch.translate_os_errors(), path.open("ab") as file:
        file.writelines(chunks)


def _remove_file(path: Path) -> None:
    path.unlink(missing_ok=True)
