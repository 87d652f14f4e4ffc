"""A column is excluded, or a value is treated as missing, only if the content supports it."""

import numpy as np
import pandas as pd
import pytest

from methods.preprocessing.role_rules import is_class_name
from tests.support.api import assert_error, assert_status
from tests.support.data import ROOT
from tests.support.tables import read_training_set

CASES = ROOT / "tests" / "cases"
N_ROWS = 120
rng = np.random.default_rng(0)
MEASUREMENTS = pd.DataFrame(rng.normal(size=(N_ROWS, 6))).add_prefix("m")


def read_with_columns(columns, is_first=False):
    frames = [pd.DataFrame(columns), MEASUREMENTS]
    frame = pd.concat(frames if is_first else frames[::-1], axis=1)
    return read_training_set(frame.to_csv(index=False))


def repeat_values(values, counts):
    return rng.permutation(np.repeat(values, counts))


@pytest.mark.parametrize(
    ("case", "excluded", "missing_codes", "row_count"),
    [
        ("count_named_like_class", [], {}, 40),
        ("amount_named_number", [], {}, 40),
        ("amount_named_date_or_year", [], {}, 40),
        ("sorted_first_measure", [], {}, 25),
        ("real_seven_and_99", [], {}, 200),
        ("area_code_first", ["cod_municipio", "iso_num", "region_code"], {}, 40),
        ("code_99_near", [], {"height_in": [99], "weight_lb": [999], "days": [999]}, 279),
    ],
)
def test_case_is_fitted_on_its_measurements(api, case, excluded, missing_codes, row_count):
    file = CASES / f"{case}.csv"
    model = api.fit_file(file, "pca")
    frame = pd.read_csv(file, na_values=missing_codes).drop(columns=excluded).dropna()
    assert (model["features"], model["n_samples"]) == (list(frame), row_count)
    expected_ratio = np.linalg.eigvalsh(frame.corr())[-1] / frame.shape[1]
    assert model["summary"]["explained_variance_ratio"][0] == pytest.approx(expected_ratio)


def test_row_number_beside_text_items_is_not_fitted(api):
    file = CASES / "row_number_alone.csv"
    files = {"file": (file.name, file.read_bytes())}
    assert "levels=" in assert_error(api.post("/fit?method=pca", files=files))
    model = api.fit_file(file, "pca", levels="TS,KS,N,S,SS")
    assert model["features"] == ["Q1", "Q2", "Q3", "Q4", "Q5"]


@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("On-Target", rng.integers(0, 6, N_ROWS)),
        ("Number of species", rng.integers(1, 5, N_ROWS)),
        ("species", rng.poisson(14, N_ROWS)),
        ("cattle number", rng.integers(20_000, 90_000, N_ROWS)),
        ("amount_paid", rng.integers(200_000, 900_000, N_ROWS)),
        ("sales to date", rng.integers(20_000, 90_000, N_ROWS)),
        ("hours per year", rng.integers(1900, 2040, N_ROWS)),
        ("stores per zip", rng.integers(0, 30, N_ROWS)),
        ("lines of code", rng.integers(10, 9000, N_ROWS)),
        ("YearsCode", repeat_values(range(15), range(15, 0, -1))),
        ("COD", rng.integers(200, 900, N_ROWS)),
        ("ISO", rng.choice([100, 200, 400, 800], N_ROWS)),
        ("participant", rng.integers(0, 2, N_ROWS)),
        ("age", np.arange(N_ROWS)),
        ("rating", np.sort(rng.integers(1, 11, N_ROWS))),
    ],
)
def test_measurement_is_kept(name, values, is_first):
    assert read_with_columns({name: values}, is_first).roles == {}


@pytest.mark.parametrize(
    ("name", "values", "is_first"),
    [
        ("ccode", rng.choice([2, 20, 200, 365, 710], N_ROWS), False),
        ("cod_ibge", rng.integers(1_100_000, 5_300_000, N_ROWS), False),
        ("account number", rng.integers(20_000, 90_000, N_ROWS), False),
        ("policy_number", rng.integers(100_000, 999_999, N_ROWS), True),
        ("schoolid", np.repeat(rng.choice(900, 12, replace=False), 10), False),
        ("firm", np.repeat(np.arange(1, 21), 6), True),
        ("year of birth", rng.integers(1600, 1900, N_ROWS), False),
        ("check_in_date", rng.integers(45_000, 45_400, N_ROWS), False),
        ("ship to zip", rng.integers(1000, 99_999, N_ROWS), False),
        ("target", repeat_values(range(12), 10), False),
    ],
)
def test_non_feature_is_excluded(name, values, is_first):
    assert list(read_with_columns({name: values}, is_first).roles) == [name]


def test_several_rankings_among_measurements_are_kept():
    rankings = {name: rng.permutation(N_ROWS) + 1 for name in "abcd"}
    assert read_with_columns(rankings).roles == {}


def test_quantity_is_not_class_name():
    names = ["species", "ground_truth", "TrueClass", "n_species", "On-Target", "cost per class"]
    assert list(filter(is_class_name, names)) == names[:3]


@pytest.mark.parametrize(
    ("values", "counts", "expected_codes"),
    [
        ([1, 2, 3, 4, 7], [20, 20, 20, 25, 35], None),
        ([1, 2, 3, 4, 7], [25, 25, 25, 25, 20], None),
        ([1, 2, 3, 4, 9], [20, 20, 20, 25, 35], None),
        ([1, 2, 3, 4, 9], [25, 25, 25, 25, 20], [9]),
        ([49, 99, 199, 999], [50, 40, 20, 10], None),
        ([0, 25, 50, 75, 999], [30, 30, 25, 25, 10], [999]),
    ],
)
def test_code_in_one_column_needs_evidence(values, counts, expected_codes):
    training = read_with_columns({"x": repeat_values(values, counts)})
    assert dict(training.preprocess.missing_values).get("x") == expected_codes


