from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import Field

from schemas.jobs import Job
from schemas.requests import FitOptions, VersionOptions
from service.api import examples
from service.api.bodies import FIT_REQUEST, MODEL_DOCUMENT, derive_model
from service.api.dispatch import dispatch
from service.api.openapi import (
    BINARY,
    describe_json_body,
    describe_query,
    describe_request_body,
    describe_response,
    register_schema,
)
from service.codecs import images, tables
from service.jobs.idempotency import MAX_KEY_LENGTH

router = APIRouter(tags=["Fit"])

_IMAGE_FIELD = (str | list[str], Field(description="In place of `data`: image files in base64."))
_BODY_SCHEMA = {
    "anyOf": [
        FIT_REQUEST,
        register_schema(derive_model("ImageFitRequest", FitOptions, image=_IMAGE_FIELD)),
    ]
}
_OPENAPI_EXTRA = describe_request_body(
    FitOptions, _BODY_SCHEMA, [*tables.MEDIA_TYPES, *images.MEDIA_TYPES], examples.FIT
)
_OPENAPI_EXTRA["requestBody"]["content"]["multipart/form-data"]["schema"]["properties"]["file"] = {
    "anyOf": [BINARY, {"type": "array", "items": BINARY}],
    "format": "binary",
    "description": "A table or an image. Repeat it for images that are to share a palette.",
}
_JOB_HEADERS = [
    {
        "name": "Prefer",
        "in": "header",
        "description": "`respond-async` returns a job immediately, instead of the model.",
        "schema": {"type": "string"},
    },
    {
        "name": "Idempotency-Key",
        "in": "header",
        "description": "A retry with the same key and content returns the original model or job.",
        "schema": {"type": "string", "minLength": 1, "maxLength": MAX_KEY_LENGTH},
    },
]
_OPENAPI_EXTRA["parameters"] += _JOB_HEADERS
_RESPONSES: dict[int | str, dict[str, Any]] = {
    201: describe_response("The stored model.", MODEL_DOCUMENT),
    202: describe_response(
        "With `Prefer: respond-async`: the job, at `Location`.", register_schema(Job)
    ),
}


@router.post("/fit", status_code=201, responses=_RESPONSES, openapi_extra=_OPENAPI_EXTRA)
async def fit(request: Request) -> Response:
    """Fit a scaler and a method on a table, and store them as a model."""
    return await dispatch(request, "fit")


@router.post(
    "/models/{id}/versions",
    status_code=201,
    responses=_RESPONSES,
    openapi_extra=describe_json_body(register_schema(VersionOptions), examples.VERSION)
    | {"parameters": describe_query(VersionOptions)["parameters"] + _JOB_HEADERS},
)
async def create_version(request: Request, id: str) -> Response:
    """Store a new model from this one, without its table: name its clusters, or cut it again."""
    return await dispatch(request, "create_version")
