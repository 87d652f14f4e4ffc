"""The OpenAPI examples run, and responses conform to the OpenAPI document."""

import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from tests.support.api import assert_status
from tests.support.server import Server

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance"


@pytest.fixture(scope="module")
def isolated_server(tmp_path_factory):
    """A separate server, because generated requests delete models."""
    with Server(tmp_path_factory.mktemp("openapi")) as server:
        yield server


def test_every_example_succeeds_and_matches_the_schema(isolated_server):
    api = isolated_server.api
    document, tested_paths = assert_status(api.get("/openapi.json")), set()
    for path, operations in sorted(document["paths"].items(), key=lambda item: item[0] != "/fit"):
        operation = operations.get("post")
        body = operation["requestBody"]["content"]["application/json"] if operation else {}
        for example in body.get("examples", {}).values():
            response = api.post(path.replace("{id}", "flowers"), json=example["value"])
            assert response.is_success, response.text
            response_content = operation["responses"][str(response.status_code)]["content"]
            for value, media_type in (
                (example["value"], body),
                (response.json(), response_content["application/json"]),
            ):
                jsonschema.validate(
                    value, media_type["schema"] | {"components": document["components"]}
                )
            tested_paths.add(path)
    assert tested_paths == {
        path for path, operations in document["paths"].items() if "post" in operations
    }


def test_generated_requests_get_no_500_and_responses_match_the_schema(isolated_server, tmp_path):
    isolated_server.api.fit("pca", [[1, 2, 3], [2, 1, 0], [4, 4, 1]], name="flowers")
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{isolated_server.url}/openapi.json",
    ]
    options = [
        f"--checks={CHECKS},response_schema_conformance,response_headers_conformance",
        *("--phases=examples,fuzzing", "--max-examples=15", "--seed=1", "--warnings=off"),
        *("--generation-database=none", "--suppress-health-check=all", "--request-timeout=120"),
    ]
    process = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout[-6000:] + process.stderr
