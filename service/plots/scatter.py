"""Scatter plots of sampled rows, coloured by group or by a continuous value."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from methods.numerics.arrays import Mask, Matrix
from methods.reporting.charts import (
    ScatterData,
)
from schemas.text import truncate_labels, truncate_text
from service.plots.canvas import BLUE, FIGURE_WIDTH_INCHES, GREY, MARKERS, add_legend, get_color

MAX_VECTOR_POINTS = 400
"""Above this count, points are rasterised, which keeps an SVG small."""
_OVERFLOW_COLOR = "#b8c0c8"


class PointGroup(NamedTuple):
    """A set of points with one legend entry. `rows` is a mask of shape (n_points,)."""

    name: str
    rows: Mask
    color: str
    marker: str

    @classmethod
    def from_index(cls, index: int, name: str, rows: Mask) -> "PointGroup":
        """Return a group with the colour and marker at `index` of the palette."""
        return cls(name, rows, get_color(index), MARKERS[index % len(MARKERS)])

    @classmethod
    def build_grey_groups(cls, name: str, rows: Mask, marker: str = "x") -> list["PointGroup"]:
        """Return a list with one grey group, or an empty list if `rows` selects no point."""
        return (
            [cls(name, rows, GREY if marker == "x" else _OVERFLOW_COLOR, marker)]
            if rows.any()
            else []
        )


def create_scatter_axes(
    figure: Figure, view: ScatterData, names: Sequence[str], equal_aspect: bool
) -> tuple[Axes, Matrix]:
    """Return new axes and the 2-D points to draw. A 1-D view gets a random y coordinate."""
    points, axes = view["points"], figure.subplots()
    axes.set_xlabel(truncate_labels(names, 60)[0])
    axes.margins(0.1 if "names" in view else 0.04)
    if points.shape[1] == 1:
        figure.set_figheight(3)
        axes.set(yticks=[], ylim=(-0.3, 1.3), ylabel="rows, spread at random")
        return axes, np.column_stack([points, np.random.default_rng(0).random(len(points))])
    axes.set_ylabel(truncate_labels(names, 36)[1])
    if equal_aspect:
        width, height = np.ptp(points, axis=0)
        figure.set_figheight(
            np.clip(0.9 + (FIGURE_WIDTH_INCHES - 0.8) * height / (width or 1), 3.8, 5.8)
        )
        axes.set_aspect("equal", adjustable="datalim")
    return axes, points


def draw_rows(figure: Figure, axes: Axes, points: Matrix, colors: dict[str, Any] | None) -> None:
    """Draw `points`, coloured by the `color_by` column if `colors` is given."""
    if colors is None:
        draw_groups(axes, points, [PointGroup("", np.ones(len(points), bool), BLUE, "o")])
        return
    values = colors["values"]
    is_missing = np.isnan(values)
    groups = [
        PointGroup.from_index(index, name, values == index)
        for index, name in enumerate(colors.get("categories", []))
    ]
    if groups:
        groups += PointGroup.build_grey_groups("others", values >= len(groups), "o")
    groups += PointGroup.build_grey_groups("missing", is_missing)
    draw_groups(axes, points, groups)
    if "categories" in colors:
        add_legend(figure, build_legend_entries(groups), colors["name"])
        return
    x, y = points[~is_missing].T
    collection = axes.scatter(
        x, y, c=values[~is_missing], linewidths=0, **_get_marker_style(points)
    )
    figure.colorbar(collection, label=truncate_text(colors["name"], 28), aspect=30)
    if groups:
        add_legend(figure, build_legend_entries(groups))


def draw_groups(axes: Axes, points: Matrix, groups: Sequence[PointGroup]) -> None:
    """Draw the groups in descending order of size, so that small groups stay visible."""
    for group in sorted(groups, key=lambda group: -group.rows.sum()):
        if group.rows.any():
            x, y = points[group.rows].T
            style: dict[str, Any] = _get_marker_style(points) | {
                "linewidths": 0.8 if group.marker == "x" else 0
            }
            axes.scatter(x, y, color=group.color, marker=group.marker, **style)


def build_legend_entries(groups: Sequence[PointGroup]) -> list[tuple[Artist, str]]:
    return [
        (Line2D([], [], linestyle="", marker=marker, color=marker_color, markersize=6), name)
        for name, _, marker_color, marker in groups
    ]


def _get_marker_style(points: Matrix) -> dict[str, Any]:
    rasterized = len(points) > MAX_VECTOR_POINTS
    size = np.clip(400 / np.sqrt(len(points)), 9, 32)
    return {"s": size, "alpha": 0.7 if rasterized else 0.85, "rasterized": rasterized}
