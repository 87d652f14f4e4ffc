"""The total memory of all processes is limited to `max_memory_bytes`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from service.container import compute_max_defaults
from tests.support.api import assert_error, assert_status
from tests.support.deployment import NPY, ROWS, encode_npy
from tests.support.server import ROOT, Server

MB = 2**20


def create_body(worker_bytes):
    """Return a uint8 .npy body whose table takes `worker_bytes` as float64."""
    shape = (worker_bytes // (64 * 8), 64)
    return encode_npy(np.random.default_rng(0).integers(0, 9, size=shape, dtype=np.uint8))


def test_readme_example_runs_with_defaults_for_512_mb(tmp_path):
    with Server(tmp_path, **compute_max_defaults(512e6, 2, 1)) as server:
        files = {"file": ("penguins.csv", (ROOT / "examples/penguins.csv").read_bytes())}
        members = {"method": "kmeans", "n_clusters": "3", "name": "penguins"}
        model = assert_status(server.api.post("/fit", files=files, data=members), 201)
        assert len(server.api.predict(model, [[47.5, 15.0, 217, 5100]])["labels"]) == 1
        assert server.api.get("/models/penguins/report").status_code == 200


@pytest.mark.parametrize("http_process_count", [1, 2])
def test_worker_below_max_worker_bytes_is_killed_at_max_memory_bytes(tmp_path, http_process_count):
    limit_bytes = (300 + 300 * http_process_count) * MB
    settings = {"max_memory_bytes": limit_bytes, "max_worker_bytes": 8192 * MB}
    body = create_body(limit_bytes)
    with Server(tmp_path, workers=http_process_count, **settings) as server:

        def send_fit(_):
            return server.api.post("/fit?method=pca", content=body, headers=NPY)

        with ThreadPoolExecutor() as threads:
            for response in threads.map(send_fit, range(2)):
                assert response.status_code in (413, 503)
                assert f"max_memory_bytes is {limit_bytes:,}" in response.json()["detail"]
        if http_process_count == 1:  # No other worker runs, so a retry cannot succeed.
            assert "max_memory_bytes" in assert_error(send_fit(None), 413)
        server.api.fit("pca", ROWS)
