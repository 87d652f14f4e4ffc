"""A column of nearly all distinct texts is not one-hot encoded."""

import numpy as np
import pandas as pd
import pytest

from methods.pipeline.fitting import fit_model
from schemas.errors import InvalidInputError
from schemas.limits import Limits
from schemas.requests import FitOptions
from service.datasets.source import FileSource
from tests.support.api import assert_status, get_warning_codes
from tests.support.tables import read_file, read_training_set

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"]).assign(
    color=["red", "blue"] * 20,
    comment=[f"text {chr(97 + i % 26) * (1 + i // 26)}" for i in range(40)],
)
CSV = FRAME.to_csv(index=False)


@pytest.fixture(params=["upload", "source"])
def rows(request, tmp_path):
    (tmp_path / "0.csv").write_text(CSV)
    return read_file(CSV) if request.param == "upload" else FileSource.open(str(tmp_path))


def fit_pca(rows, **options):
    return fit_model(rows, FitOptions(method="pca", **options), Limits())


@pytest.mark.parametrize("pattern", ["*", "a:comment"])
def test_pattern_skips_the_column_with_a_warning(rows, pattern):
    model = fit_pca(rows, features=[pattern])
    assert model.schema.features == ["a", "b", "color"]
    [warning] = [item for item in model.document.warnings if item.code == "distinct_texts"]
    assert "'comment'" in warning.message


def test_named_column_is_rejected_with_remedies_that_work(rows):
    features = ["a", "b", "comment"]
    with pytest.raises(InvalidInputError, match=r"'categorical'.*exclude=comment"):
        fit_pca(rows, features=features)
    assert fit_pca(rows, features=features, exclude=["comment"]).schema.features == ["a", "b"]
    model = fit_pca(rows, features=features, preprocess={"categorical": ["comment"]})
    assert len(model.schema.categories["comment"]) == len(FRAME)


def test_diagnosis_continues_without_the_named_column(api):
    response = api.post(
        "/diagnose", files={"file": ("t.csv", CSV)}, data={"features": "a,b,comment"}
    )
    diagnosis = assert_status(response)
    assert diagnosis["features"] == ["a", "b"]
    assert "mixed_column" in get_warning_codes(diagnosis)


def test_missing_cells_do_not_count_as_a_repeated_text():
    text = FRAME.assign(comment=FRAME.comment.where(FRAME.index < 15)).to_csv(index=False)
    assert "comment" not in read_training_set(text, features=["*"]).schema.features


def test_tiny_table_keeps_its_categories():
    training = read_training_set(FRAME[:6].to_csv(index=False), features=["a", "comment"])
    assert len(training.schema.categories["comment"]) == 6
