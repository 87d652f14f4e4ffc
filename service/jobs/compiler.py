"""A background process that compiles all kernels while the service handles requests."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from schemas.errors import UnavailableError
from service.jobs import child
from service.jobs.fork_server import start_process


@contextmanager
def compile_in_background(directory: Path) -> Iterator[None]:
    with ThreadPoolExecutor(1) as executor:
        process_future = executor.submit(start_process, child.compile_kernels, directory)
        try:
            yield
        finally:
            with suppress(UnavailableError, psutil.NoSuchProcess):
                process_future.result().kill()
