"""Places point labels so that they overlap as little as possible."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from methods.numerics.arrays import Matrix
from schemas.text import truncate_labels
from service.plots.canvas import GREY

# In order of preference: right, left, above and below precede the diagonals.
_DIRECTIONS = np.array([(1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, 1), (1, -1), (-1, -1)])
_OFFSETS_POINTS = np.array([5, 14, 24, 36, 50, 66])
"""Label offsets in typographic points. All but the first get a leader line."""
_N_PASSES = 3


def label_points(
    figure: Figure, axes: Axes, points: Matrix, names: Sequence[str], are_arrow_tips: bool = False
) -> None:
    """Label `points` with `names`. Call this last, because it freezes the layout.

    With `are_arrow_tips`, labels also avoid the arrows from the origin to `points`.
    """
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    box = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1} if are_arrow_tips else None
    style = {"size": 9 if len(names) <= 30 else 7.5, "ha": "center", "va": "center", "bbox": box}
    texts = [axes.text(0, 0, name, style, zorder=6) for name in truncate_labels(names, 22)]
    pixels_per_point = figure.dpi / 72
    half_sizes = np.array([text.get_window_extent().size for text in texts]) / 2 + pixels_per_point
    anchors = axes.transData.transform(points)
    directions = np.tile(_DIRECTIONS, (len(_OFFSETS_POINTS), 1))
    offsets = _OFFSETS_POINTS.repeat(len(_DIRECTIONS))[:, None] * pixels_per_point
    norms = np.linalg.norm(directions, axis=1, keepdims=True)
    leader_ends = anchors[:, None] + offsets * directions / norms
    centers = leader_ends + directions * half_sizes[:, None]
    obstacles = anchors
    if are_arrow_tips:
        obstacles = np.linspace(axes.transData.transform(0 * points), anchors, 12).reshape(-1, 2)
    choices = _select_positions(
        centers, half_sizes, obstacles, axes.bbox.get_points(), pixels_per_point
    )

    to_data = axes.transData.inverted().transform
    for index, (text, choice) in enumerate(zip(texts, choices, strict=True)):
        text.set_position(tuple(to_data(centers[index, choice])))
        if choice >= len(_DIRECTIONS):
            line = np.array([points[index], to_data(leader_ends[index, choice])])
            axes.add_artist(Line2D(line[:, 0], line[:, 1], color=GREY, linewidth=0.6))


def _select_positions(
    centers: Matrix,
    half_sizes: Matrix,
    obstacles: Matrix,
    axes_bounds: Matrix,
    pixels_per_point: float,
) -> list[int]:
    """Return each label's candidate index, by greedy minimisation of overlap over several passes.

    `centers` has shape (n_labels, n_candidates, 2), in pixels.
    """
    n_labels, n_candidates, _ = centers.shape
    axes_center = axes_bounds.mean(axis=0, keepdims=True)
    axes_half_size = np.diff(axes_bounds, axis=0) / 2
    obstacle_half_sizes = np.full_like(obstacles, 3.5 * pixels_per_point)
    preference_costs = np.arange(n_candidates) * 0.01
    static_costs = []
    for candidates, half_size in zip(centers, half_sizes, strict=True):
        inside_area = _compute_overlap_area(candidates, half_size, axes_center, axes_half_size)
        outside_area = 4 * half_size.prod() - inside_area
        obstacle_area = _compute_overlap_area(candidates, half_size, obstacles, obstacle_half_sizes)
        static_costs.append(preference_costs + 10 * outside_area + 3 * obstacle_area)
    choices, placed = [0] * n_labels, np.full_like(half_sizes, np.inf)
    for index in list(range(n_labels)) * _N_PASSES:
        placed[index] = np.inf
        costs = static_costs[index] + 3 * _compute_overlap_area(
            centers[index], half_sizes[index], placed, half_sizes
        )
        choices[index] = int(costs.argmin())
        placed[index] = centers[index, choices[index]]
    return choices


def _compute_overlap_area(
    centers: Matrix, half_size: Matrix, other_centers: Matrix, other_half_sizes: Matrix
) -> Matrix:
    """Return the total overlap of a box with the other boxes, for each of its `centers`."""
    low = np.maximum(centers[:, None] - half_size, other_centers - other_half_sizes)
    high = np.minimum(centers[:, None] + half_size, other_centers + other_half_sizes)
    return (high - low).clip(min=0).prod(axis=2).sum(axis=1)
