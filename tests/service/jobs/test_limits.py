"""Time, memory and upload limits: the error names the limit, and the service stays available."""

import gzip
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import psutil
import pytest

from tests.support.api import assert_error, assert_status
from tests.support.deployment import (
    FAST_FIT,
    FAULT_ROUNDS,
    NPY,
    QUEUES,
    ROWS,
    SLOW_FIT,
    Deployment,
    encode_npy,
    list_workers,
    submit_job,
    wait_for_status,
)
from tests.support.server import Server, wait_until

MB = 2**20


@pytest.fixture(scope="module", params=QUEUES)
def service(request, tmp_path_factory):
    limits = {"max_fit_seconds": 5, "max_worker_bytes": 400 * MB, "job_retention_seconds": 2}
    with Deployment(request.param, tmp_path_factory.mktemp("limits"), **limits) as deployment:
        yield deployment


@pytest.fixture(scope="module")
def temp_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("tmp")


@pytest.fixture(scope="module")
def limited_server(tmp_path_factory, temp_directory):
    limits = {"max_body_bytes": 6 * MB, "max_spooled_bytes": 10 * MB, "max_uploads": 3}
    store, env = tmp_path_factory.mktemp("narrow"), {"TMPDIR": str(temp_directory)}
    with Server(store, env, max_upload_pause_seconds=3, log_level="warning", **limits) as server:
        yield server


def begin_upload(server, size):
    """Send headers with `Expect: 100-continue`. Return the socket and the response status."""
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    head = f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size}\r\n"
    connection.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
    return connection, int(connection.recv(4096).split()[1])


def list_spooled_files(temp_directory):
    return [path for path in temp_directory.glob("latentia-scratch-*/*") if path.is_file()]


def test_fit_is_killed_at_max_fit_seconds(service):
    with service.suspend_workers():
        assert "of 5 (max_fit_seconds)" in assert_error(
            service.api.post("/fit", json=FAST_FIT), 413
        )
    service.api.fit("pca", ROWS)


def test_fit_is_killed_at_max_worker_bytes(service):
    # One byte per cell in the body, and eight in the worker.
    X = np.random.default_rng(0).integers(0, 9, size=(800_000, 64), dtype=np.uint8)
    response = service.api.post("/fit?method=pca", content=encode_npy(X), headers=NPY)
    assert "max_worker_bytes" in assert_error(response, 413)
    service.api.fit("pca", ROWS)


def test_finished_job_expires_and_model_remains(service):
    key = {"Idempotency-Key": "brief"}
    job = wait_for_status(service.api, submit_job(service.api, FAST_FIT, **key), "succeeded")
    wait_until(lambda: service.api.get(f"/jobs/{job['id']}").status_code == 404, interval=0.2)
    wait_until(lambda: not list((service.store / "jobs").iterdir()))
    assert_status(service.api.get(f"/models/{job['model_id']}"))
    assert_status(service.api.post("/fit", json=FAST_FIT | {"name": "other"}, headers=key), 201)


def test_small_prediction_bypasses_busy_workers_and_idle_workers_exit(tmp_path):
    with Server(tmp_path, request_workers=1, worker_idle_seconds=2) as server:
        model = server.api.fit("pca", ROWS)
        wait_until(lambda: not list_workers(server))
        with ThreadPoolExecutor() as executor:
            diagnosis = executor.submit(
                server.api.post, "/diagnose", json={"data": SLOW_FIT["data"]}
            )
            (busy_worker,) = wait_until(lambda: list_workers(server))
            busy_worker.suspend()
            row = {"content": b"1,2\n", "headers": {"Content-Type": "text/csv"}}
            assert_status(server.api.post(f"/predict?model_id={model['id']}", **row))
            assert not diagnosis.done()
            wait_until(lambda: list_workers(server) == [busy_worker])
            server.kill()


def test_oversized_content_length_is_rejected_before_upload(limited_server):
    connection, status = begin_upload(limited_server, 7 * MB)
    connection.close()
    assert status == 413


@pytest.mark.parametrize("path", ["/fit", "/predict"])
def test_oversized_body_is_rejected_with_content_length_or_chunked(
    limited_server, temp_directory, path
):
    for body in (b" " * 7 * MB, iter([b" " * MB] * 7)):
        assert "max_body_bytes" in assert_error(limited_server.api.post(path, content=body), 413)
    wait_until(lambda: not list_spooled_files(temp_directory))


