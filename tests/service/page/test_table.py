"""Test the table view: upload, diagnosis, fit and scoring."""

import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from sklearn.datasets import make_circles

from methods.registry import METHODS
from tests.support.api import assert_status
from tests.support.data import EXAMPLES, MEASUREMENTS
from tests.support.page import (
    PHONE_VIEWPORT,
    click_button,
    download_file,
    expect_checked_columns,
    fits_viewport_width,
    get_card,
    get_checkbox,
    get_field,
    get_frame_body,
    make_csv_file,
    submit_fit,
    upload_for_scoring,
    upload_table,
)

PENGUINS_PATH = EXAMPLES / "penguins.csv"


def test_table_is_uploaded_once_for_diagnosis_fit_report_and_scoring(page, api):
    upload_table(page, PENGUINS_PATH)
    diagnosis = assert_status(
        api.post("/diagnose", files={"file": (PENGUINS_PATH.name, PENGUINS_PATH.read_bytes())})
    )
    expect(get_card(page, "Diagnosis").get_by_role("listitem")).to_have_text(diagnosis["advice"])
    expect_checked_columns(page, MEASUREMENTS)
    expect(page.locator(".column-row").last).to_contain_text(
        diagnosis["column_roles"]["year"]["reason"]
    )
    page.get_by_text("Plots and details").click()
    expect(get_frame_body(page, "Diagnosis")).to_contain_text("KMO")

    get_field(page, "method").select_option("kmeans")
    get_field(page, "n_clusters").fill("3")
    model = submit_fit(page, api)
    assert page.evaluate("forms.filter(form => form.includes('file'))") == [["expires_in", "file"]]
    assert (model["features"], model["params"]["n_clusters"]) == (MEASUREMENTS, 3)
    expect(get_frame_body(page, "Report")).to_contain_text(model["id"])
    assert page.get_by_title("Report").get_attribute("sandbox") == "allow-same-origin"

    rows = pd.read_csv(PENGUINS_PATH).iloc[3::20].reset_index(drop=True)
    upload_for_scoring(page, make_csv_file(rows.to_csv(index=False), "new.csv"))
    scored = pd.read_csv(download_file(page, "new-scored.csv"))
    pd.testing.assert_frame_equal(scored[rows.columns], rows)
    expected = api.predict(model, rows[MEASUREMENTS])["labels"]
    np.testing.assert_array_equal(scored["labels"], np.array(expected, float))
    expect(get_card(page, "Model")).to_contain_text("1 of 18 rows have no result")

    upload_for_scoring(
        page, make_csv_file(rows.assign(body_mass_g=3 * rows.body_mass_g).to_csv(index=False))
    )
    expect(page.get_by_role("link", name="table-scored.csv")).to_be_visible()
    click_button(page, "Check for drift")
    expect(get_frame_body(page, "Drift check").locator("h1")).to_have_text("Drifted")


def test_segmentation_replaces_the_form_settings_and_checks_its_columns(page, api):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(150, 3)), columns=["a", "b", "c"])
    text = table.assign(store=rng.choice(["north", "south"], 150)).to_csv(index=False)
    segments = assert_status(api.post("/diagnose", files={"file": ("t.csv", text)}))["segments"]
    upload_table(page, make_csv_file(text))
    expect(get_card(page, "Diagnosis")).to_contain_text("a useful partition, not natural groups")
    get_field(page, "method").select_option("kmeans")
    get_field(page, "n_clusters").fill("20")
    click_button(page, "Use these segments")
    expect_checked_columns(page, ["a", "b", "c", "store"])
    model = submit_fit(page, api)
    assert (model["method"], model["summary"]["sizes"]) == ("latent_class", segments["sizes"])


def test_fit_form_is_prefilled_from_recommendation(page, api):
    rings, _ = make_circles(400, noise=0.04, factor=0.4, random_state=0)
    upload_table(page, make_csv_file(pd.DataFrame(rings, columns=["x", "y"]).to_csv(index=False)))
    expect(get_field(page, "method")).to_have_value("hdbscan")
    expect(get_field(page, "assign_noise")).to_have_value("true")
    assert submit_fit(page, api)["summary"]["sizes"] == [200, 200]

    amounts = np.exp(np.random.default_rng(0).normal([[4, 4]] * 170 + [[9, 9]] * 30, 0.6))
    upload_table(page, make_csv_file(pd.DataFrame(amounts, columns=["a", "b"]).to_csv(index=False)))
    expect(get_field(page, "log")).to_have_value('["a","b"]')
    get_checkbox(page, "b").uncheck()
    expect(get_field(page, "log")).to_have_value('["a"]')
    assert submit_fit(page, api)["preprocess"]["log"] == ["a"]


