"""Versions and names over HTTP."""

import subprocess
import sys

import numpy as np
import pytest

from tests.support.api import assert_error, assert_status
from tests.support.server import ROOT, Server

ROWS = np.random.default_rng(0).normal(size=(20, 3))


def list_versions(api, name):
    models = assert_status(api.get("/models", params={"name": name}))["models"]
    return [(model["id"], model["live"], model["tags"]) for model in models]


def test_put_promotes_a_staged_version_and_rolls_it_back(api):
    name, tags = "staged é 1", {"data": "2027-01-04"}
    first = api.fit("pca", ROWS, name=name)
    staged = api.fit("pca", ROWS, name=name, promote=False, tags=tags)
    assert staged["tags"] == tags
    assert list_versions(api, name) == [(staged["id"], False, tags), (first["id"], True, {})]
    for model in (staged, first):
        expected = {"name": name, "model_id": model["id"]}
        assert assert_status(api.put(f"/names/{name}", json={"model_id": model["id"]})) == expected
        assert assert_status(api.get(f"/names/{name}")) == expected
        assert expected in assert_status(api.get("/names"))["names"]
        assert api.predict({"id": name}, ROWS)["model_id"] == model["id"]


def test_the_error_for_a_name_without_a_live_model_includes_the_remedy(api):
    older, newest = (api.fit("pca", ROWS, name="lost") for _ in range(2))
    api.delete(f"/models/{newest['id']}")
    remedy = "GET /models?name=lost lists its versions. To make one live: PUT /names/lost with"
    assert [entry["id"] for entry in assert_status(api.get("/models?name=lost"))["models"]] == [
        older["id"]
    ]
    assert remedy in assert_error(api.try_apply("/predict", {"id": "lost"}, ROWS), 404)
    assert api.delete("/names/lost").status_code == 204
    assert remedy in assert_error(api.get("/names/lost"), 404)
    assert_error(api.delete("/names/lost"), 404)


def test_an_invalid_name_move_changes_nothing(api):
    model = api.fit("pca", ROWS, name="steady")
    assert_error(api.put("/names/steady", json={"model_id": "0" * 32}), 404)
    assert "model_id" in assert_error(api.put("/names/steady", json={"model": model["id"]}))
    assert "like an id" in assert_error(
        api.put(f"/names/{'a' * 32}", json={"model_id": model["id"]})
    )
    assert_error(api.put("/names/steady", json={"model_id": model["id"], "data": [0] * 10**6}), 413)
    assert assert_status(api.get("/names/steady"))["model_id"] == model["id"]


@pytest.mark.parametrize(
    ("fields", "status", "expected_message"),
    [
        ({"method": "pca", "previous": "never-fitted"}, 404, "no model 'never-fitted'"),
        ({"method": "cfa", "model": "f ~ x0"}, 422, "Line 1"),
        ({"method": "factor_analysis", "n_factors": 2}, 422, "parameters are 'n_components'"),
    ],
)
def test_a_job_with_invalid_options_is_rejected_before_it_is_queued(
    api, fields, status, expected_message
):
    headers, body = {"Prefer": "respond-async"}, {"data": ROWS.tolist()}
    assert expected_message in assert_error(
        api.post("/fit", params=fields, json=body, headers=headers), status
    )


def test_a_backup_on_a_read_only_disk_serves_predictions(server, tmp_path):
    model, backup_directory = server.api.fit("pca", ROWS, name="backed-up"), tmp_path / "copy"
    backup_command = [
        sys.executable,
        "-m",
        "service",
        "backup",
        "--store",
        server.store,
        backup_directory,
    ]
    subprocess.run(backup_command, cwd=ROOT, check=True)
    (backup_directory / "unfinished").rmdir()
    if subprocess.run(
        ["mount", "--bind", "-o", "ro", backup_directory, backup_directory], capture_output=True
    ).returncode:
        pytest.skip("mounting a read-only disk requires root")
    try:
        with Server(backup_directory) as replica:
            assert assert_status(replica.api.get("/ready"))
            assert replica.api.predict({"id": "backed-up"}, ROWS)["model_id"] == model["id"]
            assert list_versions(replica.api, "backed-up") == [(model["id"], True, {})]
            assert "Read-only" in assert_error(replica.api.try_fit("pca", ROWS), 503)
    finally:
        subprocess.run(["umount", "--lazy", backup_directory], check=True)
