"""The chart types that the service can render, each with its data."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from methods.numerics.arrays import Integers, Matrix, Vector

ScatterData = dict[str, Any]
"""A sample of rows in one or two dimensions, as stored by `methods.pipeline.plot_sample`."""


class LineChart(NamedTuple):
    """A line chart of several series over an integer x-axis. `chosen` marks one x value."""

    x_label: str
    y_label: str
    x: Sequence[int]
    series: dict[str, Sequence[float]]
    chosen: int | None = None


class HeatMap(NamedTuple):
    """`values` has shape (n_features, n_columns). The colour scale is from -`limit` to `limit`."""

    values: Matrix
    features: Sequence[str]
    columns: Sequence[str]
    column_label: str
    quantity: str
    limit: float
    decimals: int
    shares: Matrix | None = None
    """The same shape as `values`. Where it is not NaN, it labels the cell, as a percentage."""


class ImageGrid(NamedTuple):
    """A grid of images: each of `rows` is reshaped to `shape`. `limits` is the value range."""

    rows: Matrix
    names: Sequence[str]
    shape: Sequence[int]
    limits: tuple[float, float]
    is_diverging: bool = False


class Node(NamedTuple):
    """A node of a path diagram. `y` increases downward, by 1 between adjacent nodes."""

    name: str
    x: float
    y: float
    is_latent: bool = False


class Edge(NamedTuple):
    """`start` and `end` are node indices. A covariance is a curved, double-headed arrow."""

    start: int
    end: int
    label: str = ""
    is_covariance: bool = False


class PathDiagram(NamedTuple):
    """A path diagram, with rectangles for observed variables and rounded boxes for latent ones."""

    nodes: Sequence[Node]
    edges: Sequence[Edge]


class EmbeddingScatter(NamedTuple):
    """A scatter plot of the sampled rows' embedding."""

    view: ScatterData
    variance_ratios: Sequence[float]
    """The explained variance ratio of each axis. Empty if it is undefined."""


class Biplot(NamedTuple):
    scatter: EmbeddingScatter
    loadings: Matrix
    features: Sequence[str]


class ClusterScatter(NamedTuple):
    """A scatter plot of the sampled rows, coloured by cluster."""

    view: ScatterData
    cluster_labels: Sequence[str]
    """As in `ReportContext`."""
    centers: Matrix | None
    covariances: Sequence[Any] | None
    may_be_nonconvex: bool
    """If true, each label is drawn on a row, since the centroid may be outside its cluster."""


class ColorByScatter(NamedTuple):
    """The view of a `ClusterScatter`, coloured by the `color_by` column."""

    view: ScatterData


class Dendrogram(NamedTuple):
    """A merge tree. Nodes below `len(names)` are leaves, and merge `i` creates the next node."""

    children: Integers
    heights: Vector
    names: Sequence[str]
    labels: Integers
    """Each leaf's cluster index. Unused if there are more clusters than leaves."""
    cluster_labels: Sequence[str]
    """As in `ReportContext`."""

    @property
    def n_clusters(self) -> int:
        return len(self.cluster_labels)


class ExplainedVariance(NamedTuple):
    ratios: Vector
    n_retained: int


class Scree(NamedTuple):
    eigenvalues: Sequence[float]
    is_correlation_matrix: bool
    thresholds: Sequence[float] = ()
    n_retained: int | None = None


class Elbow(NamedTuple):
    scores: dict[str, Any]
    """The members of a `ClusterChoice`."""


class Shepard(NamedTuple):
    dissimilarity: Vector
    distance: Vector
    monotone: Vector | None = None


class Traces(NamedTuple):
    draws: Vector
    series: dict[str, Matrix]
    """The draws of each quantity, shape (n_chains, n_draws)."""


Chart = (
    Biplot
    | ClusterScatter
    | ColorByScatter
    | Dendrogram
    | PathDiagram
    | Elbow
    | HeatMap
    | LineChart
    | EmbeddingScatter
    | Scree
    | Shepard
    | ImageGrid
    | Traces
    | ExplainedVariance
)
"""`service.plots.catalog` has a drawing function for each."""


class Plot(NamedTuple):
    name: str
    """The name in the URL /models/{id}/plots/{name}.svg."""
    title: str
    caption: str
    chart: Chart
    keeps_name: bool = False
    """If false, the plot is named `reduce_{name}` when its estimator is the `reduce` step."""
