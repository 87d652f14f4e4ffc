"""Text among numbers: a text column, a missing value, or an error that lists every cell."""

import io
import re

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from schemas.errors import InvalidInputError
from tests.service.test_export import download_export
from tests.support.api import assert_error, assert_status, get_warning_codes
from tests.support.data import ROOT
from tests.support.tables import read_file, read_json, read_training_set, select_features

CASES = ROOT / "tests" / "cases"
NUMBERS = pd.DataFrame(
    np.random.default_rng(0).normal(50, 9, (300, 3)).round(1), columns=["a", "b", "c"]
)
PLACEHOLDERS = [
    *["-", "--", "\u2013", "—", "n.d.", "N.A.", "None", "UNKNOWN", "not recorded", "Don't know"],
    *["#DIV/0!", "#NAME?", "#WERT!", "#NV", "#¡VALOR!", "#ЗНАЧ!", "#N/D", "####", "Err:502"],
]


def replace_cells(frame=NUMBERS, start=10, **texts_by_column):
    """Return `frame` with each column's texts in consecutive rows from index `start`."""
    frame = frame.astype(object)
    for name, texts in texts_by_column.items():
        frame.loc[start : start + len(texts) - 1, name] = texts
    return frame


def post_csv(api, path, text, **fields):
    return api.post(path, files={"file": ("table.csv", text.encode())}, data=fields)


def test_ticket_column_is_text(api):
    model = api.fit_file(CASES / "ticket_column.csv", "pca")
    assert model["features"] == ["length", "width", "mass"]
    assert model["column_roles"]["ticket"]["role"] == "text"
    assert get_warning_codes(model) == ["numbers_among_text"]


def test_placeholders_are_missing_in_fit_new_rows_and_export(api):
    path = CASES / "gap_words.csv"
    assert read_training_set(path.read_bytes()).drop_unusable_rows("drop").n_usable_rows == 35
    model = api.fit_file(path, "pca", missing="mean")
    assert get_warning_codes(model) == ["missing_values_found"]
    expected = pd.read_csv(path).apply(pd.to_numeric, errors="coerce")
    expected = api.transform(model, expected.fillna(expected.mean()))
    new_rows = pd.read_csv(path, keep_default_na=False).replace("—", "#REF!")
    pipeline = joblib.load(io.BytesIO(download_export(api, model)))
    assert_allclose(pipeline.transform(new_rows), expected, atol=1e-9)
    records = new_rows.map(lambda cell: float(cell) if cell[0].isdigit() else cell)
    assert_allclose(api.transform(model, records.to_dict("records")), expected, atol=1e-9)


@pytest.mark.parametrize("file_format", ["csv", "percent", "xlsx", "json"])
def test_placeholders_are_missing_in_each_format(file_format):
    numbers = NUMBERS.assign(b=NUMBERS.b.map("{}%".format)) if file_format == "percent" else NUMBERS
    frame, buffer = replace_cells(numbers, b=PLACEHOLDERS * 3), io.BytesIO()
    if file_format == "xlsx":
        frame.to_excel(buffer, index=False)
        table = read_file(buffer.getvalue(), "table.xlsx")
    elif file_format == "json":
        table = read_json(frame.to_dict("records"))
    else:
        table = read_file(frame.to_csv(index=False))
    expected = replace_cells(b=[np.nan] * 3 * len(PLACEHOLDERS)).to_numpy(float)
    assert_allclose(select_features(table).matrix, expected)


@pytest.mark.parametrize("values", [["None", "Unknown", "-", "Severe"], ["1", "2", "3", "None"]])
def test_placeholders_are_categories_of_a_text_column(values):
    text = NUMBERS.assign(kind=values * 75).to_csv(index=False)
    assert read_training_set(text, features=["kind"]).schema.categories == {"kind": sorted(values)}


def test_symbols_are_missing_among_ordinal_responses():
    text = "q\n" + "Agree\nDisagree\nStrongly agree\nStrongly disagree\n#REF!\n—\n"
    assert_allclose(read_training_set(text).matrix[:, 0], [3, 2, 4, 1, np.nan, np.nan])


@pytest.mark.parametrize("features", ["a,b,c", "a,b,c,kind"])
def test_one_error_lists_all_words_and_each_remedy_works(api, features):
    frame = replace_cells(NUMBERS.assign(kind=["x", "y"] * 150), b=["—", "lost, sorry", "<5"])
    text = replace_cells(frame, start=5, c=["oops"]).to_csv(index=False)
    message = assert_error(post_csv(api, "/fit?method=pca", text, features=features))
    assert message.startswith(
        "Row 6, column 'c': 'oops' is not a number, nor are 'lost, sorry' (row 12, column 'b'), "
        "'<5' (row 13, column 'b')."
    )
    remedies = re.search(r"list (.*) in 'missing_values'.* exclude=(.*)\.$", message)
    for remedy in [{"missing_values": remedies[1]}, {"exclude": remedies[2]}]:
        assert_status(post_csv(api, "/fit?method=pca", text, features=features, **remedy), 201)


def test_exclude_remedy_selects_one_of_two_columns_with_the_same_name(api):
    text = replace_cells(a=["oops"]).to_csv(index=False, header=["a", "a", "c"])
    exclude = re.search(r"exclude=(.*)\.$", assert_error(post_csv(api, "/fit?method=pca", text)))[1]
    model = assert_status(post_csv(api, "/fit?method=pca", text, exclude=exclude), 201)
    assert model["features"] == ["a.1", "c"]


def test_plain_number_among_percentages_is_reported(api):
    text = (CASES / "percent_one_bare.csv").read_text()
    message = assert_error(post_csv(api, "/fit?method=pca", text))
    assert message.startswith("Row 31, column 'share': 55 has no '%' sign")
    for corrected in [text.replace(",55\n", ",55%\n"), text.replace("%", "")]:
        assert read_training_set(corrected).matrix[30, 3] == 55
    assert "exclude=share" in message
    assert_status(post_csv(api, "/fit?method=pca", text, exclude="share"), 201)


@pytest.mark.parametrize("template", ["{}%", "{} p"])
def test_word_among_suffixed_numbers_is_reported(template):
    frame = replace_cells(NUMBERS.assign(b=NUMBERS.b.map(template.format)), b=["oops"])
    with pytest.raises(InvalidInputError, match=r"^Row 11, column 'b': 'oops' is not a number\. "):
        read_training_set(frame.to_csv(index=False))


@pytest.mark.parametrize(
    ("start", "texts"), [(250, ["low"] * 50), (0, ["low"] * 280), (0, ["-"] * 280)]
)
def test_measurement_with_much_text_is_excluded_with_a_working_remedy(start, texts):
    text = replace_cells(start=start, b=texts).to_csv(index=False)
    training = read_training_set(text)
    assert training.schema.features == ["a", "c"]
    assert [warning.code for warning in training.warnings] == ["numbers_among_text"]
    training = read_training_set(text, preprocess={"missing_values": texts[:1]})
    assert training.schema.numeric_features == ["a", "b", "c"]


@pytest.mark.parametrize("texts", [["low"] * 50, [f"{n}.5 mm" for n in range(300)]])
def test_requested_measurement_is_not_one_hot_encoded(texts):
    with pytest.raises(InvalidInputError, match=re.escape(repr(texts[0]))):
        read_training_set(replace_cells(start=0, b=texts).to_csv(index=False), features=["a", "b"])
