import base64
import io

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image

from tests.support.api import assert_error, assert_status
from tests.support.data import load_reference
from tests.support.images import (
    COFFEE,
    build_png,
    compute_psnr,
    count_colors,
    decode_image,
    encode_image,
    make_noise_image,
    quantize_image,
    try_quantize,
)

SMALL_PNG = encode_image(make_noise_image(21, 19))
ACCEPT_JSON = {"accept": "application/json"}


def test_raw_multipart_and_json_requests_return_same_image(api):
    body = api.post("/quantize-image", content=SMALL_PNG, headers={"content-type": "image/png"})
    assert body.headers["content-type"] == "image/png"
    assert body.content == quantize_image(api, SMALL_PNG)
    assert count_colors(decode_image(body.content)) == 16
    text = base64.encodebytes(SMALL_PNG).decode()
    for image in (text, "data:image/png;base64," + text):
        result = assert_status(api.post("/quantize-image", json={"image": image}))
        assert (decode_image(base64.b64decode(result["image"])) == decode_image(body.content)).all()


def test_json_metadata_matches_returned_image(api):
    result = assert_status(try_quantize(api, SMALL_PNG, ACCEPT_JSON, n_colors=5))
    data = base64.b64decode(result.pop("image"))
    image = Image.open(io.BytesIO(data))
    assert "".join(result["palette"]).replace("#", "") == bytes(image.getpalette()).hex()
    assert result["shares"] == pytest.approx(np.bincount(np.ravel(image)) / (21 * 19))
    assert result["shares"] == sorted(result["shares"], reverse=True)
    assert result["psnr"] == pytest.approx(
        compute_psnr(decode_image(data, "RGB"), make_noise_image(21, 19))
    )
    assert assert_status(try_quantize(api, SMALL_PNG, n_colors=5, return_image=False)) == result


def test_an_unchanged_image_has_no_psnr(api):
    result = assert_status(
        try_quantize(api, encode_image(np.array([[[1, 2, 3, 4]]], np.uint8)), ACCEPT_JSON)
    )
    assert (result["palette"], result["shares"], result["psnr"]) == (["#01020304"], [1], None)


@pytest.mark.parametrize(("n_colors", "depth"), [(2, 1), (3, 2), (4, 2), (5, 4), (16, 4), (17, 8)])
def test_the_png_has_the_smallest_bit_depth(api, n_colors, depth):
    data = quantize_image(api, SMALL_PNG, n_colors=n_colors)
    assert (data[24], data[25]) == (depth, 3)
    assert count_colors(decode_image(data)) == n_colors


def test_webp_is_lossless(api):
    data = encode_image(make_noise_image(21, 19, 4))
    for options in ({"format": "webp"}, {"headers": {"accept": "image/webp"}}):
        response = try_quantize(api, data, **options)
        assert response.headers["content-type"] == "image/webp"
        assert Image.open(io.BytesIO(response.content)).format == "WEBP"
        assert (decode_image(response.content) == decode_image(quantize_image(api, data))).all()


def test_colours_can_be_pinned(api):
    result = assert_status(
        try_quantize(api, SMALL_PNG, ACCEPT_JSON, n_colors=4, pinned_colors="#FF0000,000001")
    )
    assert {"#ff0000", "#000001"} < set(result["palette"])


def test_dithering_improves_downsampled_psnr(api):
    def downsample(data):
        return np.asarray(Image.fromarray(decode_image(data, "RGB")).reduce(8))

    photo = COFFEE.read_bytes()
    undithered, dithered = (
        downsample(quantize_image(api, photo, dither=dither)) for dither in (False, True)
    )
    assert (
        compute_psnr(dithered, downsample(photo)) > compute_psnr(undithered, downsample(photo)) + 2
    )


def test_psnr_matches_scikit_learn_kmeans_on_china_image(api):
    china = load_sample_image("china.jpg")
    quantized = decode_image(quantize_image(api, encode_image(china, "BMP"), n_colors=30), "RGB")
    assert count_colors(quantized) == 30
    assert (
        compute_psnr(quantized, china)
        > load_reference("palettes")["china_30_scikit_learn"]["psnr"] - 0.2
    )


def test_psnr_and_size_are_no_worse_than_pngquant(api):
    photo, ratios = COFFEE.read_bytes(), []
    for n_colors, reference in load_reference("palettes")["coffee_pngquant"]["by_n_colors"].items():
        data = quantize_image(api, photo, n_colors=n_colors)
        assert (
            compute_psnr(decode_image(data, "RGB"), decode_image(photo, "RGB")) >= reference["psnr"]
        )
        ratios.append(len(data) / reference["bytes"])
    assert np.mean(ratios) <= 1


@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP", "GIF", "TIFF", "BMP", "AVIF"])
def test_truncated_file_is_rejected(api, format):
    data = encode_image(make_noise_image(64, 64), format)
    assert "truncated" in assert_error(try_quantize(api, data[: len(data) * 2 // 3]), 400)


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "AVIF", "TIFF"])
def test_animation_is_rejected(api, format):
    second = Image.fromarray(make_noise_image(8, 8, seed=1))
    data = encode_image(make_noise_image(8, 8), format, save_all=True, append_images=[second])
    assert "Send one frame" in assert_error(try_quantize(api, data))


@pytest.mark.parametrize("side", [12_000, 100_000])
def test_max_pixels_is_checked_from_header(api, side):
    assert "LATENTIA_MAX_PIXELS" in assert_error(
        try_quantize(api, build_png(side, side, 1, 0)), 413
    )


@pytest.mark.parametrize(
    ("request_", "status", "expected_message"),
    [
        ({"files": {"file": ("a.csv", b"BMI,age\n1,2")}}, 415, "'a.csv' is not a PNG, JPEG"),
        ({"files": {"file": ("a.png", b"<html>")}}, 400, "'a.png' is not a PNG, JPEG"),
        ({"files": {"file": encode_image(np.ones((2, 2), "f4"), "TIFF")}}, 422, "floating-point"),
        ({"files": [("file", SMALL_PNG)] * 2}, 422, "send them to /fit"),
        ({"json": {}}, 422, "has no image"),
        ({"json": {"image": 3}}, 422, "should be text"),
        ({"json": {"image": "é.png"}}, 400, "not valid base64"),
        ({"json": {"data": [[1]]}}, 422, "'data' is for tables"),
        ({"json": {"n_colors": 257}}, 422, "256"),
        ({"json": {"n_colours": 8}}, 422, "Did you mean 'n_colors'"),
        ({"json": {"n_colors": 8, "model_id": "a"}}, 422, "Set either 'model_id', or"),
        ({"json": {"pinned_colors": ["red"]}}, 422, "like '#ff8800'"),
        ({"json": {"n_colors": 2, "pinned_colors": ["123456"] * 3}}, 422, "Pin fewer"),
        ({"files": {"file": SMALL_PNG}, "data": {"model_id": "absent"}}, 404, "absent"),
    ],
)
def test_invalid_request_is_rejected(api, request_, status, expected_message):
    assert expected_message in assert_error(api.post("/quantize-image", **request_), status)
