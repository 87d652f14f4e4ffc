"""Test MLServer's codecs and `mlserver infer` against the service URL in argv[1]."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import requests
from mlserver.codecs import NumpyCodec, NumpyRequestCodec, PandasCodec
from mlserver.types import InferenceResponse, MetadataModelResponse, MetadataServerResponse

URL = sys.argv[1]
PENGUINS = pd.read_csv("examples/penguins.csv").dropna()[
    ["bill_length_mm", "body_mass_g", "island"]
]
# MLServer does not support the string dtype of pandas 3.
PENGUINS = PENGUINS.astype({"island": object})
NUMERIC_FEATURES = PENGUINS.drop(columns="island")


def fit_model(name, method, frame):
    body = {"method": method, "name": name, "features": list(frame), "return_output": True}
    response = requests.post(f"{URL}/fit", json=body | {"data": frame.to_dict("records")})
    return response.json()["output"]


def run_inference(name, request):
    response = requests.post(f"{URL}/v2/models/{name}/infer", json=request.model_dump())
    assert response.ok, response.text
    return InferenceResponse.model_validate_json(response.text)


kmeans_output, pca_output = (
    fit_model("clusters", "kmeans", PENGUINS),
    fit_model("components", "pca", NUMERIC_FEATURES),
)
assert MetadataServerResponse(**requests.get(f"{URL}/v2").json()).name == "latentia"
metadata = MetadataModelResponse(**requests.get(f"{URL}/v2/models/clusters").json())
assert [tensor.datatype for tensor in metadata.inputs] == ["FP64", "FP64", "BYTES"]

response = run_inference("clusters", PandasCodec.encode_request(PENGUINS, use_bytes=False))
assert PandasCodec.decode_response(response)["labels"].tolist() == kmeans_output["labels"]

request = NumpyRequestCodec.encode_request(NUMERIC_FEATURES.to_numpy())
np.testing.assert_allclose(
    NumpyCodec.decode_output(run_inference("components", request).outputs[0]), pca_output["data"]
)

with tempfile.TemporaryDirectory() as directory:
    input_path, output_path = Path(directory, "requests.jsonl"), Path(directory, "responses.jsonl")
    input_path.write_text(request.model_dump_json() + "\n")
    command = [Path(sys.executable).with_name("mlserver"), "infer", "-m", "components"]
    command += ["-u", URL.removeprefix("http://"), "-i", input_path, "-o", output_path]
    subprocess.run(command, check=True)
    response = InferenceResponse.model_validate_json(output_path.read_text())
np.testing.assert_allclose(NumpyCodec.decode_output(response.outputs[0]), pca_output["data"])
