"""The tables and plots that are specific to a latent class model."""

from collections.abc import Iterator

import numpy as np

from methods.framework.estimator import ReportItem
from methods.reporting.charts import HeatMap, LineChart, Plot
from methods.reporting.context import ReportContext
from methods.reporting.tables import Column, ReportTable, make_text_column


def iter_report_items(context: ReportContext) -> Iterator[ReportItem]:
    by_level = {
        f"{feature}={value}": probabilities
        for feature, values in context["item_probabilities"].items()
        for value, probabilities in values.items()
    }
    names, probabilities = list(by_level), np.array([*by_level.values()])
    differences = probabilities - (probabilities @ context["weights"])[:, None]
    labels = context.cluster_labels
    columns = [
        Column(f"Cluster {label}", column, "percent", series_name="clusters")
        for label, column in zip(labels, probabilities.T, strict=True)
    ]
    yield ReportTable(
        "Item probabilities",
        [make_text_column("Value", names), *columns],
        "The probability of each value of a feature, within each cluster.",
        row_priorities=abs(differences).max(axis=1),
    )
    heat_map = HeatMap(
        100 * differences, names, labels, "cluster", "percentage points", 100, 0, probabilities
    )
    caption = (
        "Each value's probability in a cluster, coloured by its difference from the overall one."
    )
    yield Plot("profiles", "Cluster profiles", caption, heat_map)
    if len(context["selection"]) > 1:
        counts, bic = (context.get_record_values("selection", key) for key in ("n_clusters", "bic"))
        axis_labels = "number of clusters", "BIC (lower is better)"
        chart = LineChart(*axis_labels, counts, {"BIC": bic}, chosen=len(columns))
        caption = "BIC penalises the number of parameters."
        yield Plot("bic", "Choosing the number of clusters", caption, chart)
