"""`/drift` over HTTP, and the alignment of refits under a model name."""

import json
import shutil

import numpy as np
import pandas as pd

from tests.support.api import assert_error, assert_status, get_warning_codes
from tests.support.data import EXAMPLES, ROOT

PENGUINS = pd.read_csv(EXAMPLES / "penguins.csv")
FEATURES = ["island", "bill_length_mm", "body_mass_g"]


def post_csv(api, path, frame, accept="application/json", **query):
    headers = {"Content-Type": "text/csv", "Accept": accept}
    return api.post(path, content=frame.to_csv(index=False), params=query, headers=headers)


def test_numeric_and_categorical_drift_is_reported_in_json_and_html(api):
    fit_options = {"method": "kmeans", "n_clusters": 3, "features": ",".join(FEATURES)}
    model = assert_status(post_csv(api, "/fit", PENGUINS, **fit_options), 201)
    unchanged = assert_status(post_csv(api, "/drift", PENGUINS, model_id=model["id"]))
    assert (unchanged["drifted"], list(unchanged["features"])) == (False, FEATURES)
    assert unchanged["clusters"]["shares"] == unchanged["clusters"]["training_shares"]
    assert max(feature["psi"] for feature in unchanged["features"].values()) == 0

    changed = PENGUINS.replace({"Dream": "<b>Anvers"}).assign(body_mass_g=PENGUINS.body_mass_g / 2)
    result = assert_status(post_csv(api, "/drift", changed, model_id=model["id"]))
    assert [feature["drifted"] for feature in result["features"].values()] == [True, False, True]
    assert result["features"]["island"]["unseen_share"] == (PENGUINS.island == "Dream").mean()
    assert "'body_mass_g' is lower: its median went from 4,050 to 2,025." in result["verdict"]
    page = post_csv(api, "/drift", changed, "text/html", model_id=model["id"]).text
    assert "4,050 to 2,025" in page
    assert "<b>" not in page


def test_drift_uses_model_weight_column(api):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 2)), columns=["a", "b"])
    rows["w"] = np.where(rows.a > 0, 4.5, 1)
    model = api.fit("kmeans", rows[:1000], {"n_clusters": 2}, weights="w")
    assert not assert_status(api.try_apply("/drift", model, rows[1000:]))["drifted"]
    unweighted = assert_status(api.try_apply("/drift", model, rows[1000:].drop(columns="w")))
    assert (unweighted["features"]["a"]["drifted"], get_warning_codes(unweighted)) == (
        True,
        ["no_weights"],
    )


def test_vector_is_reported_as_one_feature(api):
    def make_records(seed, shift):
        vectors = np.random.default_rng(seed).normal(size=(300, 20)) + shift * (np.arange(20) < 3)
        return [{"embedding": vector} for vector in vectors.tolist()]

    model = api.fit("pca", make_records(0, 0))
    assert not assert_status(api.try_apply("/drift", model, make_records(1, 0)))["drifted"]
    features = assert_status(api.try_apply("/drift", model, make_records(1, 1)))["features"]
    assert {name: feature["change"] for name, feature in features.items()} == {
        "embedding": "has changed in 3 of 20 entries"
    }


def test_format_1_model_requires_refit_which_keeps_labels(server):
    file = ROOT / "tests" / "frozen" / "format_1" / "kmeans.joblib"
    frozen = json.loads(file.with_suffix(".json").read_text())
    old = frozen["document"]
    (server.store / "models").mkdir(exist_ok=True)
    shutil.copy(file, server.store / "models" / f"{old['id']}.joblib")
    assert "needs a refit" in assert_error(server.api.try_apply("/drift", old, frozen["rows"]))

    k, columns = len(old["summary"]["sizes"]), old["encoded_features"] or old["features"]
    centers = pd.DataFrame(old["summary"]["centers"], columns=columns)
    rows = centers.iloc[np.repeat(range(k), 10 * np.arange(1, k + 1))]
    new = server.api.fit("kmeans", rows, {"n_clusters": k}, previous=old["id"])
    assert server.api.predict(new, centers)["labels"] == list(range(k))


def test_refit_is_aligned_with_live_model_of_its_name(server):
    api, params = server.api, {"n_clusters": 2}

    def refit(sizes, **members):
        rows = np.repeat([[0.0], [9.0]], sizes, axis=0) + np.linspace(0, 1, sum(sizes))[:, None]
        model = api.fit("kmeans", rows, params, name="numbered", **members)
        return model, api.predict(model, [[0], [9]])["labels"]

    first, labels = refit([20, 10])
    assert (first["aligned_to"], labels) == (None, [0, 1])
    assert refit([10, 20], previous="none", promote=False)[1] == [1, 0]
    second, labels = refit([10, 20])
    assert (second["aligned_to"], labels) == (first["id"], [0, 1])
    assert_error(api.try_fit("kmeans", [[0], [1], [2]], params, previous="absent"), 404)

    (server.store / "models" / f"{second['id']}.joblib").write_bytes(b"corrupt")
    api.put("/names/numbered", json={"model_id": first["id"]})
    unaligned, _ = refit([10, 20], previous=second["id"])
    assert (unaligned["aligned_to"], get_warning_codes(unaligned)) == (None, ["not_aligned"])
