"""Embedding scatter plots and biplots."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from methods.numerics.arrays import Matrix
from methods.reporting.charts import (
    Biplot,
    EmbeddingScatter,
)
from service.plots.canvas import LIGHT_GREY, TEXT_COLOR
from service.plots.labels import label_points
from service.plots.scatter import create_scatter_axes, draw_rows

MAX_ARROWS = 12


def draw_embedding(chart: EmbeddingScatter, figure: Figure) -> None:
    axes, points = _draw_scores(chart, figure)
    if names := chart.view.get("names"):
        label_points(figure, axes, points, names)


def draw_biplot(chart: Biplot, figure: Figure) -> None:
    """Draw a biplot (Gabriel, 1971). The arrows are loadings, on the top and right axes."""
    axes, points = _draw_scores(chart.scatter, figure)
    for collection in axes.collections:
        collection.set_alpha(0.45)
    loadings = chart.loadings
    lengths = np.linalg.norm(loadings, axis=1)
    feature_indices = np.argsort(-lengths, kind="stable")[:MAX_ARROWS]
    scale_factor = (np.quantile(np.linalg.norm(points, axis=1), 0.95) or 1) / (lengths.max() or 1)
    tips = loadings[feature_indices] * scale_factor
    axes.axhline(0, color=LIGHT_GREY, linewidth=0.8, zorder=0)
    axes.axvline(0, color=LIGHT_GREY, linewidth=0.8, zorder=0)
    arrow = {"arrowstyle": "-|>", "color": TEXT_COLOR, "shrinkA": 0, "shrinkB": 0, "linewidth": 1}
    for tip in tips:
        axes.annotate("", tip, (0, 0), arrowprops=arrow)
    axes.update_datalim(tips * [1.7, 1.2])  # Reserve space for the labels.
    scales = (lambda score: score / scale_factor, lambda loading: loading * scale_factor)
    axes.secondary_xaxis("top", scales).set_xlabel(f"loading on {chart.scatter.view['axes'][0]}")
    axes.secondary_yaxis("right", scales).set_ylabel(f"loading on {chart.scatter.view['axes'][1]}")
    label_points(
        figure,
        axes,
        tips,
        [chart.features[index] for index in feature_indices],
        are_arrow_tips=True,
    )


def _draw_scores(chart: EmbeddingScatter, figure: Figure) -> tuple[Axes, Matrix]:
    view = chart.view
    names = view["axes"]
    if ratios := chart.variance_ratios:
        names = [f"{name} ({ratio:.1%})" for name, ratio in zip(names, ratios, strict=False)]
    axes, points = create_scatter_axes(figure, view, names, equal_aspect=True)
    draw_rows(figure, axes, points, view.get("colors"))
    return axes, points
