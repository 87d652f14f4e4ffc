"""Messages keep the part in which long names differ, and their remedies can be followed."""

import re

import numpy as np
import pandas as pd
import pytest

from schemas.errors import InvalidInputError, quote_names
from tests.support.api import assert_error, assert_status
from tests.support.data import ROOT
from tests.support.tables import read_training_set

SUBJECTS = ["the police", "the courts", "the press"]
NAMES = [
    f"On the whole, how much do you personally trust {subject} to act in the interest of all of us?"
    for subject in SUBJECTS
]
FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=NAMES)


def post_file(api, route, text, **fields):
    return api.post(route, files={"file": ("table.csv", text)}, data=fields)


def test_quoted_names_are_distinct_and_select_their_columns():
    quoted_names = re.findall(r"'([^']+)'", quote_names(NAMES))
    for quoted, name, subject in zip(quoted_names, NAMES, SUBJECTS, strict=True):
        assert len(quoted) <= 60
        assert subject.removeprefix("the ") in quoted
        training = read_training_set(FRAME.to_csv(index=False), features=[quoted])
        assert training.schema.features == [name]


def test_elided_name_that_matches_several_columns_is_rejected():
    with pytest.raises(InvalidInputError, match="which is not a column"):
        read_training_set(FRAME.to_csv(index=False), exclude=["On the whole…us?"])


def test_singular_matrix_error_names_the_column_to_exclude(api):
    text = (ROOT / "tests" / "cases" / "long_names.csv").read_text()
    detail = assert_error(post_file(api, "/fit", text, method="factor_analysis"))
    redundant, *others = re.findall(r"…(\w+)'", detail)
    assert {redundant, *others} == {"pie", "cake", "fruit", "ice"}
    exclude = re.search(r"exclude=(.*)\.$", detail)[1]
    response = post_file(api, "/fit", text, method="factor_analysis", exclude=exclude)
    features = assert_status(response, 201)["features"]
    assert [name.split()[-1] for name in features] == others


@pytest.mark.parametrize(("cell", "missing"), [("oops", "auto"), (None, "error")])
def test_cell_error_names_its_column_in_full(api, cell, missing):
    frame = FRAME.astype(object)
    frame.iloc[3, 1] = cell
    response = post_file(api, "/fit", frame.to_csv(index=False), method="pca", missing=missing)
    assert f"column {NAMES[1]!r}" in assert_error(response)


def test_drift_verdict_names_the_column_that_changed(api):
    model = api.fit("pca", FRAME)
    shifted = FRAME + np.array([0, 3, 0])
    verdict = assert_status(api.try_apply("/drift", model, shifted))["verdict"]
    assert "courts" in verdict
