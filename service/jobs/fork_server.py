"""Start worker processes.

Workers are forked from a fork server that has imported the methods but run none, so they start
quickly and inherit no thread pool.
"""

import gc
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from multiprocessing import forkserver, resource_tracker, util
from pathlib import Path
from typing import Any

import psutil

from schemas.errors import UnavailableError
from service.jobs import scratch

MAX_SOCKET_PATH_BYTES = 103
"""The limit of an AF_UNIX address on macOS. Linux allows 107."""
_SOCKET_PATH_SUFFIX = f"/{scratch.PREFIX}01234567/listener-01234567"

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["service.jobs.preload"])


@contextmanager
def open_socket_directory() -> Iterator[None]:
    """Provide the directory for multiprocessing's sockets. Its default one leaks after SIGKILL.

    It is in TMPDIR, or in /tmp if a socket's path in TMPDIR would exceed the length limit.
    """
    path_bytes = len(os.fsencode(tempfile.gettempdir() + _SOCKET_PATH_SUFFIX))
    parent_directory = "/tmp" if path_bytes > MAX_SOCKET_PATH_BYTES else None
    with scratch.open_scratch_directory(parent_directory) as directory:
        multiprocessing.current_process()._config["tempdir"] = str(directory)  # type: ignore[attr-defined]
        yield


def import_worker_modules() -> None:
    gc.disable()
    for module in ("service.jobs.child", "service.operations.apply", "service.operations.fit"):
        import_module(module)
    gc.freeze()  # A collection would write to these objects, and so copy their pages in each fork.
    gc.enable()


def start_fork_server() -> None:
    """Import the workers' modules and fork, so that this process and the server share their memory.

    Call this before any thread starts. A server that is started later is a new interpreter.
    """
    import_worker_modules()
    resource_tracker.ensure_running()  # It needs few modules, so it is spawned as usual.
    spawn_interpreter, util.spawnv_passfds = util.spawnv_passfds, _fork_interpreter
    try:
        _ensure_server_running()
    finally:
        util.spawnv_passfds = spawn_interpreter


def _fork_interpreter(path: Any, args: Sequence[Any], passfds: Sequence[int]) -> int:
    """Run the command `python -c CODE` in a fork that keeps only the descriptors `passfds`."""
    if pid := os.fork():
        return pid
    try:
        for descriptor in {int(entry.name) for entry in Path("/dev/fd").iterdir()}:
            if descriptor not in (0, 1, 2, *passfds):
                with suppress(OSError):  # The listing's own descriptor is already closed.
                    os.close(descriptor)
        forkserver._forkserver._lock = threading.Lock()  # type: ignore[attr-defined]
        exec(args[-1], {})
    finally:
        os._exit(0)  # The callers' cleanup belongs to the parent.


def _ensure_server_running() -> None:
    # Otherwise the server would search the working directory first for our packages.
    os.environ.update(PYTHONSAFEPATH="1", PYTHONPATH=os.pathsep.join(sys.path))
    forkserver.ensure_running()


def start_process(target: Callable[..., None], *arguments: Any) -> psutil.Process:
    process = _context.Process(target=target, args=arguments)
    try:
        _stop_unreachable_server()
        _ensure_server_running()
        process.start()
        return psutil.Process(process.pid)
    except (OSError, EOFError, psutil.Error) as error:
        raise UnavailableError("A worker process could not be started. Try again soon.") from error


def _stop_unreachable_server() -> None:
    """A TMPDIR cleanup job may delete the socket. multiprocessing only replaces a dead server."""
    server: Any = forkserver._forkserver
    with server._lock:
        if server._forkserver_pid and not Path(server._forkserver_address).exists():
            scratch.ensure_directory(Path(server._forkserver_address).parent)
            os.kill(server._forkserver_pid, signal.SIGKILL)
            with suppress(FileNotFoundError):
                server._stop_unlocked()
