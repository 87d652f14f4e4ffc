"""An HTTP client and assertions for testing the service."""

import httpx
import numpy as np

from methods.numerics.arrays import make_numbered_names


def make_table_members(data):
    """Return the JSON request members for a DataFrame or array, with null for NaN."""
    members = {"columns": list(data.columns)} if hasattr(data, "columns") else {}
    if members or isinstance(data, np.ndarray):
        values = np.asarray(data, dtype=float)
        data = np.where(np.isnan(values), None, values).tolist()
    return members | {"data": data}


def get_required_params(method, data):
    """Return the required parameters of `method`: for cfa, a one-factor model of all columns."""
    if method != "cfa":
        return {}
    names = (
        data.columns
        if hasattr(data, "columns")
        else make_numbered_names("x", len(data[0]), start=0)
    )
    return {"model": "factor =~ " + " + ".join(f"`{name}`" for name in names)}


def assert_status(response, status=200):
    assert response.status_code == status, response.text[:2000]
    return response.json()


def assert_error(response, status=422):
    """Assert that `response` is a well-formed problem document, and return its `detail`."""
    problem = assert_status(response, status)
    assert response.headers["content-type"] == "application/problem+json"
    assert problem["status"] == status
    assert problem.keys() == {"type", "title", "status", "detail"}
    return problem["detail"]


def get_warning_codes(result):
    return [warning["code"] for warning in result["warnings"]]


class Api(httpx.Client):
    def is_up(self):
        try:
            return self.get("/health").status_code == 200
        except httpx.TransportError:
            return False

    def try_fit(self, method, data, params=None, **members):
        params = get_required_params(method, data) | (params or {})
        body = {"method": method, "params": params, **make_table_members(data), **members}
        return self.post("/fit", json=body)

    def fit(self, method, data, params=None, **members):
        return assert_status(self.try_fit(method, data, params, **members), 201)

    def fit_file(self, path, method, **fields):
        file = (path.name, path.read_bytes())
        return assert_status(
            self.post("/fit", files={"file": file}, data={"method": method, **fields}), 201
        )

    def try_apply(self, path, model, data, **members):
        return self.post(
            path, json={"model_id": model["id"], **make_table_members(data), **members}
        )

    def predict(self, model, data, **members):
        return assert_status(self.try_apply("/predict", model, data, **members))

    def transform(self, model, data):
        return np.array(assert_status(self.try_apply("/transform", model, data))["data"])

    def inverse_transform(self, model, data):
        return np.array(assert_status(self.try_apply("/inverse-transform", model, data))["data"])
