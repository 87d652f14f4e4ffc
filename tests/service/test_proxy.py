"""The service behind nginx, with the documented TLS termination and prefix stripping."""

import html
import re
import socket
import ssl

import pytest

from tests.support.api import Api, assert_status
from tests.support.backends import Backend, find_program, make_certificate
from tests.support.data import ROOT
from tests.support.server import Server, find_free_port

FIT_BODY = {"method": "pca", "data": [[1, 2, 3], [2, 1, 0], [4, 4, 1]]}


class Nginx(Backend):
    def __init__(self, directory, upstream_port):
        self.directory, self.port = directory, find_free_port()
        self.certificate, key = make_certificate(directory)
        deployment_page = (ROOT / "docs" / "deployment.md").read_text()
        location = re.search(r"```nginx\n(.*?)```", deployment_page, re.S)[1]
        modules = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        temp_paths = " ".join(f"{module}_temp_path {module};" for module in modules)
        (directory / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; events {{}}
            http {{
                access_log off; {temp_paths}
                server {{
                    listen 127.0.0.1:{self.port} ssl;
                    ssl_certificate {self.certificate}; ssl_certificate_key {key};
                    {location.replace(":8000", f":{upstream_port}")}
                }}
            }}""")
        self.command = [find_program("nginx"), "-p", directory, "-c", "nginx.conf", "-e", "stderr"]

    def is_up(self):
        socket.create_connection(("127.0.0.1", self.port)).close()
        return True


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("upstream"), allowed_hosts="proxy.example") as upstream:
        yield upstream


@pytest.fixture(scope="module")
def proxy_api(server, tmp_path_factory):
    with Nginx(tmp_path_factory.mktemp("nginx"), server.port) as nginx:
        tls_context = ssl.create_default_context(cafile=nginx.certificate)
        base_url = f"https://127.0.0.1:{nginx.port}/latentia/"
        yield Api(base_url=base_url, verify=tls_context, timeout=300, trust_env=False)


@pytest.mark.parametrize("prefer", ["", "respond-async"])
def test_the_location_header_resolves_to_the_created_resource(proxy_api, prefer):
    response = proxy_api.post("/fit", json=FIT_BODY, headers={"Prefer": prefer})
    assert (
        assert_status(proxy_api.get(response.url.join(response.headers["location"])))["id"]
        == response.json()["id"]
    )


def test_a_trailing_slash_redirect_preserves_scheme_prefix_and_query(proxy_api):
    upload = {"content": "a,b\n1,2\n2,1\n4,4\n", "headers": {"Content-Type": "text/csv"}}
    response = proxy_api.post("/fit/?method=pca", **upload, follow_redirects=True)
    assert (response.status_code, response.url) == (201, f"{proxy_api.base_url}fit?method=pca")


def test_the_report_uses_the_public_base_url(proxy_api):
    model = assert_status(proxy_api.post("/fit", json=FIT_BODY), 201)
    report = html.unescape(proxy_api.get(f"/models/{model['id']}/report").text)
    assert f"curl {proxy_api.base_url}predict " in report


@pytest.mark.parametrize("prefix", ["//elsewhere.invalid", "http://elsewhere.invalid", "/a b"])
def test_an_invalid_forwarded_prefix_is_ignored(server, prefix):
    response = server.api.post("/fit", json=FIT_BODY, headers={"X-Forwarded-Prefix": prefix})
    assert response.headers["location"] == f"/models/{response.json()['id']}"
