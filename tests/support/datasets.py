"""Helpers that write Parquet sources, and that register, score and download datasets."""

import io

import numpy as np
import pandas as pd

from tests.support.api import assert_status
from tests.support.server import wait_until

PARQUET = "application/vnd.apache.parquet"
ASYNC = {"Prefer": "respond-async"}


def make_clustered_frame(n_rows=6000):
    """Return a DataFrame of three clusters, sorted by cluster."""
    cluster_indices = np.arange(n_rows) * 3 // n_rows
    X = np.random.default_rng(0).normal(size=(n_rows, 3)) + 10 * np.eye(3)[cluster_indices]
    return pd.DataFrame(X, columns=["a", "b", "c"]).assign(order_id=np.arange(n_rows) + 2**60)


def write_parquet_files(directory, frame=None, n_files=12):
    """Split `frame` into `n_files` files. Names are not zero-padded, to test natural sorting."""
    frame = make_clustered_frame() if frame is None else frame
    for file_index, row_indices in enumerate(np.array_split(np.arange(len(frame)), n_files)):
        frame.iloc[row_indices].to_parquet(directory / f"part-{file_index}.parquet", index=False)
    (directory / "_SUCCESS").touch()
    return frame


def try_register_source(api, source, **members):
    return api.post("/datasets", json={"source": str(source), **members})


def register_source(api, source, **members):
    return assert_status(try_register_source(api, source, **members), 201)


def download_rows(api, dataset_id):
    response = api.get(f"/datasets/{dataset_id}/data", headers={"Accept": PARQUET})
    assert response.status_code == 200, response.text
    return pd.read_parquet(io.BytesIO(response.content))


def try_score_dataset(api, model, dataset, path="/predict", **members):
    body = {"model_id": model["id"], "dataset": dataset["id"], **members}
    return api.post(path, json=body, headers=ASYNC)


def wait_for_job(api, job):
    def get_finished_job():
        current_job = assert_status(api.get(f"/jobs/{job['id']}"))
        return current_job["finished_at"] and current_job

    return wait_until(get_finished_job, timeout=120)


def score_dataset(api, model, dataset, path="/predict", **members):
    """Run a scoring job, and return the id of the result dataset."""
    job = wait_for_job(
        api, assert_status(try_score_dataset(api, model, dataset, path, **members), 202)
    )
    assert job["status"] == "succeeded", job
    return job["dataset_id"]
