"""The same dirty rows give the same model as an upload, as a source and through an estimator."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import Pipeline

from methods.diagnostics import diagnosis
from methods.factor_analysis import FactorAnalysis
from methods.pipeline import scan
from methods.pipeline.fitting import fit_model
from methods.preprocessing.logarithm import Logarithm
from methods.preprocessing.missing import Imputer
from methods.preprocessing.scaling import Scaler
from methods.registry import METHODS
from schemas.diagnosis import DiagnoseOptions
from schemas.limits import Limits
from schemas.requests import FitOptions
from service.datasets.source import FileSource
from tests.support.in_process import fit_in_process
from tests.support.tables import read_file

N_ROWS, FILE_ROWS, N_SAMPLED, MISSING_CODE = 3000, 1000, 500, -999
FEATURES = ["amount", "a", "b", "shop"]
WEIGHTS = {  # By column: the requested kind, and the expected kind.
    "small": ("auto", "counts"),
    "large": ("auto", "relative"),
    "fractional": ("auto", "relative"),
    "declared_counts": ("counts", "counts"),
    "declared_relative": ("relative", "relative"),
}


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    latent = rng.normal(size=N_ROWS) + np.repeat([0, 12], [2000, 1000])
    frame = pd.DataFrame(latent[:, None] + rng.normal(size=(N_ROWS, 2)) + 20, columns=["a", "b"])
    frame["amount"] = np.exp(0.3 * latent + rng.normal(2, 0.2, N_ROWS))
    frame["shop"] = np.where(latent > 6, "z", rng.choice(["x", "y"], N_ROWS))
    frame.loc[rng.random(N_ROWS) < 0.03, "amount"] = np.nan
    frame.loc[rng.random(N_ROWS) < 0.03, "shop"] = None
    frame.loc[rng.random(N_ROWS) < 0.03, "b"] = MISSING_CODE
    frame["small"] = frame["declared_relative"] = rng.integers(0, 4, N_ROWS)
    frame["large"] = frame["declared_counts"] = rng.integers(50, 500, N_ROWS)
    frame["fractional"] = rng.uniform(0.2, 3, N_ROWS)
    return frame


@pytest.fixture
def open_source(tmp_path, monkeypatch):
    """Return a function that stores a frame as several files, of which a fit samples a part."""
    monkeypatch.setattr(scan, "MAX_INITIALIZATION_ROWS", N_SAMPLED)
    monkeypatch.setattr(diagnosis, "MAX_SAMPLE_ROWS", N_SAMPLED)

    def write_files(frame, extension="parquet"):
        for start in range(0, len(frame), FILE_ROWS):
            write = getattr(frame[start : start + FILE_ROWS], f"to_{extension}")
            write(tmp_path / f"part-{start}.{extension}", index=False)
        return FileSource.open(str(tmp_path))

    return write_files


def encode_with_pandas(frame):
    indicators = pd.get_dummies(frame["shop"], dtype=float)
    indicators[frame["shop"].isna()] = np.nan
    numeric = frame[FEATURES[:-1]].replace(MISSING_CODE, np.nan)
    return np.hstack([numeric, indicators])


def expect_weight_warning(weights):
    is_inferred = weights == "large"
    return pytest.warns(match="weight_kind=counts") if is_inferred else nullcontext()


@pytest.mark.parametrize("weights", [None, *WEIGHTS])
@pytest.mark.parametrize(
    ("method", "params", "missing", "scale"),
    [
        ("pca", {"n_components": 3}, "mean", "standard"),
        ("pca", {"n_components": 3}, "drop", "minmax"),
        ("kmeans", {"n_clusters": 2}, "drop", "standard"),
    ],
)
def test_upload_source_and_estimator_give_the_same_model(
    frame, open_source, weights, method, params, missing, scale
):
    requested_kind, expected_kind = WEIGHTS.get(weights, ("auto", None))
    options = FitOptions(
        method=method,
        params=params,
        features=FEATURES,
        weights=weights,
        weight_kind=requested_kind,
        preprocess={"missing": missing, "scale": scale, "log": ["amount"]},
    )
    table = read_file(frame.to_csv(index=False))
    upload, source = (fit_model(rows, options, Limits()) for rows in (table, open_source(frame)))
    assert source.document.sampled["column_roles"] == N_SAMPLED
    assert upload.document.weight_kind == expected_kind
    for name in ("weight_kind", "n_samples", "n_dropped", "preprocess", "column_roles"):
        assert getattr(source.document, name) == getattr(upload.document, name)
    assert source.document.warnings == upload.document.warnings

    X = encode_with_pandas(frame)
    is_usable = ~np.isnan(X).any(axis=1) | (missing == "mean")
    steps = {
        "impute": Imputer(),
        "log": Logarithm([slice(0, 1)]),
        "scale": Scaler(scale, categories=[slice(3, 6)]),
        "estimator": METHODS[method](**params),
    }
    arguments = {"sample_weight": frame[weights][is_usable]} if weights else {}
    arguments["weight_kind"] = requested_kind
    routed = {f"{step}__{name}": value for step in steps for name, value in arguments.items()}
    with expect_weight_warning(weights):
        pipeline = Pipeline(list(steps.items())).fit(X[is_usable], **routed)

    statistic = "explained_variance" if method == "pca" else "inertia"
    for model in (upload, source):
        scores = model.transform(table, Limits()).fields["data"]
        assert_allclose(scores, pipeline.transform(X[is_usable]), atol=1e-8)
        expected = getattr(steps["estimator"].summary_, statistic)
        assert_allclose(model.document.summary[statistic], expected, rtol=1e-9)


@pytest.mark.parametrize("weight_kind", ["auto", "counts"])
def test_large_integer_weights_give_the_same_sample_size(weight_kind):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(100, 6)) + rng.normal(size=(100, 1)), rng.integers(50, 500, 100)
    rows = pd.DataFrame(X, columns=list("abcdef")).assign(w=weights)
    model = fit_in_process(
        "factor_analysis", rows, {"n_components": 1}, weights="w", weight_kind=weight_kind
    )
    with expect_weight_warning("large" if weight_kind == "auto" else None):
        estimator = FactorAnalysis(n_components=1).fit(X, None, weights, weight_kind)
    assert estimator.summary_.fit.chi2 == pytest.approx(model.document.summary["fit"]["chi2"])
    # The statistic is Bartlett's multiplier, n - 1 - (2p + 5) / 6 - 2k / 3, times the discrepancy.
    sample_size = 100 if weight_kind == "auto" else weights.sum()
    relative = FactorAnalysis(n_components=1).fit(X, sample_weight=weights / 7).summary_.fit.chi2
    assert estimator.summary_.fit.chi2 == pytest.approx(relative * (sample_size - 4.5) / 95.5)


def test_weight_kind_is_inferred_from_all_rows_of_a_source(frame, open_source):
    """Exactly 1% of the weights are 1, so a sample would often decide differently."""
    for n_ones, expected_kind in [(30, "counts"), (29, "relative")]:
        weighted = frame[["a"]].assign(c=frame.a**2, w=frame.large.mask(frame.index < n_ones, 1))
        model = fit_model(open_source(weighted), FitOptions(method="pca", weights="w"), Limits())
        assert model.document.weight_kind == expected_kind


def test_in_memory_median_and_quartiles_equal_numpy(frame):
    X = encode_with_pandas(frame)[:, :3]
    assert_allclose(Imputer("median").fit(X).statistics_, np.nanmedian(X, axis=0), rtol=1e-15)
    lower, upper = np.nanquantile(X, [0.25, 0.75], axis=0)
    assert_allclose(Scaler("robust").fit(X).scale_, upper - lower, rtol=1e-15)


def test_diagnosis_of_a_sample_reports_the_file_and_its_row(frame, open_source):
    rows = frame[["a"]].assign(c=frame.a**2, d=frame.a.round(3).astype(str), e=frame.a.astype(str))
    rows.loc[1200::25, "d"] = rows.loc[2300::25, "e"] = "oops"
    rows.loc[1500::25, "c"] = np.nan
    options = DiagnoseOptions(preprocess={"missing": "error"})
    result = diagnosis.diagnose(open_source(rows, "csv"), options, Limits())
    assert result.sampled["table"] == N_SAMPLED
    warnings = " ".join(warning.message for warning in result.warnings)
    for column, location in [("d", "1000.csv': Row 201,"), ("e", "2000.csv': Row 301,")]:
        assert f"{location} column '{column}'" in result.column_roles[column].reason
        assert f"{location} column '{column}'" in warnings
    assert "1000.csv': Row 501 has no value in column 'c'" in warnings
