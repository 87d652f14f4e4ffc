"""Startup and shutdown of an HTTP process."""

import gc
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager

from fastapi import FastAPI

from service.api.dispatch import Dispatcher
from service.api.uploads import BodyReceiver
from service.jobs.compiler import compile_in_background
from service.jobs.local_queue import LocalQueue
from service.jobs.pool import WorkerPool
from service.jobs.queue import Queue
from service.jobs.scratch import open_scratch_directory
from service.operations.runtime import Runtime
from service.settings import Settings


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    state, settings = app.state, app.state.settings
    state.runtime = Runtime.open(settings)
    with ExitStack() as stack:
        directory = stack.enter_context(open_scratch_directory())
        state.uploads = BodyReceiver(settings, directory)
        state.pool = WorkerPool(settings, directory)
        state.queue = _select_queue_class(settings)(settings, state.runtime.store, state.pool)
        state.dispatcher = Dispatcher(state.runtime, state.uploads, state.pool, state.queue)
        stack.enter_context(state.queue.activate())
        stack.enter_context(state.pool.activate())
        if settings.warm_up:
            stack.enter_context(compile_in_background(directory))
        _tune_interpreter_latency()
        yield


def check_ready(app: FastAPI) -> None:
    """Raise `UnavailableError` unless a fit can be accepted and stored now. May block."""
    app.state.runtime.store.storage.check()
    app.state.queue.check_ready()
    app.state.uploads.check_writable()


def _select_queue_class(settings: Settings) -> Callable[..., Queue]:
    if settings.queue == "local":
        return LocalQueue
    from service.jobs.redis_queue import RedisQueue  # Slow to import.

    return RedisQueue


def _tune_interpreter_latency() -> None:
    gc.freeze()  # Otherwise a full collection traverses the objects of every library.
    gc.enable()
    sys.setswitchinterval(0.001)  # The event loop waits this long for the GIL at each wake-up.
