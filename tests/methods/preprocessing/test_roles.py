"""Default column roles, and the request members that override them."""

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

from methods.preprocessing.column_selection import ColumnSelectionOptions
from methods.preprocessing.training_table import TrainingTable
from schemas.errors import InvalidInputError
from schemas.limits import Limits
from schemas.requests import TrainingOptions
from tests.support.api import assert_error, assert_status, get_warning_codes
from tests.support.data import ROOT, get_shared_path
from tests.support.tables import read_file, read_json, read_training_set, select_features

CASES = ROOT / "tests" / "cases"
N_ROWS = 60
rng = np.random.default_rng(0)
MEASUREMENTS = pd.DataFrame({"a": rng.normal(size=N_ROWS), "b": rng.integers(20, 70, N_ROWS)})
ITEMS = pd.DataFrame(rng.integers(1, 7, (400, 8))).add_prefix("q")


def infer_roles(frame, only_items=False, header=True, **options):
    table = read_file(frame.to_csv(index=False, header=header))
    training = TrainingTable.from_table(
        table, TrainingOptions(**options), Limits(), ColumnSelectionOptions(only_items)
    )
    return {name: column.role for name, column in training.roles.items()}


def compute_first_variance_ratio(frame):
    values = np.linalg.eigvalsh(frame.corr())
    return values[-1] / values.sum()


@pytest.mark.parametrize(
    ("case", "features", "skipped_rows"),
    [
        ("id_hash.csv", ["spend", "visits"], []),
        ("zip_year_label.csv", ["spend", "visits"], []),
        ("epoch.csv", ["amount", "distance"], []),
        ("qualtrics_meta.csv", ["q1", "q2", "q3", "q4", "q5", "q6"], [1, 2]),
    ],
)
def test_file_is_fitted_on_measurements(api, case, features, skipped_rows):
    model = api.fit_file(CASES / case, "pca")
    frame = pd.read_csv(CASES / case, skiprows=skipped_rows)
    assert model["features"] == features
    ratio = model["summary"]["explained_variance_ratio"][0]
    assert ratio == pytest.approx(compute_first_variance_ratio(frame[features]))
    assert list(model["column_roles"]) == [name for name in frame if name not in features]
    assert all(role["reason"] for role in model["column_roles"].values())


@pytest.mark.parametrize(
    ("name", "values", "role"),
    [
        *[
            (name, rng.choice(9000, N_ROWS, replace=False) + 1000, "row_label")
            for name in ["ID#", "Seq#", "CASE", "S.No", "Customer No", "Respondent", "idno"]
        ],
        ("anything", np.arange(N_ROWS), "row_label"),
        ("anything", rng.permutation(N_ROWS) + 500, "row_label"),
        ("InvoiceNo", np.arange(N_ROWS) // 3 + 536_365, "row_label"),
        ("when", 1.7e9 + rng.uniform(0, 1e7, N_ROWS), "time"),
        ("when", 1.7e18 + rng.uniform(0, 1e16, N_ROWS), "time"),
        ("when", 2024_01_01 + rng.integers(0, 28, N_ROWS), "time"),
        ("Time", np.sort(rng.uniform(0, 99, N_ROWS)), "time"),
        ("YearBuilt", rng.integers(1870, 2010, N_ROWS), "time"),
        ("season", rng.integers(1990, 2020, N_ROWS), "time"),
        ("zipcode", rng.integers(98001, 98010, N_ROWS), "postal_code"),
        ("countyfips", np.arange(N_ROWS) % 7 * 2 + 1, "postal_code"),
        ("Outcome", rng.integers(0, 2, N_ROWS), "class"),
        ("class_label", rng.integers(0, 7, N_ROWS), "class"),
    ],
)
def test_non_feature_is_excluded_unless_requested(name, values, role):
    frame = MEASUREMENTS.assign(**{name: values})
    assert infer_roles(frame) == {name: role}
    assert infer_roles(frame, features=["a", "b", name]) == {}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("time", rng.uniform(0, 99, N_ROWS)),
        ("years", rng.integers(0, 40, N_ROWS)),
        ("visits per year", rng.integers(0, 40, N_ROWS)),
        ("number", rng.integers(0, 9, N_ROWS)),
        ("population", rng.integers(10**4, 10**9, N_ROWS)),
        ("price", np.sort(rng.integers(10**5, 10**6, N_ROWS))),
        ("target", rng.normal(size=N_ROWS)),
        ("rank", rng.permutation(N_ROWS)),
        ("zip speed", rng.integers(1, 90, N_ROWS)),
    ],
)
def test_measurement_resembling_non_feature_is_kept(name, values):
    assert infer_roles(MEASUREMENTS.assign(**{name: values})) == {}


def test_rankings_are_not_row_numbers():
    rankings = pd.DataFrame({name: rng.permutation(N_ROWS) + 1 for name in "abc"})
    assert infer_roles(rankings.sort_values("a")) == {}


def test_headerless_file_roles_are_inferred_from_content():
    assert (
        read_training_set((CASES / "headerless_id_class.data").read_text()).schema.label_column
        == "x0"
    )
    wine = datasets.load_wine(as_frame=True).frame
    assert infer_roles(wine, header=False) == {"x13": "class"}
    wine.insert(0, "id", rng.choice(10**7, len(wine), replace=False))
    assert infer_roles(wine, header=False) == {"x0": "row_label", "x14": "class"}


def test_unnamed_matrix_is_used_unchanged():
    rows = [[row, 2000 + row % 9, 99 if row % 7 == 0 else row % 5] for row in range(N_ROWS)]
    training = select_features(read_json({"data": rows}))
    assert (training.matrix.tolist(), training.roles, training.warnings) == (rows, {}, [])


