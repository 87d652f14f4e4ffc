"""API keys, and the rejection of cross-origin browser requests."""

import hashlib
import json
import stat
from itertools import product

import pytest

from tests.support.api import assert_error, assert_status
from tests.support.server import Server, wait_until

ROWS = [[1.0, 2.0], [2.0, 1.0], [4.0, 4.0]]
FULL_KEY, APPLY_KEY = "full-key-3f9a", "apply-key-77c1"


def make_auth_header(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "localhost.example:8000"},
        {"Host": "[broken"},
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"},
    ],
)
def test_without_keys_an_external_host_or_origin_is_rejected(api, headers):
    assert "no key" in assert_error(api.get("/models", headers=headers), 403)
    assert assert_error(api.post("/fit", files={"file": b"1,2"}, headers=headers), 403)


@pytest.mark.parametrize("host", ["localhost:8000", "127.0.0.1", "[::1]:9"])
def test_without_keys_loopback_hosts_and_same_origin_requests_are_accepted(api, host):
    assert "models" in assert_status(
        api.get("/models", headers={"Host": host, "Origin": f"http://{host}"})
    )


@pytest.mark.parametrize(
    "header", ["Forwarded", "X-Forwarded-For", "X-Forwarded-Proto", "X-Forwarded-Port", "X-Real-IP"]
)
def test_without_keys_a_proxied_request_is_rejected(api, keyed_server, header):
    headers = {header: "127.0.0.1"}
    assert "LATENTIA_ALLOWED_HOSTS" in assert_error(api.get("/models", headers=headers), 403)
    assert header.lower() in assert_error(api.post("/predict", json={}, headers=headers), 403)
    assert "models" in assert_status(
        keyed_server.api.get("/models", headers=headers | make_auth_header(FULL_KEY))
    )


@pytest.fixture(scope="module")
def keyed_server(tmp_path_factory):
    store = tmp_path_factory.mktemp("keyed")
    with Server(store, api_keys=f"other, {FULL_KEY}", apply_keys=APPLY_KEY) as server:
        body = {"method": "pca", "data": ROWS, "name": "private-name"}
        assert_status(server.api.post("/fit", json=body, headers=make_auth_header(FULL_KEY)), 201)
        yield server


@pytest.mark.parametrize(
    "headers", [{}, make_auth_header("wrong"), {"Authorization": f"Basic {FULL_KEY}"}]
)
def test_with_keys_an_unauthenticated_client_can_access_only_health_checks(keyed_server, headers):
    response = keyed_server.api.get("/models", headers=headers)
    assert "Bearer" in assert_error(response, 401)
    assert response.headers["www-authenticate"] == "Bearer"
    assert assert_status(keyed_server.api.get("/health", headers=headers))


def test_an_apply_only_key_can_access_only_apply_routes(keyed_server):
    body = {"model_id": "private-name", "data": ROWS}
    assert (
        len(
            assert_status(
                keyed_server.api.post("/predict", json=body, headers=make_auth_header(APPLY_KEY))
            )["data"]
        )
        == 3
    )
    allowed_routes = set()
    for path, operations in assert_status(keyed_server.api.get("/openapi.json"))["paths"].items():
        url = path.replace("{id}", "private-name")
        for method in operations:
            with_key, without_key = (
                keyed_server.api.request(method, url, headers=headers)
                for headers in (make_auth_header(APPLY_KEY), {})
            )
            if with_key.status_code != 403 and without_key.status_code == 401:
                allowed_routes.add(path.rpartition("/")[2])
    assert allowed_routes - {"infer", "ready"} <= {
        "transform",
        "predict",
        "inverse-transform",
        "quantize-image",
        "metrics",
    }