def test_each_parameter_has_a_control_that_retains_its_value(page):
    upload_table(page, make_csv_file("a,b\n1,2\n2,1\n4,4\n"))
    expect(get_field(page, "method").locator("option")).to_have_text(list(METHODS))
    get_field(page, "method").select_option("kmeans")
    get_field(page, "n_clusters").fill("7")
    for name, method in METHODS.items():
        get_field(page, "method").select_option(name)
        controls = get_card(page, "Method").locator("input, select, textarea")
        labels = controls.evaluate_all("all => all.map(control => control.labels[0].textContent)")
        assert set(labels) > set(method.Params.model_fields)
    get_field(page, "method").select_option("kmeans")
    expect(get_field(page, "n_clusters")).to_have_value("7")
    hints = " ".join(page.locator(".field small").all_text_contents())
    assert '{"age": [99]}' in hints
    assert not re.search("(GET|PUT|POST) /|JSON-valued", hints)


def test_read_option_named_in_error_is_expanded_and_reused_for_scoring(page, api):
    file = make_csv_file(
        "a;b\n1,500;5,250\n4,125;3,750\n8,375;1,500\n2,625;7,125\n".replace(";", "\t")
    )
    upload_table(page, file)
    expect(get_card(page, "Diagnosis").get_by_role("alert")).to_contain_text("decimal")
    get_field(page, "decimal").select_option(",")
    click_button(page, "Read again")
    expect_checked_columns(page, ["a", "b"])
    expect(page.get_by_role("alert")).to_have_count(0)
    model = submit_fit(page, api)
    upload_for_scoring(page, file)
    scored = pd.read_csv(download_file(page, "table-scored.csv"))
    expected = api.predict(model, [[1.5, 5.25]])["outlier_score"]
    assert scored["outlier_score"][0] == pytest.approx(expected[0])


def test_warnings_exceeding_header_limit_are_shown_in_full(page, api):
    names = ["色" * 50 + letter for letter in "abcdef"]
    table = pd.DataFrame({"x": [1, 2, 4, 8]} | {name: list("uvuv") for name in names})
    file = {"file": ("table.csv", table.to_csv(index=False))}
    model = assert_status(
        api.post("/fit", files=file, data={"method": "pca", "features": "*"}), 201
    )
    new_csv, form = table.replace("u", "新" * 50).to_csv(index=False), {"model_id": model["id"]}
    request = {"url": "/predict", "files": {"file": ("table.csv", new_csv)}, "data": form}
    messages = [warning["message"] for warning in assert_status(api.post(**request))["warnings"]]
    header = api.post(**request, headers={"Accept": "text/csv"}).headers["Latentia-Warnings"]
    assert "Accept JSON" in header
    page.goto("/#models")
    click_button(page, f"Open {model['id'][:8]}")
    upload_for_scoring(page, make_csv_file(new_csv))
    expect(page.locator(".warning")).to_have_text(messages)


def test_names_are_escaped_and_fit_phone_viewport(page, api):
    names = ["<img src=x>, <b>mm", "w" * 120, "__proto__"]
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 4)), columns=[*names, "z"])
    page.set_viewport_size(PHONE_VIEWPORT)
    upload_table(page, make_csv_file(frame.to_csv(index=False), "<i>.csv"))
    expect(page.locator(".column-row label")).to_have_text([*names, "z"])
    get_checkbox(page, "z").uncheck()
    get_field(page, "name").fill("<u>mine")
    assert submit_fit(page, api)["features"] == names
    expect(page.get_by_role("heading", name="Model <u>mine")).to_be_focused()
    expect(page.frame_locator("[title=Report]").locator("body")).to_contain_text(names[0])
    assert page.locator("main").locator("img, b, i, u").count() == 0
    assert fits_viewport_width(page)
