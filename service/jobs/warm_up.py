"""Compile kernels and load libraries before a request needs them."""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path

import methods
from service.jobs.scratch import open_scratch_directory

WarmUpStep = Callable[[], object]
COMPILED_MARKER = "compiled"
"""A file in the scratch directory that signals that all kernels are in the disk cache."""
X86_64_V3 = {"abm", "avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "movbe", "xsave"}
"""The flags in /proc/cpuinfo that the x86-64-v3 microarchitecture level requires."""


def list_steps() -> list[WarmUpStep]:
    from methods.registry import METHODS

    def warm_up_module(module: str) -> None:
        import_module(module).warm_up()

    return [
        partial(warm_up_module, "service.codecs.tables"),
        *(method.warm_up for method in METHODS.values()),
        partial(warm_up_module, "methods.palette"),
        partial(import_module, "service.codecs.images.writing"),
        partial(import_module, "service.reports.model"),
        partial(warm_up_module, "service.plots.canvas"),
    ]


def compile_kernels() -> None:
    """Fill numba's disk cache. A file lock ensures that only the first process compiles."""
    with Path(__file__).open() as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        for step in list_steps():
            step()


def select_portable_cpu_target() -> None:
    """Compile for x86-64-v3 (nearly all CPUs since 2015), since numba caches per CPU model.

    Call this before numba is imported. It has no effect on a CPU that lacks those features.
    """
    with suppress(OSError):
        if set(Path("/proc/cpuinfo").read_text().split()) >= X86_64_V3:
            os.environ.update(NUMBA_CPU_NAME="x86-64-v3", NUMBA_CPU_FEATURES="")


@contextmanager
def use_writable_kernel_cache() -> Iterator[None]:
    """numba ignores a cache that it cannot write, so a read-only install's is copied for it.

    Enter this before numba is imported.
    """
    package = Path(methods.__file__).parent
    if "NUMBA_CACHE_DIR" in os.environ or os.access(package, os.W_OK):
        yield
        return
    cache_directories = {index.parent for index in package.rglob("*.nbi")}
    if not cache_directories and os.access(os.path.expanduser("~"), os.W_OK):  # noqa: PTH111 - never raises
        yield  # numba falls back to the user's cache directory, which is persistent.
        return
    with open_scratch_directory() as cache:
        os.environ["NUMBA_CACHE_DIR"] = str(cache)
        locator = import_module("numba.core.caching").UserProvidedCacheLocator
        for directory in cache_directories:
            target_directory = cache / locator.get_suitable_cache_subpath(
                str(directory.with_name("__init__.py"))
            )
            target_directory.mkdir()
            for file in directory.glob("*.nb[ic]"):
                shutil.copyfile(file, target_directory / file.name)
        yield
