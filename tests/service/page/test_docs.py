"""Test Swagger UI, and the static files of both pages."""

from tests.support.api import assert_error, assert_status
from tests.support.data import EXAMPLES
from tests.support.page import get_last_form_fields


def test_examples_run_unedited_and_form_omits_empty_fields(page, server):
    def open_operation(name):
        operation = page.locator(f".opblock[id$='-{name}']")
        operation.locator(".opblock-summary-control").click()
        operation.locator(".try-out__btn").click()
        return operation

    def execute_operation(operation):
        with page.expect_response(
            lambda response: response.request.resource_type == "fetch"
        ) as response_info:
            operation.locator(".execute").click()
        assert response_info.value.ok, response_info.value.text()
        assert response_info.value.url.startswith(server.url)
        assert "?" not in response_info.value.url
        return response_info.value

    page.goto("/docs")
    fit = open_operation("fit")
    assert execute_operation(fit).json()["name"] == "flowers"
    fit.locator(".examples-select-element").select_option("kmeans")
    assert execute_operation(fit).json()["method"] == "kmeans"

    fit.locator("[aria-label='Request content type']").select_option("multipart/form-data")
    fit.locator("input[type=file]").set_input_files(EXAMPLES / "penguins.csv")
    fit.locator("[data-property-name=method] select").select_option("pca")
    assert execute_operation(fit).json()["n_samples"] == 342
    assert get_last_form_fields(page) == ["file", "method"]

    # Collapse it: an expanded /fit slows every later step.
    fit.locator(".opblock-summary-control").click()
    assert execute_operation(open_operation("infer")).json()["outputs"]
    assert (
        execute_operation(open_operation("model_plot"))
        .headers["content-type"]
        .startswith("image/svg")
    )


def test_static_files_have_csp_and_are_absent_from_openapi(api):
    for path in ("/", "/docs", "/static/main.js"):
        policy = api.get(path).headers["content-security-policy"]
        assert policy.startswith("default-src 'none'; script-src 'self';")
    assert "require-trusted-types-for" in api.get("/").headers["content-security-policy"]
    assert (
        not {"/", "/docs", "/static/{name}"}
        & assert_status(api.get("/openapi.json"))["paths"].keys()
    )
    for name in ("absent.js", "..%2Fcli.py", "%2E%2E", "%00", "x" * 5000):
        assert_error(api.get(f"/static/{name}"), 404)
