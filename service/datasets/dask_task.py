"""The task that a Dask worker runs for one part of a source.

Dask logs the exception of a failed task, and does not report a task that a worker cannot unpickle.
So arguments and results are sent as pickled bytes, and an exception is returned instead of raised.
The name of `run_task`, its first parameter and its result are the same in every release.
"""

import pickle
from importlib.metadata import version
from io import BytesIO
from typing import Any
from weakref import WeakKeyDictionary

from distributed.protocol.pickle import dumps
from tblib import pickling_support

from schemas.errors import UnavailableError

REMEDY = "Install the same Latentia version on every Dask worker, and restart the workers."

# Read at import: an upgrade on disk does not change the code that a running worker has loaded.
VERSION = version("latentia")

_functions: WeakKeyDictionary[BytesIO, Any] = WeakKeyDictionary()
"""Each function is unpickled once per worker, and freed when Dask releases its pickle."""


def run_task(expected_version: str, function: BytesIO, argument: BytesIO) -> bytes:
    """Return the pickle of `function(argument)`, or of the exception that it raised."""
    try:
        if expected_version != VERSION:
            raise UnavailableError(
                f"A Dask worker has Latentia {VERSION}, but the service has {expected_version}. "
                + REMEDY
            )
        if function not in _functions:
            _functions[function] = _unpickle(function)
        return bytes(dumps(_functions[function](_unpickle(argument))))
    except BaseException as error:  # A panic in a Rust library is not an Exception.
        return _pickle_exception(error)


def _unpickle(buffer: BytesIO) -> Any:
    try:
        return pickle.loads(buffer.getvalue())
    except Exception as error:
        raise UnavailableError(
            f"A Dask worker cannot load its task ({type(error).__name__}): its Latentia or a "
            f"dependency differs from the service's. {REMEDY}"
        ) from None


def _pickle_exception(error: BaseException) -> bytes:
    """Pickle `error` with its traceback, or a RuntimeError if it cannot be pickled."""
    try:
        pickling_support.install(error)
        return pickle.dumps(error)
    except Exception:
        substitute = RuntimeError(type(error).__name__).with_traceback(error.__traceback__)
        pickling_support.install(substitute)
        return pickle.dumps(substitute)
