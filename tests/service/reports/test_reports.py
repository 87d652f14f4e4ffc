import html
import re
import shlex
import subprocess

import numpy as np
import orjson
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from methods.registry import METHODS
from service.reports.model import build_curl_command
from service.reports.tables import (
    build_common_formatter,
    format_fixed,
    format_p_value,
    format_significant,
)
from tests.support.api import assert_error, make_table_members
from tests.support.backends import find_program
from tests.support.data import EXAMPLES, load_penguins

PENGUINS = load_penguins()[0]
ACCEPT_HTML = {"Accept": "text/html"}
MARKUP = '<img src=x onerror="document.title=1">$x$'


def get_report(api, model):
    response = api.get(f"/models/{model['id']}/report")
    assert response.status_code == 200, response.text
    assert response.headers["content-type"] == "text/html; charset=utf-8"
    return response


def post_diagnose_html(api, rows, **members):
    response = api.post("/diagnose", json=make_table_members(rows) | members, headers=ACCEPT_HTML)
    assert response.status_code == 200, response.text
    return response.text


def list_plot_names(page):
    return re.findall(r'<figure id="plot-(\w+)"', page)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_report_has_tables_and_row_plot(api, method):
    fast_params = {"draws": 20} if "draws" in METHODS[method].Params.model_fields else {}
    page = get_report(api, api.fit(method, PENGUINS[::6], fast_params)).text
    assert "<table" in page
    assert list_plot_names(page)[0] in ("embedding", "clusters")
    assert page.count("<svg") == len(list_plot_names(page))


@pytest.fixture(scope="module")
def markup_report(api):
    """The report of a model with a warning, and HTML markup in each user-supplied string."""
    rows = PENGUINS.rename(columns={"body_mass_g": MARKUP}).assign(**{"</svg><h1>": 1.0})
    return get_report(api, api.fit("pca", rows, name=MARKUP))


def test_report_sections_are_in_order(markup_report):
    sections = re.findall(r'<section id="(\w+)"', markup_report.text)
    assert sections == ["warnings", "tables", "plots", "details", "apply"]


def test_salient_loadings_are_highlighted(markup_report):
    scores = np.linalg.svd((PENGUINS - PENGUINS.mean()) / PENGUINS.std(), full_matrices=False)[0]
    loadings = abs(np.corrcoef(PENGUINS.T, scores[:, :2].T)[:4, 4:])
    highlighted = re.findall(r'class="salient"><strong>−?([\d.]+)', markup_report.text)
    assert sorted(highlighted) == sorted(f"{value:.2f}" for value in loadings[loadings >= 0.4])


def test_report_is_self_contained_responsive_and_escaped_in_browser(markup_report):
    policy = markup_report.headers["content-security-policy"]
    assert policy.startswith("default-src 'none'")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_program("chromium"))
        page, events = browser.new_page(viewport={"width": 360, "height": 700}), []
        page.on("console", events.append)
        page.on("request", events.append)
        page.set_content(markup_report.text)
        assert page.get_attribute("meta[http-equiv]", "content") == policy
        assert page.locator("h1").all_inner_texts() == [MARKUP]
        assert MARKUP in page.locator("tbody th").all_inner_texts()
        assert page.locator("img, script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert events == []


def test_curl_command_applies_model(api, tmp_path):
    model = api.fit_file(EXAMPLES / "faithful.csv", "kmeans", n_clusters=2)
    curl_command = html.unescape(
        re.search("<pre><code>(.*)</code>", get_report(api, model).text)[1]
    )
    (tmp_path / "new.csv").write_text("eruptions,waiting\n4.3,80\n2.0,54\n")
    find_program("curl")
    command = f"{curl_command} --noproxy '*'"
    process = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, check=True)
    assert orjson.loads(process.stdout)["labels"] == [0, 1]


def test_curl_command_quotes_url_and_reads_key_from_environment():
    arguments = shlex.split(
        build_curl_command("http://localhost/it's $a b/", "abc", requires_key=True)
    )
    assert arguments[1] == "http://localhost/it's $a b/predict"
    assert arguments[-2:] == ["-H", "Authorization: Bearer $LATENTIA_API_KEY"]


def test_diagnosis_format_follows_accept_header(api):
    rows = PENGUINS.rename(columns={"body_mass_g": MARKUP})
    rows.iloc[:5, 3] = np.nan
    page = post_diagnose_html(api, rows)
    assert list_plot_names(page) == ["missing", "means", "scree", "elbow"]
    assert "<img" not in page
    assert "Kaiser's rule" in page
    body = make_table_members(rows[:20])
    assert "kmo" in api.post("/diagnose", json=body, headers={"Accept": "*/*"}).json()
    assert "text/html" in assert_error(
        api.post("/diagnose", json=body, headers={"Accept": "a/b"}), 406
    )


def test_diagnosis_report_lists_unavailable_members(api):
    page = post_diagnose_html(api, pd.DataFrame({"a": [1.0], "b": [np.nan]}), features=["a", "b"])
    assert "Not computed" in page
    assert list_plot_names(page) == ["missing", "means"]


def test_numbers_are_rounded_for_publication():
    values = (1234567.8, 43.921, -0.012345, 1.5e-7, 0.0, 2436)
    assert list(map(format_significant, values)) == [
        "1,234,568",
        "43.9",
        "−0.0123",
        "1.50e−07",
        "0",
        "2,436",
    ]
    assert (format_fixed(-0.001), format_p_value(1e-9), format_p_value(0.0412)) == (
        "0.00",
        "< 0.001",
        "0.041",
    )
    years = [2007.96, 2008.11]
    assert list(map(build_common_formatter(years), years)) == ["2007.96", "2008.11"]
    assert list(map(build_common_formatter([2009.0, 12000.0]), [2009.0, 12000.0])) == [
        "2,009",
        "12,000",
    ]
