from fastapi import APIRouter, Request, Response

from schemas.datasets import Dataset, DatasetList, DatasetListOptions, DatasetOptions, DatasetRows
from service.api import examples
from service.api.bodies import describe_table_body
from service.api.dispatch import dispatch
from service.api.openapi import (
    describe_query,
    describe_request_body,
    describe_response,
    register_schema,
)
from service.api.responses import to_http_response
from service.codecs import results, tables
from service.codecs.envelope import parse_query
from service.messages import OperationResponse

router = APIRouter(tags=["Datasets"])


@router.post(
    "/datasets",
    status_code=201,
    responses={201: describe_response("The dataset.", register_schema(Dataset))},
    openapi_extra=describe_request_body(
        DatasetOptions,
        describe_table_body(DatasetOptions),
        tables.MEDIA_TYPES,
        {"rows": examples.TABLE},
    ),
)
async def create_dataset(request: Request) -> Response:
    """Store a table, or register existing files. Pass the returned id as `dataset`."""
    return await dispatch(request, "create_dataset")


@router.get(
    "/datasets",
    responses={200: describe_response("A page of datasets.", register_schema(DatasetList))},
    openapi_extra=describe_query(DatasetListOptions),
)
def list_datasets(request: Request) -> Response:
    """The datasets, newest first."""
    options = parse_query(request.url.query, DatasetListOptions)
    return to_http_response(
        OperationResponse.from_schema(
            request.app.state.runtime.datasets.list_datasets(options.limit, options.cursor)
        )
    )


@router.get(
    "/datasets/{id}", responses={200: describe_response("The dataset.", register_schema(Dataset))}
)
def get_dataset(request: Request, id: str) -> Response:
    """A dataset's size, columns and source."""
    return to_http_response(
        OperationResponse.from_schema(request.app.state.runtime.datasets.get(id))
    )


@router.get(
    "/datasets/{id}/data",
    responses={
        200: describe_response("The rows.", register_schema(DatasetRows), results.MEDIA_TYPES)
    },
)
async def get_dataset_rows(request: Request, id: str) -> Response:
    """A dataset's rows, in the format of `Accept`."""
    return await dispatch(request, "get_dataset_rows")


@router.delete("/datasets/{id}", status_code=204)
def delete_dataset(request: Request, id: str) -> Response:
    """Delete a dataset. The files of a source or a destination are never modified."""
    datasets = request.app.state.runtime.datasets
    datasets.delete(datasets.get(id).id)
    return Response(status_code=204)
