"""The plots of a diagnosis."""

from functools import partial

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from methods.reporting.charts import (
    Elbow,
    Scree,
)
from schemas.diagnosis import Diagnosis, FeatureStatistics, MissingValues
from service.plots.canvas import BLUE, LIGHT_GREY, RED, RenderablePlot, add_axes_legend, add_legend
from service.plots.curves import draw_elbow, draw_scree
from service.plots.heat_maps import MAX_FEATURE_ROWS, ROW_HEIGHT_INCHES, set_feature_labels

_OBSERVED_COLOR = "#e6edf3"
_LOG_SCALE_THRESHOLD_RATIO = 20


def list_diagnosis_plots(diagnosis: Diagnosis) -> list[RenderablePlot]:
    plots = []
    if diagnosis.missing.n_incomplete_rows:
        caption = "Each column is a pattern of missing values, the most frequent first."
        draw = partial(_draw_missing_patterns, diagnosis.missing)
        plots.append(RenderablePlot("missing", "Missing values", caption, draw))
    if diagnosis.statistics:
        caption = "In the table's own units. Where they differ, scale the features before a fit."
        draw = partial(_draw_means, diagnosis.statistics)
        plots.append(RenderablePlot("means", "Column means", caption, draw))
    if diagnosis.eigenvalues and (n_components := diagnosis.n_components):
        caption = "Keep the dimensions above the dashed line: chance alone rarely reaches it."
        draw = partial(draw_scree, Scree(diagnosis.eigenvalues, True, n_components.thresholds))
        plots.append(RenderablePlot("scree", "Scree plot", caption, draw))
    if diagnosis.n_clusters:
        caption = "For k-means. Look for an elbow in the inertia, and a peak in the silhouette."
        draw = partial(draw_elbow, Elbow(diagnosis.n_clusters.model_dump()))
        plots.append(RenderablePlot("elbow", "Elbow and silhouette", caption, draw))
    return plots


def _draw_missing_patterns(missing: MissingValues, figure: Figure) -> None:
    counts, patterns = missing.per_feature, missing.patterns
    features = sorted(counts, key=lambda name: -counts[name])[:MAX_FEATURE_ROWS]
    missing_sets = [set(pattern.features) for pattern in patterns]
    is_missing = np.array([[name in pattern for pattern in missing_sets] for name in features])
    figure.set_figheight(max(2.6, 1.3 + ROW_HEIGHT_INCHES * len(features)))
    axes = figure.subplots()
    grid_edges = np.arange(len(patterns) + 1) - 0.5, np.arange(len(features) + 1) - 0.5
    axes.imshow(is_missing, ListedColormap([_OBSERVED_COLOR, RED]), vmin=0, vmax=1, aspect="auto")
    axes.vlines(grid_edges[0], *grid_edges[1][[0, -1]], color="white", linewidth=1.5)
    axes.hlines(grid_edges[1], *grid_edges[0][[0, -1]], color="white", linewidth=1.5)
    set_feature_labels(axes, features, len(counts), "the most incomplete")
    row_counts = [f"{pattern.n_rows:,}" for pattern in patterns]
    axes.set_xticks(range(len(row_counts)), row_counts, rotation=90 if len(row_counts) > 6 else 0)
    label = "rows with the pattern"
    if missing.n_patterns > len(patterns):
        label += f" ({len(patterns)} of {missing.n_patterns:,} patterns)"
    axes.set_xlabel(label)
    totals_axes = axes.secondary_yaxis("right")
    totals_axes.set_yticks(range(len(features)), [f"{counts[name]:,}" for name in features])
    totals_axes.set_ylabel("values missing")
    for target_axes in (axes, totals_axes):
        target_axes.tick_params(length=0)
        target_axes.spines[:].set_visible(False)
    add_legend(figure, [(Patch(color=_OBSERVED_COLOR), "present"), (Patch(color=RED), "missing")])


def _draw_means(statistics: dict[str, FeatureStatistics], figure: Figure) -> None:
    names = list(statistics)[:MAX_FEATURE_ROWS]
    rows = [statistics[name] for name in names]
    mean, std, low, high = np.transpose([(row.mean, row.std, row.min, row.max) for row in rows])
    figure.set_figheight(max(2.4, 1 + ROW_HEIGHT_INCHES * len(names)))
    axes, y_positions = figure.subplots(), np.arange(len(names))
    axes.set_xlabel("value")
    magnitudes = np.maximum(abs(low), abs(high))
    if (
        magnitudes.any()
        and magnitudes.max() > _LOG_SCALE_THRESHOLD_RATIO * magnitudes[magnitudes > 0].min()
    ):
        axes.set_xscale(
            "symlog", linthresh=10 ** np.floor(np.log10(magnitudes[magnitudes > 0].min()))
        )
        axes.xaxis.get_major_locator().set_params(numticks=7)  # type: ignore[call-arg]
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set_xlabel("value (logarithmic away from 0)")
    axes.plot(mean, y_positions, "o", color=BLUE, markersize=6, label="mean", zorder=3)
    std_bounds = np.maximum(mean - std, low), np.minimum(mean + std, high)
    axes.hlines(y_positions, *std_bounds, color=BLUE, linewidth=2, label="± 1 SD", zorder=2.5)
    axes.hlines(y_positions, low, high, color=LIGHT_GREY, linewidth=5, label="range")
    set_feature_labels(axes, names, len(statistics), "the first")
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.grid(axis="x")
    add_axes_legend(figure, axes)
