"""Benchmark requests on a Parquet directory against Spark and Dask. `--rows` sets its size.

`--only shapes` runs only PCA on the three `SHAPES`, whose 4 GB of files stay in `LAKE_DIRECTORY`.
"""

import json
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import peers
from benchmarks.harness import format_duration, print_header, print_row, start_latentia
from benchmarks.scale import measure_resources
from tests.support.server import wait_until

N_FEATURES, N_CLUSTERS, N_COMPONENTS = 32, 24, 8
ROW_GROUP_SIZE, ROWS_PER_FILE = 125_000, 1_000_000
ROUNDS = 3
LAKE_DIRECTORY = Path(os.environ.get("LAKE_DIRECTORY", Path(__file__).parents[1] / ".lake"))
# The file count, rows per file, feature count and rows per row group.
SHAPES = {
    "narrow": (12, 1_000_000, 20, 100_000),
    "wide": (12, 30_000, 500, 10_000),
    "small files": (1_200, 4_000, 20, 4_000),
}
PEERS_BY_TASK = {
    "pca": {"dask": "dask.array.cov", "spark": "Spark MLlib"},
    "kmeans": {"dask": "dask-ml", "spark": "Spark MLlib"},
    "labels": {"spark": "Spark, labels alone"},
}
TITLES = {
    "pca": "Scaler + PCA (variance explained)",
    "kmeans": f"k-means, k={N_CLUSTERS} (inertia)",
    "labels": "Labels and outlier scores to Parquet",
}


def write_parquet_files(directory, n_rows):
    """Write `n_rows` rows of overlapping Gaussian clusters to `directory`."""
    directory.mkdir()
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(N_FEATURES, N_CLUSTERS))
    for start in range(0, n_rows, ROWS_PER_FILE):
        columns = centers[:, rng.integers(N_CLUSTERS, size=min(ROWS_PER_FILE, n_rows - start))]
        columns += rng.normal(size=columns.shape)
        frame = pa.table({f"v{index}": column for index, column in enumerate(columns)})
        path = directory / f"part-{start // ROWS_PER_FILE}.parquet"
        pq.write_table(frame, path, row_group_size=ROW_GROUP_SIZE, use_dictionary=False)
    return directory


def write_partitioned_files(file_count, row_count, feature_count, row_group_size):
    """Return a directory of twelve hive partitions, and write it unless it is already complete."""
    directory = LAKE_DIRECTORY / f"{file_count}-{row_count}-{feature_count}-{row_group_size}"
    if not (directory / "_SUCCESS").exists():
        rng = np.random.default_rng(0)
        loadings = rng.normal(size=(feature_count, N_COMPONENTS))
        for index in range(file_count):
            columns = loadings @ rng.normal(size=(N_COMPONENTS, row_count))
            columns += rng.normal(size=columns.shape)
            frame = pa.table({f"v{number}": column for number, column in enumerate(columns)})
            path = directory / f"month={index % 12 + 1}" / f"part-{index}.parquet"
            path.parent.mkdir(parents=True, exist_ok=True)
            pq.write_table(frame, path, row_group_size=row_group_size, use_dictionary=False)
        (directory / "_SUCCESS").touch()
    return directory.resolve()


def post_json(server, path, headers=None, **body):
    response = server.api.post(path, json=body, headers=headers)
    assert response.is_success, response.text
    return response.json()


