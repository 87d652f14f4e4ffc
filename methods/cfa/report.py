"""Report items for CFA: the tables and the path diagram."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from methods.psychometrics.syntax import COVARIANCE, INTERCEPT, LOADING
from methods.reporting.charts import Edge, Node, PathDiagram, Plot
from methods.reporting.context import ReportContext
from methods.reporting.tables import Column, ReportTable, Style, make_text_column

Records = list[dict[str, Any]]

# Each fit index's summary field, label, number style and conventional cut-off.
_FIT_INDICES: list[tuple[str, str, Style, str]] = [
    ("chi2", "χ²", "0.00", ""),
    ("df", "df", "figure", ""),
    ("p_value", "p", "p", ""),
    ("cfi", "CFI", "0.000", "0.95 or more"),
    ("tli", "TLI", "0.000", "0.95 or more"),
    ("rmsea", "RMSEA", "0.000", "0.06 or less"),
    ("rmsea_interval", "RMSEA, 90% interval", "0.000", ""),
    ("srmr", "SRMR", "0.000", "0.08 or less"),
    ("aic", "AIC", "0.0", ""),
    ("bic", "BIC", "0.0", ""),
    ("scaling_factor", "Scaling factor", "0.000", ""),
]
_TABLE_TITLES = {
    LOADING: "Loadings",
    COVARIANCE: "Variances and covariances",
    INTERCEPT: "Intercepts",
    "|": "Thresholds",
}
_MAX_EDGES = 250


def iter_tables(context: ReportContext) -> Iterator[ReportTable]:
    yield _build_fit_table(context["fit"])
    if context.has_fields("invariance"):
        yield from _iter_invariance_tables(context["invariance"])
    for op, title in _TABLE_TITLES.items():
        if rows := [row for row in context["parameters"] if row["op"] == op]:
            numeric_columns = _build_columns(rows, estimate="Estimate", se="SE")
            numeric_columns += _build_columns(rows, "p", p_value="p") + _build_columns(
                rows, standardized="Standardised"
            )
            yield ReportTable(title, [_build_parameter_column(rows), *numeric_columns])
    factors = context["factors"]
    numeric_columns = _build_columns(
        factors, "0.00", alpha="α", omega="ω", average_variance_extracted="AVE"
    )
    note = "By convention, α and ω should reach 0.7, and the average variance extracted 0.5."
    yield ReportTable(
        "Reliability", [make_text_column("Factor", context.output_names), *numeric_columns], note
    )
    items = [item | {"factor": factor["name"]} for factor in factors for item in factor["items"]]
    yield ReportTable(
        "Items",
        _build_columns(items, "text", feature="Item", factor="Factor", reversed="Reversed")
        + _build_columns(
            items, "0.00", item_total_correlation="Item-total r", alpha_if_deleted="α if deleted"
        ),
    )
    if rows := context["modification_indices"]:
        note = "The expected decrease in χ² if each were freed. Test a modified model on new rows."
        numeric_columns = _build_columns(rows, "0.0", mi="Index")
        yield ReportTable(
            "Modification indices", [_build_parameter_column(rows), *numeric_columns], note
        )


def _build_fit_table(fit: dict[str, Any]) -> ReportTable:
    defined = [index for index in _FIT_INDICES if fit[index[0]] is not None]
    fields, names, styles, cutoffs = zip(*defined, strict=True)
    values = Column("Value", [fit[field] for field in fields], styles)
    note = "The cut-offs are Hu and Bentler's (1999): conventions for a good fit, and not tests."
    if fit["scaling_factor"]:
        note += " χ² and the indices based on it are scaled."
    columns = [
        make_text_column("Index", names),
        values,
        make_text_column("Conventional cut-off", cutoffs),
    ]
    return ReportTable("Fit", columns, note)


def _iter_invariance_tables(invariance: dict[str, Any]) -> Iterator[ReportTable]:
    levels, groups = ["configural", "metric", "scalar"], invariance["groups"]
    fits = [invariance[level] for level in levels]
    columns = [
        make_text_column("Model", levels),
        *_build_columns(fits, "0.00", chi2="χ²"),
        *_build_columns(fits, "figure", df="df"),
        *_build_columns(fits, cfi="CFI", rmsea="RMSEA", srmr="SRMR"),
        *_build_columns(fits, "0.00", chi2_difference="Δχ²"),
        *_build_columns(fits, "figure", df_difference="Δdf"),
        *_build_columns(fits, "p", p_value_difference="p"),
        *_build_columns(fits, cfi_difference="ΔCFI"),
    ]
    note = (
        "Metric has equal loadings in all groups, and scalar equal intercepts too. By convention, "
        "a step holds if CFI falls by 0.01 or less (Cheung and Rensvold, 2002)."
    )
    yield ReportTable("Invariance", columns, note)
    means = [
        Column(
            name, [group["factor_means"][name] for group in groups], "0.000", series_name="factors"
        )
        for name in groups[0]["factor_means"]
    ]
    names = _build_columns(groups, "text", name="Group") + _build_columns(
        groups, "figure", n_samples="Rows"
    )
    note = "Relative to the first group. They are comparable only if the scalar model holds."
    yield ReportTable("Factor means", names + means, note)


def _build_columns(rows: Records, style: Style = "0.000", **headings: str) -> list[Column]:
    return [Column(name, [row[field] for row in rows], style) for field, name in headings.items()]


def _build_parameter_column(rows: Records) -> Column:
    return make_text_column(
        "Parameter", (f"{row['lhs']} {row['op']} {row['rhs']}".strip() for row in rows)
    )


def build_path_diagram(context: ReportContext) -> Plot:
    """Return the path diagram: items on the right, each factor left of its indicators."""
    rows = [
        row
        for row in context["parameters"]
        if row["op"] in (LOADING, COVARIANCE) and row["lhs"] != row["rhs"] and row["estimate"]
    ]
    nodes: dict[str, Node] = {}

    loadings = [row for row in rows if row["op"] == LOADING]
    sorted_loadings = sorted(loadings, key=lambda row: abs(row["standardized"] or 0))
    primary_factor = {row["rhs"]: row["lhs"] for row in sorted_loadings}

    def position_node(name: str) -> Node:
        """Return the node for `name`. An item is grouped with the factor of its largest loading."""
        if name not in nodes:
            indicators = [row["rhs"] for row in loadings if row["lhs"] == name]
            children = list(
                map(
                    position_node,
                    [indicator for indicator in indicators if primary_factor[indicator] == name]
                    or indicators,
                )
            )
            if children:
                x = min(node.x for node in children) - 1
                y = float(np.median([n.y for n in children]))
                while any(node.x == x and abs(node.y - y) < 1.5 for node in nodes.values()):
                    y += 0.5
            else:
                x, y = 0, sum(node.x == 0 for node in nodes.values())
            nodes[name] = Node(name, x, y, is_latent=name in context.output_names)
        return nodes[name]

    for name in context.output_names + context.input_names:
        position_node(name)
    node_indices = {name: index for index, name in enumerate(nodes)}
    edges = [
        Edge(
            node_indices[row["lhs"]],
            node_indices[row["rhs"]],
            "" if row["standardized"] is None else f"{row['standardized']:z.2f}".replace("-", "−"),
            is_covariance=row["op"] == COVARIANCE,
        )
        for row in rows[:_MAX_EDGES]
    ]
    caption = "Standardised loadings on the arrows, and correlations on the curves."
    if len(rows) > _MAX_EDGES:
        caption += f" The first {_MAX_EDGES} of {len(rows):,}."
    return Plot("path_diagram", "Path diagram", caption, PathDiagram(list(nodes.values()), edges))
