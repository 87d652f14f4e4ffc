"""Exported pipelines, run in an interpreter with only scikit-learn and its dependencies."""

import json
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import distribution
from io import BytesIO
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from packaging.requirements import Requirement

from methods.framework.estimator import Estimator
from methods.registry import METHODS
from tests.support.api import assert_error, assert_status
from tests.support.data import EXAMPLES, load_penguins

PENGUINS = load_penguins()[0]
WITH_MISSING = PENGUINS.mask(np.random.default_rng(0).random(PENGUINS.shape) < 0.03)
WITH_MISSING_CODES = WITH_MISSING.copy()
(
    WITH_MISSING_CODES.iloc[::7, 0],
    WITH_MISSING_CODES.iloc[::11, 0],
    WITH_MISSING_CODES.iloc[::13, 3],
) = -8, -9, 0
MISSING_CODES = {"bill_length_mm": [-8, -9], "body_mass_g": [0]}
THREE_CLUSTERS = {"n_clusters": 3}

# Each case is (method, table, params, preprocess).
CASES = {
    "pca": ("pca", PENGUINS, {}, {}),
    "categories": (
        "pca",
        WITH_MISSING.assign(kind=np.arange(len(WITH_MISSING)) % 3),
        {},
        {"missing": "mean", "categorical": ["kind"]},
    ),
    "whitened": ("pca", PENGUINS, {"whiten": True, "n_components": 4}, {"scale": "robust"}),
    "minmax": ("pca", PENGUINS * 1e-20, {}, {"scale": "minmax"}),
    "large offset": ("pca", PENGUINS + 1e12, {}, {"scale": "none"}),
    "imputed": ("pca", WITH_MISSING, {}, {"missing": "median", "scale": "none"}),
    "codes": ("pca", WITH_MISSING_CODES, {}, {"missing": "mean", "missing_values": MISSING_CODES}),
    **{
        f"{kernel}, {landmarks} landmarks": (
            "kernel_pca",
            PENGUINS,
            {"kernel": kernel, "n_landmarks": landmarks},
            {},
        )
        for kernel in ("rbf", "poly", "sigmoid", "cosine", "linear")
        for landmarks in (None, 50)
    },
    "kernel, large offset": ("kernel_pca", PENGUINS + 1e8, {}, {"scale": "none"}),
    "factors": ("factor_analysis", PENGUINS, {"n_components": 1}, {}),
    "kmeans": ("kmeans", PENGUINS, THREE_CLUSTERS, {}),
    "reduced": ("kmeans", PENGUINS, THREE_CLUSTERS, {"reduce": {"method": "kernel_pca"}}),
    "kmeans, large offset": ("kmeans", PENGUINS + 1e10, THREE_CLUSTERS, {"scale": "none"}),
    "mixture": ("gaussian_mixture", PENGUINS, THREE_CLUSTERS, {}),
    **{
        f"{covariance_type} mixture, large offset": (
            "gaussian_mixture",
            PENGUINS + 1e10,
            THREE_CLUSTERS | {"covariance_type": covariance_type},
            {"scale": "none"},
        )
        for covariance_type in ("full", "diag")
    },
}

APPLY_SCRIPT = """
import importlib.util, json, pathlib, sys, joblib, numpy as np
assert not any(map(importlib.util.find_spec, ["methods", "pandas", "pydantic"]))
outputs = {}
for path in pathlib.Path(sys.argv[1]).glob("*.joblib"):
    pipeline, rows = joblib.load(path), np.load(path.with_suffix(".npy"))
    assert type(pipeline).__module__ == "sklearn.pipeline"
    outputs[path.stem] = {
        call: getattr(pipeline, call)(rows).tolist()
        for call in ("transform", "predict", "predict_proba") if hasattr(pipeline, call)
    }
print(json.dumps(outputs))
"""


def link_with_dependencies(name, site_packages):
    installed = distribution(name)
    for top_level_name in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
        if not (site_packages / top_level_name).exists():
            (site_packages / top_level_name).symlink_to(installed.locate_file(top_level_name))
    for requirement in map(Requirement, installed.requires or []):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            link_with_dependencies(requirement.name, site_packages)


