"""Fits on a multi-block source, compared with fits on the same rows in memory."""

import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

from methods.diagnostics import diagnosis
from methods.pipeline import scan
from methods.pipeline.fitting import fit_model
from methods.preprocessing import sampling
from schemas.diagnosis import DiagnoseOptions
from schemas.errors import InvalidInputError
from schemas.limits import Limits
from schemas.requests import FitOptions
from service.codecs.tables.arrow import from_arrow
from service.datasets import parquet
from service.datasets.source import FileSource

N_ROWS, N_SAMPLED, LIMITS = 6000, 600, Limits()
NAMES = list("abcdef")
THREE_CLUSTERS = {"n_clusters": 3}


class RecordingSource:
    """A source that records passes and columns, and pickles each function as a cluster would."""

    def __init__(self, source):
        self.source, self.n_rows, self.names = source, source.n_rows, source.names
        self.repeated_names = source.repeated_names
        self.n_passes, self.read_columns = 0, set()

    def head(self, columns):
        self.read_columns.update(columns)
        return self.source.head(columns)

    def sample(self, n, seed, columns=None):
        self.n_passes += 1
        self.read_columns.update(columns or self.names)
        return self.source.sample(n, seed, columns)

    def sample_and_aggregate(self, n, seed, columns, function, progress):
        self.n_passes += 1
        self.read_columns.update(columns)
        function = pickle.loads(pickle.dumps(function))
        return self.source.sample_and_aggregate(n, seed, columns, function, progress)

    def map(self, function, columns=None, progress=None):
        self.n_passes += 1
        self.read_columns.update(columns or self.names)
        return self.source.map(pickle.loads(pickle.dumps(function)), columns, progress)


@pytest.fixture
def make_source_and_table(tmp_path, monkeypatch):
    """Return a function that builds a source and a table from the same columns."""
    monkeypatch.setattr(parquet, "BLOCK_BYTES", 60_000)
    monkeypatch.setattr(scan, "MAX_INITIALIZATION_ROWS", N_SAMPLED)
    monkeypatch.setattr(scan, "MAX_FIT_SAMPLE_ROWS", N_SAMPLED)

    def write_files(columns):
        frame = pa.table(columns)
        for start in range(0, N_ROWS, 2000):
            path = tmp_path / f"part-{start}.parquet"
            pq.write_table(frame.slice(start, 2000), path, row_group_size=1000)
        return RecordingSource(FileSource.open(str(tmp_path))), from_arrow(frame, LIMITS)

    return write_files


@pytest.fixture
def strict_convergence(monkeypatch):
    """Tighten the tolerances, so that different initializations reach the same optimum."""
    monkeypatch.setattr("methods.kmeans.search.TOLERANCE", 0)
    monkeypatch.setattr("methods.mixture.full_data.FINE_TOLERANCE", 1e-7)


def make_columns(offset=0.0, has_missing=False):
    """Return columns with two latent factors, whose rows are three clusters in sorted order."""
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(N_ROWS, 2))
    factors += np.repeat([[0, 0], [9, 0], [0, 9]], [3000, 2000, 1000], axis=0)
    X = (factors.repeat(3, axis=1) + rng.normal(size=(N_ROWS, 6)) + 10) * [1, 2, 3, 1, 5, 1]
    if has_missing:
        X[3000:][rng.random((3000, 6)) < 0.05] = np.nan
    return dict(zip(NAMES, X.T + offset, strict=True))


def fit_each(pair, method, params=None, **members):
    options = FitOptions(method=method, params=params or {}, **members)
    return [fit_model(rows, options, LIMITS) for rows in pair]


def assert_nested_close(actual, expected, rtol=1e-9):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        actual, expected = list(actual.values()), list(expected.values())
    if isinstance(expected, list):
        for item, expected_item in zip(actual, expected, strict=True):
            assert_nested_close(item, expected_item, rtol)
    else:
        assert actual == (
            pytest.approx(expected, rtol, rtol) if isinstance(expected, float) else expected
        )


