"""Tables and plots common to clusterers. Each shows the fields that the summary has."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from methods.numerics.effect_sizes import compute_cohens_h
from methods.reporting.charts import ClusterScatter, ColorByScatter, HeatMap, ImageGrid, Plot
from methods.reporting.context import ReportContext
from methods.reporting.tables import Column, ReportTable, Style, make_text_column

_INTERVAL_NOTE = "In brackets, 95% credible intervals."


def iter_sizes_table(context: ReportContext) -> Iterator[ReportTable]:
    if not context.has_fields("sizes"):
        return
    sizes, interval = context["sizes"], _get_interval(context, "weights")
    columns = [make_text_column("Cluster", context.cluster_labels), Column("Rows", sizes)]
    if context.has_fields("weights"):
        columns.append(Column("Weight", context["weights"], "percent", interval=interval))
    else:
        weighted_sizes = np.array(context.fields.get("weighted_sizes", sizes))
        total = weighted_sizes.sum() + context.fields.get("n_noise", 0)
        columns.append(Column("Share", weighted_sizes / total, "percent"))
    if context.has_fields("silhouette", "silhouette_per_cluster"):
        columns.append(Column("Silhouette", context["silhouette_per_cluster"], "0.00"))
    if context.has_fields("stability"):
        columns.append(Column("Stability", context["stability"], "0.00"))
    if any(keywords := _get_traits(context, "keywords")):
        columns.append(Column("Keywords", [", ".join(words) for words in keywords], "text"))
    distinctive = _get_traits(context, "distinctive")
    if any(distinctive) or (distinctive and not any(keywords)):
        texts = [list(map(_format_trait, traits)) for traits in distinctive]
        columns.append(Column("Stands out by (standard deviations)", texts, "text"))
    yield ReportTable("Clusters", columns, _INTERVAL_NOTE if interval else "")
    if any(examples := _get_traits(context, "examples")):
        yield _build_examples_table(examples, context.cluster_labels)
    if context.has_fields("rules"):
        yield _build_rules_table(context)
    if any(distinctive):
        yield _build_distinctive_table(distinctive, context.cluster_labels)
    if any(described := _get_traits(context, "described")):
        yield _build_described_table(described, context.cluster_labels)


def _get_traits(context: ReportContext, field: str) -> list[list[Any]]:
    """Return `field` of each profile, or an empty list where the profile or field is null."""
    return [(profile or {}).get(field) or [] for profile in context.fields.get("profiles", [])]


def _build_examples_table(clusters: list[list[str]], labels: list[str]) -> ReportTable:
    columns = [
        make_text_column("Cluster", np.repeat(labels, list(map(len, clusters)))),
        make_text_column("Text", (text for texts in clusters for text in texts)),
    ]
    ranks = np.concatenate([np.arange(len(texts)) for texts in clusters])
    return ReportTable("Examples", columns, "The most typical text is first.", -ranks)


def _build_rules_table(context: ReportContext) -> ReportTable:
    rules = [rule or {} for rule in context["rules"]]
    columns = [
        make_text_column("Cluster", context.cluster_labels),
        Column("Rule", [rule.get("text") for rule in rules], "text"),
        Column("Precision", [rule.get("precision") for rule in rules], "percent"),
        Column("Recall", [rule.get("recall") for rule in rules], "percent"),
    ]
    note = (
        f"The rules label {context['rules_accuracy']:.1%} of the rows as the model does. Precision "
        "is the share of the matching rows that is in the cluster, and recall is the share of the "
        "cluster that matches."
    )
    return ReportTable("Rules", columns, note)


def _build_distinctive_table(
    clusters: list[list[dict[str, Any]]], labels: list[str]
) -> ReportTable:
    traits = [trait for cluster_traits in clusters for trait in cluster_traits]
    styles = _list_mean_styles(map(_is_share, traits))
    columns = [
        make_text_column("Cluster", np.repeat(labels, list(map(len, clusters)))),
        make_text_column("Feature", (trait["feature"] for trait in traits)),
        Column("In the cluster", [trait["mean"] for trait in traits], styles),
        Column("All rows", [trait["overall_mean"] for trait in traits], styles),
    ]
    note = "The mean of a number, or the share of a category. The strongest difference is first."
    return ReportTable("Distinctive features", columns, note)


def _build_described_table(clusters: list[list[dict[str, Any]]], labels: list[str]) -> ReportTable:
    traits = {trait["feature"]: trait for cluster_traits in clusters for trait in cluster_traits}
    styles = _list_mean_styles(map(_is_share, traits.values()))
    columns = [make_text_column("Column", traits)]
    for label, cluster_traits in zip(labels, clusters, strict=True):
        means = {trait["feature"]: trait["mean"] for trait in cluster_traits}
        cells = list(map(means.get, traits))
        columns.append(Column(f"Cluster {label}", cells, styles, series_name="clusters"))
    columns.append(Column("All rows", [trait["overall_mean"] for trait in traits.values()], styles))
    note = "Columns that the fit did not use: the mean of a number, or the share of a category."
    return ReportTable("Described columns", columns, note)


def _list_mean_styles(is_category: Iterable[bool]) -> list[Style]:
    return ["percent" if is_share else "row" for is_share in is_category]


def iter_centers_table(context: ReportContext) -> Iterator[ReportTable]:
    if context.has_only_text:
        return
    styles, center_note = _list_mean_styles(context.is_category), _get_center_note(context)
    share_note = " A category's value is its share." if any(context.is_category) else ""
    if has_centers := context.has_fields("centers"):
        columns = [make_text_column("Feature", context.features)]
        bounds = _get_interval(context, "centers")
        for index, label in enumerate(context.cluster_labels):
            center = context["centers"][index]
            interval = (bounds[0][index], bounds[1][index]) if bounds else None
            columns.append(
                Column(
                    f"Cluster {label}", center, styles, interval=interval, series_name="clusters"
                )
            )
        note = center_note or f"Means, in the table's units.{share_note}"
        yield ReportTable("Centres", columns, f"{note} {_INTERVAL_NOTE}" if bounds else note)
    if (center_note or not has_centers) and context.has_fields("profiles"):
        columns = [make_text_column("Feature", context.features)]
        for label, profile in zip(context.cluster_labels, context["profiles"], strict=True):
            if profile:
                columns.append(
                    Column(f"Cluster {label}", profile["mean"], styles, series_name="clusters")
                )
        note = f"The arithmetic mean of each cluster's rows, in the table's units.{share_note}"
        yield ReportTable("Cluster means", columns, note)


def _get_center_note(context: ReportContext) -> str:
    """Density methods average the original rows, so no preprocessing step alters their centres."""
    return "" if context.has_fields("n_noise") else context.center_note


def iter_cluster_plots(context: ReportContext) -> Iterator[Plot]:
    view = context["cluster_view"]
    centers = context.get_array("centers") if context.has_fields("centers") else None
    caption = (
        "A number marks each cluster. Each ellipse contains 95% of a cluster's distribution. "
        "Clusters that overlap here may be apart in a direction that is not shown."
    )
    # A method that labels noise is density-based, so its clusters may be non-convex.
    chart = ClusterScatter(
        view,
        context.cluster_labels,
        centers,
        context.fields.get("covariances"),
        context.has_fields("n_noise"),
    )
    yield Plot("clusters", "The rows by cluster", caption, chart)
    if "colors" in view:
        caption = "The same view as that of the clusters."
        yield Plot("colors", "The rows by the colour column", caption, ColorByScatter(view))
    if centers is None or context.has_only_text:
        return
    center_note = _get_center_note(context)
    if context.has_fields("profiles") or not center_note:
        caption = "How far the mean of each cluster's rows lies above or below the table's mean."
        if any(context.is_category):
            caption += " A category is labelled with its share, and coloured by Cohen's h."
        yield Plot("profiles", "Cluster profiles", caption, _build_profile_heat_map(context))
    if context.has_fields("image"):
        names = [f"cluster {label}" for label in context.cluster_labels]
        tiles = ImageGrid(centers, names, context["image"]["shape"], (centers.min(), centers.max()))
        caption = f"One image per cluster. {center_note}".rstrip()
        yield Plot("centers", "The centres as images", caption, tiles)


def _build_profile_heat_map(context: ReportContext) -> HeatMap:
    if context.has_fields("profiles"):
        profiles = {index: profile for index, profile in enumerate(context["profiles"]) if profile}
        names = [context.cluster_labels[index] for index in profiles]
        z_scores = np.array([profile["z_score"] for profile in profiles.values()])
        means = np.array([profile["mean"] for profile in profiles.values()])
    else:
        mean, std = context["moments"]["mean"], context["moments"]["std"]
        means = context.get_array("centers")
        z_scores = (means - mean) / np.where(std > 1e-12 * abs(mean), std, np.inf)
        names = context.cluster_labels
    shares = np.where(context.is_category, means, np.nan)
    effects = np.where(
        context.is_category, compute_cohens_h(means, context["moments"]["mean"]), z_scores
    )
    limit = float(np.clip(np.abs(effects).max(), 1, 3))
    quantity = "SDs from the mean"
    return HeatMap(effects.T, context.features, names, "cluster", quantity, limit, 1, shares.T)


def _get_interval(context: ReportContext, field: str) -> tuple[Any, Any] | None:
    lower, upper = f"{field}_lower", f"{field}_upper"
    return (context[lower], context[upper]) if context.has_fields(lower, upper) else None


def _is_share(trait: dict[str, Any]) -> bool:
    return trait.get("text", "").endswith("%")


def _format_trait(trait: dict[str, Any]) -> str:
    z_score = f"{trait['z_score']:+.1f}".replace("-", "−")
    return trait["feature"] + ("" if _is_share(trait) else f"\N{NO-BREAK SPACE}({z_score})")
