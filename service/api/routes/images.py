from fastapi import APIRouter, Request, Response
from pydantic import Field

from schemas.images import QuantizedImage, QuantizeOptions
from service.api.bodies import derive_model
from service.api.dispatch import dispatch
from service.api.openapi import describe_request_body, describe_response, register_schema
from service.codecs import images
from service.operations import quantize

router = APIRouter(tags=["Images"])

_IMAGE_FIELD = (str, Field(description="The image file in base64, or a data URL."))
_REQUEST = register_schema(derive_model("QuantizeRequest", QuantizeOptions, image=_IMAGE_FIELD))
_RESPONSE = describe_response(
    "The image in its palette.", register_schema(QuantizedImage), quantize.FILE_TYPES
)
_EXAMPLE_PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAAAIAAAACCAIAAAD91JpzAAAAFElEQVQI"
    "mWP8z8BwkoGBkYEBxAAAGbUDk4PJXywAAAAASUVORK5CYII="
)
_EXAMPLES = {"four pixels": {"image": _EXAMPLE_PNG, "n_colors": 2}}


@router.post(
    "/quantize-image",
    responses={200: _RESPONSE},
    openapi_extra=describe_request_body(QuantizeOptions, _REQUEST, images.MEDIA_TYPES, _EXAMPLES),
)
async def quantize_image(request: Request) -> Response:
    """Quantize an image to a palette that is fitted to it, or to a stored k-means model's."""
    return await dispatch(request, "quantize_image")
