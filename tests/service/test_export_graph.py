"""Exports to SQL and ONNX, run in DuckDB, PostgreSQL and onnxruntime and compared with /predict."""

import json
import shutil
import sys
from io import BytesIO
from typing import get_args

import duckdb
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import sqlglot
from numpy.testing import assert_allclose
from psycopg import sql
from sqlglot import exp

from schemas.errors import InvalidInputError
from schemas.export import Dialect
from service.operations.export import _export_onnx
from tests.support.api import assert_error, assert_status
from tests.support.backends import Postgres
from tests.support.data import ROOT, load_penguins

RNG = np.random.default_rng(0)
PENGUINS, SPECIES = (part[::3] for part in load_penguins())
PENGUINS = PENGUINS.reset_index(drop=True)
INCOMPLETE = PENGUINS.mask(RNG.random(PENGUINS.shape) < 0.15)
INCOMPLETE.iloc[0], INCOMPLETE.iloc[1, 1:] = np.nan, np.nan
ANSWERS = ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"]
SPECIAL_NAMES = ["select", 'a"b`c', "back\\slash\\", "x'; DROP TABLE t; --"]
SPECIAL_TEXTS = ["it's", "back\\", '"; --', "`(a|b)*", "Straße", "É", "a", "A", "NA"]
K3 = {"n_clusters": 3}


def repeat_values(values):
    return [values[index % len(values)] for index in range(len(PENGUINS))]


MIXED = INCOMPLETE.assign(
    species=SPECIES,
    size=repeat_values([1.0, 2.0, 2.5, None, 9.0]),
    flag=repeat_values([True, False, None, True]),
    answer=repeat_values([*ANSWERS, "Don't know", None]),
    often=repeat_values(["1 - Never", "2 - Sometimes", "5 - Very often"]),
    count=repeat_values([1, 20, 300, 99, 0, 7]),
)
NEW_MIXED = MIXED.assign(
    species=repeat_values([" adelie\t", "GENTOO", "Emperor", "", None, "NA", "Chinstrap"]),
    size=repeat_values([1.0, 7.0, 2.5, 9.0]),
    answer=repeat_values([" strongly  AGREE", "don\u2019t know", "n/a", "-", "Agree"]),
    often=repeat_values(["3 - Often", "1 - never", "Rarely (2)", None]),
)
MIXED_OPTIONS = {
    "categorical": ["species", "size", "flag"],
    "missing_values": {"size": [9], "count": [99]},
    "log": ["count"],
}
SPECIAL = PENGUINS.set_axis(SPECIAL_NAMES, axis=1).assign(labels=repeat_values(SPECIAL_TEXTS))
NEW_SPECIAL = SPECIAL.assign(labels=repeat_values([*SPECIAL_TEXTS, "STRASSE", "é", "E\u0301", "b"]))
VECTORS = pd.DataFrame(
    {"data": [None, *PENGUINS.to_numpy().tolist()[1:]], "x": PENGUINS.iloc[:, 0]}
)
REDUCE = {"reduce": {"method": "pca", "params": {"n_components": 2}}}
CODES = PENGUINS.assign(
    postcode=repeat_values(["007", "012", "30"]),
    version=repeat_values(["1.10", "1.2"]),
    room=repeat_values(["1", "2", "lobby", "2"]),
    dose=np.float32(repeat_values([0.1, 0.2, 0.7, 0.2, 0.1])),
    wave=pd.to_datetime(repeat_values(["2020-01-01 03:00", "2021-06-01 00:00"])),
    opinion=repeat_values(["-2 Strongly disagree", "0 Neutral", "2 Strongly agree"]),
)
NEW_CODES = CODES.assign(
    postcode=repeat_values(["7", "\u2003012"]), version="1.1", room="01", opinion="-1 Disagree"
)
CODE_OPTIONS = {"categorical": ["postcode", "version", "room", "dose", "wave"]}
ALIASES = PENGUINS.set_axis(["_latentia_0", "_LATENTIA__1", "source", "level_1"], axis=1)

