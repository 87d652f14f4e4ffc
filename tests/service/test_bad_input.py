"""Invalid input returns a problem document that names the cause, and stores nothing."""

import pytest

from tests.support.api import assert_error, assert_status

ROWS = [[1, 2], [3, 5], [4, 4]]
ASYMMETRIC_MATRIX = [[0, 1, 2], [1, 0, 3], [2, 9, 0]]


def get_newest_models(api):
    return assert_status(api.get("/models", params={"limit": 1}))["models"]


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"data": [[1, 2], [3], [4, 4]]}, "Row 2"),
        ({"data": [[1, 2], [3, "five"], [4, 4]]}, "Row 2"),
        ({"data": [[1, 2], [3, True], [4, 4]]}, "Row 2"),
        ({"data": []}, "no rows"),
        ({"data": ROWS[:1]}, "At least 2"),
        ({"params": {"n_components": 3}}, "at most 2"),
        ({"method": "kmeans", "params": {"n_clusters": 4}, "data": ROWS * 3}, "distinct"),
        (
            {"method": "mds", "params": {"metric": "precomputed"}, "data": ASYMMETRIC_MATRIX},
            "symmetric",
        ),
        ({"method": "k-means"}, "'kmeans'"),
        ({"params": {"components": 1}}, "'n_components'"),
        ({"feature": ["a"]}, "'features'"),
        ({"name": "0" * 32}, "id"),
        ({"method": "kmeans", "params": {"n_init": 10**9}}, "n_init"),
        ({"method": "bayesian_mixture", "params": {"draws": 10**12}}, "draws"),
    ],
)
def test_an_invalid_fit_request_returns_422(api, members, cause):
    models_before = get_newest_models(api)
    assert cause in assert_error(api.post("/fit", json={"method": "pca", "data": ROWS} | members))
    assert get_newest_models(api) == models_before


@pytest.mark.parametrize(
    ("content_type", "body", "status", "cause"),
    [
        ("application/x-www-form-urlencoded", b'{"method": "pca"}', 415, "--json"),
        ("application/json", b'{"data": [[1, 2]', 400, "JSON"),
        ("application/json", b'{"data": ' + b"[" * 10**5 + b"]" * 10**5 + b"}", 400, "JSON"),
        ("application/json", b"", 400, "no body"),
        ("application/pdf", b"%PDF-1.7\n\x00\x01", 415, "CSV"),
        ("text/csv", b"a,b\n1,2\n3,inf\n4,4", 422, "Row 2, column 'b'"),
    ],
    ids=["curl -d", "truncated", "deeply nested", "empty", "pdf", "infinity"],
)
def test_an_invalid_body_is_rejected_with_its_cause(api, content_type, body, status, cause):
    response = api.post("/fit?method=pca", content=body, headers={"Content-Type": content_type})
    assert cause in assert_error(response, status)


def test_a_problem_does_not_echo_the_table(api):
    assert len(assert_error(api.try_fit("pca", [["x" * 1000, [1], {}]] * 500))) < 500


def test_an_unknown_model_path_or_http_method_returns_a_hint(api):
    assert "GET /models" in assert_error(api.try_apply("/predict", {"id": "absent"}, ROWS), 404)
    assert "'/predict'" in assert_error(api.post("/predicts"), 404)
    assert "POST" in assert_error(api.get("/fit"), 405)
