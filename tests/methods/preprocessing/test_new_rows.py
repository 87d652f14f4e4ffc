"""New rows are parsed and encoded in the same way as the training rows."""

import json

import pytest

from tests.support.api import assert_error, assert_status, get_warning_codes
from tests.support.data import ROOT, load_penguins

CASES = ROOT / "tests" / "cases"
PENGUINS, _ = load_penguins()


@pytest.fixture(scope="module")
def model(api):
    return api.fit("kmeans", PENGUINS, {"n_clusters": 3})


def score_csv(api, model, text, path="/transform"):
    return assert_status(
        api.post(path, files={"file": ("new.csv", text)}, data={"model_id": model["id"]})
    )


def test_category_encoding_is_independent_of_batch(api):
    model = api.fit_file(CASES / "codes.csv", "kmeans", n_clusters=5, features="age,code")
    expected = api.transform(model, [{"age": 53, "code": "250.10"}])[0].tolist()
    for other_rows in ("", "53,V10\n", "53,250.1\n"):
        response = score_csv(api, model, "age,code\n53,250.10\n" + other_rows)
        assert (response["data"][0], response["warnings"]) == (pytest.approx(expected), [])
    assert response["data"][1] != pytest.approx(expected)


def test_na_category_from_json_is_kept_in_csv(api):
    rows = json.loads((CASES / "region_na.json").read_text())
    model = api.fit("pca", rows, features=["amount", "items", "region"])
    assert (model["n_samples"], rows[0]["region"]) == (30, "NA")
    expected = api.transform(model, rows[:1]).tolist()
    assert score_csv(api, model, "amount,items,region\n106.9,3,NA\n")["data"] == expected
    assert api.predict(model, [rows[0] | {"amount": "NA"}])["outlier_score"] == [None]


def test_missing_token_from_csv_is_missing_in_json(api, tmp_path):
    (file := tmp_path / "a.csv").write_text("a,kind\n1,x\n2,y\n4,?\n5,x\n")
    model = api.fit_file(file, "pca", features="a,kind", missing="drop")
    assert api.predict(model, [{"a": 1, "kind": "?"}])["outlier_score"] == [None]


def test_unused_nested_member_is_ignored(api, model):
    row = PENGUINS.iloc[0].to_dict()
    nested = row | {"tags": ["a", "b"], "place": {"lat": 1}}
    assert api.predict(model, [nested]) == api.predict(model, [row])


@pytest.mark.parametrize("path", ["/predict", "/transform", "/inverse-transform"])
def test_empty_batch_returns_empty_result(api, model, path):
    response = assert_status(api.try_apply(path, model, []))
    assert response["labels" if path == "/predict" else "data"] == response["warnings"] == []


def test_header_only_csv_is_empty_batch(api, model):
    assert score_csv(api, model, ",".join(PENGUINS) + "\n", "/predict")["labels"] == []


def test_missing_values_option_applies_to_new_rows(api, model):
    rows = [[40, 18, "lost", 4000], [40, 18, 190, -1], [40, 18, 190, 4000]]
    message = assert_error(api.try_apply("/predict", model, rows))
    assert "'missing_values'" in message
    assert "'features'" not in message
    assert "exclude" not in message
    labels = api.predict(model, rows, missing_values=["lost", -1])["labels"]
    assert [label is None for label in labels] == [True, True, False]
    by_column = {"flipper_length_mm": ["lost"]}
    records = [dict(zip(PENGUINS, row, strict=True)) for row in rows]
    assert api.predict(model, records, missing_values=by_column)["labels"].count(None) == 1


def test_batch_in_other_units_warns(api, model):
    in_centimetres = PENGUINS.assign(flipper_length_mm=PENGUINS.flipper_length_mm / 10)
    assert get_warning_codes(api.predict(model, in_centimetres)) == ["mostly_outliers"]
    assert get_warning_codes(api.predict(model, in_centimetres[:3])) == []
    assert get_warning_codes(api.predict(model, PENGUINS)) == []