@pytest.fixture(scope="module")
def isolated_python(tmp_path_factory):
    venv_directory = tmp_path_factory.mktemp("venv")
    venv.create(venv_directory, symlinks=True)
    site_packages = sysconfig.get_path("purelib", "venv", {"base": str(venv_directory)})
    link_with_dependencies("scikit-learn", Path(site_packages))
    return venv_directory / "bin" / Path(sys.executable).name


@pytest.fixture(scope="module")
def exported(api, isolated_python, tmp_path_factory):
    """Map each case to its model and its pipeline's outputs in the isolated interpreter."""
    export_directory, models = tmp_path_factory.mktemp("exports"), {}
    for case, (method, table, params, preprocess) in CASES.items():
        models[case] = api.fit(method, table[::2], params, preprocess=preprocess)
        (export_directory / f"{case}.joblib").write_bytes(download_export(api, models[case]))
        np.save(export_directory / f"{case}.npy", table.to_numpy())
    process = subprocess.run(
        [isolated_python, "-I", "-c", APPLY_SCRIPT, export_directory],
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return {case: (models[case], outputs) for case, outputs in json.loads(process.stdout).items()}


def download_export(api, model):
    response = api.get(f"/models/{model['id']}/export")
    assert response.status_code == 200, response.text
    return response.content


def load_export(api, model):
    return joblib.load(BytesIO(download_export(api, model)))


@pytest.mark.parametrize("case", CASES)
def test_scikit_learn_alone_reproduces_the_service(api, exported, case):
    model, outputs = exported[case]
    table = CASES[case][1]
    values = outputs.get("predict_proba") or outputs["transform"]
    assert_allclose(values, api.transform(model, table), rtol=1e-7, atol=1e-7)
    assert outputs.get("predict") == api.predict(model, table).get("labels")


@pytest.mark.parametrize("preprocess", [{}, {"missing": "mean"}, {"missing_values": [0]}])
def test_a_frame_must_have_the_columns_in_order(api, preprocess):
    model = api.fit("pca", PENGUINS, preprocess=preprocess)
    pipeline = load_export(api, model)
    assert_allclose(pipeline.transform(PENGUINS), api.transform(model, PENGUINS), atol=1e-9)
    with pytest.raises(ValueError, match="feature names"):
        pipeline.transform(PENGUINS.iloc[:, ::-1])


def test_a_row_with_a_missing_value_raises(api):
    pipeline = load_export(api, api.fit("pca", PENGUINS, preprocess={"missing_values": [9]}))
    with pytest.raises(ValueError, match="NaN"):
        pipeline.transform(PENGUINS[:3].astype(int).assign(body_mass_g=9))


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_text_features_are_encoded_and_unknown_categories_raise(api):
    features = ["bill_length_mm", "island", "species", "year", "body_mass_g"]
    fields = {"features": ",".join(features), "missing": "mean", "missing_values": "3750"}
    model = api.fit_file(EXAMPLES / "penguins.csv", "pca", **fields)
    frame = pd.read_csv(EXAMPLES / "penguins.csv")
    rows = json.loads(frame.to_json(orient="records"))
    expected = assert_status(api.post("/transform", json={"model_id": model["id"], "data": rows}))[
        "data"
    ]
    pipeline = load_export(api, model)
    for table in (frame[features], frame[features[::-1]], frame, frame[features].to_numpy()):
        assert_allclose(pipeline.transform(table), expected, atol=1e-9)
    with pytest.raises(ValueError, match="unknown categories"):
        pipeline.transform(frame.assign(island="Atlantis"))


def repeat_cells(cells, dtype=None):
    return pd.Series([cells[index % len(cells)] for index in range(len(PENGUINS))], dtype=dtype)


LIKERT_LEVELS = ["Strongly disagree", "Disagree", "Neutral", " AGREE", "Strongly  agree"]
CATEGORICAL = {"categorical": ["column"]}
# Each case is (column, fit options).
COLUMN_CASES = {
    "int": (repeat_cells([1, 2, 10]), CATEGORICAL),
    "int above 2**53": (repeat_cells([2**60, 2**61, 3]), CATEGORICAL),
    "float": (repeat_cells([1.0, 2.5, 1e20, None]), CATEGORICAL),
    "float32": (repeat_cells([0.1, 2, 3], "float32"), CATEGORICAL),
    "nullable int": (repeat_cells([1, 2, 10, None], "Int64"), CATEGORICAL),
    "categorical int": (repeat_cells([1, 2, 10, None], "category"), CATEGORICAL),
    "coded int": (repeat_cells([1, 2, 99]), CATEGORICAL | {"missing_values": [99]}),
    "bool": (repeat_cells([True, False, False]), {}),
    "nullable bool": (repeat_cells([True, False, None], "boolean"), {}),
    "text": (repeat_cells([" a", "e\u0301", "None", "nan", None], object), {}),
    "case-sensitive text": (repeat_cells(["a", "A", "b", None], "string"), {}),
    "categorical text": (repeat_cells(["a", "b", None], "category"), {}),
    "coded text": (repeat_cells(["a", "b", "Refused"]), {"missing_values": ["refused"]}),
    "answers": (repeat_cells([*LIKERT_LEVELS, "Don\u2019t know", None]), {}),
    "numbered answers": (repeat_cells(["1 - Not at all", "2", "3", "4 - Very often"]), {}),
    "numeral levels": (repeat_cells(["0", "1", "2", "many"]), {"levels": ["0", "1", "2", "many"]}),
    "ordered": (
        repeat_cells(["low", "high", None], pd.CategoricalDtype(["low", "high"], True)),
        {},
    ),
    "coded number": (repeat_cells(["1.5", "2.5", "4", "lost"]), {"missing_values": ["lost"]}),
}


@pytest.mark.filterwarnings("error:X has feature names", "error:X does not have valid feature")
@pytest.mark.parametrize(
    ("case", "file_format"),
    # A Parquet column cannot mix numbers and words.
    [(case, "csv") for case in COLUMN_CASES]
    + [(case, "parquet") for case in COLUMN_CASES if case != "coded number"],
)
def test_a_pipeline_equals_the_service_on_its_training_frame(api, tmp_path, case, file_format):
    column, options = COLUMN_CASES[case]
    frame = WITH_MISSING.astype({"body_mass_g": "Int64"}).assign(
        column=column, last=PENGUINS.iloc[:, 0]
    )
    path = tmp_path / f"table.{file_format}"
    getattr(frame, f"to_{file_format}")(path, index=False)
    fields = {name: json.dumps(value) for name, value in options.items()}
    model = api.fit_file(path, "pca", features="*", missing="mean", return_output="true", **fields)
    if file_format == "csv":
        frame = pd.read_csv(path, keep_default_na=False, na_values=["", "nan"])
    assert "column" in model["features"]
    assert_allclose(load_export(api, model).transform(frame), model["output"]["data"], atol=1e-9)


def test_ordinal_levels_accept_numbers_and_unknown_levels_raise(api, tmp_path):
    frame = PENGUINS.assign(answer=repeat_cells(LIKERT_LEVELS))
    frame.to_csv(tmp_path / "table.csv", index=False)
    pipeline = load_export(api, api.fit_file(tmp_path / "table.csv", "pca", features="*"))
    numbered = frame.assign(answer=repeat_cells([1, 2, 3, 4, 5]))
    assert_allclose(pipeline.transform(numbered), pipeline.transform(frame))
    with pytest.raises(ValueError, match="perhaps"):
        pipeline.transform(frame.assign(answer="perhaps"))


@pytest.mark.parametrize(
    ("method", "params"), [("pca", {"whiten": True}), ("kernel_pca", {"kernel": "cosine"})]
)
def test_export_is_rejected_if_scikit_learn_would_round_values_to_zero(api, method, params):
    model = api.fit(method, PENGUINS * 1e-30, params, preprocess={"scale": "none"})
    assert "as small as" in assert_error(api.get(f"/models/{model['id']}/export"))


def test_exported_pca_supports_inverse_transform(api):
    model = api.fit("pca", PENGUINS, {"whiten": True})
    scores = api.transform(model, PENGUINS)
    reconstructed = load_export(api, model).inverse_transform(scores)
    assert_allclose(reconstructed, api.inverse_transform(model, scores))


@pytest.mark.parametrize(
    "method", [name for name, cls in METHODS.items() if cls.to_sklearn is Estimator.to_sklearn]
)
def test_unsupported_methods_are_rejected_with_a_reason(api, method):
    model = api.fit(method, PENGUINS[::4])
    detail = assert_error(api.get(f"/models/{model['id']}/export"))
    assert method in detail
    assert "scikit-learn has no" in detail


def test_an_unknown_model_is_not_found(api):
    assert "'nobody'" in assert_error(api.get("/models/nobody/export"), 404)
