"""Test KServe's client against the service URL in argv[1]."""

import asyncio
import sys

import httpx
import numpy as np
import pandas as pd
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig

URL = sys.argv[1]
PENGUINS = pd.read_csv("examples/penguins.csv").dropna()[
    ["bill_length_mm", "body_mass_g", "island"]
]


def build_input_tensor(name, binary):
    values = PENGUINS[name].to_numpy(object if name == "island" else float)
    tensor = InferInput(name, list(values.shape), "BYTES" if name == "island" else "FP64")
    tensor.set_data_from_numpy(values, binary_data=binary)
    return tensor


async def get_error_message(client, name, inputs):
    try:
        await client.infer(URL, InferRequest(name, inputs), name)
    except httpx.HTTPStatusError as error:
        return str(error)
    raise AssertionError("Expected an error response, but the request succeeded.")


async def main(expected):
    client = InferenceRESTClient(RESTConfig(protocol="v2", timeout=600))
    assert await client.is_server_live(URL)
    assert await client.is_server_ready(URL)
    assert await client.is_model_ready(URL, "kserve")
    for binary in (True, False):
        request = InferRequest("kserve", [build_input_tensor(name, binary) for name in PENGUINS])
        response = await client.infer(URL, request, "kserve")
        assert response.outputs[0].as_numpy().tolist() == expected["labels"]
        scores = response.get_output_by_name("outlier_score").as_numpy()
        np.testing.assert_allclose(scores, expected["outlier_score"])
    assert "lacks 'bill_length_mm'" in await get_error_message(
        client, "kserve", [build_input_tensor("island", True)]
    )
    assert "There is no model" in await get_error_message(
        client, "absent", [build_input_tensor("island", True)]
    )


fit_body = {"method": "kmeans", "name": "kserve", "params": {"n_clusters": 3}}
fit_body |= {"data": PENGUINS.to_dict("records"), "features": list(PENGUINS), "return_output": True}
expected = httpx.post(f"{URL}/fit", json=fit_body, timeout=600).json()["output"]
asyncio.run(main(expected))
