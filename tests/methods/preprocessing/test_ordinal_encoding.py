"""Ordinal encoding of text responses."""

import io

import numpy as np
import pandas as pd
import pytest

from schemas.errors import InvalidInputError
from schemas.limits import Limits
from tests.support.api import assert_error, assert_status
from tests.support.data import ROOT
from tests.support.tables import assert_matrix_equal, read_file, read_training_set

CASES = ROOT / "tests" / "cases"
AGREEMENT_LEVELS = ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"]
FREQUENCY_LEVELS = ["Never", "Rarely", "Often", "Always"]


def make_survey(responses, n_items=4, prefix="q"):
    """Return a frame of text responses, and their expected scores from 1."""
    scores = np.random.default_rng(len(responses)).integers(0, len(responses), (80, n_items))
    return pd.DataFrame(np.array(responses)[scores]).add_prefix(prefix), scores + 1


@pytest.mark.parametrize("case", ["likert_words.csv", "likert_words_age.csv"])
def test_agreement_responses_are_scored(api, case):
    items = pd.read_csv(CASES / case).filter(like="q")
    scores = items.map(lambda response: AGREEMENT_LEVELS.index(response) + 1)
    model = api.fit_file(CASES / case, "pca")
    assert model["features"] == list(items)
    ratio = np.linalg.eigvalsh(scores.corr())[-1] / 6
    assert model["summary"]["explained_variance_ratio"][0] == pytest.approx(ratio)
    assert api.predict(model, items[:1].to_dict("records")) == api.predict(model, scores[:1])
    assert api.fit_file(CASES / case, "factor_analysis")["params"]["n_components"] == 2


@pytest.mark.parametrize(
    "responses",
    [
        ["Strongly Disagree", "Disagree", "Agree", "Strongly Agree"],
        ["Disagree strongly", "Disagree a little", "Neither", "Agree a little", "Agree strongly"],
        [
            *["Strongly disagree", "Disagree", "Somewhat disagree", "Neither agree nor disagree"],
            *["Somewhat agree", "Agree", "Strongly agree"],
        ],
        ["1 - Strongly disagree", "2 - Disagree", "3 - Neutral", "4 - Agree", "5 - Strongly agree"],
        ["1 = Nie", "2 = Selten", "3 = Oft"],
        ["Poor (1)", "Fair (2)", "Good (3)"],
        ["1 (Not at all)", "2", "3", "4", "5 (Extremely)"],
    ],
)
def test_builtin_scales_need_no_levels(responses):
    frame, scores = make_survey(responses)
    assert_matrix_equal(read_training_set(frame.to_csv(index=False)).matrix, scores)


def test_response_absent_from_one_item_keeps_its_score():
    frame, scores = make_survey(AGREEMENT_LEVELS)
    frame["q0"], scores[:, 0] = ["Disagree", "Strongly agree"] * 40, [2, 5] * 40
    assert_matrix_equal(read_training_set(frame.to_csv(index=False)).matrix, scores)


def test_two_blocks_have_separate_scales():
    (five_point, five_point_scores), (four_point, four_point_scores) = (
        make_survey(AGREEMENT_LEVELS),
        make_survey([*AGREEMENT_LEVELS[:2], *AGREEMENT_LEVELS[3:]], prefix="r"),
    )
    assert_matrix_equal(
        read_training_set(five_point.join(four_point).to_csv(index=False)).matrix,
        np.hstack([five_point_scores, four_point_scores]),
    )


def test_nonresponse_is_missing():
    frame, scores = make_survey([*AGREEMENT_LEVELS, "Don't know"])
    training = read_training_set(frame.to_csv(index=False))
    assert_matrix_equal(training.matrix, np.where(scores == 6, np.nan, scores))
    assert "don't know" in training.warnings[0].message


def test_nonresponse_absent_from_training_is_missing():
    frame, scores = make_survey(AGREEMENT_LEVELS)
    text = frame.to_csv(index=False)
    new_rows = read_file(frame[:1].assign(q0="Don't know").to_csv(index=False))
    assert_matrix_equal(
        read_training_set(text).schema.encode(new_rows, Limits()).matrix,
        [[np.nan, *scores[0, 1:]]],
    )
    with pytest.raises(InvalidInputError, match="not one of the responses"):
        read_training_set(text, preprocess={"missing_values": []}).schema.encode(new_rows, Limits())


