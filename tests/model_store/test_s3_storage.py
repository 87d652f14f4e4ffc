"""Classification of S3 errors. A mock server returns the errors that SeaweedFS cannot produce."""

import os
import socket
import ssl
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import BaseRequestHandler

import pytest

from model_store import s3_storage
from schemas.errors import InvalidInputError, StorageFullError, UnavailableError
from service.logs import JsonFormatter
from service.problems import to_problem_response
from tests.support.backends import make_certificate
from tests.support.server import find_free_port


@pytest.fixture
def open_bucket(monkeypatch):
    def open_storage(endpoint, store_url="s3://latentia/store"):
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test-secret")
        monkeypatch.setenv("AWS_ENDPOINT", endpoint)
        return s3_storage.S3Storage(store_url)

    return open_storage


@contextmanager
def run_http_server(handler, tls_context=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"{'https' if tls_context else 'http'}://127.0.0.1:{server.server_port}"
        server.shutdown()


def make_error_handler(status, code):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = f"<Error><Code>{code}</Code><Token-0>private</Token-0></Error>".encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_PUT = do_GET

    return Handler


@pytest.mark.parametrize(
    ("status", "code", "error", "cause"),
    [
        (301, "PermanentRedirect", UnavailableError, "AWS_REGION"),
        (400, "AuthorizationHeaderMalformed", UnavailableError, "another region"),
        (400, "ExpiredToken", UnavailableError, "AWS_SESSION_TOKEN"),
        (403, "RequestTimeTooSkewed", UnavailableError, "clock"),
        (403, "SignatureDoesNotMatch", UnavailableError, "credentials"),
        (404, "NoSuchBucket", UnavailableError, "no such bucket"),
        (403, "QuotaExceeded", StorageFullError, "full"),
        (507, "XMinioStorageFull", StorageFullError, "full"),
        (500, "InternalError", UnavailableError, "its own log"),
    ],
)
def test_the_cause_is_reported_and_logged(open_bucket, caplog, status, code, error, cause):
    with run_http_server(make_error_handler(status, code)) as endpoint:
        store = open_bucket(endpoint)
        for operation in (store.check, lambda: store.put("names/private-ExpiredToken", b"id")):
            with pytest.raises(error, match=cause):
                operation()
            log_line = JsonFormatter().format(caplog.records.pop())
            assert cause in log_line
            assert code in log_line or status == 301
            assert "private" not in log_line


def test_a_certificate_is_rejected_until_it_is_trusted(open_bucket, tmp_path, monkeypatch):
    certificate, key = make_certificate(tmp_path)
    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls_context.load_cert_chain(certificate, key)
    with run_http_server(make_error_handler(200, ""), tls_context) as endpoint:
        with pytest.raises(UnavailableError, match="SSL_CERT_FILE"):
            open_bucket(endpoint).get("names/a")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert open_bucket(endpoint).get("names/a")


def test_a_connection_failure_is_logged_with_its_cause(open_bucket, caplog):
    with pytest.raises(UnavailableError, match="cannot be reached") as raised:
        open_bucket(f"http://127.0.0.1:{find_free_port()}").check()
    assert "ConnectionRefused" in caplog.records[-1].fields["cause"]
    assert b"127.0.0.1" not in to_problem_response(raised.value).body


def test_an_endpoint_without_a_scheme_is_rejected_at_startup(open_bucket):
    with pytest.raises(InvalidInputError, match="AWS_ENDPOINT must"):
        open_bucket("127.0.0.1:8333")


def test_an_upload_may_exceed_the_response_timeout(open_bucket, s3, monkeypatch):
    monkeypatch.setattr(s3_storage, "RESPONSE_TIMEOUT_SECONDS", 2)

    def relay_bytes(source, target, seconds_per_byte):
        with suppress(OSError):
            while data := source.recv(2**16):
                time.sleep(len(data) * seconds_per_byte)
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    class ThrottlingProxy(BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", s3.port)) as store:
                threading.Thread(
                    target=relay_bytes, args=(store, self.request, 0), daemon=True
                ).start()
                relay_bytes(self.request, store, 3 / 2**20 / 5)

    data = os.urandom(6 * 2**20)
    with run_http_server(ThrottlingProxy) as endpoint:
        store = open_bucket(endpoint, s3.create_store())
        store.put("models/large", data)
        assert store.get("models/large") == data
