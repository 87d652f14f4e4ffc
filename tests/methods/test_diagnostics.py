import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import cdist

from methods.diagnostics import diagnose
from methods.diagnostics.contrast import compute_distance_contrast
from methods.preprocessing.table import Table
from schemas.diagnosis import DiagnoseOptions
from schemas.limits import Limits
from tests.reference.differences.diagnose import compute_differences
from tests.support.api import assert_error, assert_status, get_warning_codes, make_table_members
from tests.support.data import EXAMPLES, MEASUREMENTS, load_penguins

PENGUINS = load_penguins()[0]


def post_diagnose(api, table, **members):
    diagnosis = assert_status(api.post("/diagnose", json=make_table_members(table) | members))
    assert_nulls_have_reasons(diagnosis)
    return diagnosis


def assert_nulls_have_reasons(diagnosis):
    nulls = {field for field, value in diagnosis.items() if value is None}
    assert nulls - {"weights"} == diagnosis["unavailable"].keys()
    assert diagnosis["advice"]


def post_example_file(api, name, **fields):
    file = (name, (EXAMPLES / name).read_bytes())
    return assert_status(api.post("/diagnose", files={"file": file}, data=fields))


def test_diagnosis_matches_r(api):
    for label, difference in compute_differences(api).items():
        assert difference < 1e-5, label


def test_uploaded_file_diagnosis_matches_fits_and_stores_nothing(api):
    models_before = assert_status(api.get("/models"))
    diagnosis = post_example_file(api, "penguins.csv", features=",".join(MEASUREMENTS))
    assert assert_status(api.get("/models")) == models_before
    assert (diagnosis["n_rows"], diagnosis["n_samples"], diagnosis["sampled"]) == (344, 342, {})
    assert diagnosis["n_clusters"] == api.fit("kmeans", PENGUINS)["summary"]["selection"]
    assert diagnosis["n_clusters"]["inertia"][0] == pytest.approx(342 * 4)
    assert diagnosis["n_components"]["kaiser"] == diagnosis["n_factors"]["parallel"] == 1
    assert "n_clusters=3" in diagnosis["advice"][-1]
    statistics = pd.DataFrame(diagnosis["statistics"])
    assert_allclose(statistics[:4], PENGUINS.describe().loc[statistics.index[:4]])
    assert_allclose(statistics.loc["skewness"], stats.skew(PENGUINS))


def test_missing_values_are_counted_per_feature_and_pattern(api):
    rows = PENGUINS[:100].set_axis(list("abcd"), axis=1).copy()
    rows.loc[:19, ["a", "c"]] = np.nan
    rows.loc[95:, "c"] = -9
    diagnosis = post_diagnose(api, rows, preprocess={"missing_values": [-9]})
    assert diagnosis["missing"] == {
        "per_feature": {"a": 20, "b": 0, "c": 25, "d": 0},
        "n_incomplete_rows": 25,
        "patterns": [
            {"features": [], "n_rows": 75},
            {"features": ["a", "c"], "n_rows": 20},
            {"features": ["c"], "n_rows": 5},
        ],
        "n_patterns": 3,
    }
    assert "25 of 100" in diagnosis["advice"][0]
    assert post_diagnose(api, rows, preprocess={"missing": "median"})["n_samples"] == 100


def test_mostly_incomplete_table_is_diagnosed_with_mean_imputation(api):
    rows = PENGUINS.assign(body_mass_g=PENGUINS.body_mass_g[:30])
    default_diagnosis = post_diagnose(api, rows)
    assert default_diagnosis["features"] == list(rows.drop(columns="body_mass_g"))
    assert default_diagnosis["recommended"]["reduction"]["exclude"] == ["body_mass_g"]
    diagnosis = post_diagnose(api, rows, features=list(rows))
    assert diagnosis["missing"]["per_feature"]["body_mass_g"] == 312
    assert diagnosis["unavailable"] == {}
    assert "gaps_filled" in get_warning_codes(diagnosis)
    assert "'body_mass_g' lacks 312" in diagnosis["advice"][0]
    expected = np.linalg.eigvalsh(rows.fillna(rows.mean()).corr())[::-1]
    assert diagnosis["eigenvalues"] == pytest.approx(expected)
    for preprocess in ({"missing": "error"}, {"reduce": {"method": "pca"}}):
        diagnosis = post_diagnose(api, rows, features=list(rows), preprocess=preprocess)
        assert diagnosis["unavailable"] == {}


def test_covariance_matrix_is_detected(api):
    assert "covariance matrix" in post_diagnose(api, PENGUINS.cov())["advice"][0]
    assert "covariance matrix" in assert_error(api.try_fit("factor_analysis", PENGUINS.cov()))


