"""Run one peer's task on a Parquet directory, in that peer's virtual environment.

Prints the elapsed seconds, excluding the peer's start-up, and the task's quality metric.
"""

import json
import os
import sys
import time
from tempfile import TemporaryDirectory

import numpy as np

MAX_ITERATIONS = 20


def time_call(workload):
    start_time = time.perf_counter()
    result = workload()
    return time.perf_counter() - start_time, result


def run_spark(task, directory, k):
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    from pyspark.ml import Pipeline
    from pyspark.ml.clustering import KMeans
    from pyspark.ml.feature import PCA, StandardScaler, VectorAssembler
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master(f"local[{os.cpu_count()}]")
    settings = {
        "driver.host": "127.0.0.1",
        "driver.bindAddress": "127.0.0.1",
        "ui.enabled": "false",
    }
    for name, value in (settings | {"driver.memory": "8g"}).items():
        builder = builder.config(f"spark.{name}", value)
    session = builder.getOrCreate()

    def fit_pipeline(final_stage, rows):
        assembler = VectorAssembler(inputCols=rows.columns, outputCol="row")
        scaler = StandardScaler(withMean=True, inputCol="row", outputCol="features")
        return Pipeline(stages=[assembler, scaler, final_stage]).fit(rows)

    def fit_pca(rows):
        return fit_pipeline(PCA(k=k, inputCol="features", outputCol="scores"), rows)

    def fit_kmeans(rows):
        return fit_pipeline(KMeans(k=k, maxIter=MAX_ITERATIONS, seed=0), rows)

    # Warm up on a small sample, so that the JVM has loaded and compiled its classes.
    model = (fit_pca if task == "pca" else fit_kmeans)(session.read.parquet(directory).limit(5000))
    if task == "pca":
        return time_call(
            lambda: (
                fit_pca(session.read.parquet(directory))
                .stages[-1]
                .explainedVariance.toArray()
                .sum()
            )
        )
    if task == "kmeans":
        return time_call(
            lambda: fit_kmeans(session.read.parquet(directory)).stages[-1].summary.trainingCost
        )
    with TemporaryDirectory() as output_directory:
        labels = model.transform(session.read.parquet(directory)).select("prediction")
        return time_call(lambda: labels.write.parquet(f"{output_directory}/labels"))


def run_dask(task, directory, k):
    import dask.array
    import dask.dataframe
    from dask_ml.cluster import KMeans
    from dask_ml.preprocessing import StandardScaler

    def read_rows():
        frame = dask.dataframe.read_parquet(directory, split_row_groups=True)
        return frame[[name for name in frame.columns if name != "month"]].to_dask_array(True)

    def fit_pca():
        covariance = dask.array.cov(read_rows(), rowvar=False).compute()
        std = np.sqrt(covariance.diagonal())
        return np.linalg.eigvalsh(covariance / np.outer(std, std))[-k:].sum() / len(std)

    def fit_kmeans():
        scaled = StandardScaler().fit_transform(read_rows()).persist()
        return scaled, KMeans(k, max_iter=MAX_ITERATIONS, random_state=0).fit(
            scaled
        ).cluster_centers_

    if task == "pca":
        return sorted(time_call(fit_pca) for _ in range(3))[1]  # The median, as for Latentia.
    seconds, (scaled, centers) = time_call(fit_kmeans)
    # dask-ml's `inertia_` sums unsquared distances, so compute the inertia here.
    min_partial_distances = ((centers**2).sum(axis=1) - 2 * scaled @ centers.T).min(axis=1)
    return seconds, (min_partial_distances.sum() + (scaled**2).sum()).compute()


if __name__ == "__main__":
    peer, task, directory, k = sys.argv[1:]
    seconds, result = {"spark": run_spark, "dask": run_dask}[peer](task, directory, int(k))
    print(json.dumps([seconds, result and float(result)]))
