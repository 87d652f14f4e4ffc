"""A dataset scored as a job."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pyarrow import parquet
from scipy.spatial.distance import cdist

from methods.pipeline.result import Result
from service.datasets.destination import DraftWriter
from service.datasets.scoring import Scorer
from tests.support.api import assert_error, assert_status, make_table_members
from tests.support.datasets import (
    ASYNC,
    download_rows,
    make_clustered_frame,
    register_source,
    score_dataset,
    try_score_dataset,
    wait_for_job,
    write_parquet_files,
)
from tests.support.server import wait_until

FEATURES = ["a", "b", "c"]


@pytest.fixture(scope="module")
def model(lake_server):
    return lake_server.api.fit("pca", make_clustered_frame(300)[FEATURES], {"n_components": 2})


def list_file_names(directory):
    return sorted(path.name for path in directory.glob("*"))


@pytest.mark.parametrize("in_store", [True, False])
def test_job_results_equal_synchronous_results_in_the_same_order(
    lake_api, model, directory, in_store
):
    frame = make_clustered_frame().assign(note="x")
    frame.loc[[7, 5000], "b"] = np.nan
    write_parquet_files(directory, frame)
    destination = None if in_store else f"{directory}-out"
    result = score_dataset(
        lake_api, model, register_source(lake_api, directory), keep=["or*"], destination=destination
    )

    rows = download_rows(lake_api, result)
    assert rows["order_id"].tolist() == frame["order_id"].tolist()
    synchronous = lake_api.predict(model, frame[FEATURES][::7])
    assert rows["outlier_score"][::7].tolist() == pytest.approx(
        np.array(synchronous["outlier_score"], float), nan_ok=True
    )
    [warning] = assert_status(lake_api.get(f"/datasets/{result}"))["warnings"]
    assert warning["message"].startswith("2 of 6,000 rows")
    if destination:
        lake_api.delete(f"/datasets/{result}")
        pd.testing.assert_frame_equal(pd.read_parquet(destination), rows)


@pytest.mark.parametrize("labels", [np.arange(300) + 2**40, [f"row{i}" for i in range(300)]])
def test_job_files_have_exact_neighbors_and_distances(lake_api, directory, labels):
    training, frame = make_clustered_frame(300)[FEATURES], make_clustered_frame(600)[FEATURES]
    distances = cdist(frame, training)
    is_missing = (frame.index < 200) | (frame.index == 450)  # Includes the whole first file.
    frame.loc[is_missing, "b"] = np.nan
    write_parquet_files(directory, frame, n_files=3)
    preprocess = {"scale": "none", "missing": "drop"}
    records = training.assign(id=labels).to_dict("records")
    model = lake_api.fit("neighbors", records, preprocess=preprocess)
    destination = f"{directory}-out"
    score_dataset(lake_api, model, register_source(lake_api, directory), destination=destination)

    rows = pd.read_parquet(destination)
    expected_by_prefix = {
        "neighbors_rank": np.array(labels)[distances.argsort()[~is_missing, :5]].tolist(),
        "distances_rank": pytest.approx(np.sort(distances)[~is_missing, :5], rel=1e-12),
    }
    for prefix, expected in expected_by_prefix.items():
        columns = rows.filter(like=prefix)
        assert columns[is_missing].isna().all(axis=None)
        assert columns[~is_missing].to_numpy().tolist() == expected


def test_large_csv_is_transformed_and_inverse_transformed(lake_api, model, directory):
    frame = make_clustered_frame()
    frame.to_csv(directory / "rows.csv", index=False)
    scores = score_dataset(lake_api, model, register_source(lake_api, directory), "/transform")
    reconstructed = download_rows(
        lake_api, score_dataset(lake_api, model, {"id": scores}, "/inverse-transform")
    )
    expected = lake_api.inverse_transform(model, lake_api.transform(model, frame[FEATURES][:9]))
    assert reconstructed[FEATURES][:9].to_numpy() == pytest.approx(expected)


def test_large_synchronous_response_is_rejected_with_a_remedy(lake_api, model, directory):
    write_parquet_files(directory)
    body = {"model_id": model["id"], "dataset": register_source(lake_api, directory)["id"]}
    assert "respond-async" in assert_error(lake_api.post("/predict", json=body), 413)
    assert "respond-async" in assert_error(
        lake_api.post("/predict", json=body | {"destination": "/a"})
    )


def test_inline_rows_are_scored_synchronously_despite_the_prefer_header(lake_api, model):
    body = {"model_id": model["id"], **make_table_members(make_clustered_frame(3)[FEATURES])}
    assert (
        len(assert_status(lake_api.post("/predict", json=body, headers=ASYNC))["is_outlier"]) == 3
    )


def test_destination_must_be_an_empty_directory_under_a_data_root(
    lake_api, model, data_root, directory, tmp_path
):
    write_parquet_files(directory, n_files=1)
    dataset = register_source(lake_api, directory)
    (occupied := data_root / "occupied").mkdir()
    (occupied / "notes.txt").write_text("mine")
    (data_root / "away").symlink_to(tmp_path)
    for destination, status in [
        (tmp_path, 403),
        (data_root / "away/new", 403),
        (occupied, 422),
        (occupied / "notes.txt", 422),
        (directory / "out", 422),
    ]:
        assert_error(
            try_score_dataset(lake_api, model, dataset, destination=str(destination)), status
        )
    assert (list_file_names(occupied), list_file_names(tmp_path)) == (["notes.txt"], [])


def test_destination_inside_a_result_or_a_table_is_rejected(lake_api, model, directory):
    write_parquet_files(directory, n_files=1)
    dataset, table = register_source(lake_api, directory), directory.with_suffix(".table")
    score_dataset(lake_api, model, dataset, destination=f"{directory}-out")
    response = try_score_dataset(lake_api, model, dataset, destination=f"{directory}-out/a/b")
    assert "another job's result" in assert_error(response)

    (table / "_delta_log").mkdir(parents=True)
    (table / "_delta_log/0.json").touch()
    response = try_score_dataset(lake_api, model, dataset, destination=f"{table}/day=1")
    assert "Delta table" in wait_for_job(lake_api, response.json())["error"]["detail"]
    assert list_file_names(table) == ["_delta_log"]


@pytest.mark.parametrize("in_store", [True, False])
def test_failed_job_reports_the_row_and_deletes_its_output(lake_server, model, directory, in_store):
    api, frame, output_directory = (
        lake_server.api,
        make_clustered_frame(),
        directory.with_suffix(".out"),
    )
    frame.loc[5600, "b"] = np.inf
    write_parquet_files(directory, frame)
    dataset = register_source(api, directory)
    before = list_file_names(lake_server.store / "rows")
    response = try_score_dataset(
        api, model, dataset, destination=None if in_store else str(output_directory)
    )
    job = wait_for_job(api, assert_status(response, 202))
    assert (job["status"], job["dataset_id"]) == ("failed", None)
    assert "In 'part-11.parquet': Row 101, column 'b'" in job["error"]["detail"]
    assert list_file_names(output_directory) == []
    assert set(list_file_names(lake_server.store / "rows")) <= set(before)


def test_cancelled_job_leaves_no_result_and_a_reusable_destination(lake_api, model, directory):
    write_parquet_files(directory, make_clustered_frame(30_000), n_files=1)
    for index in range(1, 500):
        (directory / f"part-{index}.parquet").hardlink_to(directory / "part-0.parquet")
    output_directory, small = (
        directory.with_suffix(".out"),
        register_source(lake_api, directory / "part-0.parquet"),
    )
    dataset = register_source(lake_api, directory)
    job = assert_status(
        try_score_dataset(lake_api, model, dataset, destination=str(output_directory)), 202
    )
    wait_until(lambda: list_file_names(output_directory))
    assert assert_status(lake_api.delete(f"/jobs/{job['id']}"))["status"] == "cancelled"
    assert assert_status(lake_api.get("/datasets?limit=1"))["datasets"] == [dataset]
    wait_until(lambda: not list_file_names(output_directory))
    score_dataset(lake_api, model, small, destination=str(output_directory))
    assert len(pd.read_parquet(output_directory)) == 30_000


def test_categorical_with_different_levels_per_file_is_readable(lake_api, model, directory):
    frame, sizes = make_clustered_frame(), pd.CategoricalDtype(["S", "M", "L"], ordered=True)
    frame["shop"] = [f"shop {index // 30}" for index in range(6000)]
    frame["size"] = pd.Series(["L", "S", "M"] * 2000, dtype=sizes)
    for index in range(4):  # Each file has 50 levels, and therefore int8 indices.
        rows = frame[1500 * index : 1500 * (index + 1)].astype({"shop": "category"})
        rows.to_parquet(directory / f"{index}.parquet", index=False)
    dataset, destination = register_source(lake_api, directory), f"{directory}-out"
    score_dataset(lake_api, model, dataset, keep=["shop", "size"], destination=destination)

    expected = frame["shop"].tolist()
    assert parquet.read_table(destination)["shop"].to_pylist() == expected
    assert pl.read_parquet(f"{destination}/*.parquet")["shop"].to_list() == expected
    assert pd.read_parquet(destination)["shop"].tolist() == expected
    pd.testing.assert_series_equal(pd.read_parquet(destination)["size"], frame["size"])


@pytest.mark.parametrize(("path", "as_vector"), [("/predict", False), ("/transform", True)])
def test_block_without_scored_rows_has_the_same_schema(lake_api, directory, path, as_vector):
    frame = make_clustered_frame().astype({"order_id": str})
    model = lake_api.fit("kmeans", frame[FEATURES][::60].to_numpy(), {"n_clusters": 3})
    frame.loc[:1999, :] = np.nan
    write_parquet_files(directory, frame, n_files=3)
    dataset, destination = register_source(lake_api, directory), directory.with_suffix(".out")
    options = {"index": "order_id", "as_vector": as_vector}
    score_dataset(lake_api, model, dataset, path, destination=str(destination), **options)
    assert len({parquet.read_schema(file) for file in destination.glob("*.parquet")}) == 1
    assert set(pd.read_parquet(destination).isna().sum()) == {2000}
    assert set(pl.read_parquet(destination / "*.parquet").null_count().row(0)) == {2000}


def test_files_with_different_types_are_rewritten(tmp_path):
    def apply(block):
        return Result("id", {"labels": block.labels}, [], None, None, []), None

    (writer := DraftWriter(f"{tmp_path}/", ".parquet")).create_token()
    scorer = Scorer(apply, None, writer)
    blocks = [
        scorer(SimpleNamespace(start=start, labels=np.array([label], object), file_row_mask=None))
        for start, label in enumerate([None, "a"])
    ]
    scorer.unify_schemas(blocks)
    writer.delete_token()
    assert parquet.read_table(tmp_path).to_pydict() == {"labels": [None, "a"]}
    assert blocks[0].size == min(tmp_path.iterdir()).stat().st_size


def test_cluster_names_are_written_to_scored_files(lake_api, directory):
    frame = write_parquet_files(directory, n_files=2)
    model = lake_api.fit("kmeans", frame[FEATURES][::60], {"n_clusters": 3})
    names = {"0": "first", "1": "second", "2": "third"}
    response = lake_api.post(f"/models/{model['id']}/versions", json={"cluster_names": names})
    version, dataset = assert_status(response, 201), register_source(lake_api, directory)
    rows = download_rows(lake_api, score_dataset(lake_api, version, dataset))
    assert rows["cluster_names"].tolist() == [names[str(label)] for label in rows["labels"]]
