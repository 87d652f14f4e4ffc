"""Scatter plots of a clustering."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Polygon

from methods.numerics.arrays import Matrix
from methods.reporting.charts import (
    ClusterScatter,
    ColorByScatter,
    ScatterData,
)
from service.plots import scatter
from service.plots.canvas import add_legend, get_color
from service.plots.labels import label_points
from service.plots.scatter import PointGroup
from service.plots.text import format_count

MAX_LABELED_CLUSTERS = 40
TAIL_QUANTILE = 0.025
_ELLIPSE_RADIUS = np.sqrt(-2 * np.log(0.05))
"""The Mahalanobis radius that contains 95% of a bivariate normal distribution."""


def draw_clusters(chart: ClusterScatter, figure: Figure) -> None:
    view = chart.view
    axes, points = _create_clipped_axes(figure, view)
    labels = view["labels"]
    n_clusters = len(chart.cluster_labels)
    # Clusters are ordered by size. Those from `MAX_LABELED_CLUSTERS` on share one legend entry.
    groups = [
        PointGroup.from_index(label, chart.cluster_labels[label], labels == label)
        for label in range(min(n_clusters, MAX_LABELED_CLUSTERS))
    ]
    groups += PointGroup.build_grey_groups("others", labels >= MAX_LABELED_CLUSTERS, "o")
    groups += PointGroup.build_grey_groups("noise", labels < 0)
    scatter.draw_groups(axes, points, groups)
    add_legend(figure, scatter.build_legend_entries(groups), "cluster")

    centers = _compute_label_positions(chart, points, min(n_clusters, MAX_LABELED_CLUSTERS))
    if chart.covariances and "projection" in view and len(view["axes"]) == 2:
        projected_covariances = (
            view["projection"].T @ np.array(chart.covariances) @ view["projection"]
        )
        for label, center in centers.items():
            outline = compute_ellipse(center, projected_covariances[label])
            axes.add_patch(Polygon(outline, fill=False, color=get_color(label), linewidth=1.2))
    for label, center in centers.items():
        label_box = {"boxstyle": "circle,pad=0.2", "fc": "white", "ec": get_color(label), "lw": 1.5}
        font_size = 9 if n_clusters <= 10 else 7
        if len(view["axes"]) == 2:
            center = center.clip(*_compute_clip_limits(view["points"]))
        x, y = center
        cluster_id = chart.cluster_labels[label].partition(":")[0]  # The legend has the name.
        axes.text(
            x, y, cluster_id, ha="center", va="center", size=font_size, bbox=label_box, zorder=5
        )
        axes.update_datalim([center])
    if names := view.get("names"):
        label_points(figure, axes, points, names)


def draw_color_by(chart: ColorByScatter, figure: Figure) -> None:
    """Draw the same view as `draw_clusters`, coloured by the `color_by` column."""
    view = chart.view
    axes, points = _create_clipped_axes(figure, view)
    scatter.draw_rows(figure, axes, points, view["colors"])


def compute_ellipse(center: Matrix, covariance: Matrix) -> Matrix:
    """Return the outline of the 95% ellipse of a bivariate normal distribution, shape (90, 2)."""
    variances, directions = np.linalg.eigh(covariance)
    angles = np.linspace(0, 2 * np.pi, 90)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    return center + _ELLIPSE_RADIUS * (circle * np.sqrt(variances.clip(min=0))) @ directions.T


def _create_clipped_axes(figure: Figure, view: ScatterData) -> tuple[Axes, Matrix]:
    names, points = view["axes"], view["points"]
    if "shares" in view:
        names = [f"{name} ({ratio:.1%})" for name, ratio in zip(names, view["shares"], strict=True)]
    clipped = points.clip(*_compute_clip_limits(points))
    n_clipped = int((clipped != points).any(axis=1).sum())
    # Features with similar ranges probably have the same unit, so use an equal aspect ratio.
    ranges = np.ptp(clipped, axis=0)
    equal_aspect = "shares" in view or ranges.max() < 1.5 * ranges.min()
    axes, points = scatter.create_scatter_axes(
        figure, {**view, "points": clipped}, names, equal_aspect
    )
    if n_clipped:
        axes.set_title(
            f"{format_count(n_clipped, 'far row')} drawn at the edge", loc="right", size=8
        )
    return axes, points


def _compute_clip_limits(points: Matrix) -> tuple[Matrix, Matrix]:
    """Return each axis's lower and upper limit. Only a side with outliers gets a finite one."""
    low, high = np.quantile(points, [TAIL_QUANTILE, 1 - TAIL_QUANTILE], axis=0, method="nearest")
    span = np.where(high > low, high - low, np.inf)
    return (
        np.where(points.min(axis=0) < low - span, low - span / 3, -np.inf),
        np.where(points.max(axis=0) > high + span, high + span / 3, np.inf),
    )


def _compute_label_positions(
    chart: ClusterScatter, points: Matrix, n_clusters: int
) -> dict[int, Matrix]:
    """Return the position at which each cluster's label is drawn."""
    view, may_be_nonconvex = chart.view, chart.may_be_nonconvex
    if chart.centers is not None and "projection" in view and not may_be_nonconvex:
        centers = (chart.centers[:n_clusters] - view["origin"]) @ view["projection"]
        if centers.shape[1] == 1:
            centers = np.column_stack([centers, np.full(n_clusters, 1.15)])
        return dict(enumerate(centers))
    positions = {}
    for label in range(n_clusters):
        if len(cluster_points := points[view["labels"] == label]):
            mean = cluster_points.mean(axis=0)
            nearest = cluster_points[np.linalg.norm(cluster_points - mean, axis=1).argmin()]
            positions[label] = nearest if may_be_nonconvex else mean
    return positions
