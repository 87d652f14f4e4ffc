"""Plots for tables whose rows are images."""

import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from methods.reporting.charts import ImageGrid
from service.plots.canvas import FIGURE_WIDTH_INCHES, LIGHT_GREY
from service.plots.heat_maps import DIVERGING_COLORMAP

MAX_IMAGES = 30
IMAGES_PER_ROW = 6


def draw_image_grid(chart: ImageGrid, figure: Figure) -> None:
    rows = chart.rows[:MAX_IMAGES]
    names = chart.names
    shape = chart.shape
    low, high = chart.limits
    color_map, colorbar_label = (
        (DIVERGING_COLORMAP, "weight") if chart.is_diverging else ("gray", "value")
    )
    n_grid_columns = min(len(rows), IMAGES_PER_ROW)
    n_grid_rows = math.ceil(len(rows) / n_grid_columns)
    aspect_ratio = np.clip(shape[0] / shape[1], 0.4, 1.5)
    image_height = min(2.2, (FIGURE_WIDTH_INCHES - 0.9) / n_grid_columns) * aspect_ratio
    figure.set_figheight(0.5 + n_grid_rows * (image_height + 0.25))
    grid = figure.subplots(
        n_grid_rows, n_grid_columns, squeeze=False, subplot_kw={"xticks": [], "yticks": []}
    )
    for axes in grid.flat[len(rows) :]:
        axes.set_axis_off()
    style: dict[str, Any] = {"cmap": color_map, "vmin": low, "vmax": high}
    is_grayscale = len(shape) == 2
    if not is_grayscale:
        rows, style = ((rows - low) / (high - low or 1)).clip(0, 1), {}
    for axes, row, name in zip(grid.flat, rows, names, strict=False):
        image = axes.imshow(row.reshape(shape), **style)
        axes.set_title(name, size=9, pad=3)
        axes.spines[:].set(visible=True, color=LIGHT_GREY)
    if is_grayscale:
        figure.colorbar(
            image, ax=grid, label=colorbar_label, shrink=0.85, aspect=12 * n_grid_rows + 4, pad=0.02
        )
