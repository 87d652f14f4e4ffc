"""Compare a table with a model's training data. Nothing is stored."""

from methods.drift.comparison import SourceRows, detect_drift, get_baseline, get_max_compared_rows
from methods.preprocessing.table import Table
from schemas.drift import DriftOptions
from service.codecs.accept import choose_media_type
from service.codecs.envelope import parse_request
from service.messages import HTML, JSON, OperationRequest, OperationResponse
from service.operations.rows import read_rows
from service.operations.runtime import Runtime


def compare_with_baseline(request: OperationRequest, runtime: Runtime) -> OperationResponse:
    media_type = choose_media_type(request.accept, (JSON, HTML))
    options, content = parse_request(request, DriftOptions, runtime.limits)
    model = runtime.store.get(options.model_id)
    get_baseline(model)  # Fail before reading a large table if the model has no baseline.
    rows = read_rows(request, content, options, runtime)
    if isinstance(rows, Table):
        table, limits, source = rows, runtime.limits, None
    else:
        max_rows = get_max_compared_rows(model)
        table, limits = rows.sample(max_rows, seed=0), rows.limits
        source = SourceRows(rows.n_rows, rows.list_sample_indices(max_rows, seed=0))
    table.missing_values = options.missing_values or []
    drift = detect_drift(model, table, limits, source)
    if media_type == JSON:
        return OperationResponse.from_schema(drift)
    from service.reports.drift import render_drift_report

    return render_drift_report(drift, model.document)
