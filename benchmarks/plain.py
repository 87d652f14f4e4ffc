"""Benchmark small JSON requests against the plain service (`peer_servers/plain_service.py`)."""

import http.client
import statistics
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

import orjson

from benchmarks.harness import (
    COOLDOWN_SECONDS,
    JSON,
    encode_json,
    format_duration,
    make_blobs,
    print_header,
    print_row,
    send_request,
    start_latentia,
)
from benchmarks.model_servers import build_uvicorn_command, start_server

FIT_SHAPES = [(250, 6), (600, 30), (1500, 14)]
FIT_PARAMS = {
    "kmeans": {"n_clusters": 4},
    "pca": {"n_components": 2},
    "kernel_pca": {"n_components": 2},
}
ROUND_COUNT = 3
ROUND_SECONDS = 0.15
MIN_REQUESTS_PER_ROUND = 3


@dataclass
class PlainService:
    port: int

    def probe_readiness(self):
        with suppress(OSError):
            return send_request(self.port, "/openapi.json")


def _configure_plain_service(port, directory):
    command = build_uvicorn_command("plain_service", port)
    return PlainService(port), command, {"MODEL_DIRECTORY": str(directory)}


@contextmanager
def start_services():
    """Yield the ports of Latentia and of the plain service."""
    with start_server(_configure_plain_service) as peer, start_latentia() as server:
        yield server.port, peer.port


def make_records(row_count, feature_count):
    names = [f"feature_{index}" for index in range(feature_count)]
    rows = make_blobs(row_count, feature_count, 4).round(4).tolist()
    return [dict(zip(names, row, strict=True)) for row in rows]


def time_requests(port, path, body):
    """Return the seconds of consecutive requests on one connection, without the first."""
    seconds = []
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        while len(seconds) <= MIN_REQUESTS_PER_ROUND or sum(seconds[1:]) < ROUND_SECONDS:
            start_time = time.perf_counter()
            connection.request("POST", path, body, {"Content-Type": JSON})
            response = connection.getresponse()
            response_body = response.read()
            seconds.append(time.perf_counter() - start_time)
            assert response.status < 300, response_body
    return seconds[1:]


def compare_services(case_name, ports, path, bodies):
    """Print the median time of each service. They alternate, so noise affects them equally."""
    seconds = {port: [] for port in ports}
    for _ in range(ROUND_COUNT):
        for port, body in zip(ports, bodies, strict=True):
            time.sleep(COOLDOWN_SECONDS)
            seconds[port] += time_requests(port, path, body)
    latentia_seconds, peer_seconds = map(statistics.median, seconds.values())
    durations = map(format_duration, [latentia_seconds, peer_seconds])
    print_row(case_name, *durations, f"{peer_seconds / latentia_seconds:.2f}×")


def encode_fit_request(method, row_count, feature_count):
    records = make_records(row_count, feature_count)
    return encode_json({"method": method, "params": FIT_PARAMS[method], "data": records})


def run_benchmarks(name_filter):
    with start_services() as ports:
        print_header("Request", "Latentia", "Plain service", "Ratio")
        for row_count, feature_count in FIT_SHAPES:
            for method in FIT_PARAMS:
                if name_filter in (name := f"`/fit` {method}, {row_count:,} × {feature_count}"):
                    body = encode_fit_request(method, row_count, feature_count)
                    compare_services(name, ports, "/fit", [body, body])

        fit_body = encode_fit_request("kmeans", 1500, 14)
        model_ids = [orjson.loads(send_request(port, "/fit", fit_body))["id"] for port in ports]
        for row_count in (1, 10, 100):
            if name_filter in (name := f"`/predict` records with an id, {row_count} × 14"):
                records = [
                    {"id": f"customer-{index}"} | record
                    for index, record in enumerate(make_records(row_count, 14))
                ]
                requests = [{"model_id": model_id, "data": records} for model_id in model_ids]
                requests[0]["keep"] = ["id"]
                compare_services(name, ports, "/predict", list(map(encode_json, requests)))
