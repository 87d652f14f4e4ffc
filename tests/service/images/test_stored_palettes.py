import base64

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from tests.support.api import assert_error, assert_status
from tests.support.images import (
    COFFEE,
    decode_image,
    encode_image,
    make_noise_image,
    quantize_image,
    try_quantize,
)

PIXELS = make_noise_image(20, 20)
SMALL_PNG = encode_image(PIXELS)
TWO_COLOR_ROWS = np.array([[200, 30, 10]] * 3 + [[10, 60, 220]] * 2)


def try_fit(api, *files, method="kmeans", **fields):
    parts = [("file", file) for file in files]
    return api.post("/fit", files=parts, data={"method": method, **fields})


def fetch_palette(api, model):
    return assert_status(try_quantize(api, SMALL_PNG, model_id=model["id"], return_image=False))[
        "palette"
    ]


def test_a_model_of_an_image_is_k_means_on_its_pixels(api):
    pixels = decode_image(COFFEE.read_bytes(), "RGB")[::4, ::4]
    model = assert_status(try_fit(api, encode_image(pixels), n_clusters=6), 201)
    rows, summary = pixels.reshape(-1, 3), model["summary"]
    squared_distances = cdist(rows, summary["centers"], "sqeuclidean")
    assert model["features"] == ["red", "green", "blue"]
    assert (model["preprocess"]["scale"], model["n_samples"]) == ("none", len(rows))
    assert summary["sizes"] == np.bincount(squared_distances.argmin(axis=1)).tolist()
    assert summary["inertia"] == pytest.approx(squared_distances.min(axis=1).sum())
    assert api.predict(model, rows[:50])["labels"] == squared_distances[:50].argmin(axis=1).tolist()

    colors = np.rint(summary["centers"])
    nearest = colors[cdist(PIXELS.reshape(-1, 3), colors, "sqeuclidean").argmin(axis=1)]
    quantized = decode_image(quantize_image(api, SMALL_PNG, model_id=model["id"]), "RGB")
    assert (quantized.reshape(-1, 3) == nearest).all()


def test_multi_image_fit_excludes_transparent_pixels(api):
    red = np.full((3, 3, 3), [255, 0, 0], np.uint8)
    blue = np.array([[[0, 0, 255, 255], [0, 255, 0, 0]]], np.uint8)
    model = assert_status(
        try_fit(api, encode_image(red, "BMP"), encode_image(blue), n_colors=2), 201
    )
    assert fetch_palette(api, model) == ["#ff0000", "#0000ff"]
    assert (model["summary"]["sizes"], model["n_dropped"]) == ([9, 1], 1)


@pytest.mark.parametrize(
    ("members", "size"), [({}, 16), ({"n_colors": 3}, 3), ({"params": {"n_colors": 4}}, 4)]
)
def test_fit_accepts_base64_image(api, members, size):
    body = {"method": "kmeans", "image": base64.b64encode(SMALL_PNG).decode(), **members}
    model = assert_status(api.post("/fit", json=body), 201)
    assert model["params"]["n_clusters"] == len(fetch_palette(api, model)) == size


@pytest.mark.parametrize(
    ("table", "scale"),
    [
        (TWO_COLOR_ROWS, "standard"),
        (TWO_COLOR_ROWS, "minmax"),
        (TWO_COLOR_ROWS / 255, "none"),
        (pd.DataFrame(TWO_COLOR_ROWS[:, ::-1], columns=["B", "G", "R"]), "robust"),
    ],
)
def test_a_model_of_three_colour_columns_is_a_palette(api, table, scale):
    model = api.fit("kmeans", table, {"n_clusters": 2}, preprocess={"scale": scale})
    assert fetch_palette(api, model) == ["#c81e0a", "#0a3cdc"]


def test_full_palette_preserves_transparent_pixels(api):
    greys = np.repeat(np.arange(256), 3).reshape(-1, 3)
    model = api.fit("kmeans", greys, {"n_clusters": 256})
    pixels = np.array([[[7, 7, 7, 255], [0, 0, 0, 0]]], np.uint8)
    assert (
        decode_image(quantize_image(api, encode_image(pixels), model_id=model["id"])) == pixels
    ).all()


@pytest.mark.parametrize(
    ("method", "table", "params", "expected_message"),
    [
        ("pca", TWO_COLOR_ROWS, {"n_components": 1}, "has no palette"),
        ("kmeans", TWO_COLOR_ROWS[:, :2], {"n_clusters": 2}, "has 2 columns"),
        (
            "kmeans",
            TWO_COLOR_ROWS * [1, 9, 1],
            {"n_clusters": 2},
            "column 'x1' are outside the range 0 to 255",
        ),
    ],
)
def test_non_palette_model_is_rejected(api, method, table, params, expected_message):
    model = api.fit(method, table, params)
    assert expected_message in assert_error(try_quantize(api, SMALL_PNG, model_id=model["id"]))


@pytest.mark.parametrize(
    ("file", "fields", "expected_message"),
    [
        (SMALL_PNG, {"method": "pca"}, "Use method=kmeans"),
        (SMALL_PNG, {"return_output": True}, "Leave 'return_output' out"),
        (SMALL_PNG, {"n_colors": 3, "n_clusters": 4}, "Give one of them"),
        (SMALL_PNG, {"n_clusters": 300}, "at most 256"),
        (encode_image(PIXELS[:1, :3]), {"n_colors": 4}, "only 3 visible colours"),
        (encode_image(PIXELS * 0), {}, "fewer than 2 visible colours"),
        (("a.csv", b"a,b\n1,2\n3,4"), {"n_colors": 2}, "'n_colors' is for images"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_image_fit_is_rejected(api, file, fields, expected_message):
    assert expected_message in assert_error(try_fit(api, file, **fields))


def test_predict_error_for_image_names_quantize_image(api):
    options = {"model_id": assert_status(try_fit(api, SMALL_PNG), 201)["id"]}
    as_json = options | {"image": base64.b64encode(SMALL_PNG).decode()}
    assert "/quantize-image" in assert_error(
        api.post("/predict", files={"file": SMALL_PNG}, data=options)
    )
    assert "/quantize-image" in assert_error(api.post("/predict", json=as_json))
