"""Listed `missing_values` add to the detected codes."""

import numpy as np
import pandas as pd
import pytest

from tests.support.tables import read_training_set


@pytest.fixture
def survey():
    responses = np.random.default_rng(0).integers(1, 6, size=(80, 3))
    rows = pd.DataFrame(responses, columns=["q1", "q2", "q3"], dtype=object)
    rows.iloc[:6] = 99
    return rows


def count_missing(rows, missing_values):
    selected = read_training_set(
        rows.to_csv(index=False), preprocess={"missing_values": missing_values}
    )
    return np.isnan(selected.matrix).sum(axis=0).tolist()


@pytest.mark.parametrize("listed_value", ["skipped", 55, 12345])
@pytest.mark.parametrize("by_column", [False, True])
def test_listed_value_does_not_disable_detection(survey, listed_value, by_column):
    survey.loc[10, "q1"] = listed_value
    listed = {"q1": [listed_value]} if by_column else [listed_value]
    assert count_missing(survey, listed) == [7, 6, 6]


@pytest.mark.parametrize(
    ("listed", "expected"),
    [([], [0, 0, 0]), ({"q2": []}, [6, 0, 6]), ({"*": [], "q3": [99]}, [0, 0, 6])],
)
def test_empty_list_disables_detection(survey, listed, expected):
    assert count_missing(survey, listed) == expected


def test_resolved_option_lists_all_codes_and_warning_lists_detected_codes(survey):
    selected = read_training_set(survey.to_csv(index=False), preprocess={"missing_values": [99]})
    assert (selected.preprocess.missing_values, selected.warnings) == ([99], [])
    survey.loc[10, "q1"] = "skipped"
    selected = read_training_set(
        survey.to_csv(index=False), preprocess={"missing_values": ["skipped"]}
    )
    assert selected.preprocess.missing_values == {name: ["skipped", 99] for name in survey}
    assert [warning.code for warning in selected.warnings] == ["missing_values_found"]