def test_distance_matrix_keeps_all_columns():
    distances = pd.DataFrame(np.abs(np.subtract.outer(range(30), range(30)))).add_prefix("p")
    assert infer_roles(distances) == {}


def test_covariance_matrix_keeps_all_columns():
    covariances = pd.DataFrame([[4, 1, 2], [1, 9, 3], [2, 3, 16]], columns=["a", "b", "outcome"])
    assert infer_roles(covariances) == {}


def test_patterns_ranges_and_exclusions_select_features():
    text = "a:b,p_1,p_2,q*,r,s\n1,2,3,4,5,6\n2,1,5,3,2,2\n"

    def get_features(**options):
        return read_training_set(text, **options).schema.features

    assert get_features(features=["P_*", "p_1", "s"]) == ["p_1", "p_2", "s"]
    assert get_features(features=["a:b", "q*"]) == ["a:b", "q*"]
    assert get_features(features=["a:b:r"], exclude=["*2"]) == ["a:b", "p_1", "q*", "r"]
    assert get_features(exclude=["p_1:r"]) == ["a:b", "s"]
    with pytest.raises(InvalidInputError, match=r"'exclude' names 'z\*', which is not a column"):
        get_features(exclude=["z*"])


def test_categorical_option_encodes_numbers_and_text():
    text = "a,year,kind\n1.5,2010,x\n2.5,2009,y\n3.5,2010,y\n"
    training = read_training_set(text, preprocess={"categorical": ["year", "kind"]})
    assert training.schema.output_names == ["a", "year=2009", "year=2010", "kind=x", "kind=y"]
    for new_rows in [read_file("a,year,kind\n0,2010.0,x\n"), read_json({"data": [[0, 2010, "x"]]})]:
        assert training.schema.encode(new_rows, Limits()).matrix.tolist() == [[0, 0, 1, 1, 0]]


def test_factor_model_uses_only_items():
    non_items = {
        "age": rng.integers(18, 80, 400),
        "weight": rng.uniform(1, 3, 400),
        **{name: rng.integers(1, 3, 400) for name in ["sex", "married", "employed"]},
        "school": rng.choice([1, 2, 3], 400),
    }
    extra_items = {f"second{n}": rng.integers(0, 11, 400) for n in range(3)}
    extra_items["skewed"] = rng.choice([3, 4, 5, 6], 400, p=[0.02, 0.08, 0.3, 0.6])
    survey = ITEMS.assign(**non_items, **extra_items)
    assert infer_roles(survey, only_items=True) == dict.fromkeys(non_items, "off_scale")
    assert infer_roles(survey) == infer_roles(survey, only_items=True, features=["*"]) == {}


def test_few_ratings_among_measurements_are_not_questionnaire():
    measurements = pd.DataFrame(rng.normal(size=(400, 5))).add_prefix("m")
    assert infer_roles(measurements.join(ITEMS.iloc[:, :3]), only_items=True) == {}


def test_bfi_has_five_factors(api):
    file = get_shared_path("data/bfi.csv")
    model = api.fit_file(file, "factor_analysis")
    assert (model["n_features"], model["params"]["n_components"]) == (25, 5)
    diagnosis = assert_status(api.post("/diagnose", files={"file": (file.name, file.read_bytes())}))
    assert diagnosis["n_factors"] == {"parallel": 5, "items": model["features"]}
    assert "KMO is 0.85" in " ".join(diagnosis["advice"])  # psych::KMO of the 25 items.


def test_excluding_most_columns_warns(api):
    assert get_warning_codes(api.fit_file(CASES / "zip_year_label.csv", "pca")) == [
        "columns_left_out"
    ]


def test_mixed_column_fails_fit_but_not_diagnosis(api):
    files = {"file": ("ages.csv", (CASES / "age_bands.csv").read_bytes())}
    assert "exclude=age" in assert_error(api.post("/fit?method=pca", files=files))
    model = assert_status(api.post("/fit?method=pca&exclude=age", files=files), 201)
    diagnosis = assert_status(api.post("/diagnose", files=files))
    assert diagnosis["features"] == model["features"] == ["use", "freq"]
    assert diagnosis["column_roles"]["age"]["role"] == "mixed"
    assert "'22-23'" in diagnosis["advice"][0]


@pytest.mark.parametrize(
    ("name", "values", "role"),
    [
        ("population", np.geomspace(3e4, 9e7, N_ROWS).astype(int), None),
        ("income", 2500 * np.arange(1, N_ROWS + 1), None),
        ("kept", 3 * np.arange(N_ROWS) + 7, "row_label"),
        ("CLIENTNUM", 708_082_083 + 1_000_003 * (np.arange(N_ROWS) * 7 % N_ROWS), "row_label"),
        ("idno", np.arange(N_ROWS) % 20 * 911, "row_label"),
    ],
)
def test_first_column_id_is_distinguished_from_sort_key(name, values, role):
    assert infer_roles(pd.DataFrame({name: values}).join(MEASUREMENTS)).get(name) == role


def test_edge_columns_of_wide_table_get_roles():
    frame = pd.DataFrame(np.random.default_rng(0).poisson(30, (12, 1200))).add_prefix("gene")
    assert infer_roles(frame.assign(label=[0, 1] * 6)) == {"label": "class"}


def test_amount_per_year_is_not_time():
    assert (
        infer_roles(MEASUREMENTS.assign(sales_per_year=1000 + np.arange(N_ROWS) * 7 % 20 * 100))
        == {}
    )


def test_long_item_block_among_more_covariates_is_questionnaire():
    non_items = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 9))).add_prefix("b")
    assert infer_roles(ITEMS.join(non_items), only_items=True) == dict.fromkeys(
        non_items, "off_scale"
    )
