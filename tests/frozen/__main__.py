"""Write the fixtures that the current format lacks. Existing files are never rewritten."""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from methods.registry import METHODS
from model_store.format import FORMAT
from tests.support.api import assert_status
from tests.support.data import EXAMPLES, MEASUREMENTS
from tests.support.server import Server

penguins = pd.read_csv(EXAMPLES / "penguins.csv")[::3]
penguins = json.loads(penguins[[*MEASUREMENTS, "island"]].to_json(orient="records"))
complete_penguins = [row for row in penguins if None not in row.values()]
city_distances = pd.read_csv(EXAMPLES / "eurodist.csv", index_col=0).to_dict("records")
item_responses = pd.read_csv(EXAMPLES / "survey_main.csv", na_values=99).filter(like="calm")[:100]
item_responses = json.loads(item_responses.astype("Int64").to_json(orient="records"))
item_responses[0]["calm2"] = None

CASES = {method: {"method": method, "data": penguins} for method in METHODS}
CASES["cfa"]["params"] = {"model": "size =~ " + " + ".join(MEASUREMENTS)}
CASES["cfa_ordinal_with_gaps"] = {
    "method": "cfa",
    "data": item_responses,
    "params": {"model": "calm =~ calm1 + calm2 + calm3 + calm4", "estimator": "wlsmv"},
    "preprocess": {"missing": "available"},
}
CASES["mds_precomputed"] = {"method": "mds", "data": city_distances}
CASES["every_step"] = {
    "method": "kmeans",
    "data": penguins,
    "features": [*MEASUREMENTS, "island"],
    "preprocess": {
        "scale": "robust",
        "missing": "median",
        "missing_values": {"body_mass_g": [3750]},
        "reduce": {"method": "pca", "params": {"n_components": 3}},
    },
}
CASES["every_encoder"] = {
    "method": "pca",
    "data": [
        {
            "island": row["island"],
            "mass": row["body_mass_g"],
            "bill": [row["bill_length_mm"], row["bill_depth_mm"]],
            "size": "large" if row["flipper_length_mm"] > 200 else "small",
        }
        for row in complete_penguins
    ],
    "features": ["island", "mass", "bill", "size"],
    "preprocess": {"log": ["mass"], "levels": {"size": ["small", "large"]}},
}
CASES["small_cluster"] = {
    "method": "kmeans",
    "data": [row | {"bill_length_mm": 250.0} for row in complete_penguins[:2]] + penguins,
    "params": {"n_clusters": 3},
}
CASES["mds_classical"] = CASES["mds"] | {"params": {"algorithm": "classical"}}
CASES["mds_hamming"] = {
    "method": "mds",
    "data": item_responses[1:40],
    "params": {"metric": "hamming"},
}
CASES["mds_refit"] = CASES["mds"] | {"params": {"algorithm": "nonmetric"}, "name": "mds"}
CASES["gaussian_mixture_refit"] = CASES["gaussian_mixture"] | {"name": "mixture"}
CASES["free_text"] = {
    "method": "kmeans",
    "data": pd.read_csv(EXAMPLES / "tickets.csv")[["body"]][::5].to_dict("records"),
    "params": {"n_clusters": 3},
    "preprocess": {"text": ["body"]},
}
counts = np.random.default_rng(0).poisson(0.4, (120, 30)).astype(float)
matrix = csr_array(counts)
CASES["sparse"] = {
    "method": "kmeans",
    "data": {"shape": matrix.shape}
    | {name: getattr(matrix, name).tolist() for name in ("indptr", "indices", "data")},
    "params": {"n_clusters": 3},
}


def perturb_records(records):
    return [
        {name: cell * 1.01 if type(cell) is float else cell for name, cell in record.items()}
        for record in records
    ]


output_directory = Path(__file__).parent / f"format_{FORMAT}"
output_directory.mkdir(exist_ok=True)
with tempfile.TemporaryDirectory() as store, Server(store) as server:
    for case, request in CASES.items():
        if not (output_directory / f"{case}.joblib").exists():
            if "name" in request:  # The previous version, to which the frozen one is aligned.
                previous_request = request | {"data": request["data"][30:]}
                assert_status(server.api.post("/fit", json=previous_request), 201)
            document = assert_status(server.api.post("/fit", json=request), 201)
            rows = counts[:5].tolist() if case == "sparse" else perturb_records(request["data"][:5])
            frozen = {"document": document, "rows": rows}
            frozen["prediction"] = server.api.predict(document, rows)
            (output_directory / f"{case}.json").write_text(json.dumps(frozen) + "\n")
            shutil.copy(
                f"{store}/models/{document['id']}.joblib", output_directory / f"{case}.joblib"
            )
            print("Froze", case)
