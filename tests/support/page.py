"""Playwright helpers for the browser page."""

from playwright.sync_api import expect

from tests.support.api import assert_status

PHONE_VIEWPORT = {"width": 390, "height": 740}
ROWS = [[1.0, 2.0], [2.0, 1.0], [4.0, 4.0]]


def get_card(page, title):
    return page.locator("section").filter(has=page.get_by_role("heading", name=title, exact=True))


def get_field(container, name):
    return container.get_by_label(name, exact=True).filter(visible=True)


def click_button(container, name):
    container.get_by_role("button", name=name, exact=True).click()


def make_csv_file(text, name="table.csv"):
    return {"name": name, "mimeType": "text/csv", "buffer": text.encode()}


def upload_table(page, file):
    page.goto("/")
    page.get_by_label("Drop a table, or").set_input_files(file)


def submit_fit(page, api):
    """Click Fit, wait until the page shows the model, and return the model document."""
    with page.expect_response("**/fit") as response_info:
        click_button(page, "Fit")
    assert response_info.value.status == 202, response_info.value.text()
    path = response_info.value.headers["location"]
    wait_in_browser(page, lambda: assert_status(api.get(path))["finished_at"])
    job = assert_status(api.get(path))
    assert job["status"] == "succeeded", job["error"]
    expect(page.get_by_text("Its id is")).to_contain_text(job["model_id"])
    return assert_status(api.get(f"/models/{job['model_id']}"))


def get_checkbox(page, name):
    return page.get_by_role("checkbox", name=name, exact=True)


def expect_checked_columns(page, names):
    expect(page.locator(".column-row label:has(:checked)")).to_have_text(names)


def upload_for_scoring(page, file):
    page.get_by_label("Drop a table to score").set_input_files(file)


def get_frame_body(page, title):
    return page.frame_locator(f"[title='{title}']").locator("body")


def intercept_requests(page, pattern):
    """Block the requests that match `pattern`, and return the list that collects their routes."""
    routes = []
    page.route(pattern, lambda route: routes.append(route))
    return routes


def wait_in_browser(page, condition):
    """Poll `condition` with `page.wait_for_timeout`: Playwright dispatches events only in its
    calls.
    """
    for _ in range(1200):
        if condition():
            return
        page.wait_for_timeout(100)
    raise AssertionError("The condition was still false after 120 s.")


def download_file(page, link_name):
    with page.expect_download() as download:
        page.get_by_role("link", name=link_name).click()
    return download.value.path()


def get_last_form_fields(page):
    return page.evaluate("forms.at(-1)")


def fits_viewport_width(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")
