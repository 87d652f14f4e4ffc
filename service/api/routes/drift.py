from fastapi import APIRouter, Request, Response

from schemas.drift import Drift, DriftOptions
from service.api import examples
from service.api.bodies import describe_table_body
from service.api.dispatch import dispatch
from service.api.openapi import describe_request_body, describe_response, register_schema
from service.codecs import tables
from service.messages import HTML

router = APIRouter(tags=["Drift"])


@router.post(
    "/drift",
    responses={
        200: describe_response(
            "The detected changes, and a verdict.", register_schema(Drift), [HTML]
        )
    },
    openapi_extra=describe_request_body(
        DriftOptions, describe_table_body(DriftOptions), tables.MEDIA_TYPES, examples.APPLY
    ),
)
async def drift(request: Request) -> Response:
    """Test whether this table's distribution differs from the model's training data.

    With `Accept: text/html`, the response is a page.
    """
    return await dispatch(request, "drift")
