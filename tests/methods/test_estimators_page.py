"""The examples in docs/estimators.md run, and their results match the service's."""

import pytest
from numpy.testing import assert_allclose

from tests.support.data import ROOT, load_penguins
from tests.support.server import Server
from tests.test_docs import extract_code_blocks


@pytest.fixture
def server(tmp_path):
    """A separate server, because the example in docs/versions.md also uses the name "birds"."""
    with Server(tmp_path) as isolated_server:
        yield isolated_server


def test_the_examples_match_the_service(server, monkeypatch):
    penguins, api = load_penguins()[0], server.api
    pca_model = api.fit("pca", penguins, name="birds")
    reduce = {"method": "pca", "params": {"n_components": 3}}
    kmeans_model = api.fit("kmeans", penguins, {"n_clusters": 3}, preprocess={"reduce": reduce})
    code = extract_code_blocks("docs/estimators.md", "python", server)
    monkeypatch.chdir(ROOT)
    exec(code.replace('"models"', repr(str(server.store))), namespace := {})
    assert namespace["labels"].tolist() == api.predict(kmeans_model, penguins)["labels"]
    assert_allclose(namespace["silhouette"], kmeans_model["summary"]["silhouette"])
    assert namespace["search"].best_params_ == {"n_clusters": 3}  # The three species.
    assert_allclose(namespace["scores"], api.transform(pca_model, penguins))
