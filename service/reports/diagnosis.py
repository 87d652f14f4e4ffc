"""The HTML report and tables of a diagnosis."""

from collections.abc import Iterator
from typing import Any

from methods.diagnostics.advice import SEGMENT_KINDS, is_search_limit
from methods.numerics.adequacy import ADEQUATE_KMO
from methods.reporting.tables import Column, ReportTable, Style, make_text_column
from schemas.diagnosis import Diagnosis
from service.messages import OperationResponse
from service.plots.diagnosis import list_diagnosis_plots
from service.plots.text import format_count
from service.reports.page import render_page
from service.reports.tables import (
    MAX_TABLE_ROWS,
    build_common_formatter,
    format_list,
    format_p_value,
)


def build_diagnosis_tables(diagnosis: Diagnosis, rounded: bool = True) -> list[ReportTable]:
    names, values, styles, descriptions = zip(*_iter_statistics(diagnosis), strict=True)
    columns = [
        make_text_column("Figure", names),
        Column("Value", values, styles),
        make_text_column("", descriptions),
    ]
    features = _build_feature_table(diagnosis, rounded)
    return [ReportTable("Key figures", columns), features, *_iter_redundancy_table(diagnosis)]


def render_diagnosis_report(diagnosis: Diagnosis) -> OperationResponse:
    fields_by_reason: dict[str, list[str]] = {}
    for field, reason in diagnosis.unavailable.items():
        fields_by_reason.setdefault(reason, []).append(field)
    settings = {
        "Ignored columns": format_list(diagnosis.ignored_columns),
        "Weights": diagnosis.weights,
        "Not computed": " ".join(
            f"{format_list(fields)}: {reason}" for reason, fields in fields_by_reason.items()
        ),
        "From a sample": format_list(
            [f"{field} ({n:,} rows)" for field, n in diagnosis.sampled.items()]
        ),
    }
    rows = format_count(diagnosis.n_rows, "row")
    features = format_count(len(diagnosis.features), "feature")
    return render_page(
        "diagnosis.html",
        size=f"{rows} and {features}",
        warnings=diagnosis.warnings,
        advice=diagnosis.advice,
        tables=build_diagnosis_tables(diagnosis),
        plots=list_diagnosis_plots(diagnosis),
        settings={name: value for name, value in settings.items() if value},
    )


def _iter_statistics(diagnosis: Diagnosis) -> Iterator[tuple[str, float, Style, str]]:
    """Yield the label, value, style and description of each scalar statistic."""
    yield "Usable rows", diagnosis.n_samples, "figure", "The rows that a fit would use."
    yield "Incomplete rows", diagnosis.missing.n_incomplete_rows, "figure", "With a missing value."
    if kmo := diagnosis.kmo:
        description = f"Sampling adequacy. Factor analysis needs {ADEQUATE_KMO} or more."
        yield "KMO", kmo.overall, "0.00", description
    if bartlett := diagnosis.bartlett:
        p = format_p_value(bartlett.p_value)
        detail = f"df = {bartlett.df:,}, p {p if '<' in p else '= ' + p}."
        yield "Bartlett's χ²", bartlett.chi2, "0.0", f"{detail} A small p: some features correlate."
    if n_components := diagnosis.n_components:
        kaiser = f"By parallel analysis. Kaiser's rule gives {n_components.kaiser:,}."
        yield "Components", n_components.parallel, "figure", kaiser
    if factors := diagnosis.n_factors:
        yield "Factors", factors.parallel, "figure", "By parallel analysis."
    if fit := diagnosis.recommended.clustering:
        yield "Groups", diagnosis.n_groups, "figure", f"By the recommended fit of {fit.method}."
    if (segments := diagnosis.segments) and (fit := diagnosis.recommended.segmentation):
        description = f"By {fit.method}. {SEGMENT_KINDS[segments.kind]}"
        yield "Segments", len(segments.sizes), "figure", description
    if scores := diagnosis.n_clusters:
        description = f"For k-means, by the best silhouette. The elbow is at {scores.elbow}."
        if not scores.has_structure:
            description += " The silhouette shows no clear groups."
        if is_search_limit(scores.best_silhouette):
            description += " This count is only the limit of the search."
        yield "Clusters", scores.best_silhouette, "figure", description
    if contrast := diagnosis.distance_contrast:
        description = "A row's farthest neighbour over its nearest. Near 1, distances say little."
        yield "Distance contrast", contrast, "figure", description


def _build_feature_table(diagnosis: Diagnosis, rounded: bool) -> ReportTable:
    """If `rounded`, format each feature to the precision of its standard deviation."""
    names = diagnosis.features[:MAX_TABLE_ROWS] if rounded else diagnosis.features
    rows: list[list[Any]] = []
    for statistics in map(diagnosis.statistics.get, names):
        values = (
            [statistics.mean, statistics.std, statistics.min, statistics.max] if statistics else []
        )
        formatter = build_common_formatter(values, values[1]) if statistics and rounded else float
        rows.append(list(map(formatter, values)) or [None] * 4)
    columns = [
        make_text_column("Feature", diagnosis.features),
        Column("Missing", list(map(diagnosis.missing.per_feature.get, names))),
        *map(Column, ("Mean", "SD", "Min", "Max"), zip(*rows, strict=True)),
    ]
    if diagnosis.kmo is None:
        return ReportTable("Features", columns)
    kmo_values = list(map(diagnosis.kmo.per_feature.get, names))
    is_inadequate = [value is not None and value < ADEQUATE_KMO for value in kmo_values]
    columns.append(Column("KMO", kmo_values, "0.00", highlighted=is_inadequate))
    return ReportTable(
        "Features", columns, f"A KMO below {ADEQUATE_KMO} is marked." if any(is_inadequate) else ""
    )


def _iter_redundancy_table(diagnosis: Diagnosis) -> Iterator[ReportTable]:
    rows = [(name, "It is constant.") for name in diagnosis.constant or []]
    for verb, redundancies in (("repeats", diagnosis.duplicate), ("combines", diagnosis.collinear)):
        rows += [
            (entry.feature, f"It {verb} {format_list(entry.follows_from)}.")
            for entry in redundancies or []
        ]
    if rows:
        names, reasons = zip(*rows, strict=True)
        yield ReportTable(
            "Features that add nothing",
            [make_text_column("Feature", names), make_text_column("Why", reasons)],
        )