def assert_models_close(actual, expected, table, rtol=1e-9):
    excluded = {"id": True, "created_at": True, "sampled": True}
    excluded["summary"] = {part.removeprefix("summary.") for part in actual.document.sampled}
    excluded["summary"] |= {"silhouette_per_cluster", "silhouette_sample_size", "n_iter"}
    excluded["summary"].add("modification_indices")  # Ties have no defined order.
    excluded["params"] = {"n_init"}
    assert_nested_close(
        *(model.document.model_dump(exclude=excluded) for model in (actual, expected)), rtol
    )
    scores = (model.transform(table, LIMITS).fields["data"] for model in (actual, expected))
    assert_allclose(*scores, rtol=rtol, atol=10 * rtol)


def find_unsampled_rows(make_source_and_table):
    source, _ = make_source_and_table({"row": np.arange(N_ROWS)})
    return np.setdiff1d(np.arange(N_ROWS), source.sample(N_SAMPLED, sampling.SEED).numbers)


@pytest.mark.parametrize("scale", ["standard", "minmax", "none"])
@pytest.mark.parametrize(("offset", "rtol"), [(0, 1e-10), (1e9, 1e-6)])
def test_pca_takes_one_pass_and_matches_in_memory_fit(make_source_and_table, scale, offset, rtol):
    source, table = pair = make_source_and_table(
        make_columns(offset) | {"constant": np.full(N_ROWS, 0.1)}
    )
    actual, expected = fit_each(pair, "pca", features=["a:constant"], preprocess={"scale": scale})
    assert_models_close(actual, expected, table, rtol)
    assert source.n_passes == 1
    assert actual.document.n_samples == N_ROWS
    assert actual.document.sampled["outliers"] == N_SAMPLED


@pytest.mark.parametrize(
    ("method", "params", "rtol"),
    [
        ("pca", {"n_components": "auto"}, 1e-9),
        ("factor_analysis", {"n_components": 2}, 1e-5),
        ("kmeans", THREE_CLUSTERS, 1e-9),
        (
            "gaussian_mixture",
            THREE_CLUSTERS,
            3e-3,
        ),  # EM's error is the square root of its last gain.
    ],
)
@pytest.mark.parametrize(
    ("weights", "preprocess"),
    [
        (None, {"missing": "drop"}),
        ("counts", {"missing": "mean", "log": ["a", "e"]}),
        ("fractions", {"missing": "drop"}),
    ],
)
def test_missing_values_weights_and_log_match_in_memory_fit(
    make_source_and_table, strict_convergence, method, params, rtol, weights, preprocess
):
    counts = np.random.default_rng(1).integers(4, size=N_ROWS)
    fractions = counts * np.linspace(0.1, 0.5, N_ROWS)
    pair = make_source_and_table(
        make_columns(has_missing=True) | {"counts": counts, "fractions": fractions}
    )
    actual, expected = fit_each(
        pair, method, params, features=NAMES, weights=weights, preprocess=preprocess
    )
    assert expected.document.n_dropped > 500
    assert_models_close(actual, expected, pair[1], rtol)


@pytest.mark.parametrize(
    ("method", "params", "preprocess"),
    [
        ("factor_analysis", {"n_components": 2}, {"missing": "available"}),
        ("cfa", {"model": "one =~ a + b + c; two =~ d + e + f"}, {}),
        ("pca", {}, {"scale": "unit"}),
        ("kmeans", THREE_CLUSTERS, {"reduce": {"method": "pca", "params": {"n_components": 2}}}),
        ("kmeans", {"n_clusters": "auto", "max_clusters": 5}, {}),
    ],
)
def test_other_methods_and_preprocessing_match_in_memory_fit(
    make_source_and_table, strict_convergence, method, params, preprocess
):
    pair = make_source_and_table(make_columns(has_missing=True))
    assert_models_close(*fit_each(pair, method, params, preprocess=preprocess), pair[1], 1e-5)


def test_modification_indices_use_all_rows(make_source_and_table):
    models = fit_each(
        make_source_and_table(make_columns()),
        "cfa",
        {"model": "one =~ a + b + c; two =~ d + e + f"},
    )
    indices = ([x["mi"] for x in m.document.summary["modification_indices"]] for m in models)
    assert_allclose(*indices, rtol=1e-5)


