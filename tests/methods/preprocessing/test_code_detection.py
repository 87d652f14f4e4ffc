"""Detection of undeclared missing-value codes, without false positives on valid values."""

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

from schemas.errors import InvalidInputError
from tests.support.api import get_warning_codes
from tests.support.data import ROOT, get_shared_path
from tests.support.tables import read_training_set

CASES = ROOT / "tests" / "cases"


def detect_codes(table, **options):
    text = pd.DataFrame(table).add_prefix("c").to_csv(index=False)
    return read_training_set(text, **options).preprocess.missing_values


def insert_codes(table, codes, fraction=0.05):
    rng = np.random.default_rng(1)
    return np.where(rng.random(table.shape) < fraction, rng.choice(codes, table.shape), table)


def test_99_is_detected_on_five_point_scale(api):
    file = CASES / "likert_99.csv"
    model = api.fit_file(file, "pca")
    values = np.linalg.eigvalsh(pd.read_csv(file, na_values=[99]).dropna().corr())
    assert model["n_samples"] == 57
    assert model["summary"]["explained_variance_ratio"][0] == pytest.approx(values[-1] / 6)
    assert "99" in model["warnings"][0]["message"]
    assert "missing_values=[]" in model["warnings"][0]["message"]
    assert api.predict(model, [[1, 2, 3, 99, 4, 5]])["outlier_score"] == [None]
    assert api.fit_file(file, "factor_analysis")["params"]["n_components"] == 2

    without_detection = api.fit_file(file, "pca", missing_values="[]")
    assert (without_detection["n_samples"], without_detection["warnings"]) == (60, [])
    refit = api.fit("pca", pd.read_csv(file), preprocess=model["preprocess"])
    assert refit["summary"] == model["summary"]


def test_sentinel_is_detected_among_measurements(api):
    assert api.fit_file(CASES / "sentinel_9999.csv", "kmeans")["summary"]["sizes"] == [27, 27, 26]


def test_cep45_codes_and_weight_kind_are_inferred(api, tmp_path):
    file = get_shared_path("data/cep45.csv")
    detected = api.fit_file(file, "factor_analysis", weights="pond")
    declared = api.fit_file(file, "factor_analysis", weights="pond", missing_values="8,9")
    assert detected["params"]["n_components"] == 3
    assert detected["summary"] == declared["summary"]
    frame = pd.read_csv(file)
    frame.assign(pond=(frame.pond * 7000).round()).to_csv(tmp_path / "whole.csv", index=False)
    integer_weighted = api.fit_file(tmp_path / "whole.csv", "factor_analysis", weights="pond")
    assert (integer_weighted["params"]["n_components"], integer_weighted["weight_kind"]) == (
        3,
        "relative",
    )


@pytest.mark.parametrize(
    ("low", "high", "codes"),
    [
        (1, 4, [8, 9]),
        (1, 5, [7, 8, 9]),
        (1, 7, [9]),
        (1, 2, [9]),
        (0, 10, [77, 88, 99]),
        (1, 5, [-9, -8]),
        (1, 5, [-1]),
        (18, 90, [998, 999]),
        (-20, 30, [-99]),
        (-5, 900, [-200]),
        (0, 2000, [-999]),
        (0, 30, [999.9]),
    ],
)
def test_common_codes_are_detected(low, high, codes):
    table = np.random.default_rng(0).integers(low, high + 1, (300, 6))
    assert detect_codes(insert_codes(table, codes)) == {f"c{n}": codes for n in range(6)}


@pytest.mark.parametrize("seed", range(10))
def test_counts_and_long_scales_have_no_codes(seed):
    rng = np.random.default_rng(seed)
    tables = [
        rng.poisson(rng.uniform(0.5, 4, 40), (200, 40)),
        rng.poisson(1.5, (500, 100)),
        rng.negative_binomial(1, 0.3, (100, 5)),
        np.floor(rng.lognormal(0, 1.5, (200, 100))),
        rng.integers(1, 10, (25, 12)),
        np.clip(rng.normal(4, 2, (60, 12)).round(), 1, 9),
        rng.choice([-3, -2, -1, 1, 2, 3], (80, 6), p=[0.05, 0.05, 0.1, 0.2, 0.3, 0.3]),
        rng.choice([0, 1, 3, 9], (50, 6)),
        rng.integers(0, 100, (40, 6)),
    ]
    assert [detect_codes(table) for table in tables] == [[]] * len(tables)


@pytest.mark.parametrize("n_rows", [30, 200, 1797])
def test_pixels_have_no_codes(n_rows):
    assert detect_codes(datasets.load_digits().data[:n_rows]) == []


def test_code_is_valid_in_column_whose_range_includes_it():
    items = insert_codes(np.random.default_rng(0).integers(1, 5, (200, 5)), [8, 9])
    codes = detect_codes(np.column_stack([items, np.arange(200) % 10]))
    assert list(codes) == ["c0", "c1", "c2", "c3", "c4"]


def test_top_coded_amount_is_valid():
    assert (
        read_training_set(get_shared_path("data/adult.csv").read_bytes()).preprocess.missing_values
        == []
    )


def test_column_of_only_codes_is_empty():
    table = insert_codes(np.random.default_rng(0).normal(size=(50, 3)), [-9999], fraction=0.1)
    training = read_training_set(
        pd.DataFrame(table).add_prefix("c").assign(dead=-9999).to_csv(index=False)
    )
    assert training.roles["dead"].role == "empty"


def test_unmatched_requested_code_warns(api):
    model = api.fit_file(CASES / "likert_99.csv", "pca", missing_values="98;99")
    assert get_warning_codes(model) == [
        "missing_value_not_found",
        "missing_values_found",
        "rows_dropped",
    ]
    assert "'98;99'" in model["warnings"][0]["message"]


@pytest.mark.parametrize("minimum", [0, 1])
def test_minus_one_is_detected_with_other_negative_codes(minimum):
    rng = np.random.default_rng(0)
    items = insert_codes(rng.integers(minimum, 6, (300, 5)), [-9, -8, -1])
    codes = detect_codes(np.c_[items, rng.integers(0, 9, 300)])
    assert codes == {f"c{index}": [-9, -8, -1] for index in range(5)}


def test_999_is_detected_among_compass_bearings():
    directions = np.random.default_rng(0).integers(0, 361, (300, 1))
    assert detect_codes(insert_codes(directions, [999])) == {"c0": [999]}


def test_codes_are_detected_in_wide_table():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(1, 3, 1200), (30, 1200))
    counts[:4, 701] = -9999
    assert detect_codes(counts)["c701"] == [-9999]
    assert {code for column_codes in detect_codes(counts).values() for code in column_codes} == {
        -9999
    }
    genotypes = insert_codes(rng.integers(0, 3, (30, 1200)), [9])
    assert detect_codes(genotypes)["c701"] == [9]


def test_dropped_rows_error_names_detected_codes():
    training = read_training_set("days,age\n" + "999,30\n" * 40 + "3,41\n6,52\n4,33\n")
    with pytest.raises(InvalidInputError, match=r"discard 40 of 43.*999.*missing_values=\[\]"):
        training.drop_unusable_rows("drop")


def test_single_outlier_row_is_not_code():
    assert detect_codes(np.vstack([np.random.default_rng(0).normal(size=(90, 3)), [-70] * 3])) == []
