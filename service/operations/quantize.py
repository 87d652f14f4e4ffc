"""Quantize an image to a palette that is fitted to it, or to a stored one."""

from base64 import b64encode

import orjson

from methods.palette.colors import from_hex, to_hex
from methods.palette.models import get_palette
from schemas.errors import InvalidInputError
from schemas.images import QuantizedImage, QuantizeOptions
from service.codecs.accept import choose_media_type
from service.codecs.envelope import parse_request
from service.codecs.images import get_image_files
from service.messages import JSON, OperationRequest, OperationResponse
from service.operations.runtime import Runtime

FILE_TYPES = PNG, WEBP = "image/png", "image/webp"


def quantize_image(request: OperationRequest, runtime: Runtime) -> OperationResponse:
    from methods.palette.quantize import apply_palette, quantize_pixels
    from service.codecs.images.reading import read_images
    from service.codecs.images.writing import write_png, write_webp

    options, content = parse_request(request, QuantizeOptions, runtime.limits)
    files = get_image_files(content)
    if len(files) > 1:
        raise InvalidInputError(
            f"The request has {len(files):,} images. Send one. To give several the same palette, "
            "send them to /fit with method=kmeans, and then each here with that 'model_id'."
        )
    offered_types = (*FILE_TYPES, JSON) if content.uploads else (JSON, *FILE_TYPES)
    response_type = choose_media_type(
        request.accept, offered_types if options.return_image else (JSON,)
    )
    stored_palette = (
        None if options.model_id is None else get_palette(runtime.store.get(options.model_id))
    )
    [picture] = read_images(files, runtime.limits)

    if stored_palette is not None:
        picture.gamma = picture.chromaticity = None  # They would alter the stored colours.
        result = apply_palette(picture.pixels, stored_palette, options.dither)
    else:
        pinned_colors = from_hex(options.pinned_colors)
        result = quantize_pixels(picture.pixels, options.n_colors, pinned_colors, options.dither)
        result = result.sort_by_frequency() if response_type == JSON else result

    as_webp = options.format == "webp" or (options.format is None and response_type == WEBP)
    write, media_type = (write_webp, WEBP) if as_webp else (write_png, PNG)
    if response_type != JSON:
        return OperationResponse(write(result, picture), media_type)
    quantized_image = QuantizedImage(
        palette=to_hex(result.palette),
        shares=result.compute_fractions().tolist(),
        psnr=result.compute_psnr(picture.pixels),
    )
    if options.return_image:
        quantized_image.image = b64encode(write(result, picture)).decode()
    return OperationResponse(orjson.dumps(quantized_image.model_dump(exclude_unset=True)))