# Each case is (method, table, params, preprocess), and optionally the rows to score.
CASES = {
    "pca": ("pca", INCOMPLETE, {"whiten": True}, {"scale": "robust"}),
    "one feature": ("kmeans", PENGUINS.iloc[:, :1], {"n_clusters": 1}, {}),
    "integers": ("pca", PENGUINS.astype(int), {}, {"scale": "unit"}),
    "underflow": ("pca", PENGUINS, {}, {"scale": "unit"}, PENGUINS * [1e-200, 1, 1, 1]),
    "codes": ("pca", CODES, {"n_components": 4}, CODE_OPTIONS, NEW_CODES),
    "names of aliases": ("pca", ALIASES, {}, {}),
    "tiny logarithms": ("pca", PENGUINS * 1e-14, {}, {"log": list(PENGUINS)}),
    "mixed": ("pca", MIXED, {}, MIXED_OPTIONS | {"missing": "median"}, NEW_MIXED),
    "mixed, auto": ("kmeans", MIXED.fillna(PENGUINS), K3, MIXED_OPTIONS | REDUCE, NEW_MIXED),
    "classes": ("latent_class", MIXED, K3, MIXED_OPTIONS, NEW_MIXED),
    "special": ("pca", SPECIAL, {"n_components": 6}, {"categorical": ["labels"]}, NEW_SPECIAL),
    "vectors": ("pca", VECTORS, {}, {"missing": "mean"}),
    "factors": ("factor_analysis", INCOMPLETE, {"n_components": 1}, {"missing": "available"}),
    "cfa": ("cfa", PENGUINS, {"model": "f =~ " + " + ".join(PENGUINS)}, {}, INCOMPLETE),
    "kmeans, offset": ("kmeans", PENGUINS + 1e12, K3, {"scale": "none"}),
    "pca, offset": ("pca", PENGUINS + 1e12, {}, {"scale": "none"}),
    "distant rows": ("gaussian_mixture", PENGUINS, K3, REDUCE, INCOMPLETE * 50),
    **{
        f"{kind}, offset": (
            "gaussian_mixture",
            PENGUINS + 1e10,
            K3 | {"covariance_type": kind},
            {"scale": "none"},
        )
        for kind in ("full", "tied", "spherical")
    },
}


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server, server.connect() as connection:
        connection.execute("CREATE SCHEMA analytics")
        yield connection


def post_table(api, path, frame, **fields):
    file = BytesIO()
    pq.write_table(pa.Table.from_pandas(frame, preserve_index=False), file)
    files = {"file": ("table.parquet", file.getvalue())}
    response = api.post(path, files=files, data=fields, headers={"Accept": "application/json"})
    return assert_status(response, 201 if path == "/fit" else 200)


def fit_table(api, method, frame, params, preprocess):
    members = params | preprocess | {"features": list(frame)}
    fields = {name: x if isinstance(x, str) else json.dumps(x) for name, x in members.items()}
    return post_table(api, "/fit", frame, method=method, **fields)


def export_model(api, model, **query):
    response = api.get(f"/models/{model['id']}/export", params=query)
    assert response.status_code == 200, response.text
    return response


def run_sql(api, model, frame, postgres):
    """Yield the result columns of each database, by name."""
    table, name = pa.Table.from_pandas(frame, preserve_index=False), 'a "table"; \\'
    database = duckdb.connect()
    database.execute("CREATE SCHEMA analytics")
    identifier = sql.Identifier("analytics", name).as_string()
    database.from_arrow(table).create("staged")
    database.execute(f"CREATE TABLE {identifier} AS FROM staged")
    definitions = ", ".join(
        f"{sql.Identifier(column).as_string()} {kind.replace('DOUBLE', 'FLOAT8')}"
        for column, kind, *_ in database.execute("DESCRIBE staged").fetchall()
    )
    postgres.execute(
        f"DROP TABLE IF EXISTS {identifier}; CREATE TABLE {identifier} ({definitions})"
    )
    with postgres.cursor().copy(f"COPY {identifier} FROM STDIN") as copy:
        for row in table.to_pylist():
            copy.write_row(list(row.values()))
    for dialect, connection in ("duckdb", database), ("postgres", postgres):
        query = export_model(api, model, format="sql", dialect=dialect, table=f"analytics.{name}")
        cursor = connection.execute(query.text)
        names, width = [column[0] for column in cursor.description], frame.shape[1]
        assert names[:width] == list(frame)
        columns = list(map(list, zip(*cursor.fetchall(), strict=True)))
        yield dict(zip(names[width:], columns[width:], strict=True))


