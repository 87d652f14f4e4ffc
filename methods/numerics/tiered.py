"""Tiered execution: a kernel runs in numpy until numba has compiled it, with identical results.

A tiered kernel writes each loop over rows as `for i in iter_vectorized(n)`. Compiled, that is
`range(n)`. Interpreted, `i` is one slice, so the loop body runs once, as numpy array operations.
The body therefore has no branch but `select`, and no reduction but `add_in_order` and `add_at`.
Both tiers perform the same floating-point operations in the same order.
"""

from collections.abc import Callable, Iterable
from functools import cached_property, wraps
from types import FunctionType
from typing import Any, cast

import numpy as np

from methods.numerics.compiled import Function

# The approximate costs of loading a module's kernels from the disk cache, and of compiling them.
# Each is paid only after interpretation has cost as much.
LOAD_SECONDS, COMPILE_SECONDS = 0.2, 5.0
# The approximate cost of one interpreted loop.
SECONDS_PER_LOOP, SECONDS_PER_ELEMENT = 8e-6, 6e-9

_interpreted_seconds = 0.0


def iter_vectorized(count: int) -> Iterable[Any]:
    global _interpreted_seconds
    _interpreted_seconds += SECONDS_PER_LOOP + SECONDS_PER_ELEMENT * count
    return (slice(count),)


def select(condition: Any, if_true: Any, if_false: Any) -> Any:
    return np.where(condition, if_true, if_false)


def add_in_order(total: float, values: Any) -> float:
    """Return `total` plus `values`, summed sequentially, unlike by `np.sum`."""
    return float(np.append(total, values).cumsum()[-1])


def add_at(totals: np.ndarray, row: int, columns: Any, values: Any) -> None:
    """Add `values` to `totals[row, columns]`, where `columns` may repeat."""
    np.add.at(totals[row], columns, values)


def _add_scalar_at(totals: np.ndarray, row: int, column: int, value: float) -> None:
    totals[row, column] += value


_SCALAR_PRIMITIVES: dict[str, Callable[..., Any]] = {
    "select": lambda condition, if_true, if_false: if_true if condition else if_false,
    "add_in_order": lambda total, value: total + value,
    "add_at": _add_scalar_at,
}


class TieredKernels:
    """The tiered kernels of one module, which may call each other."""

    def __init__(self) -> None:
        self.is_compiled = False
        """Whether calls use machine code. If set, the next call loads or compiles it."""
        self._functions: list[Any] = []
        self._next_check_seconds = LOAD_SECONDS

    def register(self, function: Function) -> Function:
        self._functions.append(function)

        @wraps(function)
        def run_kernel(*arguments: Any) -> Any:
            if not self.is_compiled and _interpreted_seconds > self._next_check_seconds:
                self._next_check_seconds = _interpreted_seconds + LOAD_SECONDS
                self.is_compiled = _interpreted_seconds > COMPILE_SECONDS or self._is_cached()
            kernel = self._dispatchers[function.__name__] if self.is_compiled else function
            return kernel(*arguments)

        return cast(Function, run_kernel)

    def _is_cached(self) -> bool:
        # numba has no public query of its cache. The index is empty if it is missing or stale.
        return all(kernel._cache._cache_file._load_index() for kernel in self._dispatchers.values())

    @cached_property
    def _dispatchers(self) -> dict[str, Any]:
        """numba's dispatchers, for copies of the functions whose globals are the scalar forms."""
        import numba

        namespace = self._functions[0].__globals__ | {"iter_vectorized": range}
        namespace |= {name: numba.njit(scalar) for name, scalar in _SCALAR_PRIMITIVES.items()}
        # No fastmath, which would change the rounding.
        jit = numba.njit(nogil=True, cache=True, error_model="numpy")
        dispatchers = {
            function.__name__: jit(FunctionType(function.__code__, namespace))
            for function in self._functions
        }
        namespace |= dispatchers
        return dispatchers
