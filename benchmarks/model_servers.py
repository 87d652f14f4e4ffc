"""Start the installed peer model servers, each with one process and its recommended tuning."""

import http.client
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import orjson
import psutil

from benchmarks import peers
from benchmarks.harness import RequestRejectedError, encode_json, send_request
from benchmarks.peer_servers.pipeline import TRAINING_ROWS
from tests.support.server import find_free_port, wait_until

SCRIPTS_DIRECTORY = Path(__file__).parent / "peer_servers"


@dataclass
class ModelServer:
    name: str
    port: int
    path: str
    build_members: Callable
    """Maps rows to the JSON members of a request."""
    extract_output: Callable
    """Maps a parsed response to its output values."""

    def transform(self, rows):
        return self.extract_output(
            orjson.loads(send_request(self.port, self.path, encode_json(self.build_members(rows))))
        )

    def probe_readiness(self):
        with suppress(OSError, AssertionError, RequestRejectedError, http.client.HTTPException):
            return self.transform(TRAINING_ROWS[:1])


def build_uvicorn_command(module, port):
    options = ["--no-access-log", "--port", str(port)]
    return [sys.executable, "-m", "uvicorn", f"{module}:app", *options]


def _configure_fastapi(port, directory):
    server = ModelServer(
        "FastAPI", port, "/transform", lambda X: {"data": X}, lambda response: response["data"]
    )
    return server, build_uvicorn_command("with_fastapi", port), {}


def _configure_mlserver(port, directory, python):
    subprocess.run(
        [python, SCRIPTS_DIRECTORY / "pipeline.py", directory / "model.joblib"], check=True
    )
    parameters = {"uri": "model.joblib", "extra": {"predict_fn": "transform"}}
    model = {"name": "pca", "implementation": "mlserver_sklearn.SKLearnModel"}
    (directory / "model-settings.json").write_bytes(encode_json(model | {"parameters": parameters}))
    settings = {"host": "127.0.0.1", "http_port": port, "grpc_port": find_free_port()}
    settings |= {"parallel_workers": 0, "debug": False, "gzip_enabled": False}
    (directory / "settings.json").write_bytes(encode_json(settings | {"metrics_endpoint": None}))

    def build_tensor_request(X):
        return {"inputs": [{"name": "x", "shape": X.shape, "datatype": "FP64", "data": X.ravel()}]}

    path = "/v2/models/pca/infer"
    server = ModelServer(
        "MLServer",
        port,
        path,
        build_tensor_request,
        lambda response: response["outputs"][0]["data"],
    )
    return server, [python.with_name("mlserver"), "start", directory], {}


def _configure_kserve(port, directory, python):
    path = "/v1/models/pca:predict"
    server = ModelServer(
        "KServe", port, path, lambda X: {"instances": X}, lambda response: response["predictions"]
    )
    return server, [python, "with_kserve.py", "--http_port", str(port)], {}


def _configure_bentoml(port, directory, python):
    server = ModelServer(
        "BentoML", port, "/transform", lambda X: {"data": X}, lambda response: response
    )
    command = [python.with_name("bentoml"), "serve", "with_bentoml:Transformer"]
    env = {"BENTOML_DO_NOT_TRACK": "True", "BENTOML_HOME": str(directory)}
    return server, [*command, "--host", "127.0.0.1", "--port", str(port)], env


@contextmanager
def start_server(configure, *arguments):
    with tempfile.TemporaryDirectory() as directory:
        server, command, env = configure(find_free_port(), Path(directory), *arguments)
        discard_output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(
            command,
            cwd=SCRIPTS_DIRECTORY,
            env=os.environ | env,
            start_new_session=True,
            **discard_output,
        )
        try:
            wait_until(server.probe_readiness, timeout=120, interval=0.5)
            yield server
        finally:
            parent = psutil.Process(process.pid)
            for descendant in [parent, *parent.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    descendant.kill()
            process.wait()


@contextmanager
def start_peer_servers():
    with ExitStack() as stack:
        servers = [stack.enter_context(start_server(_configure_fastapi))]
        for name, configure in (
            ("mlserver", _configure_mlserver),
            ("kserve", _configure_kserve),
            ("bentoml", _configure_bentoml),
        ):
            if python := peers.find_python(name):
                servers.append(stack.enter_context(start_server(configure, python)))
        yield servers
