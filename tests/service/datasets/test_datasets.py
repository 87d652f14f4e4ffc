"""Uploads and sources, through HTTP."""

import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from model_store.backup import Backup
from model_store.storage import open_storage
from tests.support.api import assert_error, assert_status, get_warning_codes
from tests.support.datasets import (
    ASYNC,
    download_rows,
    make_clustered_frame,
    register_source,
    score_dataset,
    try_register_source,
    write_parquet_files,
)
from tests.support.server import Server, wait_until

PENGUINS = Path(__file__).parents[3] / "examples/penguins.csv"
SMALL = make_clustered_frame(60)


def encode_frame(frame, method, **options):
    getattr(frame, method)(file := io.BytesIO(), **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "data", "options"),
    [
        ("penguins.csv", PENGUINS.read_bytes(), {}),
        (
            "a.csv",
            encode_frame(SMALL, "to_csv", sep=";", decimal=","),
            {"decimal": ",", "index": "a"},
        ),
        ("a.xlsx", encode_frame(SMALL[["a", "b", "c"]], "to_excel", index=False), {}),
        ("a.parquet", encode_frame(SMALL, "to_parquet"), {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_uploaded_dataset_gives_the_same_results_as_its_file(api, name, data, options):
    upload = {"files": {"file": (name, data)}}
    dataset = assert_status(api.post("/datasets", **upload, data=options), 201)
    reference = {"dataset": dataset["id"]}
    model = assert_status(api.post("/fit", **upload, data={"method": "pca", **options}), 201)
    dataset_model = assert_status(api.post("/fit", json={"method": "pca", **reference}), 201)
    assert (dataset_model["summary"], dataset_model["features"]) == (
        model["summary"],
        model["features"],
    )
    for path, members in [("/predict", {"keep": "*"}), ("/drift", {})]:
        members["model_id"] = model["id"]
        expected = assert_status(api.post(path, **upload, data=members | options))
        assert assert_status(api.post(path, params=members | reference)) == expected


def test_dataset_can_be_listed_read_and_deleted(api):
    table = {"columns": ["x", "name"], "data": [[1.5, "a"], [None, "b"]]}
    response = api.post("/datasets", json=table)
    dataset, path = assert_status(response, 201), response.headers["location"]
    assert (dataset["n_rows"], dataset["columns"]) == (2, ["x", "name"])
    assert (
        assert_status(api.get(path))
        == assert_status(api.get("/datasets?limit=1"))["datasets"][0]
        == dataset
    )
    assert assert_status(api.get(f"{path}/data")) == table
    assert api.get(f"{path}/data", headers={"Accept": "text/csv"}).text.endswith('1.5,"a"\n,"b"\n')
    conflict = api.post("/diagnose", json={"dataset": dataset["id"], **table})
    assert "both" in assert_error(conflict)
    assert api.delete(path).status_code == 204
    assert_error(api.get(path), 404)
    assert_error(
        api.post("/fit", json={"method": "pca", "dataset": dataset["id"]}, headers=ASYNC), 404
    )


def test_expired_dataset_returns_404_and_its_rows_are_deleted(lake_server, lake_api):
    dataset = assert_status(
        lake_api.post("/datasets", json={"data": [[1, 2]], "expires_in": 0.5}), 201
    )
    wait_until(lambda: lake_api.get(f"/datasets/{dataset['id']}").status_code == 404)
    wait_until(lambda: not list(lake_server.store.glob(f"[rd][oa]*/{dataset['id']}*")))


def test_hive_partitions_become_columns_and_marker_files_are_ignored(lake_api, directory):
    frame = SMALL.assign(year=np.repeat([2023, 2024], 30), city=np.repeat(["A/B", "São Paulo"], 30))
    frame.to_parquet(directory, partition_cols=["year", "city"])
    pq.write_table(pa.table({"other": pa.array([], pa.string())}), directory / "empty.parquet")
    for name, text in [("_SUCCESS", ""), ("zero.parquet", ""), (".a.crc", "x"), ("README.md", "x")]:
        (directory / name).write_text(text)
    dataset = register_source(lake_api, directory)
    assert get_warning_codes(dataset) == ["files_ignored"]
    pd.testing.assert_frame_equal(download_rows(lake_api, dataset["id"]), frame, check_dtype=False)
    before = sorted(directory.rglob("*"))
    assert lake_api.delete(f"/datasets/{dataset['id']}").status_code == 204
    assert sorted(directory.rglob("*")) == before


@pytest.mark.parametrize("header", [True, False])
def test_csv_directory_reads_like_a_single_file(lake_api, directory, header):
    for index in range(3):
        text = SMALL[20 * index : 20 * index + 20].to_csv(
            sep=";", decimal=",", index=False, header=header
        )
        (directory / f"{index}.csv.gz").write_bytes(gzip.compress(text.encode()))
    dataset = register_source(lake_api, directory, columns=None if header else list(SMALL))
    pd.testing.assert_frame_equal(download_rows(lake_api, dataset["id"]), SMALL)


def test_csv_file_with_a_conflicting_column_type_is_named(lake_api, directory):
    for name, frame in [("1", SMALL), ("2", SMALL.assign(b="high")), ("3", SMALL)]:
        frame.to_csv(directory / f"{name}.csv", index=False)
    assert "'2.csv' differs from '1.csv': its column 'b'" in assert_error(
        try_register_source(lake_api, directory)
    )


def test_single_csv_source_may_have_a_title(lake_api, directory):
    (directory / "a.csv").write_text("Sales, by month\n\nx,y,z\n1,2,3\n4,5,6\n7,8,10\n")
    dataset = register_source(lake_api, directory / "a.csv")
    assert download_rows(lake_api, dataset["id"])["z"].tolist() == [3, 6, 10]


def test_large_source_is_downloaded_in_blocks(lake_api, directory):
    frame = write_parquet_files(directory)
    dataset = register_source(lake_api, directory)
    pd.testing.assert_frame_equal(download_rows(lake_api, dataset["id"]), frame)
    path = f"/datasets/{dataset['id']}/data"
    text = lake_api.get(path, headers={"Accept": "text/csv"}).text
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(text)), frame)
    assert "text/csv" in assert_error(lake_api.get(path), 413)


def test_drift_is_detected_on_a_large_source(lake_api, directory):
    frame = write_parquet_files(directory, make_clustered_frame().assign(a=lambda rows: rows.a + 3))
    model = lake_api.fit("pca", make_clustered_frame(900)[["a", "b", "c"]])
    body = {"model_id": model["id"], "dataset": register_source(lake_api, directory)["id"]}
    drift = assert_status(lake_api.post("/drift", json=body))
    assert drift["n_rows"] == len(frame)
    assert [name for name, feature in drift["features"].items() if feature["drifted"]] == ["a"]


@pytest.mark.parametrize(
    ("corrupt_file", "cause"),
    [
        (lambda path: SMALL.astype({"b": str}).to_parquet(path), "column 'b' has the type"),
        (lambda path: path.write_bytes(path.read_bytes()[:-20]), "damaged or truncated"),
    ],
)
def test_incompatible_or_damaged_file_is_named(lake_api, directory, corrupt_file, cause):
    write_parquet_files(directory, SMALL, 3)
    corrupt_file(directory / "part-0.parquet")
    message = assert_error(try_register_source(lake_api, directory))
    assert message.startswith("The file 'part-0.parquet'")
    assert cause in message


@pytest.mark.parametrize(
    ("modify_source", "expected_message"),
    [
        (lambda path: SMALL.to_parquet(path / "part-1.parquet"), "'part-1.parquet' has changed"),
        (lambda path: (path / "part-1.parquet").unlink(), "'part-1.parquet' is gone"),
        (lambda path: SMALL.to_parquet(path / "new.parquet"), "'new.parquet' was added"),
    ],
)
def test_modified_source_is_rejected(lake_api, directory, modify_source, expected_message):
    write_parquet_files(directory, SMALL, 3)
    dataset = register_source(lake_api, directory)
    modify_source(directory)
    assert expected_message in assert_error(
        lake_api.post("/fit", json={"method": "pca", "dataset": dataset["id"]})
    )


def test_source_outside_the_data_roots_is_forbidden(api, lake_api, data_root, directory, tmp_path):
    write_parquet_files(tmp_path, SMALL, 1)
    write_parquet_files(directory, SMALL, 1)
    assert "None is set" in assert_error(try_register_source(api, directory), 403)
    (sibling := data_root.with_name(data_root.name + "-2")).mkdir()
    (data_root / "link").symlink_to(tmp_path)
    traversal = f"{directory}/../../{tmp_path.name}"
    for source in [
        tmp_path,
        tmp_path / "absent",
        sibling,
        data_root / "link",
        traversal,
        directory.name,
    ]:
        detail = assert_error(try_register_source(lake_api, source), 403)
        assert "no data root" in detail
        assert "under one of LATENTIA_DATA_ROOTS" in detail
    assert "no Parquet or CSV" in assert_error(try_register_source(lake_api, directory / "absent"))

    (directory / "again").symlink_to(directory)
    dataset = register_source(lake_api, directory)
    assert dataset["n_rows"] == len(SMALL)
    (directory / "inner.parquet").symlink_to(tmp_path / "part-0.parquet")
    assert "'inner.parquet'" in assert_error(try_register_source(lake_api, directory), 403)
    assert_error(lake_api.get(f"/datasets/{dataset['id']}/data"), 403)


def test_backup_serves_datasets_except_to_an_apply_key(lake_server, lake_api, tmp_path):
    rows = SMALL[["a", "b", "c"]]
    model = lake_api.fit("pca", rows)
    dataset = assert_status(lake_api.post("/datasets", json={"data": rows.to_dict("records")}), 201)
    result = score_dataset(lake_api, model, dataset)
    expected = download_rows(lake_api, result)
    Backup(open_storage(str(lake_server.store)), open_storage(str(tmp_path))).run()
    lake_api.delete(f"/datasets/{result}")

    with Server(tmp_path, api_keys="full", apply_keys="apply") as backup_server:
        backup_server.api.headers["Authorization"] = "Bearer full"
        pd.testing.assert_frame_equal(download_rows(backup_server.api, dataset["id"]), rows)
        pd.testing.assert_frame_equal(download_rows(backup_server.api, result), expected)
        backup_server.api.headers["Authorization"] = "Bearer apply"
        backup_server.api.predict(model, rows)
        body = {"model_id": model["id"], "dataset": dataset["id"]}
        assert_error(backup_server.api.get("/datasets"), 403)
        assert_error(backup_server.api.post("/predict", json=body), 403)
        assert_error(backup_server.api.post("/transform", params=body, headers=ASYNC), 403)
