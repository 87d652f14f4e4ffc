"""Idle, stalled, disconnected and excess connections do not affect other clients."""

import io
import socket
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.support.api import Api, assert_error, assert_status
from tests.support.server import Server, wait_until

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="requires Linux's file descriptor limits"
)

ROWS = np.random.default_rng(0).normal(size=(20, 3))
REQUEST_HEAD = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("connections"), max_upload_pause_seconds=2) as server:
        server.api.fit("pca", ROWS, name="axes")
        yield server


@pytest.fixture
def connect(service):
    with ExitStack() as connections:

        def open_connection(initial_bytes=b""):
            connection = socket.create_connection(("127.0.0.1", service.port), timeout=30)
            connections.enter_context(connection).sendall(initial_bytes)
            return connection

        yield open_connection


@pytest.fixture
def set_file_limit(service):
    process = psutil.Process(service.process.pid)
    original_limits = process.rlimit(psutil.RLIMIT_NOFILE)
    yield lambda soft_limit: process.rlimit(psutil.RLIMIT_NOFILE, (soft_limit, original_limits[1]))
    process.rlimit(psutil.RLIMIT_NOFILE, original_limits)


def is_closed(connection):
    with suppress(ConnectionError):
        return connection.recv(4096) == b""
    return True


def test_incomplete_requests_time_out_but_keep_alive_connections_stay_open(connect):
    keep_alive = connect(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
    wait_until(lambda: keep_alive.recv(4096).endswith(b"}"))
    idle, partial_head, slow_headers = (
        connect(),
        connect(REQUEST_HEAD),
        connect(REQUEST_HEAD + b"X-Slow: "),
    )
    stalled_body = connect(REQUEST_HEAD + b"Content-Length: 100\r\n\r\n{")
    with pytest.raises(ConnectionError):
        wait_until(lambda: slow_headers.sendall(b"a"), timeout=30, interval=0.2)
    assert is_closed(idle)
    assert is_closed(partial_head)
    assert stalled_body.recv(4096).split()[1] == b"400"
    keep_alive.settimeout(4)  # The total idle time exceeds uvicorn's default of 5 seconds.
    with pytest.raises(TimeoutError):
        keep_alive.recv(4096)


def test_stalled_uploads_with_a_large_content_length_do_not_block_requests(service, connect):
    for _ in range(300):
        connect(REQUEST_HEAD + b"Content-Length: %d\r\n\r\n{" % 2**31)
    assert service.api.transform({"id": "axes"}, np.tile(ROWS, (500, 1))).shape == (10_000, 2)


@pytest.mark.parametrize("client_disconnects", [True, False])
def test_an_abandoned_download_closes_its_temporary_file(service, connect, client_disconnects):
    def count_open_response_files():
        count = 0
        for path in Path(f"/proc/{service.process.pid}/fd").iterdir():
            with suppress(FileNotFoundError):  # The descriptor was closed concurrently.
                count += str(path.readlink()).endswith("(deleted)")
        return count

    np.save(rows := io.BytesIO(), np.tile(ROWS, (25_000, 1)))
    head = REQUEST_HEAD.replace(b"json", b"x-npy").replace(b"predict", b"transform?model_id=axes")
    count_before = count_open_response_files()
    connection = connect(head + b"Content-Length: %d\r\n\r\n" % rows.tell() + rows.getvalue())
    assert connection.recv(4096).split()[1] == b"200"
    assert count_open_response_files() == count_before + 1
    if client_disconnects:
        connection.close()
    wait_until(lambda: count_open_response_files() == count_before, timeout=30)


def test_idle_connections_are_closed_before_file_descriptors_are_exhausted(
    service, connect, set_file_limit
):
    set_file_limit(128)
    for _ in range(200):
        connect()
    with Api(base_url=service.url, timeout=300, trust_env=False) as api:
        assert api.get(f"/models/{api.fit('pca', ROWS)['id']}/export").status_code == 200


def test_active_connections_above_the_limit_get_503(service, connect, set_file_limit):
    set_file_limit(128)
    connections = [connect(REQUEST_HEAD + b"Content-Length: 100\r\n\r\n{") for _ in range(100)]
    assert connections[-1].recv(4096).split()[1] == b"503"
    assert connections[0].recv(4096).split()[1] == b"400"
    wait_until(service.api.is_up)


def test_file_descriptor_exhaustion_returns_503_with_the_cause(service, set_file_limit):
    assert_status(service.api.get("/health"))
    set_file_limit(3)
    for path in ("/models", "/static/page.css"):
        assert "open" in assert_error(service.api.get(path), 503)
