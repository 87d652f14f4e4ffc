"""Matching and encoding the columns of a table with a `FeatureSchema`."""

import json
from itertools import permutations

import numpy as np
import pytest

from methods.preprocessing.encoders import VectorEncoder
from methods.preprocessing.feature_schema import FeatureSchema
from methods.preprocessing.table import Table
from schemas.errors import InvalidInputError, LimitExceededError
from schemas.limits import Limits
from tests.support.data import get_shared_path
from tests.support.tables import (
    assert_matrix_equal,
    read_file,
    read_json,
    read_training_set,
    select_features,
)

nan = np.nan
TEXT = "Größe,b,kind\n1,2,fox\n3,9,owl\n5,6,fox\n"


def encode_table(fitted, table):
    return fitted.schema.encode(table, Limits())


@pytest.mark.parametrize(
    "name", ["", "id", "ID", "Unnamed: 0", "customer_id", "PassengerId", "caseid", "index", "Nr."]
)
def test_identifier_labels_rows(name):
    result = read_training_set(f"{name},a\n7,1\n8,2\n")
    assert (result.schema.features, result.row_labels, result.ignored_columns) == (
        ["a"],
        [7, 8],
        [],
    )


@pytest.mark.parametrize(
    "text", ["humid,a\n7,1\n8,2\n", "ID,a\n7.5,1\n8,2\n", "index,a\n7,1\n7,2\n"]
)
def test_measurement_is_not_identifier(text):
    assert read_training_set(text).matrix.shape == (2, 2)


def test_row_numbers_are_excluded_when_index_is_another_column():
    result = read_training_set(",Unnamed: 0,who,a\n0,0,p,1\n1,1,q,2\n", index="who")
    assert (result.schema.features, result.row_labels) == (["a"], ["p", "q"])


def test_features_option_overrides_identifier_and_date_roles():
    text = "id,shop_id,date,a\n1,4,45000,1\n2,4,45001,2\n"
    assert read_training_set(text).ignored_columns == ["shop_id", "date"]
    result = read_training_set(text, features=["id", "date"])
    assert_matrix_equal(encode_table(result, read_file(text)).matrix, [[1, 45000], [2, 45001]])


def test_all_options_match_names_case_insensitively():
    result = read_training_set(
        "Who,Größe,b,W\np,1,8,1\nq,9,9,2\n",
        features=[" gro\u0308ße", "B"],
        weights="w",
        index="who",
        preprocess={"missing_values": {"GRÖSSE": [9]}},
    )
    assert_matrix_equal(result.matrix, [[1, 8], [nan, 9]])
    assert (result.row_labels, result.weights.tolist()) == (["p", "q"], [1, 2])


def test_new_rows_are_matched_by_name():
    table = read_json([{"extra": "x", " B": 2, "GRO\u0308SSE": 1}])
    assert_matrix_equal(encode_table(read_training_set(TEXT), table).matrix, [[1, 2]])


def test_numeric_header_in_new_rows_is_rejected():
    text = "7.50,3\n1,9\n8,2\n"
    fitted = read_training_set(text, header=True)
    with pytest.raises(InvalidInputError, match="'header'"):
        encode_table(fitted, read_file(text))
    assert_matrix_equal(
        encode_table(fitted, read_file(text, header=False)).matrix, [[7.5, 3], [1, 9], [8, 2]]
    )


def test_names_differing_only_in_case_are_distinct():
    fitted = read_training_set("t,T\n1,2\n")
    assert_matrix_equal(encode_table(fitted, read_file("T,t\n2,1\n")).matrix, [[1, 2]])
    with pytest.raises(InvalidInputError, match="lacks 'T'"):
        encode_table(fitted, read_file("t,x\n1,2\n"))
    with pytest.raises(InvalidInputError, match="any of the columns 'AB', 'Ab'"):
        encode_table(read_training_set("ab\n1\n"), read_file("AB,Ab\n1,2\n"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": ["kinds"]}, "Did you mean 'kind'"),
        ({"features": ["b", "B"]}, "twice"),
        ({"preprocess": {"missing_values": {"c": [1]}}}, "'missing_values' names 'c'"),
        ({"weights": "kind"}, "Row 1, column 'kind': 'fox' is not a number"),
    ],
)
def test_invalid_column_reference_is_rejected(options, message):
    with pytest.raises(InvalidInputError, match=message):
        read_training_set(TEXT, **options)


def test_unnamed_table_is_matched_by_training_position():
    rows = [[1, "fox", 2], [3, "owl", 4]]
    fitted = select_features(read_json(rows), features=["x2", "x0"])
    assert_matrix_equal(encode_table(fitted, read_json(rows)).matrix, [[2, 1], [4, 3]])
    with pytest.raises(InvalidInputError, match="4 values, but the model takes 2"):
        encode_table(fitted, read_json([[1, 2, 3, 4]]))


