from fastapi import APIRouter, Request, Response

from schemas.diagnosis import DiagnoseOptions, Diagnosis
from service.api import examples
from service.api.bodies import describe_table_body
from service.api.dispatch import dispatch
from service.api.openapi import describe_request_body, describe_response, register_schema
from service.codecs import tables
from service.codecs.tables.formats import XLSX
from service.messages import HTML

router = APIRouter(tags=["Diagnose"])


@router.post(
    "/diagnose",
    responses={
        200: describe_response(
            "Diagnostics and recommendations.", register_schema(Diagnosis), [HTML, XLSX]
        )
    },
    openapi_extra=describe_request_body(
        DiagnoseOptions,
        describe_table_body(DiagnoseOptions),
        tables.MEDIA_TYPES,
        {"rows": examples.TABLE},
    ),
)
async def diagnose(request: Request) -> Response:
    """Recommend a method. Report missing values, redundant columns, and factor and cluster counts.

    With `Accept: text/html`, the response is a page with plots; with the xlsx type, its tables.
    """
    return await dispatch(request, "diagnose")
