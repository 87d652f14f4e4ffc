"""The HTML report of a drift check."""

from collections.abc import Iterator

from methods.alignment.cluster_ids import format_cluster_labels
from methods.drift.significance import MIN_PSI
from methods.reporting.tables import Column, ReportTable, make_text_column
from schemas.drift import Drift
from schemas.responses import ModelDocument
from service.messages import OperationResponse
from service.plots.text import format_count
from service.reports.page import render_page
from service.reports.tables import format_percent

MAX_SHOWN_TEXTS = 3


def render_drift_report(drift: Drift, model: ModelDocument) -> OperationResponse:
    rows, outlier_rate = format_count(drift.n_rows, "row"), drift.outlier_share
    training_rows = format_count(model.n_samples, "row")
    settings = {
        "Model": model.id,
        "Fitted": f"{model.created_at:%Y-%m-%d %H:%M} UTC, on {training_rows}",
        "Rows compared": f"{drift.n_compared:,}",
        "Outliers": "Not calibrated" if outlier_rate is None else format_percent(outlier_rate),
    }
    return render_page(
        "drift.html",
        subtitle=f"{rows}, compared with the training rows of {model.name or model.method}",
        drifted=drift.drifted,
        verdict=drift.verdict,
        warnings=drift.warnings,
        tables=list(_iter_tables(drift, model)),
        plots=[],
        settings=settings,
    )


def _iter_tables(drift: Drift, model: ModelDocument) -> Iterator[ReportTable]:
    ranked = sorted(drift.features.items(), key=lambda item: (not item[1].drifted, -item[1].psi))
    names, features = zip(*ranked, strict=True)
    medians = [feature.median for feature in features]
    missing_rates = [feature.missing_share for feature in features]
    drifted = [feature.drifted for feature in features]
    columns = [
        make_text_column("Feature", names),
        Column("PSI", [feature.psi for feature in features], "0.00", drifted),
        Column("Median before", [median and median.training for median in medians], "row"),
        Column("Median now", [median and median.now for median in medians], "row"),
        Column("Missing before", [rate.training for rate in missing_rates], "percent"),
        Column("Missing now", [rate.now for rate in missing_rates], "percent"),
        make_text_column("Change", (feature.change or "" for feature in features)),
    ]
    note = (
        "PSI is the population stability index. It is marked where the change is significant "
        f"and the index at least {MIN_PSI}. It is biased upward in small samples."
    )
    yield ReportTable("Features", columns, note)
    if groups := drift.emerging:
        columns = [
            make_text_column("Group", range(1, len(groups) + 1)),
            make_text_column("Feature", (group.feature for group in groups)),
            Column("Rows", [group.size for group in groups]),
            Column("Share", [group.share for group in groups], "percent"),
            make_text_column(
                "Example rows", (", ".join(map(str, group.examples)) for group in groups)
            ),
        ]
        if any(group.texts for group in groups):
            texts = (" / ".join((group.texts or [])[:MAX_SHOWN_TEXTS]) for group in groups)
            columns.append(make_text_column("Example texts", texts))
        note = "Similar new rows, in regions where the training table has almost none."
        yield ReportTable("Emerging groups", columns, note)
    if clusters := drift.clusters:
        labels = format_cluster_labels(clusters.cluster_ids, model.cluster_names)
        columns = [
            make_text_column("Cluster", labels),
            Column("Share before", clusters.training_shares, "percent"),
            Column("Share now", clusters.shares, "percent"),
        ]
        verdict = "have drifted" if clusters.drifted else "show no drift"
        yield ReportTable("Clusters", columns, f"The shares {verdict}. PSI: {clusters.psi:.2f}.")
