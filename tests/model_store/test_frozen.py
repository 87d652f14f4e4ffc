"""Models stored by earlier releases load with the same document and the same predictions."""

import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

from methods.registry import METHODS
from model_store.format import FORMAT
from tests.support.api import assert_status
from tests.support.data import ROOT

FROZEN_DIRECTORY = ROOT / "tests" / "frozen"
MODEL_FILES = sorted(FROZEN_DIRECTORY.glob("format_*/*.joblib"))


def test_every_method_is_frozen_in_the_current_format():
    assert set(METHODS) <= {
        file.stem for file in MODEL_FILES if file.parent.name == f"format_{FORMAT}"
    }


@pytest.mark.parametrize("file", MODEL_FILES, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_a_frozen_model_reproduces_its_recorded_predictions(server, file):
    frozen = json.loads(file.with_suffix(".json").read_text())
    model_id = frozen["document"]["id"]
    (server.store / "models").mkdir(exist_ok=True)
    shutil.copy(file, server.store / "models" / f"{model_id}.joblib")

    document = assert_status(server.api.get(f"/models/{model_id}"))
    summary = frozen["document"]["summary"]
    if "sizes" in summary:
        summary.setdefault("cluster_ids", list(range(len(summary["sizes"]))))
    assert {name: document[name] for name in frozen["document"]} == frozen["document"]
    prediction = server.api.predict(document, frozen["rows"])
    for name in frozen["prediction"].keys() - {"model_id", "columns", "index", "warnings"}:
        actual, expected = (
            np.hstack([np.array(entry, float) for entry in result[name]])
            for result in (prediction, frozen["prediction"])
        )
        assert_allclose(actual, expected, rtol=1e-5, atol=1e-7)
    assert server.api.get(f"/models/{model_id}/report").status_code == 200
