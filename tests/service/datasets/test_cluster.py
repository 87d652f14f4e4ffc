"""Several machines: Dask's scheduler and two workers, RQ, and files in S3."""

import gzip
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import numpy as np
import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake
from distributed import Client
from obstore.store import S3Store

from methods.pipeline.fitting import fit_model
from methods.preprocessing import sampling
from schemas.errors import UnavailableError
from schemas.limits import Limits
from schemas.requests import FitOptions
from service.datasets.source import FileSource
from tests.support.api import assert_error, assert_status
from tests.support.backends import BUCKET, Redis
from tests.support.datasets import (
    download_rows,
    make_clustered_frame,
    register_source,
    score_dataset,
    try_register_source,
)
from tests.support.server import ROOT, Process, Server, find_free_port

ON_LOOPBACK = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
FRAME = make_clustered_frame()


@contextmanager
def run_dask(*arguments):
    command = [sys.executable, "-m", "dask", *arguments, *ON_LOOPBACK]
    process = subprocess.Popen(command, cwd=ROOT, stderr=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def bucket(s3):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in s3.env.items():
            patch.setenv(name, value)
        yield S3Store(BUCKET, client_options={"allow_http": True})


@pytest.fixture(scope="module")
def lake(s3, bucket):
    location = s3.create_store()
    for day in range(12):
        key = f"{location.rpartition('/')[2]}/rows/day={day}/shop=a%20b/part.parquet"
        bucket.put(key, FRAME[500 * day : 500 * day + 500].to_parquet(index=False))
    return location


@pytest.fixture(scope="module")
def cluster(bucket, tmp_path_factory):
    """Provide the address, the scheduler and the workers. The last two tests kill them."""
    port, directory = find_free_port(), tmp_path_factory.mktemp("dask")
    address = f"tcp://127.0.0.1:{port}"
    worker = ["worker", address, "--no-nanny", "--nthreads=1", f"--local-directory={directory}"]
    with ExitStack() as stack:
        scheduler = stack.enter_context(run_dask("scheduler", f"--port={port}"))
        workers = [stack.enter_context(run_dask(*worker)) for _ in range(2)]
        with Client(address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, scheduler, workers


@pytest.fixture(scope="module")
def remote_api(s3, lake, cluster, tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis")) as redis:
        settings = {"queue": redis.url, "cluster": cluster[0], "data_roots": lake}
        settings |= {"env": s3.env, "store": s3.create_store(), "max_cells": 10_000}
        with Process("worker", **settings), Server(**settings) as server:
            yield server.api


def test_prefix_outside_the_data_roots_is_forbidden(remote_api, lake):
    for source in [f"{lake}/../other", f"{lake}2", f"s3://{BUCKET}"]:
        assert_error(try_register_source(remote_api, source), 403)
    assert (
        register_source(remote_api, f"{lake}/rows/day=3/shop=a%20b/part.parquet")["n_rows"] == 500
    )


def test_delta_table_in_s3_is_filtered_followed_and_scored_by_workers(remote_api, lake):
    table, options = f"{lake}/delta", {"storage_options": {"allow_http": "true"}}
    frame = FRAME.assign(shop=np.repeat(["a b", "c", "d"], 2000))
    write_deltalake(table, frame, partition_by=["shop"], **options)
    filters = [["shop", "!=", "d"], ["c", ">", -1]]
    dataset = register_source(remote_api, table, follow=True, filters=filters)
    DeltaTable(table, **options).delete("b < -1")
    live = frame.query("b >= -1")
    model = remote_api.fit("pca", FRAME[["a", "b", "c"]][::10])
    scores = download_rows(remote_api, score_dataset(remote_api, model, dataset, keep=["a"]))
    assert sorted(scores.a) == sorted(live.query("shop != 'd' and c > -1").a)
    partition = register_source(remote_api, f"{table}/shop=a%20b")
    assert partition["n_rows"] == (live.shop == "a b").sum()


def test_spark_output_in_s3_is_read_unless_it_is_a_stream(remote_api, lake, bucket):
    directory = ROOT / "tests/service/datasets/spark"
    for path in directory.glob("*/*/*"):
        bucket.put(f"{lake.rpartition('/')[2]}/spark/{path.relative_to(directory)}", path)
    dataset = register_source(remote_api, f"{lake}/spark/parquet", filters=[["y", ">", 90]])
    assert download_rows(remote_api, dataset["id"]).id.tolist() == [10, 11]
    for prefix in ["spark", "spark/stream", "spark/stream/day=1"]:
        assert "Spark stream" in assert_error(try_register_source(remote_api, f"{lake}/{prefix}"))


def test_workers_score_a_prefix_into_the_store_or_a_destination(remote_api, lake):
    rows = FRAME[["a", "b", "c"]][::10]
    model, dataset = remote_api.fit("pca", rows), register_source(remote_api, f"{lake}/rows/")
    stored = download_rows(
        remote_api, score_dataset(remote_api, model, dataset, keep=["day", "shop"])
    )
    assert stored["index"].tolist() == FRAME["order_id"].tolist()
    assert stored["day"].tolist() == (np.arange(6000) // 500).tolist()
    assert set(stored["shop"]) == {"a b"}
    expected = remote_api.predict(model, rows)["outlier_score"]
    assert stored["outlier_score"][::10].tolist() == pytest.approx(expected)

    published = score_dataset(
        remote_api, model, dataset, keep=["day", "shop"], destination=f"{lake}/out"
    )
    pd.testing.assert_frame_equal(download_rows(remote_api, published), stored)
    assert assert_status(remote_api.get(f"/datasets/{published}"))["source"] == f"{lake}/out"


def test_workers_read_csv_files_from_s3_with_their_layouts(remote_api, lake, bucket):
    rows, prefix = FRAME[["a", "b", "c"]], f"{lake.rpartition('/')[2]}/csv"
    bucket.put(f"{prefix}/1.csv", ("Title\n\n" + rows[:3000].to_csv(index=False)).encode("utf-16"))
    bucket.put(f"{prefix}/2.csv.gz", gzip.compress(rows[3000:].to_csv(index=False).encode()))
    body = {"method": "pca", "dataset": register_source(remote_api, f"{lake}/csv")["id"]}
    document = assert_status(remote_api.post("/fit", json=body), 201)
    eigenvalues = np.linalg.eigvalsh(rows.corr())[::-1]
    assert document["summary"]["scree"] == pytest.approx(eigenvalues / 3, rel=1e-9)


def test_error_location_survives_dask_and_redis(remote_api, lake, bucket):
    frame = FRAME[["a", "b", "c"]].rename(columns={"b": "row 7"})
    frame.loc[5600, "row 7"] = np.inf
    bucket.put(f"{lake.rpartition('/')[2]}/invalid/row 9.parquet", frame.to_parquet(index=False))
    body = {"method": "pca", "dataset": register_source(remote_api, f"{lake}/invalid")["id"]}
    assert assert_error(remote_api.post("/fit", json=body), 422) == (
        "In 'row 9.parquet': Row 5,601, column 'row 7' is infinite or beyond 1e+100. Correct it, "
        "or send null for a missing value. Or else leave the column out with exclude=row 7."
    )


def test_fit_is_unchanged_when_a_worker_is_killed(lake, cluster):
    address, _, workers = cluster
    options = FitOptions(method="kmeans", params={"n_clusters": 3})

    class WorkerKillingSource(FileSource):
        def map(self, function, columns=None, progress=None):
            return super().map(function, columns, lambda fraction: workers[0].kill())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sampling, "MAX_SAMPLE_CELLS", 6000)
        on_dask = fit_model(WorkerKillingSource.open(f"{lake}/rows", address), options, Limits())
        on_threads = fit_model(FileSource.open(f"{lake}/rows"), options, Limits())
    assert workers[0].wait(timeout=60) == -signal.SIGKILL
    assert on_dask.document.summary == on_threads.document.summary
    assert on_dask.document.summary["sizes"] == [2000, 2000, 2000]


def test_unreachable_scheduler_gives_503(remote_api, lake, cluster):
    address, scheduler, _ = cluster
    with pytest.raises(UnavailableError):
        list(FileSource.open(f"{lake}/rows", address).map(id, ["a"], lambda _: scheduler.kill()))
    body = {"method": "pca", "dataset": register_source(remote_api, f"{lake}/rows/day=0")["id"]}
    assert "scheduler" in assert_error(remote_api.post("/fit", json=body), 503)