def test_redundant_features_are_reported_and_other_members_are_computed(api):
    rows = PENGUINS.assign(
        one=1.0,
        empty=np.nan,
        mass_kg=PENGUINS.body_mass_g / 1000,
        bill=PENGUINS.bill_length_mm + PENGUINS.bill_depth_mm * 3,
    )
    diagnosis = post_diagnose(api, rows, features=list(rows))
    assert diagnosis["constant"] == ["one"]
    assert diagnosis["duplicate"] == [{"feature": "mass_kg", "follows_from": ["body_mass_g"]}]
    assert diagnosis["collinear"] == [{"feature": "bill", "follows_from": MEASUREMENTS[:2]}]
    assert diagnosis["unavailable"].keys() == {"kmo", "bartlett"}
    assert all(f"'{name}'" in " ".join(diagnosis["advice"]) for name in list(rows)[4:])
    assert sum(diagnosis["eigenvalues"]) == pytest.approx(6)


def test_categorical_feature_exclusion_is_advised_only_for_factor_analysis(api):
    advice = post_example_file(api, "penguins.csv", features="species,body_mass_g,bill_depth_mm")[
        "advice"
    ]
    [exclusion_advice] = [sentence for sentence in advice if "'exclude'" in sentence]
    assert exclusion_advice.startswith("factor_analysis")
    assert exclusion_advice.endswith("Name 'species' in 'exclude'.")


def test_integer_weights_equal_repeated_rows(api):
    counts = np.arange(len(PENGUINS)) % 3
    weighted = post_diagnose(api, PENGUINS.assign(w=counts), weights="w")
    repeated = post_diagnose(api, PENGUINS.loc[PENGUINS.index.repeat(counts)])
    for field in ("eigenvalues", "bartlett", "distance_contrast"):
        assert weighted[field] == pytest.approx(repeated[field])
    assert weighted["kmo"]["per_feature"] == pytest.approx(repeated["kmo"]["per_feature"])
    assert_allclose(pd.DataFrame(weighted["statistics"]), pd.DataFrame(repeated["statistics"]))
    assert_allclose(weighted["n_clusters"]["inertia"], repeated["n_clusters"]["inertia"], 1e-6)


def test_distance_contrast_matches_brute_force():
    rows = np.random.default_rng(0).normal(size=(700, 5))[np.arange(1000) % 700] + 1e6
    distances = cdist(rows, rows)
    nearest = np.where(distances > 0, distances, np.inf).min(axis=1)
    expected = (distances.max(axis=1) / nearest).mean()
    assert compute_distance_contrast(rows, None, seed=0) == pytest.approx(expected)


@pytest.mark.parametrize(("n_features", "expected"), [(5, 9), (500, 1.19)])
def test_distance_contrast_of_normal_samples(n_features, expected):
    rows = np.random.default_rng(0).normal(size=(1000, n_features))
    assert compute_distance_contrast(rows, None, seed=0) == pytest.approx(expected, rel=0.05)


def test_low_distance_contrast_warns_and_pca_raises_contrast(api):
    rows = np.random.default_rng(0).normal(size=(60, 200))
    diagnosis = post_diagnose(api, rows)
    assert get_warning_codes(diagnosis) == ["low_distance_contrast"]
    assert diagnosis["unavailable"].keys() == {"collinear", "kmo", "bartlett"}
    reduced = post_diagnose(api, rows, preprocess={"reduce": {"method": "pca"}})
    assert reduced["distance_contrast"] > 5
    assert reduced["eigenvalues"] == diagnosis["eigenvalues"]


def test_large_table_reports_sampled_members(api):
    diagnosis = post_diagnose(api, np.random.default_rng(0).normal(size=(12_000, 2)))
    expected_fields = {"distance_contrast", "n_clusters.inertia", "n_clusters.silhouette"}
    expected_fields.add("recommended.clustering")
    assert diagnosis["sampled"].keys() == expected_fields
    assert "no clearly separate groups" in diagnosis["advice"][-1]


def test_square_matrix_advice_names_suitable_method(api):
    assert "mds" in post_example_file(api, "eurodist.csv")["advice"][-1]
    assert "'n_samples'" in post_diagnose(api, PENGUINS.corr())["advice"][-1]


def test_invalid_options_are_rejected(api):
    table = make_table_members(PENGUINS[:9])
    assert "'body_mass_g'" in assert_error(
        api.post("/diagnose", json=table | {"features": ["body_mass"]})
    )
    clustering = {"preprocess": {"reduce": {"method": "kmeans"}}}
    assert "reduction" in assert_error(api.post("/diagnose", json=table | clustering))


@settings(max_examples=60)
@given(
    arrays(
        float,
        st.tuples(st.integers(1, 12), st.integers(1, 5)),
        elements=st.sampled_from([0, 1, 2, -3.5, 1e-90, 1e90, np.nan]),
        fill=st.nothing(),
    ).filter(lambda cells: not np.isnan(cells).all()),
    st.sampled_from(["drop", "mean", "error"]),
    st.sampled_from(["standard", "none"]),
)
def test_arbitrary_table_has_reason_for_each_null_member(cells, missing, scale):
    options = DiagnoseOptions(preprocess={"missing": missing, "scale": scale})
    assert_nulls_have_reasons(diagnose(Table(cells), options, Limits()).model_dump())
