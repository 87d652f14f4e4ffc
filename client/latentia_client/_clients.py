"""The synchronous and asynchronous clients, which perform the I/O for the flows in `_calls`."""

import os
import time
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

import anyio
import httpx

from latentia_client import _calls
from latentia_client._flow import Flow, Request, run_with_retries

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
HttpClient = TypeVar("HttpClient", httpx.Client, httpx.AsyncClient)

DEFAULT_URL = "http://127.0.0.1:8000"


class _BaseClient(Generic[HttpClient]):
    _http_client_class: Callable[..., HttpClient]

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float | None = 600,
        retries: int = 4,
    ) -> None:
        key = api_key or os.environ.get("LATENTIA_API_KEY")
        self._http: HttpClient = self._http_client_class(
            base_url=url or os.environ.get("LATENTIA_URL", DEFAULT_URL),
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(timeout, connect=10),
        )
        self.retries = retries


def _make_sync_method(
    call: Callable[Arguments, Flow[Result]],
) -> Callable[Concatenate["Client", Arguments], Result]:
    @wraps(call)
    def method(self: "Client", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        flow = run_with_retries(call(*args, **kwargs), self.retries)
        try:
            step = next(flow)
            while True:
                response = None
                try:
                    if isinstance(step, Request):
                        response = self._http.request(step.method, step.path, **step.options)
                    else:
                        time.sleep(step)
                except BaseException as error:
                    step = flow.throw(error)
                else:
                    step = flow.send(response)
        except StopIteration as stop:
            return stop.value

    return method


def _make_async_method(
    call: Callable[Arguments, Flow[Result]],
) -> Callable[Concatenate["AsyncClient", Arguments], Coroutine[Any, Any, Result]]:
    @wraps(call)
    async def method(
        self: "AsyncClient", /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        flow = run_with_retries(call(*args, **kwargs), self.retries)
        try:
            step = next(flow)
            while True:
                response = None
                try:
                    if isinstance(step, Request):
                        response = await self._http.request(step.method, step.path, **step.options)
                    else:
                        await anyio.sleep(step)
                except BaseException as error:
                    step = flow.throw(error)
                else:
                    step = flow.send(response)
        except StopIteration as stop:
            return stop.value

    return method


class Client(_BaseClient[httpx.Client]):
    """The synchronous client.

    `url` and `api_key` default to the environment variables `LATENTIA_URL` and `LATENTIA_API_KEY`.
    """

    _http_client_class = httpx.Client

    fit = _make_sync_method(_calls.fit)
    predict = _make_sync_method(_calls.predict)
    transform = _make_sync_method(_calls.transform)
    inverse_transform = _make_sync_method(_calls.inverse_transform)
    diagnose = _make_sync_method(_calls.diagnose)
    drift = _make_sync_method(_calls.drift)
    upload = _make_sync_method(_calls.upload)
    register = _make_sync_method(_calls.register)
    score = _make_sync_method(_calls.score)
    dataset = _make_sync_method(_calls.dataset)
    datasets = _make_sync_method(_calls.datasets)
    download = _make_sync_method(_calls.download)
    quantize_image = _make_sync_method(_calls.quantize_image)
    model = _make_sync_method(_calls.model)
    models = _make_sync_method(_calls.models)
    names = _make_sync_method(_calls.names)
    create_version = _make_sync_method(_calls.create_version)
    move_name = _make_sync_method(_calls.move_name)
    delete_name = _make_sync_method(_calls.delete_name)
    jobs = _make_sync_method(_calls.jobs)
    delete = _make_sync_method(_calls.delete)
    report = _make_sync_method(_calls.report)
    workbook = _make_sync_method(_calls.workbook)
    plot = _make_sync_method(_calls.plot)
    export = _make_sync_method(_calls.export)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class AsyncClient(_BaseClient[httpx.AsyncClient]):
    """The asynchronous client. It has the methods of `Client`, as coroutines."""

    _http_client_class = httpx.AsyncClient

    fit = _make_async_method(_calls.fit)
    predict = _make_async_method(_calls.predict)
    transform = _make_async_method(_calls.transform)
    inverse_transform = _make_async_method(_calls.inverse_transform)
    diagnose = _make_async_method(_calls.diagnose)
    drift = _make_async_method(_calls.drift)
    upload = _make_async_method(_calls.upload)
    register = _make_async_method(_calls.register)
    score = _make_async_method(_calls.score)
    dataset = _make_async_method(_calls.dataset)
    datasets = _make_async_method(_calls.datasets)
    download = _make_async_method(_calls.download)
    quantize_image = _make_async_method(_calls.quantize_image)
    model = _make_async_method(_calls.model)
    models = _make_async_method(_calls.models)
    names = _make_async_method(_calls.names)
    create_version = _make_async_method(_calls.create_version)
    move_name = _make_async_method(_calls.move_name)
    delete_name = _make_async_method(_calls.delete_name)
    jobs = _make_async_method(_calls.jobs)
    delete = _make_async_method(_calls.delete)
    report = _make_async_method(_calls.report)
    workbook = _make_async_method(_calls.workbook)
    plot = _make_async_method(_calls.plot)
    export = _make_async_method(_calls.export)

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()
