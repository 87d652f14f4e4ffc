"""An `Upgrade` header is ignored, and the request is served over HTTP/1.1."""

import json
import socket

import numpy as np
import pytest

H2C_HEADERS = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
WEBSOCKET_HEADERS = b"Connection: Upgrade\r\nUpgrade: websocket\r\n"
ROWS = np.random.default_rng(0).normal(size=(30_000, 3))


@pytest.fixture(scope="module")
def model(api):
    """Without scaling, a PCA that keeps all components preserves the distances to the mean."""
    return api.fit("pca", ROWS[:50], {"n_components": 3}, preprocess={"scale": "none"})


@pytest.fixture
def connection(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=120) as client_socket:
        client_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with client_socket.makefile("rb") as reader:
            yield client_socket, reader


def build_request(model, row_count, headers, is_chunked=False):
    """Return `(head, body)` of a request that transforms the first `row_count` rows."""
    body = json.dumps({"model_id": model["id"], "data": ROWS[:row_count].tolist()}).encode()
    head = b"POST /transform HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    if not is_chunked:
        return head + headers + b"Content-Length: %d\r\n\r\n" % len(body), body
    chunks = [body[start : start + 5000] for start in range(0, len(body), 5000)]
    body = b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""])
    return head + headers + b"Transfer-Encoding: chunked\r\n\r\n", body


def read_response(reader, expected_status):
    status_line = reader.readline()
    headers = dict(line.lower().split(b":", 1) for line in iter(reader.readline, b"\r\n"))
    body = reader.read(int(headers.get(b"content-length", 0)))
    assert status_line.startswith(b"HTTP/1.1 %d " % expected_status), body
    return body


def assert_transformed(reader, row_count):
    scores = json.loads(read_response(reader, 200))["data"]
    expected_norms = np.linalg.norm(ROWS[:row_count] - ROWS[:50].mean(axis=0), axis=1)
    np.testing.assert_allclose(np.linalg.norm(scores, axis=1), expected_norms)


@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize("headers", [H2C_HEADERS, WEBSOCKET_HEADERS], ids=["h2c", "websocket"])
def test_bodies_are_read_on_a_persistent_connection(server, model, connection, headers, is_chunked):
    client_socket, reader = connection
    for row_count, request_headers in [(2, headers), (len(ROWS), headers), (3, b""), (4, headers)]:
        head, body = build_request(model, row_count, request_headers, is_chunked)
        client_socket.sendall(head + body)
        assert_transformed(reader, row_count)
    assert "upgrade" not in server.log.lower()


@pytest.mark.parametrize("is_chunked", [False, True])
def test_expect_continue_precedes_the_body(model, connection, is_chunked):
    client_socket, reader = connection
    head, body = build_request(model, 5, H2C_HEADERS + b"Expect: 100-continue\r\n", is_chunked)
    for _ in range(2):
        client_socket.sendall(head)
        read_response(reader, 100)
        client_socket.sendall(body)
        assert_transformed(reader, 5)


def test_a_request_may_be_split_at_any_byte(model, connection):
    client_socket, reader = connection
    for byte in b"".join(build_request(model, 2, H2C_HEADERS)):
        client_socket.sendall(bytes([byte]))
    assert_transformed(reader, 2)


def test_pipelined_responses_are_returned_in_order(model, connection):
    client_socket, reader = connection
    health_request = b"GET /health HTTP/1.1\r\nHost: localhost\r\n" + H2C_HEADERS + b"\r\n"
    first, second = (b"".join(build_request(model, count, H2C_HEADERS)) for count in (2, 3))
    client_socket.sendall(first + health_request + second)
    assert_transformed(reader, 2)
    assert json.loads(read_response(reader, 200)) == {"status": "ok"}
    assert_transformed(reader, 3)


def test_connection_close_is_honored(model, connection):
    client_socket, reader = connection
    headers = b"Connection: Upgrade, close\r\nUpgrade: TLS/1.2\r\n"
    client_socket.sendall(b"".join(build_request(model, 2, headers)))
    assert_transformed(reader, 2)
    assert reader.read() == b""


@pytest.mark.parametrize(
    ("request_line", "framing", "expected_status"),
    [
        (b"CONNECT /health", b"\r\n", 405),
        (b"POST /transform", b"Transfer-Encoding: chunked\r\n\r\nnot a size\r\n", 400),
        (b"POST /transform", b"Transfer-Encoding: chunked\r\nContent-Length: 2\r\n\r\n{}", 400),
    ],
)
def test_an_invalid_request_is_rejected(connection, request_line, framing, expected_status):
    client_socket, reader = connection
    head = request_line + b" HTTP/1.1\r\nHost: localhost\r\n" + H2C_HEADERS
    client_socket.sendall(head + framing)
    read_response(reader, expected_status)
