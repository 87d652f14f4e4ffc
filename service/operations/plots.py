"""Render a model's plots and report. Only worker processes run these and import matplotlib."""

from contextlib import suppress

from schemas.errors import NotAcceptableError, NotFoundError, quote_names, quote_text
from service.codecs.accept import choose_media_type
from service.codecs.tables.formats import XLSX
from service.messages import HTML, OperationRequest, OperationResponse
from service.operations.runtime import Runtime

MEDIA_TYPES = {"svg": "image/svg+xml", "png": "image/png"}


def render_plot(request: OperationRequest, runtime: Runtime) -> OperationResponse:
    from service.plots.catalog import list_plots
    from service.reports.page import CONTENT_SECURITY_POLICY

    plots = list_plots(runtime.store.get(request.path_params["id"]))
    name, _, format = request.path_params["file"].rpartition(".")
    if name not in plots or format not in MEDIA_TYPES:
        plot_names = quote_names(plots, max_count=len(plots)) or "none"
        raise NotFoundError(
            f"This model has no plot {quote_text(request.path_params['file'])}. "
            f"It has {plot_names}, each as .svg and .png."
        )
    headers = {
        "Content-Security-Policy": CONTENT_SECURITY_POLICY
    }  # A browser opens an SVG as a document.
    return OperationResponse(plots[name].render(format), MEDIA_TYPES[format], headers=headers)


def render_report(
    request: OperationRequest, runtime: Runtime, *, base_url: str, requires_key: bool
) -> OperationResponse:
    from service.reports.model import build_model_tables, render_model_report
    from service.reports.workbook import render_workbook

    model = runtime.store.get(request.path_params["id"])
    # A client that always sends `Accept: application/json` still gets HTML.
    with suppress(NotAcceptableError):
        if choose_media_type(request.accept, (HTML, XLSX)) == XLSX:
            return render_workbook(build_model_tables(model), model.document.warnings)
    return render_model_report(model, base_url, requires_key)
