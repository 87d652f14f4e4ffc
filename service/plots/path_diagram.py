"""Draws a path diagram."""

import numpy as np
from matplotlib.figure import Figure

from methods.numerics.arrays import Vector
from methods.reporting.charts import PathDiagram
from schemas.text import truncate_labels, truncate_text
from service.plots.canvas import BLUE, GREY, TEXT_COLOR

_ROW_HEIGHT_INCHES = 0.28


def draw_path_diagram(chart: PathDiagram, figure: Figure) -> None:
    positions = np.array([(node.x, node.y) for node in chart.nodes], dtype=float)
    (left, top), (right, bottom) = positions.min(axis=0), positions.max(axis=0)
    figure.set_figheight(max(2.4, 0.8 + _ROW_HEIGHT_INCHES * (bottom - top + 1)))
    axes, margin = figure.subplots(), 0.6 * (right - left or 1)
    axes.set(xlim=(left - margin, right + margin), ylim=(bottom + 0.7, top - 0.7))
    axes.set_axis_off()
    boxes = []
    names = truncate_labels([node.name for node in chart.nodes], 20)
    for name, (_, x, y, is_latent) in zip(names, chart.nodes, strict=True):
        shape = "round,pad=0.7,rounding_size=1.1" if is_latent else "square"
        box = {"boxstyle": shape, "fc": "white", "ec": BLUE if is_latent else GREY}
        # Arrows end at the side of a box, so that they do not cross adjacent boxes.
        alignment = "center" if is_latent else "left" if x == right else "right"
        boxes.append(axes.text(x, y, name, ha=alignment, va="center", size=8, bbox=box))
    spans = [np.ptp(positions[edge[:2], 1]) for edge in chart.edges if edge.is_covariance]
    max_span = max([*spans, (bottom - top) / 2, 1])
    label_positions: list[Vector] = []
    for start, end, label, is_covariance in chart.edges:
        endpoints = positions[[start, end]]
        if is_covariance:
            # Curve away from the centre of the figure, further for a larger vertical span.
            direction = 1 if endpoints[:, 0].mean() > (left + right) / 2 else -1
            # An item's box extends to the right of its position, so that side needs more space.
            min_offset = 0.45 if direction > 0 else 0.2
            extra_offset = (0.95 - min_offset) * np.ptp(endpoints[:, 1]) / max_span
            offset = direction * margin * (min_offset + extra_offset)
            label_position = endpoints.mean(axis=0) + np.array([offset, 0])
        else:
            candidates = [
                endpoints[0] + fraction * (endpoints[1] - endpoints[0])
                for fraction in (0.7, 0.55, 0.4, 0.25)
            ]
            candidates = candidates[chart.nodes[end].is_latent :]
            unobstructed = (
                point for point in candidates if _is_unobstructed(point, label_positions, margin)
            )
            label_position = next(unobstructed, candidates[0])
        label_positions.append(label_position)
        for node in (start, end):
            arrow = {
                "arrowstyle": "-|>" if is_covariance or node == end else "-",
                "color": GREY if is_covariance else TEXT_COLOR,
                "linewidth": 0.8,
                "shrinkA": 0,
                "patchB": boxes[node].get_bbox_patch(),
            }
            if is_covariance:
                arrow["connectionstyle"] = "angle3,angleA=90,angleB=0"
            axes.annotate("", positions[node], label_position, arrowprops=arrow, zorder=4)
        label_box = {"boxstyle": "square,pad=0.1", "fc": "white", "lw": 0}
        axes.text(
            label_position[0],
            label_position[1],
            truncate_text(label),
            ha="center",
            va="center",
            size=7,
            bbox=label_box,
            zorder=5,
        )


def _is_unobstructed(position: Vector, label_positions: list[Vector], margin: float) -> bool:
    """Return whether a label at `position` would overlap no existing label."""
    return all((abs(position - other) > (0.2 * margin, 0.5)).any() for other in label_positions)
