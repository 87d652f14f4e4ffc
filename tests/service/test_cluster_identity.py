"""Cluster ids and names over HTTP: in every output, and over chains of versions."""

import io
import secrets
from xml.etree import ElementTree

import numpy as np
import openpyxl
import pandas as pd
import pytest
from latentia_client import Client

from tests.support.api import assert_error, assert_status, make_table_members

CENTERS = pd.DataFrame([[0, 0], [20, 0], [0, 20], [20, 20], [60, 0], [0, 70]], columns=["a", "b"])
FORMULA, MARKUP = "=1+1", "<b>$x$ & é</b>"


def make_rows(sizes):
    rows = CENTERS.iloc[np.repeat(range(len(sizes)), sizes)]
    return rows + np.random.default_rng(0).normal(size=rows.shape)


def fit_clusters(api, sizes, name, method="kmeans", **members):
    params = {"n_clusters": int(np.count_nonzero(sizes))}
    return api.fit(method, make_rows(sizes), params, name=name, **members)


def create_version(api, id_or_name, **members):
    return assert_status(api.post(f"/models/{id_or_name}/versions", json=members), 201)


@pytest.fixture(scope="module")
def named_model(server):
    """Its clusters are at the centres 0, 2 and 3, and have those ids. Cluster 2 has no name."""
    api, name = server.api, secrets.token_hex(4)
    fit_clusters(api, [60, 50, 40, 30], name)
    create_version(api, name, cluster_names={"0": FORMULA, "1": "lost", "3": MARKUP})
    return fit_clusters(api, [60, 0, 40, 30], name)


def test_names_follow_clusters_into_every_prediction_format(api, named_model):
    assert named_model["cluster_names"] == {"0": FORMULA, "3": MARKUP}
    rows = CENTERS.iloc[[0, 2, 3]].reindex([0, 2, 3, 9])
    prediction = api.predict(named_model, rows)
    assert prediction["labels"] == [0, 2, 3, None]
    assert prediction["cluster_names"] == [FORMULA, None, MARKUP, None]

    def download(media_type):
        body = {"model_id": named_model["id"], **make_table_members(rows)}
        return io.BytesIO(api.post("/predict", json=body, headers={"Accept": media_type}).content)

    assert pd.read_csv(download("text/csv")).cluster_names.dropna().tolist() == ["'=1+1", MARKUP]
    frame = pd.read_parquet(download("application/vnd.apache.parquet"))
    assert frame.cluster_names.dropna().to_dict() == {0: FORMULA, 2: MARKUP}
    xlsx = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
    cell = openpyxl.load_workbook(download(xlsx)).active["B2"]
    assert (cell.value, cell.data_type) == (FORMULA, "s")
    assert np.load(download("application/x-npy"))[:3, 0].tolist() == [0, 2, 3]

    tensor = {"name": "data", "datatype": "FP64", "shape": [3, 2], "data": [0, 0, 0, 20, 20, 20]}
    inferred = api.post(f"/v2/models/{named_model['id']}/infer", json={"inputs": [tensor]})
    labels, names, *_ = assert_status(inferred)["outputs"]
    assert (labels["data"], names["data"]) == ([0, 2, 3], [FORMULA, "", MARKUP])
    metadata = assert_status(api.get(f"/v2/models/{named_model['id']}"))
    assert metadata["outputs"][1] == {"name": "cluster_names", "datatype": "BYTES", "shape": [-1]}


def test_reports_and_drift_show_ids_and_names_as_text(api, named_model):
    path = f"/models/{named_model['id']}"
    for plot in ("clusters", "profiles"):
        texts = set(ElementTree.fromstring(api.get(f"{path}/plots/{plot}.svg").content).itertext())
        assert {f"0: {FORMULA}", "2", f"3: {MARKUP}"} <= texts
    body = {"model_id": named_model["id"], **make_table_members(make_rows([30, 0, 20, 200]))}
    drift = assert_status(api.post("/drift", json=body))
    clusters = drift["clusters"]
    index = clusters["cluster_ids"].index(3)
    assert (clusters["cluster_names"][index], clusters["shares"][index]) == (MARKUP, 0.8)
    assert f"Cluster 3 ('{MARKUP}') went" in drift["verdict"]
    drift_page = api.post("/drift", json=body, headers={"Accept": "text/html"})
    for page in (api.get(f"{path}/report"), drift_page):
        assert "3: &lt;b&gt;$x$ &amp; é&lt;/b&gt;" in page.text
        assert "<b>$x$" not in page.text


