"""Test that the checked columns are the features of the fit."""

import numpy as np
import pandas as pd
from playwright.sync_api import expect

from tests.support.api import assert_status
from tests.support.data import EXAMPLES
from tests.support.page import (
    click_button,
    expect_checked_columns,
    get_card,
    get_checkbox,
    get_field,
    make_csv_file,
    submit_fit,
    upload_table,
)

CSV_TEXT = "a,b,c,d,w,note\n1,5,2,x,2,u\n4,9,7,x,1,v\n8,1,3,x,4,u\n2,7,1,3,3,v\n3,3,9,x,1,u\n"


def test_column_selection_survives_option_changes_and_reparsing(page, api):
    upload_table(page, make_csv_file(CSV_TEXT))
    expect_checked_columns(page, ["a", "b", "c", "w"])
    get_checkbox(page, "b").uncheck()
    get_field(page, "color_by").fill("c")
    page.get_by_text("Scaling, missing values").click()
    get_field(page, "missing_values").fill("x,9")  # Column d becomes numeric.
    get_field(page, "weights").fill("w")
    page.get_by_text("Reading options").click()
    click_button(page, "Read again")
    expect(page.locator(".column-row").nth(2)).to_contain_text("1 missing value")
    expect(page.locator(".busy")).to_have_count(0)
    expect_checked_columns(page, ["a", "c"])
    expect(get_checkbox(page, "w")).to_be_disabled()
    model = submit_fit(page, api)
    assert (model["features"], model["weights"], model["n_dropped"]) == (["a", "c"], "w", 1)

    api.delete(
        f"/datasets/{assert_status(api.get('/datasets'))['datasets'][0]['id']}"
    )  # Simulate expiry.
    get_field(page, "Role of b").select_option("category")
    get_checkbox(page, "note").check()
    expect_checked_columns(page, ["a", "b", "c", "note"])
    roles = submit_fit(page, api)["column_roles"]
    assert [name for name in roles if roles[name]["role"] == "category"] == ["b", "note"]


def test_rejected_table_still_lists_its_columns(page, api):
    upload_table(page, make_csv_file("colour,size\nred,S\nblue,M\ngreen,L\nblue,S\nred,XL\n"))
    expect(page.get_by_role("alert")).to_contain_text("no numeric column")
    expect(page.locator(".column-row label")).to_have_text(["colour", "size"])
    click_button(page, "Tick all")
    assert submit_fit(page, api)["features"] == ["colour", "size"]


def test_column_selection_follows_factor_analysis_items_and_cfa_model(page, api):
    rng, items = np.random.default_rng(0), ["q1", "q2", "q3", "q4"]
    responses = (3 + rng.normal(size=(80, 1)) + 0.6 * rng.normal(size=(80, 4))).round()
    table = pd.DataFrame(responses.clip(1, 5), columns=items).assign(age=rng.integers(18, 80, 80))
    upload_table(page, make_csv_file(table.to_csv(index=False)))
    expect(get_card(page, "Diagnosis")).to_contain_text("KMO")
    get_field(page, "method").select_option("pca")
    expect_checked_columns(page, [*items, "age"])
    get_field(page, "method").select_option("factor_analysis")
    get_field(page, "n_components").fill("1")
    expect_checked_columns(page, items)
    assert submit_fit(page, api)["features"] == items

    get_field(page, "method").select_option("cfa")
    expect(page.get_by_role("checkbox")).to_have_count(0)
    get_field(page, "model").fill("f =~ q1 + q2\nf =~ q4")
    assert submit_fit(page, api)["features"] == ["q1", "q2", "q4"]


def test_bayesian_mixture_unchecks_default_categories(page):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"size": rng.normal(size=40), "color": rng.choice(["red", "blue"], 40)})
    upload_table(page, make_csv_file(table.to_csv(index=False)))
    get_field(page, "method").select_option("kmeans")
    expect_checked_columns(page, ["size", "color"])
    get_field(page, "method").select_option("bayesian_mixture")
    expect_checked_columns(page, ["size"])


def test_free_text_role_fits_topics(page, api):
    table = pd.read_csv(EXAMPLES / "tickets.csv")[["body"]][:60]
    upload_table(page, make_csv_file(table.to_csv(index=False)))
    expect(page.get_by_role("alert")).to_contain_text("text=body")
    get_field(page, "Role of body").select_option("free text")
    get_field(page, "method").select_option("kmeans")
    get_field(page, "n_clusters").fill("3")
    assert submit_fit(page, api)["column_roles"]["body"]["role"] == "free_text"
