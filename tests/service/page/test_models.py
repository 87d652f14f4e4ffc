"""Test the model list, model versions and API keys."""

import pandas as pd
from playwright.sync_api import expect

from tests.support.api import assert_error, assert_status
from tests.support.page import (
    ROWS,
    click_button,
    download_file,
    get_card,
    get_field,
    get_frame_body,
    intercept_requests,
    make_csv_file,
    upload_for_scoring,
    wait_in_browser,
)
from tests.support.server import Server


def format_title(model):
    return f"{model['name']} ({model['id'][:8]})"


def test_model_list_supports_search_pagination_rollback_and_deletion(page, api):
    oldest, *_, previous, live = [api.fit("pca", ROWS, name="Listed") for _ in range(21)]
    rows = get_card(page, "Stored models").get_by_role("listitem")
    page.route("**/models?*", lambda route: route.abort(), times=1)
    page.goto("/#models")
    click_button(page, "Try again")
    get_field(page, "Search").fill("liste")
    expect(page.locator(".busy")).to_have_count(0)
    expect(rows).to_have_count(20)
    click_button(page, "Older")
    click_button(page, "Newer")
    click_button(page, "Older")
    expect(rows).to_contain_text([format_title(oldest)])

    delete_button, dialog_messages = (
        page.get_by_role("button", name=f"Delete {format_title(oldest)}"),
        [],
    )
    page.once("dialog", lambda dialog: (dialog_messages.append(dialog.message), dialog.dismiss()))
    delete_button.press("Enter")
    assert format_title(oldest) in dialog_messages[0]
    assert_status(api.get(f"/models/{oldest['id']}"))
    page.on("dialog", lambda dialog: dialog.accept())
    delete_button.press("Enter")
    expect(rows).to_have_count(20)  # The last page is now empty, so the previous page is shown.
    expect(page.get_by_role("heading", name="Stored models")).to_be_focused()
    assert_error(api.get(f"/models/{oldest['id']}"), 404)

    blocked_routes = intercept_requests(page, f"**/models/{previous['id']}")
    click_button(page, f"Open {format_title(previous)}")
    wait_in_browser(page, lambda: blocked_routes)
    with page.expect_event("requestfailed"):
        click_button(page, f"Open {format_title(live)}")
    expect(page.get_by_text("Its id is")).to_contain_text(live["id"])

    click_button(get_card(page, "Versions"), f"Make live {format_title(previous)}")
    expect(page.locator("strong:has(mark)")).to_contain_text([format_title(previous)] * 2)
    assert assert_status(api.get("/names/Listed"))["model_id"] == previous["id"]
    click_button(get_card(page, "Model Listed"), f"Delete {format_title(live)}")
    expect(page.get_by_text("was deleted")).to_be_visible()
    expect(rows).to_have_count(19)


def test_full_key_opens_report_and_apply_only_key_scores(page, tmp_path):
    def enter_key(key):
        get_field(page, "API key").fill(key)
        page.keyboard.press("Enter")

    with Server(tmp_path, api_keys="right-key", apply_keys="apply-key") as server:
        server.api.headers["Authorization"] = "Bearer right-key"
        model = server.api.fit("pca", ROWS, name="private")
        page.goto(f"{server.url}/#models")
        enter_key("wrong-key")
        expect(page.get_by_text("That key was not accepted")).to_be_visible()
        enter_key("right-key")
        expect(page.get_by_role("listitem")).to_contain_text("private")
        page.reload()
        click_button(page, f"Open {format_title(model)}")
        expect(get_frame_body(page, "Report")).to_contain_text(model["id"])
        assert page.evaluate("[localStorage.length, document.cookie]") == [0, ""]

        click_button(page, "Forget key")
        click_button(page.get_by_role("dialog"), "Cancel")
        expect(page.get_by_role("alert")).to_have_text("This service needs a valid key.")
        click_button(page, "Try again")
        enter_key("apply-key")
        get_field(page, "Model").fill("absent")
        upload_for_scoring(page, make_csv_file("1,2\n4,3\n"))
        expect(page.get_by_role("alert")).to_contain_text("Check its name or id.")
        get_field(page, "Model").fill("private")
        upload_for_scoring(page, make_csv_file("1,2\n4,3\n"))
        assert len(pd.read_csv(download_file(page, "table-scored.csv"))) == 2


def test_a_model_is_exported_in_each_format(page, api):
    model = api.fit("pca", ROWS, name="Exported")
    page.goto("/#models")
    get_field(page, "Search").fill("Exported")
    page.get_by_role("button", name=f"Open {format_title(model)}").click()
    get_field(page, "SQL dialect").select_option("spark")
    get_field(page, "SQL source").fill("analytics.customers")
    for label, suffix in ("scikit-learn", "joblib"), ("ONNX", "onnx"), ("SQL", "sql"):
        click_button(page, label)
        link = page.get_by_role("link", name=f"Download Exported.{suffix}")
        expect(link).to_be_visible()
    with page.expect_download() as download:
        link.click()
    assert "`analytics`.`customers`" in download.value.path().read_text()
