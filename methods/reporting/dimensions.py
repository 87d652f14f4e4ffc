"""Tables and plots common to dimensionality reductions. Each is omitted if its data is absent."""

from collections.abc import Iterator

import numpy as np

from methods.numerics.arrays import Integers, Matrix
from methods.reporting.charts import (
    Biplot,
    EmbeddingScatter,
    ExplainedVariance,
    HeatMap,
    ImageGrid,
    Plot,
    Scree,
)
from methods.reporting.context import ReportContext
from methods.reporting.tables import Column, ReportTable, make_text_column

SALIENT_LOADING_CUTOFF = 0.4
"""The conventional cutoff: the dimension then explains 16% of the feature's variance."""
MAX_RECONSTRUCTION_STEPS = 10


def iter_dimensions_table(
    context: ReportContext, magnitude_field: str, heading: str
) -> Iterator[ReportTable]:
    """Yield a row per dimension, with the field `magnitude_field` in the column `heading`."""
    if not context.has_fields(magnitude_field):
        return
    magnitudes = context[magnitude_field][: len(context.output_names)]
    columns = [
        make_text_column("Dimension", context.output_names[: len(magnitudes)]),
        Column(heading, magnitudes, "column"),
    ]
    if variance_ratios := context.fields.get("explained_variance_ratio"):
        columns.append(Column("Share", variance_ratios, "percent"))
        columns.append(Column("Cumulative", np.cumsum(variance_ratios), "percent"))
    yield ReportTable("Dimensions", columns)


def iter_loadings_table(
    context: ReportContext, cutoff: float = SALIENT_LOADING_CUTOFF
) -> Iterator[ReportTable]:
    feature_order = _sort_by_dominant_loading(loadings := context.get_array("loadings"))
    columns = [make_text_column("Feature", [context.input_names[index] for index in feature_order])]
    for name, values in zip(context.output_names, loadings[feature_order].T, strict=True):
        is_salient = (abs(values) >= cutoff).tolist()
        columns.append(Column(name, values, "0.00", is_salient, series_name="dimensions"))
    for field, name in (("communalities", "Communality"), ("uniquenesses", "Uniqueness")):
        if context.has_fields(field):
            columns.append(Column(name, context.get_array(field)[feature_order], "0.00"))
    note = f"Loadings of at least {cutoff:g} in absolute value are marked."
    yield ReportTable(
        "Loadings", columns, note, row_priorities=abs(loadings[feature_order]).max(axis=1)
    )


def iter_embedding_plot(context: ReportContext) -> Iterator[Plot]:
    if context.has_fields("embedding"):
        chart = EmbeddingScatter(
            context["embedding"], context.fields.get("explained_variance_ratio", [])
        )
        caption = "Nearby rows are similar. The map's rotation and reflection are arbitrary."
        yield Plot("embedding", "The rows on the map", caption, chart)


def iter_biplot(context: ReportContext) -> Iterator[Plot]:
    if context.has_fields("embedding") and len(context.output_names) > 1:
        variance_ratios = context["explained_variance_ratio"]
        loadings = context.get_array("loadings")[:, :2]
        caption = (
            "The rows, and the features that load most as arrows. "
            "A feature tends to grow in the direction of its arrow."
        )
        chart = Biplot(
            EmbeddingScatter(context["embedding"], variance_ratios), loadings, context.input_names
        )
        yield Plot("biplot", "Biplot", caption, chart)


def iter_variance_plot(
    context: ReportContext, ratio_field: str = "explained_variance_ratio"
) -> Iterator[Plot]:
    """Plot the field `ratio_field`, which may include dimensions that were not retained."""
    if context.has_fields(ratio_field):
        chart = ExplainedVariance(
            context.get_array(ratio_field), n_retained=len(context.output_names)
        )
        caption = "Each dimension's share of the total variance, and their cumulative sum."
        yield Plot("variance", "Variance explained", caption, chart)


def iter_scree_plot(
    context: ReportContext,
    eigenvalues: list[float] | None,
    is_correlation_matrix: bool = False,
    note: str = "",
) -> Iterator[Plot]:
    """Plot `eigenvalues`, or those of the parallel analysis if it selected the dimension count."""
    thresholds = []
    if analysis := context.fields.get("parallel_analysis"):
        eigenvalues, thresholds = analysis["eigenvalues"], analysis["thresholds"]
    if eigenvalues:
        chart = Scree(
            eigenvalues,
            is_correlation_matrix or bool(analysis),
            thresholds,
            len(context.output_names),
        )
        yield Plot("scree", "Scree plot", f"Dimensions past the elbow add little.{note}", chart)


def iter_loadings_plot(context: ReportContext) -> Iterator[Plot]:
    feature_order = _sort_by_dominant_loading(loadings := context.get_array("loadings"))
    names = [context.input_names[index] for index in feature_order]
    chart = HeatMap(
        loadings[feature_order], names, context.output_names, "dimension", "loading", 1, 2
    )
    caption = "Features are grouped by the dimension that they load on most."
    yield Plot("loadings", "Loadings", caption, chart)


def iter_components_plot(context: ReportContext, components: Matrix) -> Iterator[Plot]:
    """Plot `components`, of shape (n_components, n_features), if the rows are images."""
    if context.has_fields("image") and context.input_names == context.features:
        limit = np.abs(components).max() or 1
        chart = ImageGrid(
            components, context.output_names, context["image"]["shape"], (-limit, limit), True
        )
        caption = "The weight of each pixel in each of the leading dimensions."
        yield Plot("components", "The components as images", caption, chart)


def iter_reconstruction_plot(context: ReportContext) -> Iterator[Plot]:
    if not (context.has_fields("image") and context.inverse_transform):
        return
    row, scores = context["image"]["row"], context["image"]["scores"]
    component_counts = _list_component_counts(len(scores))
    is_used = np.arange(len(scores)) < np.array(component_counts)[:, None]
    rows = np.vstack([context.inverse_transform(np.where(is_used, scores, 0)), row])
    names = [f"from {count:,}" if count else "from none" for count in component_counts]
    chart = ImageGrid(rows, [*names, "the row"], context["image"]["shape"], (row.min(), row.max()))
    caption = "One training row, reconstructed from an increasing number of dimensions."
    yield Plot("reconstruction", "Reconstruction of a row", caption, chart)


def _list_component_counts(n_components: int) -> list[int]:
    """Return counts from 0 to `n_components`, geometrically spaced if there are too many."""
    if n_components <= MAX_RECONSTRUCTION_STEPS:
        return list(range(n_components + 1))
    geometric_counts = np.geomspace(1, n_components, MAX_RECONSTRUCTION_STEPS).round().astype(int)
    return [0, *np.maximum(geometric_counts, np.arange(1, MAX_RECONSTRUCTION_STEPS + 1)).tolist()]


def _sort_by_dominant_loading(loadings: Matrix) -> Integers:
    """Return feature indices grouped by dominant dimension, in descending absolute loading."""
    magnitudes = np.abs(loadings)
    return np.lexsort((-magnitudes.max(axis=1), magnitudes.argmax(axis=1)))
