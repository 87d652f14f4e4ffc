"""Sans-I/O request flows, shared by the synchronous and the asynchronous client.

A flow is a generator. It yields a `Request` and receives the response, or yields a delay in
seconds. An interrupt or a request error is raised at the `yield`.
"""

import random
from collections.abc import Generator
from typing import Any, NamedTuple, TypeVar

import httpx

from latentia_client._types import LatentiaError


class Request(NamedTuple):
    method: str
    path: str
    options: dict[str, Any]
    """httpx's keyword arguments."""
    retry: bool = True
    is_idempotent: bool = True
    """If false, retry only when the service has certainly not processed the request."""


Result = TypeVar("Result")
Flow = Generator[Request | float, Any, Result]

RETRYABLE_STATUSES = (429, 502, 503, 504)
# A gateway can return 502, 503 or 504 after the service has processed the request.
UNPROCESSED_STATUSES = (429,)
UNSENT_REQUEST_ERRORS = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)


def run_with_retries(flow: Flow[Result], retries: int) -> Flow[Result]:
    """Run `flow`, retrying each request up to `retries` times.

    A fit or a scoring job has an idempotency key, so a retry does not repeat it.
    """
    try:
        step = next(flow)
        while True:
            try:
                if isinstance(step, Request):
                    step_result = yield from _send_with_retries(step, retries if step.retry else 0)
                else:
                    step_result = yield step
            except GeneratorExit:
                raise
            except BaseException as error:
                step = flow.throw(error)
            else:
                step = flow.send(step_result)
    except StopIteration as stop:
        return stop.value


def _send_with_retries(request: Request, retries: int) -> Flow[httpx.Response]:
    retryable_errors = httpx.TransportError if request.is_idempotent else UNSENT_REQUEST_ERRORS
    retryable_statuses = RETRYABLE_STATUSES if request.is_idempotent else UNPROCESSED_STATUSES
    attempt = 0
    while True:
        delay = 0.25 * 2**attempt
        try:
            response: httpx.Response = yield request
        except retryable_errors:
            if attempt == retries:
                raise
        else:
            already_deleted = attempt and (request.method, response.status_code) == ("DELETE", 404)
            if response.is_success or already_deleted:
                return response
            if attempt == retries or response.status_code not in retryable_statuses:
                raise LatentiaError.from_response(response)
            if (retry_after := response.headers.get("retry-after", "")).isdigit():
                delay = max(delay, int(retry_after))
        yield delay * random.uniform(1, 1.5)
        attempt += 1
