"""Convert operation responses and errors to Starlette responses."""

import os
import re
from functools import partial
from pathlib import Path

import orjson
from fastapi import Request, Response
from fastapi.responses import RedirectResponse, StreamingResponse
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from schemas.errors import quote_text, suggest_name
from service.api.proxies import get_path_prefix
from service.api.request_log import prediction_counts_context
from service.messages import JSON, OperationResponse
from service.problems import PROBLEM_JSON, build_problem_response, to_problem_response


def to_http_response(response: OperationResponse) -> Response:
    if response.prediction_counts:
        prediction_counts_context.set(response.prediction_counts)
    if response.file:
        return _TemporaryFileResponse(response, response.file)
    if response.media_type == PROBLEM_JSON:
        return _ProblemResponse(
            response.body, response.status, response.headers, response.media_type
        )
    response_class = _LocationResponse if "Location" in response.headers else Response
    return response_class(response.body, response.status, response.headers, response.media_type)


class _ProblemResponse(Response):
    """Open Inference Protocol clients read errors only from `error` in an application/json body."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"].startswith("/v2"):
            members = orjson.loads(self.body)
            self.body = orjson.dumps(members | {"error": members["detail"]})
            self.headers.update({"content-type": JSON, "content-length": str(len(self.body))})
        await super().__call__(scope, receive, send)


class _LocationResponse(Response):
    """Prepends a proxy's path prefix to the Location header."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if location := self.headers.get("location"):
            self.headers["location"] = get_path_prefix(Request(scope)) + location
        await super().__call__(scope, receive, send)


class _TemporaryFileResponse(_LocationResponse, StreamingResponse):
    def __init__(self, response: OperationResponse, path: Path) -> None:
        self._file = path.open("rb")
        path.unlink()
        headers = response.headers | {"Content-Length": str(os.fstat(self._file.fileno()).st_size)}
        chunks = iter(partial(self._file.read, 2**20), b"")
        StreamingResponse.__init__(self, chunks, response.status, headers, response.media_type)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._file:  # Closed even if the client disconnects.
            await super().__call__(scope, receive, send)


async def handle_error(request: Request, error: Exception) -> Response:
    if not isinstance(error, HTTPException):
        return to_http_response(to_problem_response(error))
    path, headers, detail = request.url.path, dict(error.headers or {}), error.detail
    if error.status_code == 404:
        if last_segment := re.search(r"/([\w.~-]+)/$", path, re.ASCII):
            query = f"?{request.url.query}" if request.url.query else ""
            # A relative URL is also correct behind a proxy.
            return RedirectResponse(f"../{last_segment[1]}{query}")
        suggestion = suggest_name(path, request.app.openapi()["paths"])
        detail = f"There is no path {quote_text(path)}. {suggestion}"
    elif error.status_code == 405:
        allowed, method = headers.get("Allow"), quote_text(request.method)
        detail = f"{quote_text(path)} takes {allowed}, and not {method}."
    response = build_problem_response(error.status_code, detail)
    response.headers |= headers
    return to_http_response(response)
