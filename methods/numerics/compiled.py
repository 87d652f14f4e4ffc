"""numba kernels, and the threads that run them.

numba's built-in thread pools either kill a forked child or abort under concurrent callers, so
kernels release the GIL and run on Python threads.
"""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from joblib import cpu_count

Function = TypeVar("Function", bound=Callable[..., Any])
Item = TypeVar("Item")
Result = TypeVar("Result")

# These flags allow vectorised sums, and preserve the semantics of infinity and NaN.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}
_THREAD_NAME = "kernel"
THREAD_COUNT = cpu_count()
_threads = ThreadPoolExecutor(THREAD_COUNT, thread_name_prefix=_THREAD_NAME)


def compile_kernel(function: Function) -> Function:
    """Compile `function` with numba on first use, and cache the machine code on disk."""
    import numba  # Slow to import, and `map_in_threads` does not need it.

    return numba.njit(nogil=True, cache=True, fastmath=_FAST_MATH, error_model="numpy")(function)


def map_in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return `function(item)` for each item, in order. A nested call runs serially.

    Split work by the data's size, not by the number of cores, so that the order of summation is the
    same on every machine.
    """
    pending = list(items)
    is_serial = len(pending) < 2 or threading.current_thread().name.startswith(_THREAD_NAME)
    return list(map(function, pending) if is_serial else _threads.map(function, pending))
