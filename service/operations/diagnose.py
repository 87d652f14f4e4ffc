"""Compute diagnostics for a table. Nothing is stored."""

from methods import diagnostics
from schemas.diagnosis import DiagnoseOptions
from service.codecs.accept import choose_media_type
from service.codecs.envelope import parse_request
from service.codecs.tables.formats import XLSX
from service.messages import HTML, JSON, OperationRequest, OperationResponse
from service.operations.rows import get_limits, read_rows
from service.operations.runtime import Runtime


def diagnose_table(request: OperationRequest, runtime: Runtime) -> OperationResponse:
    media_type = choose_media_type(request.accept, (JSON, HTML, XLSX))
    options, content = parse_request(request, DiagnoseOptions, runtime.limits)
    rows = read_rows(request, content, options, runtime)
    diagnosis = diagnostics.diagnose(rows, options, get_limits(rows, runtime))
    if media_type == JSON:
        return OperationResponse.from_schema(diagnosis)
    from service.reports.diagnosis import build_diagnosis_tables, render_diagnosis_report
    from service.reports.workbook import render_workbook

    if media_type == XLSX:
        return render_workbook(build_diagnosis_tables(diagnosis, rounded=False), diagnosis.warnings)
    return render_diagnosis_report(diagnosis)
