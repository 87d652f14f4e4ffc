"""Reports and plots show correct values and distinguishable labels."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import KernelPCA
from sklearn.preprocessing import scale

from methods.pipeline.report_contexts import iter_report_contexts
from schemas.text import truncate_labels
from service.plots.canvas import RenderablePlot
from service.plots.catalog import list_plots
from service.plots.fonts import find_east_asian_fonts
from service.reports.model import build_model_tables, render_model_report
from tests.support.data import load_penguins
from tests.support.in_process import fit_in_process

PENGUINS = load_penguins()[0]


@pytest.mark.parametrize(("n_landmarks", "rtol"), [(None, 1e-6), (150, 0.4)])
def test_kernel_pca_report_describes_solver_and_plots_extra_eigenvalues(n_landmarks, rtol):
    model = fit_in_process("kernel_pca", PENGUINS, {"gamma": 0.25, "n_landmarks": n_landmarks})
    names, _, descriptions = build_model_tables(model)[0].columns
    assert ("approximated" in descriptions.cells[names.cells.index("Solver")]) == bool(n_landmarks)
    [(estimator, context)] = iter_report_contexts(model)
    [scree] = [
        item for item in estimator.build_report(context) if getattr(item, "name", None) == "scree"
    ]
    expected = KernelPCA(12, kernel="rbf", gamma=0.25).fit(scale(PENGUINS)).eigenvalues_
    assert_allclose(scree.chart.eigenvalues, expected, rtol=rtol)
    assert ("estimated" in scree.caption) == bool(n_landmarks)


def test_truncated_labels_keep_distinguishing_part():
    institutions = ["police", "press", "courts"]
    names = [
        f"How much do you trust the {institution}? (0 not at all, 10 completely)"
        for institution in institutions
    ]
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 3)), columns=names)
    plots = list_plots(fit_in_process("pca", rows))
    for plot in ("loadings", "biplot"):
        svg = plots[plot].render("svg").decode()
        assert all(f"…{institution}…" in svg for institution in institutions)
    other_names = [
        f"How often do you deal with the {institution} in an ordinary year?"
        for institution in institutions
    ]
    chinese = [
        f"您在多大程度上信任下列机构中的{institution}以及它们的工作人员"
        for institution in ("警察", "法院")
    ]
    labels = truncate_labels([*names, *other_names, *chinese, "age"])
    assert len(set(labels)) == len(labels)
    assert max(map(len, labels)) <= 26


def test_palette_model_report_shows_colors():
    pixels = [[255, 0, 0]] * 3 + [[0, 128, 255]] * 2
    model = fit_in_process(
        "kmeans", pd.DataFrame(pixels, columns=["red", "green", "blue"]), {"n_clusters": 2}
    )
    page = bytes(render_model_report(model, "http://localhost", requires_key=False).body).decode()
    assert re.findall(r'style="background: (#\w+)"', page) == ["#ff0000", "#0080ff"]


@pytest.mark.parametrize("pair", ["身体", "あい", "한글"])
def test_png_renders_distinct_east_asian_glyphs(pair):
    if not find_east_asian_fonts():
        pytest.skip("no font with these scripts is installed")

    def render_png(character):
        def draw(figure):
            figure.set_size_inches(0.5, 0.5)
            figure.text(0.2, 0.2, character)

        return RenderablePlot("", "", "", draw).render("png", with_title=False)

    assert render_png(pair[0]) != render_png(pair[1])
