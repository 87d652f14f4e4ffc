"""Shared benchmark utilities: a Latentia server, interleaved timing and Markdown table output."""

import http.client
import io
import math
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlencode

import numpy as np
import orjson
import psutil

from service.jobs.child import IDLE_SECONDS
from tests.support.server import Server

JSON, NPY = "application/json", "application/x-npy"
COOLDOWN_SECONDS = 0.2


class RequestRejectedError(Exception):
    """The server responded with a 4xx status."""


@contextmanager
def start_latentia(**settings):
    """Yield a server with compiled kernels and warm workers."""
    subprocess.run([sys.executable, "-m", "service", "compile"], check=True)
    # Keep the workers alive while a peer is timed.
    warm_settings = {"warm_up": True, "worker_idle_seconds": 86_400}
    with (
        tempfile.TemporaryDirectory() as store,
        Server(store, **warm_settings, **settings) as server,
    ):
        wait_until_idle(server)
        yield server


def wait_until_idle(server):
    """Wait until no process uses CPU for longer than `IDLE_SECONDS`, the workers' warm-up delay."""

    def get_cpu_seconds():
        with suppress(psutil.NoSuchProcess):
            return sum(sum(process.cpu_times()[:2]) for process in server.list_processes())
        return math.nan

    previous_cpu_seconds = math.nan
    while not abs((cpu_seconds := get_cpu_seconds()) - previous_cpu_seconds) < 0.1:
        previous_cpu_seconds = cpu_seconds
        time.sleep(IDLE_SECONDS + 0.5)


def send_request(port, path, body=None, content_type=JSON, accept="*/*", **query):
    """Return the response body. http.client has less overhead than httpx."""
    connection = http.client.HTTPConnection("127.0.0.1", port)
    headers = {"Content-Type": content_type, "Accept": accept}
    url = f"{path}?{urlencode(query)}" if query else path
    connection.request("GET" if body is None else "POST", url, body, headers)
    response = connection.getresponse()
    response_body = response.read()
    connection.close()
    assert response.status < 500, response_body
    if response.status >= 400:
        raise RequestRejectedError(response_body.decode())
    return response_body


def fit_over_http(server, body, method, **options):
    return orjson.loads(send_request(server.port, "/fit", body, NPY, method=method, **options))


def encode_npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def encode_json(value):
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)


def time_interleaved(workloads, rounds=3):
    """Return each workload's median seconds and last result, as two dicts by name.

    The workloads alternate, so that system noise affects them equally.
    """
    seconds, results = {name: [] for name in workloads}, {}
    for _ in range(rounds):
        for name, workload in workloads.items():
            # BLAS and OpenMP threads busy-wait briefly after a computation.
            time.sleep(COOLDOWN_SECONDS)
            start_time = time.perf_counter()
            results[name] = workload()
            seconds[name].append(time.perf_counter() - start_time)
    return {name: statistics.median(times) for name, times in seconds.items()}, results


def make_blobs(n_rows, n_features, n_groups, seed=0, center_std=2.0):
    """Return Gaussian clusters that overlap in low dimensions and separate in high dimensions."""
    rng = np.random.default_rng(seed)
    centers = rng.normal(scale=center_std, size=(n_groups, n_features))
    return centers[rng.integers(n_groups, size=n_rows)] + rng.normal(size=(n_rows, n_features))


def print_header(*cells):
    print_row(*cells)
    print_row(*["---"] * len(cells))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def format_duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"
