"""The dendrogram of a hierarchical clustering, with one line of text per leaf."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from methods.reporting.charts import Dendrogram
from schemas.text import truncate_labels, truncate_text
from service.plots.canvas import GREY, get_color

_INCHES_PER_LEAF = 0.16


def draw_dendrogram(chart: Dendrogram, figure: Figure) -> None:
    n_leaves = len(chart.names)
    figure.set_figheight(max(2.5, 1 + _INCHES_PER_LEAF * n_leaves))
    axes = figure.add_subplot()
    leaves_by_node = [[leaf] for leaf in range(n_leaves)]
    for first, second in chart.children:
        leaves_by_node.append(leaves_by_node[first] + leaves_by_node[second])
    leaf_order = leaves_by_node[-1]
    leaf_positions = np.argsort(leaf_order)

    # Both are indexed by node.
    x, y = [0.0] * n_leaves + chart.heights.tolist(), leaf_positions.tolist()
    # An automatic cut can have more branches than clusters, so the labels locate it.
    is_mixed = [np.ptp(chart.labels[leaves]) > 0 for leaves in leaves_by_node[n_leaves:]]
    n_merges_below_cut = [*is_mixed, True].index(True)
    for merge, (first, second) in enumerate(chart.children):
        label = int(chart.labels[leaves_by_node[first][0]])
        height = chart.heights[merge]
        y.append((y[first] + y[second]) / 2)
        axes.plot(
            [x[first], height, height, x[second]],
            [y[first], y[first], y[second], y[second]],
            color=get_color(label) if merge < n_merges_below_cut else GREY,
            linewidth=1.2,
        )
    if 1 < chart.n_clusters <= n_leaves:
        last_node = n_leaves + n_merges_below_cut - 1
        axes.axvline((x[last_node] + x[last_node + 1]) / 2, color=GREY, ls="--", linewidth=0.8)

    if chart.n_clusters <= n_leaves:
        # A bar at the right spans each cluster's leaves, and has its number.
        transform = axes.get_yaxis_transform()
        for label in range(chart.n_clusters):
            positions = np.sort(leaf_positions[chart.labels == label])
            runs = np.split(positions, np.flatnonzero(np.diff(positions) > 1) + 1)
            for run in runs:
                span = [run[0] - 0.35, run[-1] + 0.35]
                bar = Line2D([1.01] * 2, span, lw=3, color=get_color(label), solid_capstyle="butt")
                bar.set(transform=transform, clip_on=False)
                axes.add_artist(bar)
            text = f"cluster {truncate_text(chart.cluster_labels[label])}"
            axes.text(
                1.025, max(runs, key=len).mean(), text, transform=transform, va="center", size=8
            )
    names = truncate_labels(chart.names)
    axes.set_yticks(range(n_leaves), [names[leaf] for leaf in leaf_order], size=8)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.set(xlabel="merge height", xlim=(0, None), ylim=(n_leaves - 0.3, -0.7))
