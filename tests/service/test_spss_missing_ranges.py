"""The missing values that an SPSS file declares apply to new rows of a stored model."""

import io

import joblib
import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_allclose

from tests.support.api import assert_status

TRAINING = pd.DataFrame(
    {
        "low": [1, 2, 3, 5, -9, 4],
        "high": [2, 1, 5, 4, 3, 98],
        "closed": [3, 5, 1, 2, 4, 1],
        "text": list("ababab"),
    }
)
MISSING_RANGES = {
    "low": [{"lo": -np.inf, "hi": -1}],
    "high": [{"lo": 97, "hi": np.inf}, 9],
    "closed": [{"lo": 7, "hi": 5000}],
    "text": ["x"],
}
FEATURES = ["low", "high", "closed"]
MISSING_CELLS = [
    ("low", -1),
    ("low", -77.5),
    ("high", 97),
    ("high", 99),
    ("high", 9),
    ("closed", 7),
    ("closed", 8.5),
    ("closed", 5000),
]
VALID_CELLS = [("low", -0.5), ("low", 99), ("high", 96.5), ("high", -1), ("closed", 5001)]


@pytest.fixture
def fit_model(api, tmp_path):
    def fit(**options):
        pyreadstat.write_sav(TRAINING, tmp_path / "a.sav", missing_ranges=MISSING_RANGES)
        files = {"file": ("a.sav", (tmp_path / "a.sav").read_bytes())}
        query = {"method": "pca", "features": FEATURES, **options}
        return assert_status(api.post("/fit", params=query, files=files), 201)

    return fit


def build_records(cells):
    return [{"low": 1, "high": 2, "closed": 3, "text": "a", name: value} for name, value in cells]


def transform_records(api, model, records):
    return assert_status(api.post("/transform", json={"model_id": model["id"], "data": records}))[
        "data"
    ]


@pytest.mark.parametrize("options", [{}, {"categorical": FEATURES}], ids=["numeric", "categorical"])
def test_only_values_within_a_declared_range_are_missing(api, fit_model, options):
    model = fit_model(missing="drop", **options)
    scores = transform_records(api, model, build_records(MISSING_CELLS + VALID_CELLS))
    expected = [True] * len(MISSING_CELLS) + [False] * len(VALID_CELLS)
    assert [row is None for row in scores] == expected


def test_a_declared_text_code_is_missing(api, fit_model):
    model = fit_model(features=[*FEATURES, "text"], missing="drop")
    scores = transform_records(api, model, build_records([("text", "x"), ("text", "b")]))
    assert [row is None for row in scores] == [True, False]


def test_an_exported_pipeline_imputes_values_within_a_declared_range(api, fit_model):
    model = fit_model(missing="mean")
    pipeline = joblib.load(io.BytesIO(api.get(f"/models/{model['id']}/export").content))
    nulls = [(name, None) for name, _ in MISSING_CELLS]
    expected = transform_records(api, model, build_records(nulls + VALID_CELLS))
    frame = pd.DataFrame(build_records(MISSING_CELLS + VALID_CELLS))[FEATURES]
    assert_allclose(pipeline.transform(frame), expected, atol=1e-9)