def benchmark_latentia(server, directory, tasks, **options):
    """Return `(median seconds, peak RSS of any process, result)` for each task."""
    dataset, results = post_json(server, "/datasets", source=str(directory))["id"], {}

    def fit_dataset(method, **params):
        return post_json(server, "/fit", dataset=dataset, method=method, params=params, **options)

    def fit_pca():
        summary = fit_dataset("pca", n_components=N_COMPONENTS)["summary"]
        results["pca"] = summary["cumulative_variance_ratio"][-1]

    def fit_kmeans():
        document = fit_dataset("kmeans", n_clusters=N_CLUSTERS)
        results.update(kmeans=document["summary"]["inertia"], model=document["id"])

    def predict_labels():
        async_headers = {"Prefer": "respond-async"}
        job = post_json(
            server, "/predict", async_headers, dataset=dataset, model_id=results["model"]
        )

        def is_job_finished():
            job.update(server.api.get(f"/jobs/{job['id']}").json())
            return job["status"] not in ("queued", "running")

        wait_until(is_job_finished, timeout=3600, interval=0.05)
        assert job.get("dataset_id"), job

    if "labels" in tasks and "kmeans" not in tasks:
        fit_kmeans()
    workloads, measurements = {"pca": fit_pca, "kmeans": fit_kmeans, "labels": predict_labels}, {}
    for task in tasks:
        seconds, peaks, _ = zip(
            *(measure_resources(server, workloads[task]) for _ in range(ROUNDS)), strict=True
        )
        measurements[task] = np.median(seconds), max(peaks), results.get(task)
    return measurements


def benchmark_peer(peer, task, directory):
    if not (python := peers.find_python(peer)):
        return None
    k = N_COMPONENTS if task == "pca" else N_CLUSTERS
    command = [python, "-Wignore", Path(__file__).with_name("lake_peers.py"), peer, task]
    process = subprocess.run([*command, directory, str(k)], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr[-2000:]
    return json.loads(process.stdout.splitlines()[-1])


def format_result(seconds, result):
    return format_duration(seconds) + ("" if result is None else f" ({result:,.9g})")


def benchmark_shapes():
    directories = {name: write_partitioned_files(*shape) for name, shape in SHAPES.items()}
    print_header(TITLES["pca"], "Latentia", "Peak memory", "dask.array.cov", "Ratio")
    with start_latentia(data_roots=LAKE_DIRECTORY.resolve()) as server:
        for name, (file_count, row_count, feature_count, _) in SHAPES.items():
            results = benchmark_latentia(server, directories[name], ["pca"], exclude=["month"])
            seconds, peak_bytes, result = results["pca"]
            peer_result = benchmark_peer("dask", "pca", directories[name])
            print_row(
                f"{name}: {file_count * row_count:,} × {feature_count} in {file_count:,} files",
                format_result(seconds, result),
                f"{peak_bytes / 1e6:,.0f} MB",
                format_result(*peer_result) if peer_result else "",
                f"{peer_result[0] / seconds:.1f}×" if peer_result else "",
            )
    print()


def run_benchmarks(name_filter, n_rows):
    if name_filter in "shapes":
        benchmark_shapes()
    if not (tasks := [task for task in PEERS_BY_TASK if name_filter in task]):
        return
    with tempfile.TemporaryDirectory() as root:
        start_server = partial(start_latentia, data_roots=root)
        with start_server() as server:
            small_results = benchmark_latentia(
                server, write_parquet_files(Path(root, "small"), n_rows // 10), tasks
            )
        with start_server() as server:
            full_results = benchmark_latentia(
                server, directory := write_parquet_files(Path(root, "full"), n_rows), tasks
            )
        print_header(f"{n_rows:,} × {N_FEATURES}", "Latentia", "Peer", "Peer time", "Ratio")
        for task in tasks:
            seconds, _, result = full_results[task]
            for peer, name in PEERS_BY_TASK[task].items():
                if peer_result := benchmark_peer(peer, task, directory):
                    ratio = f"{peer_result[0] / seconds:.1f}×"
                    print_row(
                        TITLES[task],
                        format_result(seconds, result),
                        name,
                        format_result(*peer_result),
                        ratio,
                    )
    print()
    print_header("Task", f"{n_rows // 10:,} rows", f"{n_rows:,} rows", "Ratio")
    for task in tasks:
        cells = [
            f"{format_duration(results[task][0])}, {results[task][1] / 1e6:,.0f} MB"
            for results in (small_results, full_results)
        ]
        print_row(task, *cells, f"{full_results[task][0] / small_results[task][0]:.1f}×")