def test_near_code_needs_codes_in_other_columns():
    columns = {
        "height": np.r_[rng.integers(57, 71, N_ROWS - 5), [99] * 5],
        "percent": np.r_[rng.integers(40, 93, N_ROWS - 5), [99] * 5],
        "price": repeat_values([9, 19, 29, 99], 30),
    }
    assert read_with_columns(columns).preprocess.missing_values == []
    columns["weight"] = np.r_[[999] * 5, rng.integers(90, 180, N_ROWS - 5)]
    expected = {"height": [99], "weight": [999]}
    assert read_with_columns(columns).preprocess.missing_values == expected


def get_exclusion_messages(document):
    return [w["message"] for w in document["warnings"] if w["code"] == "columns_left_out"]


def test_one_warning_names_every_excluded_numeric_column(api, tmp_path):
    excluded = {"id": np.arange(N_ROWS), "year": rng.integers(2000, 2020, N_ROWS)}
    excluded |= {f"level{n}_class": rng.integers(0, 3, N_ROWS) for n in range(11)}
    file = tmp_path / "table.csv"
    MEASUREMENTS.assign(**excluded).to_csv(file, index=False)
    diagnosis = assert_status(api.post("/diagnose", files={"file": (file.name, file.read_bytes())}))
    for document in (api.fit_file(file, "pca"), diagnosis):
        [message] = get_exclusion_messages(document)
        assert all(f"'{name}'" in message for name in excluded)
    assert api.fit_file(file, "pca", features="m*,year")["features"] == [*MEASUREMENTS, "year"]


@pytest.mark.parametrize(
    "options",
    [{"exclude": ["id", "year"]}, {"index": "id", "describe": ["year"]}, {"features": ["m*"]}],
)
def test_exclusion_by_request_does_not_warn(options):
    text = MEASUREMENTS.assign(id=range(N_ROWS), year=2020).to_csv(index=False)
    assert [warning.code for warning in read_training_set(text).warnings] == ["columns_left_out"]
    assert read_training_set(text, **options).warnings == []


@pytest.mark.parametrize(
    ("name", "expected_role"),
    [
        *[(name, "category") for name in ("ChestPainType", "age_group", "social class")],
        *[(name, "class") for name in ("type", "Class", "true_class", "iris_species", "truth")],
    ],
)
def test_text_column_is_excluded_only_if_its_name_denotes_the_class(name, expected_role):
    columns = {key: repeat_values(["red", "green", "blue"], 40) for key in ("color", name)}
    text = pd.DataFrame(columns).assign(m0=MEASUREMENTS.m0).to_csv(index=False)
    assert read_training_set(text).roles[name].role == expected_role


@pytest.mark.parametrize(
    ("name", "values", "is_time"),
    [
        ("year", repeat_values(range(81, 87), 20), True),
        ("date", 1990 + np.arange(N_ROWS) / 12, True),
        ("year", repeat_values(range(1, 5), 30), False),
        ("rain per year", rng.uniform(1700, 2000, N_ROWS), False),
    ],
)
def test_two_digit_and_decimal_years_are_times(name, values, is_time):
    roles = read_with_columns({name: values}).roles
    assert [column.role for column in roles.values()] == (["time"] if is_time else [])


def test_first_column_is_a_panel_id_only_if_balanced_and_beside_year():
    county, year = np.repeat(np.arange(1, 24, 2), 10), np.tile(np.arange(2001, 2011), 12)
    assert list(read_with_columns({"county": county, "year": year}, True).roles) == [
        "county",
        "year",
    ]
    assert read_with_columns({"dose": county}, True).roles == {}
    unbalanced = np.repeat(np.arange(1, 24, 2), [5, 15] * 6)
    assert list(read_with_columns({"visits": unbalanced, "year": year}, True).roles) == ["year"]


def test_isolated_eight_is_a_value_unless_nine_is_a_code():
    columns = {
        "siblings": repeat_values([0, 1, 2, 3, 4, 8], [60, 30, 10, 6, 5, 9]),
        "parents": repeat_values([0, 1, 2, 3, 4, 5, 6, 9], [60, 30, 15, 5, 4, 2, 2, 2]),
    }
    assert read_with_columns(columns).preprocess.missing_values == []
    columns["parents"] = repeat_values([0, 1, 2, 9], [40, 40, 25, 15])
    assert read_with_columns(columns).preprocess.missing_values == {"siblings": [8], "parents": [9]}


def test_mostly_missing_column_is_excluded_with_a_warning(api, tmp_path):
    file = tmp_path / "table.csv"
    MEASUREMENTS.assign(m0=MEASUREMENTS.m0[:50]).to_csv(file, index=False)
    model = api.fit_file(file, "pca")
    assert (model["features"], model["n_samples"]) == (list(MEASUREMENTS)[1:], N_ROWS)
    assert "'m0'" in get_exclusion_messages(model)[0]
    assert api.fit_file(file, "pca", missing="mean")["features"] == list(MEASUREMENTS)
    files = {"file": (file.name, file.read_bytes())}
    for query in ("method=pca&features=m*", "method=factor_analysis"):
        assert "'m0' lacks 70" in assert_error(api.post(f"/fit?{query}", files=files))


@pytest.mark.parametrize("separator", ["", "_"])
def test_agreement_labels_need_no_space(separator):
    labels = [f"Strongly{separator}Disagree", "Disagree", "Agree", f"Strongly{separator}Agree"]
    training = read_training_set(pd.DataFrame(dict.fromkeys("abc", labels * 3)).to_csv(index=False))
    assert training.matrix[:4, 0].tolist() == [1, 2, 3, 4]
