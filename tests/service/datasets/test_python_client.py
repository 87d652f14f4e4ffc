"""latentia-client takes a dataset wherever it takes a table."""

import io
from datetime import date

import numpy as np
import pandas as pd
from latentia_client import Client

from tests.support.datasets import make_clustered_frame, write_parquet_files


def test_client_accepts_a_dataset_instead_of_a_table(lake_server, directory):
    frame, lake = make_clustered_frame(90)[["a", "b", "c"]], write_parquet_files(directory)
    with Client(lake_server.url) as client:
        dataset = client.upload(frame)
        model = client.fit(dataset, "pca", n_components=2)
        assert model.summary == client.fit(frame, "pca", n_components=2).summary
        assert client.transform(model, dataset) == client.transform(model, frame).values.tolist()
        assert client.datasets()[0] == client.dataset(dataset.id) == dataset
        client.delete(dataset)
        assert dataset not in client.datasets()

        source, destination = client.register(directory), directory.with_suffix(".results")
        results = client.score(model, source, "transform", keep=["a"], destination=destination)
        rows = pd.read_parquet(io.BytesIO(client.download(results)))
        assert (results.source, rows["a"].tolist()) == (str(destination), lake["a"].tolist())


def test_client_sends_dates_and_numpy_values_in_filters(lake_server, directory):
    frame = pd.DataFrame({"at": pd.date_range("2024-01-01", periods=5), "shop": [1, 1, 2, 3, 1]})
    frame.to_parquet(directory / "a.parquet")
    filters = [
        ("at", ">", date(2024, 1, 1)),
        ("at", "<", frame["at"].max()),
        ("shop", "in", np.array([1, 2])),
    ]
    with Client(lake_server.url) as client:
        assert client.register(directory, filters=filters).n_rows == 2
