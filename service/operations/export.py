"""Export a stored model as a scikit-learn pipeline, an ONNX model or a SQL query."""

from importlib.util import find_spec
from io import BytesIO

import joblib
import sklearn

from methods.pipeline.export import to_pipeline
from methods.pipeline.model import Model
from schemas.errors import InvalidInputError
from schemas.export import ExportOptions
from service.codecs.envelope import parse_query
from service.messages import OperationRequest, OperationResponse
from service.operations.runtime import Runtime

BINARY, SQL = "application/octet-stream", "application/sql"


def export_model(request: OperationRequest, runtime: Runtime) -> OperationResponse:
    options = parse_query(request.query, ExportOptions)
    model = runtime.store.get(request.path_params["id"])
    file_name = f"{model.document.id}.{options.format}"
    headers = {"Content-Disposition": f'attachment; filename="{file_name}"'}
    if options.format == "sql":
        return OperationResponse(_export_sql(model, options), SQL, headers=headers)
    if options.format == "onnx":
        return OperationResponse(_export_onnx(model), BINARY, headers=headers)
    file = BytesIO()
    joblib.dump(to_pipeline(model), file)
    headers["Scikit-Learn-Version"] = sklearn.__version__
    return OperationResponse(file.getvalue(), BINARY, headers=headers)


def _export_sql(model: Model, options: ExportOptions) -> bytes:
    from methods.export.description import describe_model
    from methods.export.sql_writer import write_sql

    graph, document = describe_model(model, "sql"), model.document
    known_columns = [*document.features, *document.ignored_columns, *(document.column_roles or ())]
    return write_sql(graph, options.dialect, options.table, known_columns).encode()


def _export_onnx(model: Model) -> bytes:
    if not find_spec("onnx"):
        raise InvalidInputError("format=onnx needs the onnx package. Install latentia[export].")
    from methods.export.description import describe_model
    from methods.export.onnx_writer import write_onnx

    return write_onnx(describe_model(model, "onnx"), model.document.id)
