"""Metrics and log fields of predictions."""

import json

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from service import metrics
from service.messages import PredictionCounts
from tests.support.api import assert_status
from tests.support.server import Server, wait_until

ROWS = np.random.default_rng(0).normal(size=(200, 3))


def get_row_counts(api, name):
    families = text_string_to_metric_families(api.get("/metrics").text)
    return {
        family.name.removeprefix("latentia_rows_"): sample.value
        for family in families
        for sample in family.samples
        if sample.labels == {"model": name}
    }


def test_rows_are_counted_by_model_name_inline_and_in_workers(tmp_path):
    name = 'watched "a\\b" é'
    with Server(tmp_path) as server:
        api = server.api
        model = api.fit("pca", ROWS, name=name)
        api.predict({"id": name}, [[0, 0, 0], [50, 50, -50], [None, 0, 0]])
        # A multipart upload is processed in a worker.
        multipart_files = {"file": ("new.csv", b"0,0,0\n0.1,0,0\n90,-90,0\n")}
        assert_status(api.post("/predict", params={"model_id": model["id"]}, files=multipart_files))
        tensor = {"name": "x", "shape": [1, 3], "datatype": "FP64", "data": [0, 0, 0]}
        assert_status(api.post(f"/v2/models/{model['id']}/infer", json={"inputs": [tensor]}))
        expected = {"scored": 6, "flagged": 2, "not_scored": 1}
        wait_until(lambda: get_row_counts(api, name) == expected, 10)
        lines = [json.loads(line) for line in server.log.splitlines() if "model_id" in line]
    assert [line["model_id"] for line in lines] == [model["id"]] * 3


def test_the_number_of_series_is_bounded():
    for index in range(3 * metrics.MAX_MODEL_LABELS):
        metrics.count_rows(PredictionCounts("", f"name {index}", 1, 0, 0))
    (family,) = metrics._row_counters[0].collect()
    totals = [sample.value for sample in family.samples if sample.name.endswith("_total")]
    assert (len(totals), sum(totals)) == (
        metrics.MAX_MODEL_LABELS + 1,
        3 * metrics.MAX_MODEL_LABELS,
    )
