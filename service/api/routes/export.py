from fastapi import APIRouter, Request, Response

from schemas.export import ExportOptions
from service.api.dispatch import dispatch
from service.api.openapi import describe_query, describe_response
from service.codecs.envelope import parse_query
from service.operations.export import BINARY, SQL

router = APIRouter(tags=["Models"])


@router.get(
    "/models/{id}/export",
    responses={200: describe_response("A joblib, ONNX or SQL file.", None, [BINARY, SQL])},
    openapi_extra=describe_query(ExportOptions),
)
async def export_model(request: Request, id: str) -> Response:
    """The model in a format that scores rows without this service.

    Load a joblib file with the version in the header `Scikit-Learn-Version`. A model that the
    format cannot reproduce is rejected with the reason.
    """
    parse_query(request.url.query, ExportOptions)
    return await dispatch(request, "export_model")
