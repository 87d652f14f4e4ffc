"""Every route of the OpenAPI document rejects a query member that it does not declare."""

import io
import re

import joblib
import pytest
from sklearn.pipeline import Pipeline

from tests.support.api import assert_error, assert_status

ROWS = [[1, 2, 3], [2, 1, 0], [4, 4, 1]]


@pytest.mark.parametrize("query", ["undeclared=1", "undeclared"])
def test_every_route_rejects_an_unknown_member(api, query):
    model = api.fit("pca", ROWS)
    responses = {}
    for path, operations in assert_status(api.get("/openapi.json"))["paths"].items():
        url = re.sub(r"\{\w+\}", model["id"], path)
        for method, operation in operations.items():
            body = {"method": "pca"} if "requestBody" in operation else None
            responses[method, path] = api.request(method, f"{url}?{query}", json=body)
    assert {("post", "/predict"), ("delete", "/models/{id}")} < responses.keys()
    assert not [
        route
        for route, response in responses.items()
        if response.status_code != 422 or "'undeclared' is unknown" not in response.text
    ]
    assert assert_status(api.get(f"/models/{model['id']}"))["id"] == model["id"]


def test_export_accepts_joblib_and_rejects_other_formats(api):
    url = f"/models/{api.fit('pca', ROWS)['id']}/export"
    assert isinstance(joblib.load(io.BytesIO(api.get(f"{url}?format=joblib").content)), Pipeline)
    detail = assert_error(api.get(f"{url}?format=pmml"))
    assert "'format'" in detail
    assert "'joblib'" in detail


def test_the_page_opens_from_a_link_with_a_query(api):
    assert api.get("/?utm_source=mail").status_code == 200