def test_polychoric_correlations_use_all_rows(make_source_and_table):
    responses = {
        name: np.digitize(x, np.quantile(x, [0.3, 0.7])) for name, x in make_columns().items()
    }
    responses["a"][find_unsampled_rows(make_source_and_table)[0]] = 3
    pair, params = (
        make_source_and_table(responses),
        {"n_components": 2, "correlation": "polychoric"},
    )
    assert_models_close(*fit_each(pair, "factor_analysis", params), pair[1], 1e-5)


def test_diagnosis_uses_a_sample_and_warns(make_source_and_table, monkeypatch):
    monkeypatch.setattr(diagnosis, "MAX_SAMPLE_ROWS", 300)
    source, _ = make_source_and_table(make_columns())
    result = diagnosis.diagnose(source, DiagnoseOptions(exclude=["c"]), LIMITS)
    assert (result.n_rows, result.sampled["table"], source.n_passes) == (N_ROWS, 300, 1)
    assert "300 of the 6,000 rows" in result.warnings[-1].message
    assert (result.n_groups, result.ignored_columns) == (3, ["c"])
    assert result.recommended.clustering.exclude == ["c"]


def test_kmeans_profiles_use_all_rows(make_source_and_table):
    age = np.where(np.arange(N_ROWS) % 7, np.arange(N_ROWS) ** 0.5, np.nan)
    pair = make_source_and_table(make_columns() | {"age": age, "shop": ["x", "y", None] * 2000})
    assert_models_close(
        *fit_each(pair, "kmeans", THREE_CLUSTERS, describe=["age", "shop"]), pair[1]
    )
    assert pair[0].n_passes == 3


def test_mixture_profiles_use_all_rows(make_source_and_table):
    columns = make_columns() | {"age": np.arange(N_ROWS) ** 0.5}
    model, _ = fit_each(
        pair := make_source_and_table(columns), "gaussian_mixture", THREE_CLUSTERS, describe=["age"]
    )
    labels = model.predict(pair[1], LIMITS).fields["labels"]
    for label, profile in enumerate(model.document.summary["profiles"]):
        expected = [columns[name][labels == label].mean() for name in [*NAMES, "age"]]
        assert_allclose([*profile["mean"], profile["described"][0]["mean"]], expected)


def test_quantiles_are_approximate_and_exact_at_repeated_values(make_source_and_table):
    columns = make_columns(has_missing=True)
    pair = make_source_and_table(columns | {"f": columns["f"].round()})
    actual, expected = fit_each(pair, "pca", preprocess={"scale": "robust", "missing": "median"})
    assert actual.steps[0].statistics_[-1] == expected.steps[0].statistics_[-1]
    assert actual.steps[1].scale_[-1] == expected.steps[1].scale_[-1]
    for name, median in zip("abcde", actual.steps[0].statistics_, strict=False):
        values = columns[name][~np.isnan(columns[name])]
        assert np.mean(values < median) == pytest.approx(0.5, abs=1 / N_SAMPLED)
    assert_allclose(actual.steps[1].scale_, expected.steps[1].scale_, rtol=0.02)


def test_unrepresentative_first_rows_cost_one_extra_pass(make_source_and_table):
    """The first rows are outliers of weight 0, or have only a missing-value code in a column."""
    is_first, columns = np.arange(N_ROWS) < 1000, make_columns(offset=1e6)
    pair = make_source_and_table(
        columns | {"a": np.where(is_first, 0.5, columns["a"]), "w": 1 - is_first}
    )
    assert_models_close(*fit_each(pair, "pca", weights="w"), pair[1], 1e-8)
    assert pair[0].n_passes == 2
    pair = make_source_and_table(columns | {"a": np.where(is_first, -999, columns["a"])})
    assert_models_close(*fit_each(pair, "pca", preprocess={"log": ["a"]}), pair[1], 1e-6)


