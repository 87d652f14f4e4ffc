"""A fit on a source that is read in blocks, through the service."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

N_ROWS = 120_000
"""More than the largest sample size."""


def test_source_above_max_cells_is_fitted_on_all_rows(lake_api, directory):
    X = np.random.default_rng(0).normal(size=(3, N_ROWS)).cumsum(axis=0) + 0.5
    pq.write_table(pa.table(dict(zip("abc", X, strict=True))), directory / "rows.parquet")
    dataset = lake_api.post("/datasets", json={"source": str(directory)}).json()["id"]
    body = {"dataset": dataset, "method": "pca"}
    document = lake_api.post("/fit", json=body).json()
    assert (document["n_samples"], document["sampled"]["outliers"]) == (N_ROWS, 100_000)
    variance_ratios = np.linalg.eigvalsh(np.corrcoef(X))[::-1] / 3
    assert document["summary"]["scree"] == pytest.approx(variance_ratios, rel=1e-10)
    response = lake_api.post("/fit", json=body | {"return_output": True})
    assert "score the dataset as a job" in response.json()["detail"]
