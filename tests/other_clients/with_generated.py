"""A client that openapi-python-client generates from the service at the address given."""

import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx

URL = sys.argv[1]
DOCUMENT = httpx.get(f"{URL}/openapi.json", timeout=600).json()

folder = tempfile.TemporaryDirectory()
sys.path.insert(0, folder.name)
os.environ["PATH"] += f"{os.pathsep}{Path(sys.executable).parent}"
command = ["openapi-python-client", "generate", "--meta=none", f"--url={URL}/openapi.json"]
# It warns of each file format that it has no use for.
subprocess.run([*command, f"--output-path={folder.name}/made"], check=True, capture_output=True)
models = importlib.import_module("made.models")
client = importlib.import_module("made").Client(URL, timeout=600)


def call(operation, *arguments, **members):
    return importlib.import_module(f"made.api.{operation}").sync(
        *arguments, client=client, **members
    )


body = DOCUMENT["paths"]["/fit"]["post"]["requestBody"]["content"]["application/json"]
requests = body["schema"]["anyOf"][0]["discriminator"]["mapping"]
rows = [[i % 2 * 9 + i % 3, i % 2 * 9 + i % 5, i % 7, i % 11 + i % 3] for i in range(60)]
fits = [example["value"] for example in body["examples"].values() if "data" in example["value"]]
fits += [{"method": method, "data": rows} for method in requests if method != "cfa"]
for fit in fits:
    request = getattr(models, requests[fit["method"]].rpartition("/")[2]).from_dict(fit)
    assert request.to_dict() == fit, request  # It adds no default of its own.
    model = call("fit.fit", body=request)
    assert type(model).__name__ == type(request).__name__.replace("Request", "Model"), model
    assert call("models.get_model", model.id) == model

request = models.KMeansRequest.from_dict({"method": "kmeans", "data": rows})
request.params = models.KMeansParams(n_clusters=2)
model = call("fit.fit", body=request)
answer = call("apply.predict", body=models.PredictRequest(model_id=model.id, data=rows[:4]))
assert answer.labels in ([0, 1, 0, 1], [1, 0, 1, 0])
assert call("diagnose.diagnose", body=models.DiagnoseRequest(data=rows)).n_rows == 60
assert call("models.list_models").models[0].id == model.id
assert call("models.get_model", "absent").status == 404
