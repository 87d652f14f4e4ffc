"""Test fit jobs under errors, disconnection, page reload and cancellation."""

import re

from playwright.sync_api import expect

from tests.support.api import assert_status
from tests.support.data import EXAMPLES
from tests.support.page import (
    click_button,
    expect_checked_columns,
    get_card,
    get_field,
    intercept_requests,
    make_csv_file,
    upload_table,
    wait_in_browser,
)

CSV_FILE = make_csv_file("a,b\n1,5\n4,9\n8,1\n2,7\n3,3\n5,2\n")


def test_job_tracking_survives_double_submit_disconnection_and_reload(page):
    upload_table(page, CSV_FILE)
    expect_checked_columns(page, ["a", "b"])
    page.route("**/jobs/*", lambda route: route.abort("internetdisconnected"))
    get_field(page, "name").fill("followed")
    page.keyboard.press("Enter")
    expect(page.get_by_text("reconnecting")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Cancel")).to_be_enabled()
    assert page.evaluate("forms.filter(form => form.includes('method')).length") == 1
    page.reload()
    expect(get_card(page, "Your last fit")).to_contain_text("reconnecting")
    page.unroute("**/jobs/*")
    expect(page.get_by_role("heading", name="Model followed")).to_be_visible()


def test_cancel_aborts_upload_or_fit_and_reports_an_already_finished_job(page, api):
    uploads = intercept_requests(page, "**/datasets")
    upload_table(page, CSV_FILE)
    wait_in_browser(page, lambda: uploads)
    with page.expect_event("requestfailed"):
        click_button(page, "Cancel")
    page.unroute("**/datasets")
    click_button(page, "Try again")
    expect_checked_columns(page, ["a", "b"])

    get_field(page, "method").select_option("pca")
    polls = intercept_requests(page, "**/jobs/*")
    click_button(page, "Fit")
    wait_in_browser(
        page, lambda: polls and assert_status(api.get(polls[0].request.url))["model_id"]
    )
    click_button(page, "Cancel")
    page.unroute("**/jobs/*")
    expect(get_card(page, "Method")).to_contain_text("too late to cancel")
    model_description = page.get_by_text("Its id is").inner_text()

    get_field(page, "n_components").fill("99")
    click_button(page, "Fit")
    expect(get_card(page, "Method").get_by_role("alert")).to_contain_text("99")
    expect(page.get_by_text("Its id is")).to_have_text(model_description)

    upload_table(page, EXAMPLES / "penguins.csv")
    get_field(page, "method").select_option("bayesian_mixture")
    get_card(page, "Method").get_by_text("More options").click()
    for name, value in {"n_clusters": "20", "draws": "20000", "chains": "8"}.items():
        get_field(page, name).fill(value)
    with page.expect_response("**/fit") as response_info:
        click_button(page, "Fit")
    expect(page.get_by_role("progressbar")).to_have_attribute("value", re.compile(r"^0"))
    click_button(page, "Cancel")
    expect(get_card(page, "Method")).to_contain_text("Cancelled")
    assert assert_status(api.get(response_info.value.headers["location"]))["status"] == "cancelled"