def run_onnx(api, model, frame):
    content = export_model(api, model, format="onnx").content
    onnx.checker.check_model(content, full_check=True)
    session, inputs = onnxruntime.InferenceSession(content), {}
    for tensor, feature in zip(session.get_inputs(), model["features"], strict=False):
        cells, width = frame[feature], tensor.shape[1]
        if tensor.name == "X":
            inputs["X"] = frame[model["features"]].to_numpy(float)
        elif tensor.type == "tensor(string)":
            inputs[tensor.name] = np.array([["" if pd.isna(x) else str(x)] for x in cells], object)
        else:
            inputs[tensor.name] = to_matrix(cells, width)
    names = [tensor.name for tensor in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def to_matrix(rows, width):
    return np.array([np.full(width, np.nan if row is None else row, float) for row in rows])


def assert_exports_match(api, model, frame, postgres, expected=None):
    """Compare with /predict. Without `postgres`, check only the ONNX export."""
    expected = expected or post_table(api, "/predict", frame, model_id=model["id"])
    outputs = run_onnx(api, model, frame)
    assert set(outputs) == {"labels", "cluster_names", "probabilities", "data"} & set(expected)
    tables = list(run_sql(api, model, frame, postgres)) if postgres else []
    for member, column, null in ("labels", "label", -1), ("cluster_names", "cluster_name", ""):
        if values := expected.get(member):
            assert outputs[member].tolist() == [null if x is None else x for x in values]
            assert [table.pop(column) for table in tables] == [values] * len(tables)
    for member in {"data", "probabilities"} & set(expected):
        matrix = to_matrix(expected[member], outputs[member].shape[1])
        assert np.isfinite(matrix).any()
        for actual in outputs[member], *(np.array([*x.values()], float).T for x in tables):
            # This tolerance detects a single step in float32, such as a class weight's logarithm.
            assert_allclose(actual, matrix, rtol=0, atol=1e-10)
    if "data" in expected:
        assert all(list(table) == expected["columns"] for table in tables)


@pytest.mark.parametrize("case", CASES)
def test_exports_equal_the_service(api, postgres, case):
    method, frame, params, preprocess, *new_rows = CASES[case]
    model = fit_table(api, method, frame, params, preprocess)
    assert_exports_match(api, model, pd.concat([frame, *new_rows]), postgres)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid", "cosine", "linear"])
def test_kernel_pca_exports_only_to_onnx(api, kernel):
    model = api.fit("kernel_pca", PENGUINS, {"kernel": kernel})
    assert_exports_match(api, model, INCOMPLETE, None)
    assert "ONNX also" in assert_error(api.get(f"/models/{model['id']}/export?format=sql"))


def test_exports_have_cluster_ids_and_names(api, postgres):
    first = api.fit("kmeans", PENGUINS, {"n_clusters": 5})
    model = api.fit("kmeans", PENGUINS[SPECIES == "Gentoo"], K3, previous=first["id"])
    ids = model["summary"]["cluster_ids"]
    assert ids != [0, 1, 2]
    names = {"cluster_names": {ids[0]: "it's \\", ids[2]: '"; --'}}
    model = assert_status(api.post(f"/models/{model['id']}/versions", json=names), 201)
    assert_exports_match(api, model, INCOMPLETE, postgres)


def test_exports_apply_missing_ranges(api, postgres, tmp_path):
    frame = pd.DataFrame({"x": [1, 2, 3, 5, -9, 4], "y": [2, 1, 3, 1, 3, 98]})
    ranges = {"x": [{"lo": -np.inf, "hi": -1}], "y": [{"lo": 97, "hi": 99}]}
    pyreadstat.write_sav(frame, tmp_path / "table.sav", missing_ranges=ranges)
    model = api.fit_file(tmp_path / "table.sav", "pca", categorical="y", missing="drop")
    rows = pd.DataFrame({"x": [-1, -0.5, 2, 2, 2], "y": [1, 1, 97, 99, 100]})
    expected = post_table(api, "/predict", rows, model_id=model["id"])
    assert [row is None for row in expected["data"]] == [True, False, True, True, False]
    assert_exports_match(api, model, rows, postgres, expected)


def test_a_tie_goes_to_the_same_cluster(api, postgres):
    frame = pd.DataFrame({"x": [-1.5, -0.5, 0.5, 1.5] * 5})
    model = fit_table(api, "kmeans", frame, {"n_clusters": 2}, {"scale": "none"})
    assert_exports_match(api, model, pd.DataFrame({"x": [0.0, 1.0, -1.0]}), postgres)


def test_a_row_that_the_service_rejects_is_null(api, postgres):
    frame = MIXED[["answer", "count", "body_mass_g"]]
    model = fit_table(api, "pca", frame, {}, {"missing": "mean", "log": ["count"]})
    rows = pd.DataFrame(
        [["Agree", 1, 1.0], ["Perhaps", 1, 1.0], ["Agree", -1, 1.0], ["Agree", 1, np.inf]],
        columns=frame.columns,
    )
    expected = post_table(api, "/predict", rows[:1], model_id=model["id"])
    expected["data"] += [None] * 3
    assert_exports_match(api, model, rows, postgres, expected)


def test_sql_reads_nan_and_text_codes_and_renames_a_colliding_result(api, postgres):
    frame = PENGUINS.iloc[:, :2].set_axis(["label", "age"], axis=1)
    preprocess = {"missing": "mean", "missing_values": {"age": ["refused"]}}
    model = api.fit("kmeans", frame, K3, preprocess=preprocess)
    expected = api.predict(model, [[None, 14.5], [36, None], [36, None]])["labels"]
    values = "('NaN'::float8, '14.5'), (36, ' Refused'), (36, '-')"
    for dialect, connection in ("duckdb", duckdb.connect()), ("postgres", postgres):
        connection.execute(f"CREATE TABLE data AS SELECT * FROM (VALUES {values}) t(label, age)")
        query = export_model(api, model, format="sql", dialect=dialect).text
        labels = connection.execute(f"SELECT label_ FROM ({query}) scored").fetchall()
        assert [label for [label] in labels] == expected


@pytest.mark.parametrize("dialect", get_args(Dialect))
def test_names_stay_identifiers_and_literals(api, dialect):
    model = fit_table(api, "pca", SPECIAL, {}, {"categorical": ["labels"]})
    table = ["order", "`\"';\\"]
    query = export_model(api, model, format="sql", dialect=dialect, table=".".join(table)).text
    [statement] = sqlglot.parse(query, dialect)
    assert [[part.name for part in item.parts] for item in statement.find_all(exp.Table)] == [table]
    assert set(SPECIAL) <= {column.name for column in statement.find_all(exp.Column)}
    assert set(SPECIAL_TEXTS) <= {literal.name for literal in statement.find_all(exp.Literal)}


@pytest.mark.parametrize(
    ("dialect", "name", "reason"),
    [("duckdb", "X", "only in case"), ("spark", "${env:HOME}", "${"), ("postgres", "a\0", "x00")],
)
def test_a_name_that_a_dialect_would_misread_is_rejected(api, dialect, name, reason):
    model = api.fit("pca", PENGUINS.iloc[:, :2].set_axis(["x", name], axis=1))
    path = f"/models/{model['id']}/export?format=sql&dialect={dialect}"
    assert reason in assert_error(api.get(path))


def test_unsupported_exports_are_rejected_with_the_reason(api):
    path = f"/models/{api.fit('dbscan', PENGUINS)['id']}/export"
    for file_format in "onnx", "sql":
        assert "latent_class" in assert_error(api.get(path, params={"format": file_format}))
    assert "format=sql" in assert_error(api.get(f"{path}?table=t"))
    assert "table" in assert_error(api.get(f"{path}?format=sql&table=a..b"))
    path = f"/models/{api.fit('pca', RNG.normal(size=(5, 1700)), {'n_components': 1})['id']}/export"
    assert "1,700 columns" in assert_error(api.get(f"{path}?format=sql&dialect=postgres"))
    model = api.fit("pca", RNG.normal(size=(120, 1000)), {"n_components": 100})
    assert "operations" in assert_error(api.get(f"/models/{model['id']}/export?format=sql"))


def test_onnx_without_the_extra_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(InvalidInputError, match=r"latentia\[export\]"):
        _export_onnx(None)


@pytest.mark.parametrize(
    "name",
    ["1/every_step", "1/factor_analysis", "1/kmeans", "2/every_encoder", "2/gaussian_mixture"],
)
def test_a_model_of_an_earlier_format_exports_its_recorded_predictions(server, postgres, name):
    path = ROOT / f"tests/frozen/format_{name}.joblib"
    frozen = json.loads(path.with_suffix(".json").read_text())
    model_id = frozen["document"]["id"]
    (server.store / "models").mkdir(exist_ok=True)
    shutil.copy(path, server.store / "models" / f"{model_id}.joblib")
    model = assert_status(server.api.get(f"/models/{model_id}"))
    assert list(model["scaler"]["scale"]) == (model["encoded_features"] or model["features"])
    frame = pd.DataFrame(frozen["rows"])
    assert_exports_match(server.api, model, frame, postgres, frozen["prediction"])
    server.api.delete(f"/models/{model_id}")


def test_the_document_has_the_scaler(api):
    scaler = api.fit("kmeans", PENGUINS, K3)["scaler"]
    assert scaler["center"] == pytest.approx(PENGUINS.mean().to_dict())
    assert scaler["scale"] == pytest.approx(PENGUINS.std(ddof=0).to_dict())
