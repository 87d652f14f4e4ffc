"""Model serialization: a joblib dump of plain state, followed by a CRC-32 checksum.

Pickled estimators do not open across scikit-learn releases and would freeze our module names.
So the file is a dict of `format`, `method`, `document` (JSON text) and `state` (JSON-like values
and numeric arrays). `joblib.load` opens it, and ignores the checksum at its end.

A small model is an ordinary pickle of that dict, which joblib and our loader read in the same way.
"""

import io
import pickle
import zlib
from typing import Any, Literal

import joblib
import numpy as np
from joblib.numpy_pickle import NumpyUnpickler

from model_store.migrations import State as State
from model_store.migrations import migrate_state
from schemas.errors import DamagedModelError
from schemas.responses import ModelDocument

FORMAT = 3
CHECKSUM_BYTES = 4
MAX_INLINE_ARRAY_BYTES = 2**20
"""Above this total, joblib's streaming of arrays saves memory. Below it, its pickler is slow."""
_SCALAR_TYPES = frozenset({type(None), bool, int, float, str})


class _InlineArrayPickler(pickle.Pickler):
    """The C pickler. It writes an array as a call of `ndarray`, which the loader allows."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is not np.ndarray:
            return NotImplemented
        order: Literal["C", "F"] = "F" if np.isfortran(value) else "C"
        content = bytearray(value.tobytes(order))
        return np.ndarray, (value.shape, value.dtype.str, content, 0, None, order)


class _PlainUnpickler(NumpyUnpickler):
    ALLOWED = frozenset(
        {("joblib.numpy_pickle", "NumpyArrayWrapper"), ("numpy", "ndarray"), ("numpy", "dtype")}
    )

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in self.ALLOWED:
            raise pickle.UnpicklingError(f"{module}.{name} is not plain state")
        return super().find_class(module, name)


def encode_model(document: ModelDocument, state: State) -> bytes:
    array_bytes = _count_array_bytes(state)
    contents = {
        "format": FORMAT,
        "method": document.method,
        "document": document.model_dump_json(),
        "state": state,
    }
    file = io.BytesIO()
    if array_bytes > MAX_INLINE_ARRAY_BYTES:
        joblib.dump(contents, file, protocol=5)
    else:
        _InlineArrayPickler(file, protocol=5).dump(contents)
    file.write(_compute_checksum(file.getvalue()))
    return file.getvalue()


def decode_model(model_id: str, data: bytes) -> tuple[ModelDocument, State]:
    damaged_error = DamagedModelError(
        f"The file of model {model_id} is damaged. Restore it from a backup with "
        "`latentia repair BACKUP`, or delete the model and fit it again."
    )
    try:
        contents = _PlainUnpickler("", io.BytesIO(data), ensure_native_byte_order=True).load()
        stored_format = int(contents["format"])
    except Exception as error:  # A broken pickle can raise anything.
        raise damaged_error from error
    if stored_format > FORMAT:
        raise DamagedModelError(
            f"Model {model_id} is stored in format {stored_format}, and this release of Latentia "
            f"reads up to format {FORMAT}. Upgrade Latentia."
        )
    if _compute_checksum(memoryview(data)[:-CHECKSUM_BYTES]) != data[-CHECKSUM_BYTES:]:
        raise damaged_error
    document, state = ModelDocument.model_validate_json(contents["document"]), contents["state"]
    migrate_state(state, document, stored_format)
    return document, state


def _compute_checksum(data: bytes | memoryview) -> bytes:
    return zlib.crc32(data).to_bytes(CHECKSUM_BYTES)


def _count_array_bytes(value: object) -> int:
    """Raise TypeError for state that could not be loaded, before the model is acknowledged."""
    if type(value) is dict:
        value = [*value, *value.values()]
    if type(value) is list:
        return sum(_count_array_bytes(item) for item in value if type(item) not in _SCALAR_TYPES)
    if type(value) is not np.ndarray:
        raise TypeError(f"{type(value)} is not plain state")
    if value.dtype.kind not in "biuf":
        raise TypeError(f"An array of {value.dtype} is not plain state")
    return value.nbytes
