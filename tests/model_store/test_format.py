"""The allowed contents of a model file, and the rejection of invalid files."""

import io
import zlib
from pathlib import Path

import joblib
import numpy as np
import pytest

from model_store import format
from schemas.errors import DamagedModelError
from tests.model_store.test_store import make_document


class FileCreatingPickle:
    """Creates the file `path` when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def dump_with_checksum(contents):
    file = io.BytesIO()
    joblib.dump(contents, file)
    return file.getvalue() + zlib.crc32(file.getvalue()).to_bytes(4)


def test_joblib_loads_the_file():
    contents = joblib.load(io.BytesIO(format.encode_model(make_document(), {"mean": np.ones(2)})))
    assert (contents["format"], contents["state"]["mean"].tolist()) == (format.FORMAT, [1, 1])


@pytest.mark.parametrize(
    "value", [np.float64(1), np.array(["a"], object), (1,), FileCreatingPickle("x")]
)
def test_unsupported_state_types_are_rejected(value):
    with pytest.raises(TypeError, match="not plain state"):
        format.encode_model(make_document(), {"deep": [{"value": value}]})


@pytest.mark.parametrize(
    "wrap", [lambda payload: payload, lambda payload: np.array([payload], object)]
)
def test_code_in_a_file_does_not_run(tmp_path, wrap):
    state = {"value": wrap(FileCreatingPickle(tmp_path / "ran"))}
    data = dump_with_checksum(
        {"format": 1, "document": make_document().model_dump_json(), "state": state}
    )
    with pytest.raises(DamagedModelError):
        format.decode_model("x", data)
    assert not (tmp_path / "ran").exists()


def test_a_newer_format_is_rejected_with_its_number():
    with pytest.raises(DamagedModelError, match="format 99"):
        format.decode_model("x", dump_with_checksum({"format": 99}))


def test_any_bit_flip_or_truncation_is_detected():
    data = format.encode_model(make_document(), {"mean": np.ones(4)})
    for index in range(len(data)):
        flipped = data[:index] + bytes([data[index] ^ 0x10]) + data[index + 1 :]
        for corrupted in (flipped, data[:index]):
            with pytest.raises(DamagedModelError):
                format.decode_model("x", corrupted)


@pytest.mark.parametrize("padding_bytes", [0, format.MAX_INLINE_ARRAY_BYTES])
def test_arrays_keep_their_values_type_and_order(padding_bytes):
    matrix = np.arange(12, dtype=np.float32).reshape(3, 4)
    arrays = [matrix, matrix.T, matrix[:, ::2], matrix > 3, matrix[:0], np.array(7), np.arange(1)]
    state = {"arrays": arrays, "padding": np.zeros(padding_bytes, np.uint8)}
    data = format.encode_model(make_document(), state)
    for loaded in (format.decode_model("x", data)[1], joblib.load(io.BytesIO(data))["state"]):
        for actual, expected in zip(loaded["arrays"], arrays, strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)
            assert actual.flags.writeable
            assert actual.flags.aligned
            assert np.isfortran(actual) == np.isfortran(expected)