@pytest.mark.parametrize("state", ["staged_only", "live_deleted"])
def test_an_apply_only_key_never_receives_the_id_of_a_staged_version(keyed_server, state):
    api, fit_body = keyed_server.api, {"method": "pca", "data": ROWS, "name": state}
    if state == "live_deleted":
        live = assert_status(
            api.post("/fit", json=fit_body, headers=make_auth_header(FULL_KEY)), 201
        )
        api.delete(f"/models/{live['id']}", headers=make_auth_header(FULL_KEY)).raise_for_status()
    staged = assert_status(
        api.post("/fit", json=fit_body | {"promote": False}, headers=make_auth_header(FULL_KEY)),
        201,
    )
    not_found_paths = set()
    for path, operations in assert_status(api.get("/openapi.json"))["paths"].items():
        url = path.replace("{id}", state).replace("{name}", state)
        content = {"image": "AAAA"} if path == "/quantize-image" else {"data": ROWS}
        for method, headers in product(operations, [{}, {"Prefer": "respond-async"}]):
            body = {"model_id": state} | content
            response = api.request(
                method, url, json=body, headers=headers | make_auth_header(APPLY_KEY)
            )
            assert staged["id"] not in f"{response.headers} {response.text}", path
            if response.status_code == 404:
                not_found_paths.add(path.rpartition("/")[2])
    applying_paths = {"transform", "predict", "inverse-transform", "quantize-image"}
    assert not_found_paths == applying_paths | {"infer", "ready"}


def test_keys_and_data_are_absent_from_logs_and_metrics(keyed_server):
    body = {"method": "pca", "columns": ["private-column", "b"], "data": [[1, "private-cell"]]}
    assert_error(
        keyed_server.api.post("/fit?private-query=1", json=body, headers=make_auth_header(FULL_KEY))
    )
    assert_error(keyed_server.api.post("/fit", json=body, headers=make_auth_header(FULL_KEY)))
    assert_error(keyed_server.api.get("/private-path", headers=make_auth_header(FULL_KEY)), 404)
    assert_status(keyed_server.api.get("/models/private-name", headers=make_auth_header(FULL_KEY)))
    output = (
        keyed_server.api.get("/metrics", headers=make_auth_header(FULL_KEY)).text + keyed_server.log
    )
    assert "/models/{id}" in output
    assert "private" not in keyed_server.log
    output = output.replace('model="private-name"', "")
    assert not [secret for secret in (FULL_KEY, APPLY_KEY, "private") if secret in output]


def test_write_requests_are_logged_with_the_key_fingerprint(keyed_server):
    def request_and_get_log_line(method, path, /, **body):
        request_id = f"{method}-{len(path)}"
        keyed_server.api.request(
            method,
            path,
            json=body,
            headers=make_auth_header(FULL_KEY) | {"X-Request-ID": request_id},
        )
        matching_lines = wait_until(
            lambda: [line for line in keyed_server.log.splitlines() if request_id in line]
        )
        return json.loads(matching_lines[0])

    write_log_lines = [
        request_and_get_log_line("POST", "/fit", method="pca", data=ROWS),
        request_and_get_log_line("PUT", "/names/moved", model_id="private-name"),
        request_and_get_log_line("DELETE", "/names/moved"),
    ]
    assert {line["key"] for line in write_log_lines} == {
        hashlib.sha256(FULL_KEY.encode()).hexdigest()[:8]
    }
    assert "key" not in request_and_get_log_line(
        "POST", "/predict", model_id="private-name", data=ROWS
    )


def test_a_key_is_generated_and_persisted_for_a_non_loopback_host(tmp_path):
    key_file = tmp_path / "keys" / "key"
    with Server(tmp_path / "store", host="0.0.0.0", key_file=key_file) as server:
        key = key_file.read_text()
        assert stat.S_IMODE(key_file.stat().st_mode) == 0o600
        assert str(key_file) in json.loads(server.log.splitlines()[0])["message"]
        assert key not in server.log
        assert_error(server.api.get("/models"), 401)
    with server:
        assert (
            assert_status(server.api.get("/models", headers=make_auth_header(key)))["models"] == []
        )


def test_auth_off_accepts_any_host_but_rejects_cross_origin_requests(tmp_path):
    with Server(tmp_path, auth="off") as server:
        headers = {"Host": "gateway.example", "X-Forwarded-For": "192.0.2.1"}
        assert assert_status(server.api.get("/models", headers=headers))
        assert_error(server.api.get("/models", headers={"Origin": "https://other.example"}), 403)
