"""The shared matplotlib style, legend helpers, and rendering to SVG or PNG."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any

from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from schemas.text import truncate_labels, truncate_text
from service.plots.fonts import find_east_asian_fonts

FIGURE_WIDTH_INCHES = 6.2
"""The figure width. Text stays legible when the figure is scaled to a phone's screen."""
DPI = 150

# From the colour-blind-safe palettes of Okabe and Ito, and of Paul Tol. Markers also differ.
BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
COLORS = (BLUE, ORANGE, GREEN, "#CC79A7", "#56B4E9", RED, "#332288", "#999933", "#882255", "#000")
MARKERS = "os^DvPX"
"""7 markers and 10 colours give 70 distinct combinations."""
TEXT_COLOR, GREY, LIGHT_GREY = "#1f2933", "#7b8794", "#d5dae0"

_STYLE: dict[Any, Any] = {
    "font.size": 10,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "text.parse_math": False,  # Do not interpret "$" in column names as mathtext.
    "svg.fonttype": "none",  # Emit text elements, so the viewer's fonts cover any script.
    "text.color": TEXT_COLOR,
    "axes.labelcolor": TEXT_COLOR,
    "axes.edgecolor": GREY,
    "axes.titlesize": 10,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-4, 7),
    "axes.formatter.offset_threshold": 6,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": TEXT_COLOR,
    "ytick.labelcolor": TEXT_COLOR,
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
    "legend.fontsize": 9,
    "legend.title_fontsize": 9,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.4,
    "lines.markersize": 4.5,
    "grid.color": "#e9ecef",
    "image.interpolation": "none",
    "figure.constrained_layout.h_pad": 0.06,
    "figure.constrained_layout.w_pad": 0.06,
}


@dataclass
class RenderablePlot:
    """A plot with its metadata. `draw` draws it on an empty figure."""

    name: str
    title: str
    caption: str
    draw: Callable[[Figure], None]

    def render(self, format: str, with_title: bool = True) -> bytes:
        """Return the plot in `format`, `svg` or `png`. The output is deterministic."""
        font_families = ["sans-serif", *(find_east_asian_fonts() if format == "png" else ())]
        style: dict[Any, Any] = _STYLE | {"svg.hashsalt": self.name, "font.family": font_families}
        with rc_context(style), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            figure = Figure((FIGURE_WIDTH_INCHES, 4.2), DPI, layout="constrained")
            FigureCanvasAgg(figure)
            if with_title:
                figure.suptitle(self.title, x=0.012, ha="left", weight="bold")
            self.draw(figure)
            buffer = BytesIO()
            empty_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
            figure.savefig(
                buffer, format=format, metadata=empty_metadata if format == "svg" else None
            )
            return buffer.getvalue()


def get_color(group_index: int) -> str:
    return COLORS[group_index % len(COLORS)]


def set_integer_ticks(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(12, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))


def add_legend(figure: Figure, entries: Sequence[tuple[Artist, str]], title: str = "") -> None:
    """Add a legend below the axes, in as many columns as fit, and enlarge the figure for it."""
    names = truncate_labels([name for _, name in entries], 30)
    n_columns = max(
        1, min(len(names), int(FIGURE_WIDTH_INCHES / (0.5 + 0.075 * max(map(len, names)))))
    )
    n_rows = math.ceil(len(names) / n_columns)
    figure.set_figheight(figure.get_figheight() + 0.2 * (n_rows + 1 if title else n_rows))
    figure.legend(
        [handle for handle, _ in entries],
        names,
        loc="outside lower center",
        ncols=math.ceil(len(names) / n_rows),
        title=truncate_text(title, 60) or None,
        handlelength=1.6,
    )


def add_axes_legend(figure: Figure, axes: Axes) -> None:
    """Add a legend of the artists in `axes` that have a `label`."""
    add_legend(figure, list(zip(*axes.get_legend_handles_labels(), strict=True)))


def warm_up() -> None:
    """Load the fonts and the SVG and PNG backends."""
    for format in ("svg", "png"):
        RenderablePlot("", "a", "", lambda figure: figure.set_size_inches(1, 1)).render(format)
