from importlib.metadata import version

from fastapi import APIRouter, Request, Response

from schemas.inference import (
    InferenceMetadata,
    InferenceRequest,
    InferenceResponse,
    ModelReadiness,
    ServerMetadata,
)
from service.api import examples
from service.api.dispatch import dispatch
from service.api.lifespan import check_ready
from service.api.openapi import describe_json_body, describe_response, register_schema
from service.api.responses import to_http_response
from service.messages import OperationResponse

router = APIRouter(tags=["Open Inference Protocol"])


@router.get(
    "/v2", responses={200: describe_response("The server.", register_schema(ServerMetadata))}
)
async def server_metadata() -> Response:
    """The server's name and version."""
    metadata = ServerMetadata(name="latentia", version=version("latentia"), extensions=[])
    return to_http_response(OperationResponse.from_schema(metadata))


@router.get(
    "/v2/health/live", responses={200: describe_response("The server is live.", {"type": "object"})}
)
async def server_live() -> Response:
    """As `/health`."""
    return to_http_response(OperationResponse(b'{"live":true}'))


@router.get(
    "/v2/health/ready",
    responses={200: describe_response("The server is ready.", {"type": "object"})},
)
def server_ready(request: Request) -> Response:
    """As `/ready`."""
    check_ready(request.app)
    return to_http_response(OperationResponse(b'{"ready":true}'))


@router.get(
    "/v2/models/{id}",
    responses={200: describe_response("The model.", register_schema(InferenceMetadata))},
)
async def model_metadata(request: Request, id: str) -> Response:
    """The shapes of a model's input and outputs."""
    return await dispatch(request, "get_model_metadata")


@router.get(
    "/v2/models/{id}/ready",
    responses={200: describe_response("The model is ready.", register_schema(ModelReadiness))},
)
async def model_ready(request: Request, id: str) -> Response:
    """Whether the model exists and can be loaded."""
    return await dispatch(request, "get_model_readiness")


@router.post(
    "/v2/models/{id}/infer",
    responses={200: describe_response("The prediction.", register_schema(InferenceResponse))},
    openapi_extra=describe_json_body(register_schema(InferenceRequest), examples.INFER),
)
async def infer(request: Request, id: str) -> Response:
    """`/predict`, with tensors."""
    return await dispatch(request, "infer")