def test_scan_finds_unsampled_categories_and_missing_codes(make_source_and_table):
    rare, columns = find_unsampled_rows(make_source_and_table)[::500], make_columns()
    shop, code, flag = np.array(["x", "z"] * 3000), np.arange(N_ROWS) % 3 * 10, np.zeros(N_ROWS)
    shop[rare[0]], code[rare[1]], flag[rare[2]], columns["a"][rare[3:]] = "y", 5, 0.5, -999
    pair = make_source_and_table(columns | {"shop": shop, "code": code, "flag": flag})
    actual, expected = fit_each(pair, "pca", preprocess={"categorical": ["shop", "code"]})
    assert actual.schema.categories == {"shop": ["x", "y", "z"], "code": ["0", "5", "10", "20"]}
    assert actual.document.preprocess.missing_values == {"a": [-999]}
    assert_models_close(actual, expected, pair[1])
    assert not actual.outliers.unseen.constant_columns.size


def test_default_categories_with_missing_values_match_in_memory_fit(make_source_and_table):
    columns = make_columns(has_missing=True)
    categories = {
        f"{name}_band": [None if np.isnan(x) else "xyz"[int(x) % 3] for x in columns[name]]
        for name in "bcd"
    }
    pair = make_source_and_table({"a": columns["a"]} | categories)
    actual, expected = fit_each(pair, "pca")
    assert actual.schema.features == ["a", *categories]
    assert actual.document.n_samples == np.count_nonzero(~np.isnan(columns["a"]))
    assert_models_close(actual, expected, pair[1])


def test_block_with_many_categories_is_encoded_in_chunks(make_source_and_table, monkeypatch):
    monkeypatch.setattr(sampling, "CHUNK_CELLS", 5000)
    monkeypatch.setattr(sampling, "MIN_CHUNK_ROWS", 1)
    columns = make_columns() | {"shop": [f"s{row % 37 % 20}" for row in range(N_ROWS)]}
    pair = make_source_and_table(columns)
    assert_models_close(*fit_each(pair, "pca", features=["a:shop"]), pair[1])
    columns["a"][2900] = np.inf
    with pytest.raises(
        InvalidInputError, match=r"part-2000.parquet.*Row 901, column 'a' is infinite"
    ):
        fit_each(make_source_and_table(columns), "pca", features=["a:shop"])


def test_sample_size_grows_with_n_clusters(make_source_and_table, monkeypatch):
    monkeypatch.setattr(scan, "MAX_INITIALIZATION_ROWS", 20)
    actual, expected = (
        item.document
        for item in fit_each(make_source_and_table(make_columns()), "kmeans", {"n_clusters": 30})
    )
    assert actual.sampled["plots"] == 16 * 30
    assert actual.summary["inertia"] < 1.05 * expected.summary["inertia"]


def test_table_with_many_categories_is_encoded_in_chunks(monkeypatch):
    columns = {name: np.tile(column, 2) for name, column in make_columns().items()}
    shops = [f"s{row % 301 % 200}" if row < 11_999 else "last" for row in range(12_000)]
    table = from_arrow(pa.table(columns | {"shop": shops}), LIMITS)
    [unchunked] = fit_each([table], "pca", features=["a:shop"])
    monkeypatch.setattr(sampling, "MAX_ONE_HOT_CELLS", 0)
    monkeypatch.setattr(sampling, "MAX_SAMPLE_CELLS", 0)
    [chunked] = fit_each([table], "pca", features=["a:shop"])
    assert chunked.document.sampled["outliers"] == sampling.MIN_SAMPLE_ROWS
    assert_models_close(chunked, unchunked, table)
    table.numbers[7_776, 0] = np.inf
    with pytest.raises(InvalidInputError, match="Row 7,777, column 'a' is infinite"):
        fit_each([table], "pca", features=["a:shop"])


@pytest.mark.parametrize("method", ["pca", "dbscan"])
def test_error_in_the_sample_reports_file_and_row(make_source_and_table, method):
    columns = make_columns()
    columns["b"][2500:] = np.inf
    with pytest.raises(
        InvalidInputError, match=r"part-2000.parquet.*Row 501, column 'b' is infinite"
    ):
        fit_each(make_source_and_table(columns), method)


