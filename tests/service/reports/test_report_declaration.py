"""A new method's tables and plots appear in its report without changes outside the method."""

import re
from typing import get_args

import numpy as np
import pytest
from pydantic import Field

from methods.framework.estimator import Estimator
from methods.framework.fit_result import FitResult
from methods.pipeline.state import from_state, to_state
from methods.registry import METHODS
from methods.reporting import charts
from methods.reporting.summary_statistics import iter_statistics_table
from methods.reporting.tables import Column, ReportTable, make_text_column
from schemas.base import Schema
from service.plots.catalog import DRAW_FUNCTIONS, list_plots
from service.reports.model import render_model_report
from service.reports.tables import format_table
from tests.support.in_process import fit_in_process


class RangeParams(Schema):
    pass


class RangeSummary(Schema):
    widths: list[float]
    widest: float = Field(title="Greatest width")
    """Of any one feature."""


class Range(Estimator[RangeParams]):
    name = "range"
    Params = RangeParams
    Summary = RangeSummary
    output_names = ("sum",)

    def fit_validated(self, fit_input):
        widths = np.ptp(fit_input.X, axis=0)
        return FitResult(RangeSummary(widths=widths.tolist(), widest=widths.max()))

    def transform_array(self, X):
        return X.sum(axis=1, keepdims=True)

    def predict_with_statistics(self, X):
        return {"data": self.transform_array(X)}, abs(X)

    def build_report(self, context):
        yield from iter_statistics_table(context.fields, self.Summary)
        widths = Column("Width", context["widths"], "0.0")
        yield ReportTable("Widths", [make_text_column("Feature", context.input_names), widths])
        lines = charts.LineChart("feature", "width", [1, 2], {"a toy's line": context["widths"]})
        yield charts.Plot("widths", "Widths", "", lines)
        nodes = [charts.Node("<cause>", 0, 0, is_latent=True), charts.Node("effect", 1, 0)]
        edges = [charts.Edge(0, 1, "0.77"), charts.Edge(0, 1, "0.11", is_covariance=True)]
        yield charts.Plot("paths", "Paths", "", charts.PathDiagram(nodes, edges))


def test_new_method_report_contains_declared_tables_and_plots(monkeypatch):
    monkeypatch.setitem(METHODS, Range.name, Range)
    fitted = fit_in_process("range", [[0, 1], [2.5, 1234], [1, 7]], preprocess={"scale": "none"})
    model = from_state(fitted.document, to_state(fitted))
    assert list(list_plots(model)) == ["widths", "paths"]
    page = render_model_report(model, "http://localhost", requires_key=False).body.decode()
    assert re.findall("<td.*?>(.*?)</td>", page) == [
        "1,233",
        "Of any one feature.",
        "2.5",
        "1,233.0",
    ]
    for text in ("Greatest width", "a toy's line", "&lt;cause&gt;", ">0.77<", ">0.11<"):
        assert text in page


def test_every_chart_type_has_drawing_function():
    assert set(DRAW_FUNCTIONS) == set(get_args(charts.Chart))


@pytest.mark.parametrize(
    ("row_priorities", "first_label", "note"),
    [(None, "0", "The first 100 of 150 rows"), (np.arange(150), "50", "The strongest 100 of 150")],
)
def test_large_table_is_truncated_with_note(row_priorities, first_label, note):
    factors = [Column(f"f{n}", np.ones(150), series_name="factors") for n in range(40)]
    total = Column("Total", [0.5] * 150, "percent", interval=([0.25] * 150, [None] * 150))
    table = format_table(
        ReportTable("", [make_text_column("", range(150)), *factors, total], "", row_priorities)
    )
    assert [column.heading for column in table.columns[-2:]] == ["f29", "Total"]
    assert (table.columns[0].cells[0], len(table.columns[0].cells)) == (first_label, 100)
    assert table.columns[-1].cells[0] == "50.0% [25.0%, –]"
    assert note in table.note
    assert "The first 30 of 40 factors" in table.note
