"""Middleware that assigns a request id, logs the request and updates the metrics."""

import asyncio
import random
import re
import time
from contextvars import ContextVar
from http import HTTPMethod
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service import logs, metrics
from service.messages import PredictionCounts

_REQUEST_ID_PATTERN = re.compile(rb"[\w.-]{1,64}")
_METHODS = frozenset(map(str, HTTPMethod))
CLIENT_CLOSED_REQUEST = 499
"""nginx's status for a client that disconnected before the response."""
# Under load, recording requests in batches is several times as cheap.
BATCH_SECONDS = 0.01
FINGERPRINT_DIGITS = 8
"""The length of the prefix of an API key's SHA-256 digest that identifies the key in the log."""

prediction_counts_context: ContextVar[PredictionCounts | None] = ContextVar(
    "prediction_counts", default=None
)
"""The counts from the current request's response."""


class RequestLogMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._batch: list[dict[str, Any]] = []
        self._pending_counts: list[PredictionCounts] = []

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            self._flush_batch()  # The lifespan has ended.
            return
        started_at, status = time.perf_counter(), CLIENT_CLOSED_REQUEST
        request_id = dict(scope["headers"]).get(b"x-request-id")
        if not (request_id and _REQUEST_ID_PATTERN.fullmatch(request_id)):
            request_id = b"%016x" % random.getrandbits(64)
        logs.request_id.set(request_id.decode())
        prediction_counts_context.set(None)

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                extra_headers = [
                    (b"x-request-id", request_id),
                    (b"x-content-type-options", b"nosniff"),
                ]
                message["headers"] = [*message["headers"], *extra_headers]
            await send(message)

        try:
            await self._app(scope, receive, send_with_headers)
        finally:
            self._add_to_batch(scope, status, time.perf_counter() - started_at)

    def _add_to_batch(self, scope: Scope, status: int, seconds: float) -> None:
        if not self._batch:
            asyncio.get_running_loop().call_later(BATCH_SECONDS, self._flush_batch)
        request = {
            "method": scope["method"] if scope["method"] in _METHODS else "other",
            # Log the route template, because the path may contain client data.
            "route": getattr(scope.get("route"), "path", "other"),
            "status": status,
            "seconds": int(seconds * 1e6) / 1e6,
            "request_id": logs.request_id.get(),
        }
        if counts := prediction_counts_context.get():
            request["model_id"] = counts.model_id
            self._pending_counts.append(counts)
        elif _is_successful_write(scope, status) and (digest := scope["state"].get("key_digest")):
            request["key"] = digest[:FINGERPRINT_DIGITS]
        self._batch.append(request)

    def _flush_batch(self) -> None:
        batch, self._batch = self._batch, []
        for entry in batch:
            metrics.count_request(
                entry["method"], entry["route"], entry["status"], entry["seconds"]
            )
        while self._pending_counts:
            metrics.count_rows(self._pending_counts.pop())
        logs.log_requests(batch)


def _is_successful_write(scope: Scope, status: int) -> bool:
    """A POST that stores nothing returns 200, and one that does returns 201 or 202."""
    return 200 < status < 300 or (status == 200 and scope["method"] in ("PUT", "DELETE"))