@pytest.mark.parametrize("sizes", [[5 * MB] * 2, [MB] * 3], ids=["bytes", "number"])
def test_concurrent_uploads_are_limited_except_small_requests(limited_server, sizes):
    model = limited_server.api.fit("pca", ROWS)
    large_request = {"content": b" " * MB, "headers": {"Content-Type": "application/json"}}

    def is_full():
        connection, status = begin_upload(
            limited_server, MB
        )  # Without a body, this probe uses no upload slot.
        connection.close()
        return status == 503

    with ExitStack() as connections:
        for size in sizes:
            connection, status = begin_upload(limited_server, size)
            connections.enter_context(connection)
            assert status == 100
            connection.sendall(b" " * (size - 1))
        wait_until(is_full)
        response = limited_server.api.post("/predict", **large_request)
        assert ("max_uploads" if len(sizes) == 3 else "max_spooled_bytes") in assert_error(
            response, 503
        )
        limited_server.api.predict(model, ROWS)
    wait_until(lambda: limited_server.api.post("/predict", **large_request).status_code == 400)


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="needs Linux's prlimit")
def test_spool_write_failure_returns_507(limited_server):
    upload = {
        "content": encode_npy(np.random.default_rng(0).normal(size=(100_000, 4))),
        "headers": NPY,
    }
    process = psutil.Process(limited_server.process.pid)
    original_limits = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (2 * MB, original_limits[1]))
    response = limited_server.api.post("/fit?method=pca", **upload)
    process.rlimit(psutil.RLIMIT_FSIZE, original_limits)
    assert "TMPDIR" in assert_error(response, 507)
    assert_status(limited_server.api.post("/fit?method=pca", **upload), 201)


def test_stalled_upload_times_out(limited_server, temp_directory):
    connection, _ = begin_upload(limited_server, 5 * MB)
    with connection:
        connection.sendall(b" " * 3 * MB)
        wait_until(lambda: list_spooled_files(temp_directory))
        assert connection.recv(4096).split()[1] == b"400"
    wait_until(lambda: not list_spooled_files(temp_directory))


@pytest.mark.parametrize("n_rows", [1, 5_000, 20_000, 150_000])
def test_result_is_independent_of_body_size_and_encoding(limited_server, temp_directory, n_rows):
    """These cases cover the event loop, a thread, a worker, and escalation between them."""
    model = limited_server.api.fit("pca", ROWS, {"n_components": 2}, preprocess={"scale": "none"})
    X = np.random.default_rng(0).integers(0, 3, size=(n_rows, 2)).astype(float)
    expected = (X - np.mean(ROWS, axis=0)) @ np.transpose(model["summary"]["components"])
    text = json.dumps({"data": X.tolist()}).encode()
    json_headers = {"Content-Type": "application/json"}
    for body, headers in [
        (encode_npy(X), NPY),
        (text, json_headers),
        (iter([text[:9], text[9:]]), json_headers),
        (gzip.compress(text, 1), json_headers | {"Content-Encoding": "gzip"}),
    ]:
        response = limited_server.api.post(
            f"/transform?model_id={model['id']}", content=body, headers=headers
        )
        np.testing.assert_allclose(assert_status(response)["data"], expected, atol=1e-9)
    wait_until(lambda: not list_spooled_files(temp_directory))


def test_many_requests_leak_no_memory_or_file_descriptors(limited_server):
    model = limited_server.api.fit("pca", ROWS)
    rows = json.dumps({"model_id": model["id"], "data": ROWS})
    json_headers = {"Content-Type": "application/json"}

    def send_requests(count):
        for _ in range(count // 100):
            for _ in range(96):
                assert_status(
                    limited_server.api.post("/predict", content=rows, headers=json_headers)
                )
            assert_status(
                limited_server.api.post(
                    "/predict", content=rows + " " * 2 * MB, headers=json_headers
                )
            )
            assert_status(
                limited_server.api.post(
                    "/predict", content=rows + " " * (MB // 2), headers=json_headers
                )
            )
            assert_error(
                limited_server.api.post("/predict", content="{", headers=json_headers), 400
            )
            assert_error(limited_server.api.try_fit("pca", []))
        process = psutil.Process(limited_server.process.pid)
        return process.memory_info().rss, process.num_fds()

    initial_rss, initial_fd_count = send_requests(500)
    final_rss, final_fd_count = send_requests(1000 * FAULT_ROUNDS)
    assert final_rss - initial_rss < 8 * MB
    assert final_fd_count <= initial_fd_count + 2
