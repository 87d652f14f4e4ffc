"""Heat maps of features by components or clusters."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from methods.numerics.arrays import Integers, Vector
from methods.reporting.charts import (
    HeatMap,
)
from schemas.text import truncate_labels
from service.plots.canvas import TEXT_COLOR
from service.plots.text import format_truncation_label

MAX_FEATURE_ROWS = 64
MAX_COLUMNS = 30
MAX_ANNOTATED_COLUMNS = 10
MAX_ANNOTATED_CELLS = 300
MAX_FEATURE_LABEL_LENGTH = 40
"""Enough for most labels of the form `column=category`."""
ROW_HEIGHT_INCHES = 0.19
DIVERGING_COLORMAP = "RdBu_r"


def find_largest_indices(values: Vector, max_count: int) -> Integers:
    """Return the indices of the `max_count` largest `values`, in ascending index order."""
    return np.sort(np.argsort(-values, kind="stable")[:max_count])


def draw_heat_map(chart: HeatMap, figure: Figure) -> None:
    """Draw a heat map. The axis labels state any truncation."""
    features, columns, limit = chart.features, truncate_labels(chart.columns), chart.limit
    row_indices = find_largest_indices(
        np.abs(chart.values[:, :MAX_COLUMNS]).max(axis=1), MAX_FEATURE_ROWS
    )
    values = chart.values[row_indices, :MAX_COLUMNS]
    n_rows, n_columns = values.shape
    figure.set_figheight(max(3, 1.2 + ROW_HEIGHT_INCHES * n_rows))
    axes = figure.subplots()
    image = axes.imshow(values, DIVERGING_COLORMAP, vmin=-limit, vmax=limit, aspect="auto")
    extend = "both" if np.abs(values).max() > limit else "neither"
    figure.colorbar(
        image, label=chart.quantity, aspect=30, shrink=min(1, 24 / n_rows), extend=extend
    )
    set_feature_labels(axes, [features[row] for row in row_indices], len(features), "the strongest")
    rotate_labels = sum(len(name) + 1 for name in columns[:n_columns]) > 42
    font_size = 9 if n_columns <= 20 else 8
    axes.set_xticks(
        range(n_columns), columns[:n_columns], rotation=90 if rotate_labels else 0, size=font_size
    )
    axes.set_xlabel(format_truncation_label(chart.column_label, n_columns, len(columns)))
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    shares = np.full(values.shape, np.nan) if chart.shares is None else chart.shares[row_indices]
    # A colour does not show a share, so shares are exempt from `MAX_ANNOTATED_CELLS`.
    has_shares = not np.isnan(shares).all()
    if n_columns <= MAX_ANNOTATED_COLUMNS and (has_shares or values.size <= MAX_ANNOTATED_CELLS):
        for (row, column), value in np.ndenumerate(values):
            text = f"{value:z.{chart.decimals}f}".replace("-", "−")
            if not np.isnan(shares[row, column]):
                text = f"{shares[row, column]:z.0%}"
            text_color = "white" if abs(value) > 0.6 * limit else TEXT_COLOR
            style = {
                "ha": "center",
                "va": "center",
                "size": 8 if n_columns <= 7 else 7,
                "color": text_color,
            }
            axes.text(column, row, text, style, in_layout=False)


def set_feature_labels(
    axes: Axes, names: Sequence[str], n_features: int, selection_text: str
) -> None:
    """Label each row with a feature. `selection_text` says which of `n_features` are shown."""
    axes.set_yticks(range(len(names)), truncate_labels(names, MAX_FEATURE_LABEL_LENGTH))
    axes.set_ylabel(
        f"feature ({selection_text} {len(names)} of {n_features:,})"
        if n_features > len(names)
        else "feature"
    )
