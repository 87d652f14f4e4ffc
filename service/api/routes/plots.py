from typing import Annotated

from fastapi import APIRouter, Path, Request, Response

from service.api.dispatch import dispatch
from service.api.openapi import describe_response
from service.api.proxies import get_public_url
from service.codecs.tables.formats import XLSX
from service.messages import HTML
from service.operations import plots

router = APIRouter(tags=["Models"])

_FILE_PARAMETER = Path(
    description="The plot's name and `.svg` or `.png`.", examples=["embedding.svg"]
)


@router.get(
    "/models/{id}/report", responses={200: describe_response("A report.", None, [HTML, XLSX])}
)
async def model_report(request: Request, id: str) -> Response:
    """One self-contained, printable page: warnings, tables, plots, and how to apply the model.

    If `Accept` has the xlsx type, the response is a workbook of its tables.
    """
    base_url, requires_key = get_public_url(request), bool(request.state.key_digest)
    return await dispatch(request, "render_report", base_url=base_url, requires_key=requires_key)


@router.get(
    "/models/{id}/plots/{file}",
    responses={200: describe_response("The plot.", None, plots.MEDIA_TYPES.values())},
)
async def model_plot(request: Request, id: str, file: Annotated[str, _FILE_PARAMETER]) -> Response:
    """One plot, such as `embedding.svg` or `clusters.png`.

    The available plots depend on the model. The 404 for any other name lists them.
    """
    return await dispatch(request, "render_plot")