@pytest.mark.parametrize("members", [{"features": ["a", "b", "c"]}, {"exclude": ["d:f"]}])
def test_only_required_columns_are_read(make_source_and_table, members):
    source, table = pair = make_source_and_table(make_columns())
    assert_models_close(*fit_each(pair, "pca", **members), table)
    assert source.read_columns == {"a", "b", "c"}


def test_sample_only_method_warns_and_records_sample_size(make_source_and_table):
    source, _ = make_source_and_table(make_columns())
    [model] = fit_each([source], "dbscan")
    assert source.n_passes == 1
    assert model.document.sampled == {"model": N_SAMPLED}
    assert "600 of the 6,000 rows" in model.document.warnings[-1].message
    fractions = np.array(model.document.summary["sizes"]) / N_SAMPLED
    assert_allclose(fractions, [1 / 2, 1 / 3, 1 / 6], atol=0.06)


def test_progress_is_monotonic_and_callback_can_cancel_a_pass(make_source_and_table):
    source, _ = make_source_and_table(make_columns())
    options, fractions = FitOptions(method="kmeans", params=THREE_CLUSTERS), []
    fit_model(source, options, LIMITS, lambda stage, fraction: fractions.append(fraction))
    assert fractions == sorted(fractions)
    assert len(set(fractions)) > 15
    assert fractions[-1] < 0.95

    def cancel_pass(stage, fraction):
        if stage == "reading all rows":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit_model(source, options, LIMITS, cancel_pass)


def test_latent_classes_of_a_source_equal_the_in_memory_fit(make_source_and_table):
    rng = np.random.default_rng(0)
    is_yes = (rng.random((N_ROWS, 1)) < 0.3) ^ (rng.random((N_ROWS, len(NAMES))) < 0.15)
    cells = np.where(rng.random(is_yes.shape) < 0.1, None, np.where(is_yes, "yes", "no"))
    cells[-1, 0] = "rare"
    columns = dict(zip(NAMES, cells.T, strict=True)) | {"weight": rng.uniform(1, 3, N_ROWS)}
    source, table = make_source_and_table(columns)
    options = FitOptions(method="latent_class", params={"n_clusters": 2}, weights="weight")
    actual, expected = (fit_model(rows, options, LIMITS).document for rows in (source, table))
    assert source.n_passes > 2
    assert actual.summary["sizes"] == expected.summary["sizes"]
    assert actual.summary["bic"] == pytest.approx(expected.summary["bic"], abs=0.5)
    assert list(actual.summary["item_probabilities"]["a"]) == ["no", "rare", "yes"]
    for profile, expected_profile in zip(
        actual.summary["profiles"], expected.summary["profiles"], strict=True
    ):
        assert_allclose(profile["mean"], expected_profile["mean"], atol=1e-9)


@pytest.mark.parametrize("method", ["kmeans", "gaussian_mixture", "latent_class"])
def test_refit_on_a_source_keeps_the_labels_of_overlapping_clusters(
    make_source_and_table, monkeypatch, method
):
    for name in "MAX_INITIALIZATION_ROWS", "MAX_FIT_SAMPLE_ROWS":
        monkeypatch.setattr(scan, name, N_ROWS // 2)
    rng = np.random.default_rng(1)
    X = rng.random((N_ROWS, 4)) + rng.normal(size=(N_ROWS, 1)) / 2
    source, _ = make_source_and_table(dict(zip(NAMES, X.T, strict=False)))
    old_table = from_arrow(pa.table(list(X[: N_ROWS * 3 // 4].T), NAMES[:4]), LIMITS)
    options = FitOptions(method=method, params={"n_clusters": 4, "n_init": 3})
    old = fit_model(old_table, options, LIMITS)
    new = fit_model(source, options, LIMITS, previous=old)
    old_labels, new_labels = (
        model.predict(old_table, LIMITS).fields["labels"] for model in (old, new)
    )
    assert new.document.sampled
    assert np.mean(old_labels == new_labels) >= 0.95
