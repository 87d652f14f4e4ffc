"""Processes that load a large model map the same copy of its arrays."""

import os
from pathlib import Path

import numpy as np
import psutil
import pytest

from service import shared_arrays
from service.shared_arrays import remove_unused_files, share_arrays
from tests.support.api import assert_error, assert_status
from tests.support.server import Server, wait_until

ROWS = np.random.default_rng(0).normal(size=(600, 1000))


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv(shared_arrays._DIRECTORY_VARIABLE, str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("order", ["C", "F"])
def test_equal_arrays_use_one_file_until_the_last_is_freed(directory, order):
    first, second = ({"steps": [{"rows": ROWS.copy(order)}]} for _ in range(2))
    assert share_arrays(first, "id")
    assert share_arrays(second, "id")
    np.testing.assert_array_equal(first["steps"][0]["rows"], ROWS)
    first["steps"][0]["rows"][:] = 0  # A write is private.
    del first
    remove_unused_files()
    assert len(list(directory.iterdir())) == 1
    np.testing.assert_array_equal(second["steps"][0]["rows"], ROWS)
    del second
    remove_unused_files()
    assert not list(directory.iterdir())


@pytest.mark.parametrize("damaged_size", [100, ROWS.nbytes])
def test_a_damaged_file_is_not_used(directory, damaged_size):
    first, second = [ROWS.copy()], [rows := ROWS.copy()]
    share_arrays(first, "id")
    [path] = directory.iterdir()
    path.write_bytes(bytes(damaged_size))
    share_arrays(second, "id")
    assert second[0] is rows


def test_an_array_stays_private_without_free_space(directory, monkeypatch):
    monkeypatch.setattr(shared_arrays, "MAX_FREE_SPACE_FRACTION", 0)
    model = [rows := ROWS.copy()]
    share_arrays(model, "id")
    monkeypatch.setattr(shared_arrays, "MAX_FREE_SPACE_FRACTION", 1)
    share_arrays(model, "id")  # A later request does not repeat the attempt.
    assert model[0] is rows
    assert not list(directory.iterdir())


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="Reads the mappings from /proc")
def test_the_http_process_and_a_worker_share_rows_and_index(tmp_path, tmp_path_factory):
    temporary_directory = tmp_path_factory.mktemp("tmp")
    with Server(tmp_path, {"TMPDIR": str(temporary_directory)}) as server:
        model_id = server.api.fit("neighbors", ROWS)["id"]

        def list_mapped_files():
            paths = (
                {mapping.path for mapping in process.memory_maps() if model_id in mapping.path}
                for process in server.list_processes()
                if process.status() != psutil.STATUS_ZOMBIE
            )
            return [files for files in paths if files]

        def predict_from_csv():
            body = "\n".join(",".join(map(str, row)) for row in ROWS[:2])
            headers, query = {"Content-Type": "text/csv"}, {"model_id": model_id}
            return server.api.post("/predict", content=body, headers=headers, params=query)

        expected = assert_status(predict_from_csv())
        request = {"model_id": model_id, "data": ROWS[:2].tolist()}
        assert assert_status(server.api.post("/predict", json=request)) == expected
        files = set(map(str, temporary_directory.glob(f"*/{model_id}-*")))
        assert len(files) == 2  # The rows, and the index's sorted copy.
        wait_until(lambda: list_mapped_files() == [files, files])

        os.truncate(tmp_path / "models" / f"{model_id}.joblib", 100)
        assert assert_status(predict_from_csv()) == expected
        assert server.api.delete(f"/models/{model_id}").status_code == 204
        assert not list(temporary_directory.glob(f"*/{model_id}-*"))
        assert_error(predict_from_csv(), 404)