def test_unknown_response_error_names_row_and_column():
    frame, _ = make_survey(AGREEMENT_LEVELS)
    frame.loc[7, "q2"] = "Agre"
    with pytest.raises(
        InvalidInputError, match="Row 8, column 'q2': 'Agre' is not one of the responses"
    ):
        read_training_set(frame.to_csv(index=False))


@pytest.mark.parametrize(
    "responses", [["1. Married", "2. Single"], ["3 rooms", "4 rooms"], ["I agree"], ["red", "blue"]]
)
def test_other_text_is_not_ordinal(responses):
    frame, _ = make_survey(responses, n_items=1)
    role = read_training_set(frame.assign(a=0.5).to_csv(index=False)).roles["q0"].role
    assert role == ("category" if len(responses) > 1 else "text")


def test_error_suggests_levels(api):
    frame, scores = make_survey(FREQUENCY_LEVELS)
    files = {"file": ("often.csv", frame.to_csv(index=False))}
    message = assert_error(api.post("/fit?method=pca", files=files))
    assert "'always', 'never', 'often', 'rarely'" in message
    assert "levels=lowest," in message
    fields = {"method": "pca", "levels": "never,rarely,often,always"}
    model = assert_status(api.post("/fit", files=files, data=fields), 201)
    assert model["summary"] == api.fit("pca", scores)["summary"] | {
        name: model["summary"][name] for name in model["summary"] if "feature" in name
    }


def test_per_column_levels_may_be_numerals():
    levels = {"kids": ["0", "1-2", "3+"]}
    training = read_training_set("a,kids\n1.5,3+\n2.5,0\n3.5,1-2\n", preprocess={"levels": levels})
    assert_matrix_equal(training.matrix[:, 1], [3, 1, 2])
    assert_matrix_equal(
        training.schema.encode(read_file("a,kids\n1,0\n"), Limits()).matrix, [[1, 1]]
    )
    with pytest.raises(InvalidInputError, match="'2' is not one of the responses"):
        training.schema.encode(read_file("a,kids\n1,2\n"), Limits())


def test_ordered_categorical_is_scored_in_level_order():
    frame, scores = make_survey(FREQUENCY_LEVELS, n_items=1)
    frame = frame.astype(pd.CategoricalDtype(FREQUENCY_LEVELS, ordered=True)).assign(a=0.5)
    frame.to_parquet(file := io.BytesIO())
    assert_matrix_equal(read_training_set(file.getvalue(), "a.parquet").matrix[:, :1], scores)


def test_categorical_option_overrides_ordinal_encoding():
    training = read_training_set("q\nAgree\nDisagree\n", preprocess={"categorical": ["q"]})
    assert training.schema.output_names == ["q=Agree", "q=Disagree"]


@pytest.mark.parametrize(
    "responses",
    [
        ["Strongly disagree", "2", "3", "4", "Strongly agree"],
        ["Disagree", "2", "3", "Neutral", "5", "6", "Agree"],
        ["Not at all\n1", "2", "3", "4", "Very much\n5"],
    ],
)
def test_scale_with_text_anchors_only_is_scored(responses):
    frame, scores = make_survey(responses)
    assert_matrix_equal(read_training_set(frame.to_csv(index=False)).matrix, scores)


def test_numeric_code_in_ordinal_column_is_missing():
    frame, scores = make_survey(AGREEMENT_LEVELS)
    frame.iloc[0, 0] = "-99"
    expected = scores.astype(float)
    expected[0, 0] = np.nan
    training = read_training_set(frame.to_csv(index=False))
    assert_matrix_equal(training.matrix, expected)
    assert training.preprocess.missing_values == {"q0": [-99]}


@pytest.mark.parametrize(
    ("responses", "nonresponse"),
    [
        (["1. Agree", "2. Neither", "3. Disagree"], "-5. Interview breakoff"),
        (AGREEMENT_LEVELS, ".d:  Do not Know/Cannot Choose"),
    ],
)
def test_survey_archive_nonresponse_labels_are_missing(responses, nonresponse):
    frame, scores = make_survey([*responses, nonresponse])
    expected = np.where(scores > len(responses), np.nan, scores)
    assert_matrix_equal(read_training_set(frame.to_csv(index=False)).matrix, expected)