def test_identifier_is_not_matched_to_feature_by_position():
    fitted = select_features(read_json([[1, 2], [3, 4]]))
    assert encode_table(fitted, read_file("id,a,b\n7,1,2\n")).index == [7]
    with pytest.raises(InvalidInputError, match="1 values, but the model takes 2"):
        encode_table(fitted, read_file("id,a\n7,1\n"))


def test_one_hot_encoding_handles_unseen_and_missing():
    fitted = read_training_set(TEXT, features=["kind", "b"])
    assert fitted.schema.output_names == ["kind=fox", "kind=owl", "b"]
    result = encode_table(fitted, read_file("b,kind\n1, Owl\n2,elk\n3,?\n"))
    assert_matrix_equal(result.matrix, [[0, 1, 1], [0, 0, 2], [nan, nan, 3]])
    assert [notice.code for notice in result.warnings] == ["unseen_category"]
    assert "'elk'" in result.warnings[0].message


def test_category_limit_is_enforced():
    with pytest.raises(LimitExceededError, match="1,001 categories of 'a'"):
        read_training_set("a\n" + "".join(f"k{n}\n" for n in range(1001)) * 2, features=["a"])


def test_text_codes_are_missing_even_in_most_rows():
    text = "a,b\nrefused,1\nRefused,9\n2,3\n"
    table = read_file(text)
    result = select_features(table, preprocess={"missing_values": ["refused", "9"]})
    assert_matrix_equal(result.matrix, [[nan, 1], [nan, nan], [2, 3]])
    assert table.numbers[1, 1] == 9


def test_dropping_most_rows_raises_with_column_name():
    with pytest.raises(InvalidInputError, match=r"3 of 5: 'b' lacks 3.*missing=mean"):
        read_training_set("a,b\n1,\n2,\n3,\n4,1\n5,2\n").drop_unusable_rows("drop")


def test_adult_workclass_is_one_hot_encoded():
    result = read_training_set(
        get_shared_path("data/adult.csv").read_bytes(), features=["age", "workclass"]
    )
    assert result.matrix.shape == (48_842, 1 + 8)
    assert np.isnan(result.matrix[:, 1]).sum() == 2_799


def test_state_round_trip_preserves_every_encoder():
    records = [
        {"a": 1.5, "coded": 9, "kind": "x", "q": "Agree", "vector": [1, 2]},
        {"a": 2.5, "coded": 1, "kind": "y", "q": "Disagree", "vector": [3, 4]},
    ]
    table = read_json(records)
    fitted = select_features(table, features=["*"], preprocess={"missing_values": {"coded": [9]}})
    restored = FeatureSchema.from_state(json.loads(json.dumps(fitted.schema.to_state())))
    assert restored == fitted.schema
    assert restored.output_names == [
        "a",
        "coded",
        "kind=x",
        "kind=y",
        "q",
        "vector[0]",
        "vector[1]",
    ]
    assert_matrix_equal(
        restored.encode(table, Limits()).matrix,
        [[1.5, nan, 1, 0, 2, 1, 2], [2.5, 1, 0, 1, 1, 3, 4]],
    )


@pytest.mark.parametrize("is_vector", [False, True])
def test_float32_input_is_not_copied(is_vector):
    X = np.ones((4, 3), np.float32)
    schema = FeatureSchema.from_numeric_features(["a", "b", "c"])
    if is_vector:
        schema = FeatureSchema({"vector": VectorEncoder(3)})
    assert schema.encode(Table(X), Limits(), keep_float32=True).matrix is X


@pytest.mark.parametrize(("n_measurements", "expected"), [(2, ["q0", "q1", "q2"]), (3, [])])
def test_questionnaire_needs_a_majority_of_items(n_measurements, expected):
    rng = np.random.default_rng(0)
    X = np.hstack([rng.integers(1, 6, (100, 3)), rng.normal(size=(100, n_measurements))])
    names = ["q0", "q1", "q2", *(f"m{index}" for index in range(n_measurements))]
    assert FeatureSchema.from_numeric_features(names).find_questionnaire_items(X) == expected


def test_columns_are_matched_in_more_orders_than_are_cached():
    schema = FeatureSchema.from_numeric_features(["a", "b"])
    for names in 2 * list(map(list, permutations(["a", "b", "other"]))):
        values = [{"a": 1.0, "b": 2.0, "other": 3.0}[name] for name in names]
        assert schema.encode(Table(np.array([values]), names), Limits()).matrix.tolist() == [[1, 2]]
