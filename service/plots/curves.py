"""Line and bar charts for model selection and goodness of fit."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from methods.reporting.charts import Elbow, ExplainedVariance, LineChart, Scree, Shepard, Traces
from service.plots.canvas import (
    BLUE,
    GREY,
    LIGHT_GREY,
    MARKERS,
    ORANGE,
    RED,
    TEXT_COLOR,
    add_axes_legend,
    get_color,
    set_integer_ticks,
)
from service.plots.scatter import MAX_VECTOR_POINTS
from service.plots.text import format_truncation_label

MAX_BARS = 100
MAX_EIGENVALUES = 50


def draw_explained_variance(chart: ExplainedVariance, figure: Figure) -> None:
    ratios, n_retained = chart.ratios, chart.n_retained
    dimensions = np.arange(1, len(ratios) + 1)
    axes = _create_axes(figure, "dimension", "share of the variance")
    for segment, bar_color, name in (
        (slice(n_retained), BLUE, "retained"),
        (slice(n_retained, None), LIGHT_GREY, "not retained"),
    ):
        if len(dimensions[segment]) and len(ratios) <= MAX_BARS:
            axes.bar(dimensions[segment], ratios[segment], color=bar_color, label=name)
        elif len(dimensions[segment]):
            axes.fill_between(
                dimensions[segment], ratios[segment], step="mid", color=bar_color, label=name
            )
    cumulative = ratios.cumsum()
    axes.plot(
        dimensions, cumulative, "o-" if len(ratios) <= 40 else "-", color=ORANGE, label="cumulative"
    )
    retained_ratio = cumulative[n_retained - 1]
    axes.annotate(
        f"{retained_ratio:.1%}",
        (n_retained, retained_ratio),
        (0, 7),
        textcoords="offset points",
        ha="center",
    )
    axes.set(ylim=(0, 1.1), xlim=(0.3, len(ratios) + 0.7))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    add_axes_legend(figure, axes)


def draw_scree(chart: Scree, figure: Figure) -> None:
    n_retained = chart.n_retained
    eigenvalues = chart.eigenvalues[: max(MAX_EIGENVALUES, (n_retained or 0) + 10)]
    axes = _create_axes(
        figure,
        format_truncation_label("dimension", len(eigenvalues), len(chart.eigenvalues)),
        "eigenvalue",
    )
    axes.plot(
        range(1, len(eigenvalues) + 1), eigenvalues, "o-", color=BLUE, label="this table", zorder=3
    )
    if thresholds := chart.thresholds[: len(eigenvalues)]:
        axes.plot(
            range(1, len(thresholds) + 1), thresholds, "--", color=RED, label="parallel analysis"
        )
    if chart.is_correlation_matrix:
        axes.axhline(1, color=TEXT_COLOR, linestyle=":", linewidth=1.2, label="Kaiser's rule")
    if n_retained:
        axes.axvspan(0.5, n_retained + 0.5, color=BLUE, alpha=0.1, linewidth=0, label="retained")
    axes.axhline(0, color=GREY, linewidth=0.8)
    axes.set_xlim(0.5, len(eigenvalues) + 0.5)
    add_axes_legend(figure, axes)


def draw_elbow(chart: Elbow, figure: Figure) -> None:
    scores = chart.scores
    figure.set_figheight(4.8)
    upper, lower = figure.subplots(2, sharex=True)
    panels = (
        (upper, "inertia", scores["elbow"], "elbow"),
        (lower, "silhouette", scores["best_silhouette"], "best"),
    )
    for axes, metric, best_k, name in panels:
        axes.plot(scores["k"], np.array(scores[metric], float), "o-", color=BLUE)
        axes.axvline(best_k, color=RED, linestyle="--", linewidth=1, label=f"{name}: {best_k}")
        axes.set_ylabel(metric)
        axes.grid(axis="y")
    null_reference_point = scores["best_silhouette"], scores["baseline_silhouette"]
    lower.plot(*null_reference_point, "D", color=GREY, label="reference without clusters")
    upper.set_ylim(bottom=0)
    lower.set_xlabel("number of clusters")
    set_integer_ticks(lower)
    for axes in (upper, lower):
        axes.legend(
            loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0, borderpad=0.2
        )
    figure.align_ylabels()


def draw_line_chart(chart: LineChart, figure: Figure) -> None:
    axes = _create_axes(figure, chart.x_label, chart.y_label)
    for index, (name, values) in enumerate(chart.series.items()):
        marker, line_style = MARKERS[index % len(MARKERS)], "--" if index else "-"
        axes.plot(chart.x, values, marker + line_style, color=get_color(index), label=name)
    if chart.chosen is not None:
        axes.axvline(chart.chosen, color=TEXT_COLOR, linestyle=":", label="chosen")
    add_axes_legend(figure, axes)


def draw_shepard(chart: Shepard, figure: Figure) -> None:
    dissimilarities, axes = chart.dissimilarity, figure.subplots()
    rasterized = len(dissimilarities) > MAX_VECTOR_POINTS
    style: dict[str, Any] = {
        "s": 8 if rasterized else 16,
        "alpha": 0.5,
        "lw": 0,
        "rasterized": rasterized,
    }
    axes.scatter(dissimilarities, chart.distance, color=BLUE, label="a pair of rows", **style)
    if chart.monotone is not None:
        axes.step(dissimilarities, chart.monotone, where="post", color=RED, label="monotone fit")
    else:
        axes.plot(
            [0, dissimilarities.max()], [0, dissimilarities.max()], color=RED, label="perfect fit"
        )
    axes.set(xlabel="dissimilarity in the table", ylabel="distance on the map")
    add_axes_legend(figure, axes)


def draw_traces(chart: Traces, figure: Figure) -> None:
    series = chart.series
    figure.set_figheight(1.3 + 1.1 * len(series))
    panels = figure.subplots(len(series), sharex=True, squeeze=False)[:, 0]
    for axes, (name, chains) in zip(panels, series.items(), strict=True):
        for index, chain in enumerate(chains):
            style = {"color": get_color(index), "linewidth": 0.7, "alpha": 0.8}
            axes.plot(chart.draws, chain, label=f"chain {index + 1}", **style)
        axes.set_ylabel(name)
        axes.margins(x=0)
    panels[-1].set_xlabel("draw, after the warm-up")
    figure.align_ylabels()
    add_axes_legend(figure, panels[0])


def _create_axes(figure: Figure, x_label: str, y_label: str) -> Axes:
    figure.set_figheight(3.6)
    axes = figure.subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.grid(axis="y")
    set_integer_ticks(axes)
    return axes
