from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from schemas.errors import LimitExceededError
from schemas.requests import NameListOptions, NamePath, NameTarget
from schemas.responses import Name, NameList
from schemas.validation import validate_members
from service.api.openapi import (
    describe_json_body,
    describe_query,
    describe_response,
    register_schema,
)
from service.api.responses import to_http_response
from service.api.uploads import MAX_SMALL_BODY_BYTES
from service.codecs.envelope import parse_query, parse_request
from service.messages import OperationResponse

router = APIRouter(tags=["Names"])

_NAME_RESPONSE = describe_response("The name and its live model.", register_schema(Name))


@router.get(
    "/names",
    responses={200: describe_response("A page of names.", register_schema(NameList))},
    openapi_extra=describe_query(NameListOptions),
)
def list_names(request: Request) -> Response:
    """The names that have a live model."""
    options = parse_query(request.url.query, NameListOptions)
    return to_http_response(
        OperationResponse.from_schema(
            request.app.state.runtime.store.list_names(options.limit, options.cursor)
        )
    )


@router.get("/names/{name}", responses={200: _NAME_RESPONSE})
def get_name(request: Request, name: str) -> Response:
    """The id of a name's live model."""
    model_id = request.app.state.runtime.store.resolve_id(_validate_name(name))
    return to_http_response(OperationResponse.from_schema(Name(name=name, model_id=model_id)))


@router.put(
    "/names/{name}",
    responses={200: _NAME_RESPONSE},
    openapi_extra=describe_json_body(register_schema(NameTarget), {}),
)
async def move_name(request: Request, name: str) -> Response:
    """Point a name to a model: promote a staged version, or roll back to an earlier one."""
    runtime, uploads = request.app.state.runtime, request.app.state.uploads
    operation_request = await uploads.receive(request)
    try:
        # The HTTP process parses this body, and a large one would block the event loop.
        if (
            not isinstance(operation_request.body, bytes)
            or len(operation_request.body) > MAX_SMALL_BODY_BYTES
            or operation_request.content_encoding
        ):
            raise LimitExceededError('Send {"model_id": ...} alone, and not compressed.')
        target, _ = parse_request(operation_request, NameTarget, runtime.limits)
    finally:
        uploads.release(operation_request)
    updated_name = await run_in_threadpool(
        runtime.store.move_name, _validate_name(name), target.model_id
    )
    return to_http_response(OperationResponse.from_schema(updated_name))


@router.delete("/names/{name}", status_code=204)
def delete_name(request: Request, name: str) -> Response:
    """Delete a name. Its versions are not deleted."""
    request.app.state.runtime.store.delete_name(name)
    return Response(status_code=204)


def _validate_name(name: str) -> str:
    return validate_members(NamePath, {"name": name}).name
