"""A fit that shares no feature with a name's live model does not replace it."""

import secrets

import numpy as np
import pandas as pd
import pytest

from tests.support.api import assert_error, assert_status, make_table_members
from tests.support.datasets import ASYNC, wait_for_job

ROWS = np.random.default_rng(0).normal(size=(30, 6))
WIDE = pd.DataFrame(ROWS, columns=list("abcxyz"))
ORIGINAL, UNRELATED = WIDE[list("abc")], WIDE[list("xyz")]


@pytest.fixture
def live_model(api):
    return api.fit("pca", ORIGINAL, name=f"model-{secrets.token_hex(4)}")


def list_version_ids(api, name):
    return [
        model["id"] for model in assert_status(api.get("/models", params={"name": name}))["models"]
    ]


@pytest.mark.parametrize(
    ("data", "members"),
    [
        (UNRELATED, {}),
        (WIDE, {"features": ["x:z"]}),
        (WIDE, {"exclude": ["a:c"]}),
        (ROWS, {}),
        # The fit itself would fail with 422, so a 409 shows that it was not started.
        (UNRELATED, {"params": {"n_components": 50}}),
        (WIDE, {"features": ["x:z"], "params": {"n_components": 50}}),
    ],
)
def test_unrelated_features_are_rejected(api, live_model, data, members):
    name = live_model["name"]
    detail = assert_error(api.try_fit("pca", data, name=name, **members), 409)
    assert all(text in detail for text in ("'a', 'b', 'c'", "previous=none", "promote=false"))
    assert list_version_ids(api, name) == [live_model["id"]]
    assert api.predict({"id": name}, ORIGINAL)["model_id"] == live_model["id"]


def test_an_explicit_previous_model_does_not_bypass_the_check(api, live_model):
    previous = api.fit("pca", UNRELATED)["id"]
    assert_error(api.try_fit("pca", UNRELATED, name=live_model["name"], previous=previous), 409)


def test_jobs_and_datasets_are_rejected(api, live_model):
    dataset = assert_status(api.post("/datasets", json=make_table_members(UNRELATED)), 201)
    for rows in (make_table_members(UNRELATED), {"dataset": dataset["id"]}):
        body = {"method": "pca", "name": live_model["name"], **rows}
        assert_error(api.post("/fit", json=body), 409)
        job = wait_for_job(api, assert_status(api.post("/fit", json=body, headers=ASYNC), 202))
        assert (job["status"], job["error"]["status"]) == ("failed", 409)
    assert list_version_ids(api, live_model["name"]) == [live_model["id"]]


@pytest.mark.parametrize(
    ("data", "members", "is_promoted"),
    [
        (UNRELATED, {"previous": "none"}, True),
        (UNRELATED, {"promote": False}, False),
        (WIDE[list("cxy")], {}, True),
        (ORIGINAL.rename(columns=str.upper), {}, True),
        (ORIGINAL.to_numpy(), {}, True),
    ],
)
def test_related_or_explicit_fits_are_stored(api, live_model, data, members, is_promoted):
    model = api.fit("pca", data, name=live_model["name"], **members)
    expected = model if is_promoted else live_model
    assert assert_status(api.get(f"/names/{live_model['name']}"))["model_id"] == expected["id"]


def test_a_name_whose_live_model_was_deleted_accepts_any_features(api, live_model):
    api.delete(f"/models/{api.fit('pca', ORIGINAL, name=live_model['name'])['id']}")
    assert api.fit("pca", UNRELATED, name=live_model["name"])["features"] == list("xyz")
