"""Runs the application under uvicorn, in this process or in several children."""

import asyncio
import multiprocessing
import os
import resource
import signal
import sys
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from service.jobs.scratch import open_scratch_directory
from service.settings import Settings

TARGET_OPEN_FILE_LIMIT = 2**16


def run_server(settings: Settings) -> None:
    _raise_file_limit()
    options: dict[str, Any] = {
        "factory": True,
        "host": settings.host,
        "port": settings.port,
        "workers": settings.workers,
        "http": partial(_create_connection, settings.max_upload_pause_seconds),
        "access_log": False,
        "log_config": None,
        "proxy_headers": False,
        "server_header": False,
        "ws": "none",
        "timeout_keep_alive": settings.keep_alive_seconds,
        "timeout_worker_healthcheck": 30,  # Under load, a child takes over 5 s to start.
        "timeout_graceful_shutdown": round(settings.drain_seconds) + 1,
    }
    if settings.workers == 1:
        uvicorn.run("service.api.app:create_app", **options)
        return
    with open_scratch_directory() as metrics_directory:
        config = uvicorn.Config(partial(_create_child_app, metrics_directory), **options)
        supervisor = Multiprocess(config, [config.bind_socket()])
        supervisor.run()
    if any(child.exitcode == STARTUP_FAILURE for child in supervisor.processes):
        sys.exit(STARTUP_FAILURE)


def _raise_file_limit() -> None:
    """The default of 1,024 protects programs that call select(), which this one does not."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS may allow less than the hard limit that it reports.
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (max(soft, min(hard, TARGET_OPEN_FILE_LIMIT)), hard)
        )


# The next two functions import lazily, to keep the supervisor process small.


def _create_connection(stall_seconds: float, **arguments: Any) -> asyncio.Protocol:
    from service.api.connections import HttpConnection

    return HttpConnection(stall_seconds, **arguments)


def _create_child_app(metrics_directory: Path) -> ASGIApp:
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    from service import metrics
    from service.api.app import create_app

    metrics.enable_multiprocess_metrics(metrics_directory)
    return create_app()


def _stop_with_parent() -> None:
    """Otherwise the children of a killed supervisor would keep the port bound."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
