"""Test the report's print layout and mobile layout."""

import subprocess
from collections import Counter

import numpy as np
import pandas as pd
from playwright.sync_api import expect

from tests.support.backends import find_program
from tests.support.page import PHONE_VIEWPORT, click_button, fits_viewport_width, get_frame_body

MIN_FONT_SIZE_SCRIPT = """texts => Math.min(...texts.map(text =>
  parseFloat(getComputedStyle(text).fontSize) * text.ownerSVGElement.getScreenCTM().a))"""


def extract_printed_text(page):
    """Print `page` to an A4 PDF, and return the text that pdftotext extracts within the margins."""
    crop_options = ["-r", "72", "-x", "40", "-y", "0", "-W", "515", "-H", "842"]
    command = [find_program("pdftotext"), *crop_options, "-", "-"]
    pdf = page.pdf(format="A4")
    return subprocess.run(command, input=pdf, capture_output=True, check=True).stdout.decode()


def test_wide_report_prints_every_cell_and_is_legible_on_a_phone(page, api):
    amounts = np.random.default_rng(0).lognormal(10, 1, size=(60, 3))
    table = pd.DataFrame(amounts, columns=["Fresh", "Milk", "Detergents_Paper"])
    params = {"n_clusters": 7, "draws": 20, "chains": 2}
    model = api.fit("bayesian_mixture", table, params)
    page.goto("/#models")
    click_button(page, f"Open {model['id'][:8]}")
    report = get_frame_body(page, "Report")
    expect(report).to_contain_text(model["id"])
    cells = report.locator(".scroll td:not(.text)").all_text_contents()
    expected_words = Counter(word for cell in cells for word in cell.split())
    assert expected_words.total() > 7 * 3 * 3
    page.evaluate("() => { window.print = () => (window.printCalled = true) }")
    click_button(page, "Print")
    assert page.evaluate("printCalled")
    text = extract_printed_text(page)
    assert text.startswith("bayesian_mixture model")
    assert not expected_words - Counter(text.split())

    page.set_viewport_size(PHONE_VIEWPORT)
    assert report.locator("svg text").evaluate_all(MIN_FONT_SIZE_SCRIPT) > 8
    centres = report.get_by_role("region", name="Centres")
    centres.evaluate("region => (region.scrollLeft = 400)")
    assert centres.get_by_role("rowheader", name="Milk").bounding_box()["x"] >= 0
    assert fits_viewport_width(page)

    page.goto(f"/models/{model['id']}/report")
    assert not expected_words - Counter(extract_printed_text(page).split())
