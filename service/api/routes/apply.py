from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from schemas.requests import ApplyOptions, PredictOptions
from schemas.responses import Prediction, Transformed
from service.api import examples
from service.api.bodies import describe_table_body
from service.api.dispatch import dispatch
from service.api.openapi import describe_request_body, describe_response, register_schema
from service.codecs import results, tables

router = APIRouter(tags=["Apply"])

_PREFER_HEADER = {
    "name": "Prefer",
    "in": "header",
    "description": "With `dataset`, `respond-async` starts a job that writes the rows as Parquet.",
    "schema": {"type": "string"},
}


def _describe_apply_route(
    options: type[BaseModel], result: type[BaseModel], request_examples: dict[str, Any]
) -> dict[str, Any]:
    openapi_extra = describe_request_body(
        options, describe_table_body(options), tables.MEDIA_TYPES, request_examples
    )
    openapi_extra["parameters"].append(_PREFER_HEADER)
    responses = {
        200: describe_response("One entry per row.", register_schema(result), results.MEDIA_TYPES),
        # With the job's schema here, a generated client would type the response as a union.
        202: {"description": "With `Prefer: respond-async`: the job, which is also at `Location`."},
    }
    return {"responses": responses, "openapi_extra": openapi_extra}


@router.post("/transform", **_describe_apply_route(ApplyOptions, Transformed, examples.APPLY))
async def transform(request: Request) -> Response:
    """Coordinates or scores; for k-means, distances to the centres; for mixtures, probabilities."""
    return await dispatch(request, "transform")


@router.post("/predict", **_describe_apply_route(PredictOptions, Prediction, examples.APPLY))
async def predict(request: Request) -> Response:
    """Each row's cluster, or its coordinates for a reduction, and its outlier score."""
    return await dispatch(request, "predict")


@router.post(
    "/inverse-transform",
    **_describe_apply_route(ApplyOptions, Transformed, examples.INVERSE_TRANSFORM),
)
async def inverse_transform(request: Request) -> Response:
    """Map the output of `/transform` back to rows in the original units."""
    return await dispatch(request, "inverse_transform")
