"""The HTML report and tables of a stored model."""

import shlex
from typing import Any

from methods.pipeline.model import Model
from methods.pipeline.report_contexts import iter_report_contexts
from methods.reporting.tables import ReportTable
from schemas.errors import InvalidInputError
from schemas.responses import ModelDocument
from service.messages import OperationResponse
from service.plots.catalog import list_plots
from service.plots.text import format_count
from service.reports.page import render_page
from service.reports.tables import format_list


def build_model_tables(model: Model) -> list[ReportTable]:
    tables = []
    for estimator, context in iter_report_contexts(model):
        for table in estimator.build_report(context):
            if not isinstance(table, ReportTable):
                continue
            if estimator is not model.estimator:
                table.title += ", of the reduction"
            tables.append(table)
    return tables


def render_model_report(model: Model, base_url: str, requires_key: bool) -> OperationResponse:
    document = model.document
    view = model.plot_data.get("embedding") or model.plot_data.get("cluster_view")
    rows = format_count(document.n_samples, "row")
    features = format_count(document.n_features, "feature")
    return render_page(
        "model.html",
        document=document,
        size=f"{rows} and {features}",
        warnings=document.warnings,
        palette=_get_palette_colors(model),
        tables=build_model_tables(model),
        plots=list_plots(model).values(),
        n_plotted=len(view["points"]) if view else document.n_samples,
        settings=_list_settings(document),
        command=build_curl_command(base_url, document.id, requires_key),
    )


def build_curl_command(base_url: str, model_id: str, requires_key: bool) -> str:
    """Return a shell command that calls `/predict` with the model."""
    url = f"{base_url.rstrip('/')}/predict"
    command = shlex.join(["curl", url, "-F", f"model_id={model_id}", "-F", "file=@new.csv"])
    return f'{command} -H "Authorization: Bearer $LATENTIA_API_KEY"' if requires_key else command


def _get_palette_colors(model: Model) -> list[str]:
    """Return the cluster centres as hex colours, or an empty list unless the features are RGB."""
    names = sorted(map(str.lower, model.schema.output_names))
    if names not in (["blue", "green", "red"], ["b", "g", "r"]):
        return []
    from methods.palette.models import get_palette

    try:
        return [f"#{color[:3].tobytes().hex()}" for color in get_palette(model)]
    except InvalidInputError:
        return []


def _list_settings(document: ModelDocument) -> dict[str, str]:
    preprocess, reduce = document.preprocess, document.preprocess.reduce
    roles = document.column_roles or {}
    ignored = [
        f"{name} ({roles[name].role.replace('_', ' ')})" if name in roles else name
        for name in document.ignored_columns
    ]
    settings = {
        "Features": format_list(document.features),
        "Ignored columns": format_list(ignored),
        "Weights": document.weights,
        "Parameters": _format_assignments(document.params),
        "Preprocessing": _format_assignments(preprocess.model_dump(exclude={"reduce"})),
        "Reduction": reduce and f"{reduce.method}: {_format_assignments(reduce.params)}",
        "Outlier flags": document.outliers.reason and f"None. {document.outliers.reason}",
        "Numbered as model": document.aligned_to,
        "Tags": _format_assignments(document.tags),
        "Model id": document.id,
    }
    return {name: value for name, value in settings.items() if value}


def _format_assignments(fields: dict[str, Any]) -> str:
    return ", ".join(
        f"{name}={value:.6g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in fields.items()
        if value not in (None, [], {})
    )
