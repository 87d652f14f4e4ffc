"""Report tables for factor analysis: factor correlations, reliability and residuals."""

from collections.abc import Iterator

import numpy as np

from methods.reporting.context import ReportContext
from methods.reporting.tables import Column, ReportTable, make_text_column


def iter_factor_tables(context: ReportContext) -> Iterator[ReportTable]:
    correlations, names = context.get_array("factor_correlations"), context.output_names
    if not np.allclose(correlations, np.eye(len(names))):
        pairs = zip(names, correlations, strict=True)
        columns = [Column(name, values, "0.00", series_name="factors") for name, values in pairs]
        yield ReportTable("Factor correlations", [make_text_column("", names), *columns])
    yield _build_reliability_table(context)
    features = map(" and ".join, context.get_record_values("largest_residuals", "features"))
    residuals = Column(
        "Residual", context.get_record_values("largest_residuals", "residual"), "0.00"
    )
    note = "The correlations with the largest absolute residuals."
    yield ReportTable(
        "Largest residuals", [make_text_column("Features", features), residuals], note
    )


def _build_reliability_table(context: ReportContext) -> ReportTable:
    columns = [make_text_column("Factor", context.get_record_values("factors", "name"))]
    for field, name in (("alpha", "α"), ("standardized_alpha", "Std. α"), ("omega", "ω")):
        columns.append(Column(name, context.get_record_values("factors", field), "0.00"))
    items = [
        [f"{item['feature']} (R)" if item["reversed"] else item["feature"] for item in factor_items]
        for factor_items in context.get_record_values("factors", "items")
    ]
    columns.append(
        Column("Salient items", [factor_items or "none" for factor_items in items], "text")
    )
    note = "Cronbach's α and McDonald's ω of each factor's salient items. (R) is reverse keyed."
    return ReportTable("Reliability", columns, note)