def test_a_retired_id_is_not_reused_after_a_rollback(api):
    first = fit_clusters(api, [60, 50, 40], "rolled back")
    second = fit_clusters(api, [60, 50, 40, 0, 30], "rolled back")
    assert second["summary"]["cluster_ids"] == [0, 1, 2, 3]
    assert_status(api.put("/names/rolled back", json={"model_id": first["id"]}))
    api.delete(f"/models/{second['id']}")
    for members, new_id in (({}, 4), ({"previous": first["id"]}, 5)):
        refit = fit_clusters(api, [60, 50, 40, 0, 0, 30], "rolled back", **members)
        assert refit["summary"]["cluster_ids"] == [0, 1, 2, new_id]
    restarted = fit_clusters(api, [60, 50], "rolled back", previous="none")
    assert restarted["summary"]["cluster_ids"] == [0, 1]


def test_the_client_stages_renames_and_cuts_versions(server):
    first = fit_clusters(server.api, [60, 50, 40], "tree", "hierarchical", tags={"run": "1"})
    with Client(str(server.api.base_url)) as client:
        named = client.create_version("tree", cluster_names={0: "a", np.int64(1): "b", 2: "c"})
        staged = client.create_version(named, cluster_names={1: None}, promote=False, tags={})
        assert staged.document["cluster_names"] == {"0": "a", "2": "c"}
        assert (named.document["tags"], staged.document["tags"]) == ({"run": "1"}, {})
        assert client.model("tree").id == named.id
        assert client.model(first["id"]).document == first
        names = client.predict(staged, CENTERS[:3]).cluster_names
        assert names.fillna("").tolist() == ["a", "", "c"]
    cut = create_version(server.api, "tree", n_clusters=2)
    assert (cut["aligned_to"], sum(cut["summary"]["sizes"])) == (named.id, 150)
    assert server.api.get("/models/tree/plots/dendrogram.svg").text.count("cluster 0: a") == 1


def test_a_version_takes_a_form_or_a_query(api):
    fit_clusters(api, [60, 50, 40], "flat", "hierarchical")
    form = {"n_clusters": (None, "2"), "cluster_names": (None, '{"0": "a"}')}
    cut = assert_status(api.post("/models/flat/versions", files=form), 201)
    assert (len(cut["summary"]["sizes"]), cut["cluster_names"]) == (2, {"0": "a"})
    cut = assert_status(api.post("/models/flat/versions?n_clusters=4"), 201)
    assert len(cut["summary"]["sizes"]) == 4
    unknown_label = {"n_clusters": 5, "cluster_names": {"99": "a"}}
    assert "tree first" in assert_error(api.post("/models/flat/versions", json=unknown_label))


def test_an_idempotency_key_is_bound_to_its_model(api, named_model):
    request = {"json": {"promote": False}, "headers": {"Idempotency-Key": secrets.token_hex(8)}}
    path = f"/models/{named_model['id']}/versions"
    first, retry = (assert_status(api.post(path, **request), 201) for _ in range(2))
    assert first == retry
    assert "Idempotency-Key" in assert_error(api.post(f"/models/{first['id']}/versions", **request))


@pytest.mark.parametrize(
    ("members", "detail"),
    [
        ({"cluster_names": {"1": "retired"}}, "the label 1"),
        ({"cluster_names": {"-1": "noise"}}, "labels of clusters"),
        ({"cluster_names": {"0": "two\nlines"}}, "one line"),
        ({"n_clusters": 2}, "no tree"),
        ({"data": [[1, 2]]}, "no table"),
    ],
)
def test_an_invalid_version_is_rejected(api, named_model, members, detail):
    assert detail in assert_error(api.post(f"/models/{named_model['id']}/versions", json=members))
