from fastapi import APIRouter, Request, Response

from schemas.requests import ListOptions
from schemas.responses import ModelList
from service.api.bodies import MODEL_DOCUMENT
from service.api.openapi import describe_query, describe_response, register_schema
from service.api.responses import to_http_response
from service.codecs.envelope import parse_query
from service.messages import OperationResponse
from service.shared_arrays import remove_model_files

router = APIRouter(tags=["Models"])


@router.get(
    "/models",
    responses={200: describe_response("A page of models.", register_schema(ModelList))},
    openapi_extra=describe_query(ListOptions),
)
def list_models(request: Request) -> Response:
    """The stored models, or one name's versions, newest first."""
    options = parse_query(request.url.query, ListOptions)
    store = request.app.state.runtime.store
    return to_http_response(
        OperationResponse.from_schema(
            store.list_models(options.limit, options.cursor, options.name)
        )
    )


@router.get("/models/{id}", responses={200: describe_response("The model.", MODEL_DOCUMENT)})
def get_model(request: Request, id: str) -> Response:
    """A model's document, by its id or name."""
    return to_http_response(
        OperationResponse.from_schema(request.app.state.runtime.store.get(id).document)
    )


@router.delete("/models/{id}", status_code=204)
def delete_model(request: Request, id: str) -> Response:
    """Delete a model, by its id alone. A name that pointed to it gives 404 until it is moved."""
    request.app.state.runtime.store.delete(id)
    remove_model_files(id)
    return Response(status_code=204)
