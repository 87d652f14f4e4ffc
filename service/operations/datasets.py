"""Store or register a dataset, and download its rows."""

from methods.preprocessing.table import Table
from schemas.datasets import Dataset, DatasetOptions
from schemas.errors import InvalidInputError
from schemas.requests import ApplyOptions
from service.codecs import results
from service.codecs.accept import choose_media_type
from service.codecs.envelope import parse_request
from service.messages import JSON, OperationRequest, OperationResponse
from service.operations.rows import load_table
from service.operations.runtime import Runtime


def create_dataset(request: OperationRequest, runtime: Runtime) -> OperationResponse:
    options, content = parse_request(request, DatasetOptions, runtime.limits)
    if options.source is None:
        return build_created_response(runtime.catalog.upload(request, content, options))
    if not content.is_empty:
        raise InvalidInputError("The request has both a table and 'source'. Send one of them.")
    return build_created_response(runtime.catalog.register(options.source, options))


def build_created_response(dataset: Dataset) -> OperationResponse:
    response = OperationResponse.from_schema(dataset, status=201)
    response.headers["Location"] = f"/datasets/{dataset.id}"
    return response


def get_dataset_rows(request: OperationRequest, runtime: Runtime) -> OperationResponse:
    from service.datasets import export

    media_type = choose_media_type(request.accept, (JSON, *results.MEDIA_TYPES))
    response = OperationResponse(b"", media_type, headers={"Vary": "Accept"})
    # With `keep`, the readers preserve each column's original values.
    rows = runtime.catalog.open(request.path_params["id"], ApplyOptions(model_id="", keep=["*"]))
    is_large = not (isinstance(rows, Table) or runtime.catalog.is_small(rows))
    if is_large and not isinstance(rows, Table) and export.can_stream(rows, media_type):
        response.chunks = export.iter_encoded_blocks(rows, media_type)
    else:
        response.body = export.encode_table(
            load_table(rows, runtime, "Accept text/csv"), media_type
        )
    return response
