"""`GET /datasets/{id}/data` streams a large source."""

import os

import httpx
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.server import wait_until

ARROW_STREAM, PARQUET = "application/vnd.apache.arrow.stream", "application/vnd.apache.parquet"


def register_files(api, directory, row_count):
    """Return the download path of three files, each with its own int8 dictionary, and the rows."""
    frames = []
    for index in range(3):
        indices = pa.array(np.arange(row_count) % 100, pa.int8())
        labels = pa.DictionaryArray.from_arrays(indices, [f"{index}-{n:0200}" for n in range(100)])
        frames.append(pa.table({"row": np.arange(row_count) + index * row_count, "label": labels}))
        pq.write_table(frames[-1], directory / f"part-{index}.parquet")
    dataset = api.post("/datasets", json={"source": str(directory)}).json()
    return f"/datasets/{dataset['id']}/data", pa.concat_tables(frames)


def find_reading_process(server, directory):
    for process in server.list_processes():
        try:
            if any(file.path.startswith(str(directory)) for file in process.open_files()):
                return process
        except psutil.NoSuchProcess:
            continue
    return None


@pytest.mark.parametrize("media_type", [PARQUET, ARROW_STREAM])
def test_streamed_file_has_all_rows(lake_api, directory, media_type):
    path, expected = register_files(lake_api, directory, 3000)
    response = lake_api.get(path, headers={"Accept": media_type})
    assert response.headers["transfer-encoding"] == "chunked"
    data = pa.BufferReader(response.content)
    frame = pq.read_table(data) if media_type == PARQUET else pa.ipc.open_stream(data).read_all()
    assert frame.to_pydict() == expected.to_pydict()


def test_error_in_the_first_block_is_an_error_response(lake_api, directory):
    path, _ = register_files(lake_api, directory, 3000)
    overwrite_pages(directory / "part-0.parquet")
    response = lake_api.get(path, headers={"Accept": "text/csv"})
    assert response.status_code == 422
    assert "'part-0.parquet' cannot be read" in response.json()["detail"]


def overwrite_pages(path):
    """Corrupt the file without changing its size or modification time."""
    stat = path.stat()
    with path.open("r+b") as file:
        file.write(b"PAR1" + b"\xff" * 100)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


@pytest.mark.parametrize("media_type", ["text/csv", PARQUET, ARROW_STREAM])
def test_error_in_a_later_block_aborts_the_response(lake_api, directory, media_type):
    path, _ = register_files(lake_api, directory, 3000)
    overwrite_pages(directory / "part-2.parquet")
    with pytest.raises(httpx.RemoteProtocolError, match="incomplete chunked read"):
        lake_api.get(path, headers={"Accept": media_type})


def test_worker_waits_for_the_client_and_stops_when_it_disconnects(lake_server, directory):
    path, _ = register_files(lake_server.api, directory, 200_000)
    with lake_server.api.stream("GET", path, headers={"Accept": "text/csv"}):
        worker = wait_until(lambda: find_reading_process(lake_server, directory))
    wait_until(lambda: not worker.is_running())


def test_killed_worker_aborts_the_response(lake_server, directory):
    path, _ = register_files(lake_server.api, directory, 200_000)
    with lake_server.api.stream("GET", path, headers={"Accept": "text/csv"}) as response:
        wait_until(lambda: find_reading_process(lake_server, directory)).kill()
        with pytest.raises(httpx.RemoteProtocolError):
            response.read()
