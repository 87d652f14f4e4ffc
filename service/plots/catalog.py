"""Maps the charts that a model's estimators declare to their drawing functions."""

from collections.abc import Callable
from functools import partial
from typing import Any

from matplotlib.figure import Figure

from methods.pipeline.model import Model
from methods.pipeline.report_contexts import iter_report_contexts
from methods.reporting import charts
from service.plots import clusters, curves, dendrogram, embeddings, heat_maps, images, path_diagram
from service.plots.canvas import RenderablePlot

DRAW_FUNCTIONS: dict[type[charts.Chart], Callable[[Any, Figure], None]] = {
    charts.Biplot: embeddings.draw_biplot,
    charts.ClusterScatter: clusters.draw_clusters,
    charts.ColorByScatter: clusters.draw_color_by,
    charts.Dendrogram: dendrogram.draw_dendrogram,
    charts.PathDiagram: path_diagram.draw_path_diagram,
    charts.Elbow: curves.draw_elbow,
    charts.HeatMap: heat_maps.draw_heat_map,
    charts.LineChart: curves.draw_line_chart,
    charts.EmbeddingScatter: embeddings.draw_embedding,
    charts.Scree: curves.draw_scree,
    charts.Shepard: curves.draw_shepard,
    charts.ImageGrid: images.draw_image_grid,
    charts.Traces: curves.draw_traces,
    charts.ExplainedVariance: curves.draw_explained_variance,
}


def list_plots(model: Model) -> dict[str, RenderablePlot]:
    """Return the plots by name: the final estimator's, then those of the `reduce` step."""
    plots = {}
    for estimator, context in iter_report_contexts(model):
        declared_plots = (
            item for item in estimator.build_report(context) if isinstance(item, charts.Plot)
        )
        for name, title, caption, chart, keeps_name in declared_plots:
            if estimator is not model.estimator and not keeps_name:
                name, title = f"reduce_{name}", f"{title}, of the reduction"
            plots[name] = RenderablePlot(
                name, title, caption, partial(DRAW_FUNCTIONS[type(chart)], chart)
            )
    return plots
