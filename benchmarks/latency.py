"""Benchmark single-row latency under background load."""

import threading
import time

import numpy as np

from benchmarks.harness import (
    encode_json,
    encode_npy,
    fit_over_http,
    format_duration,
    make_blobs,
    print_header,
    print_row,
    send_request,
    start_latentia,
)
from benchmarks.model_servers import start_peer_servers
from benchmarks.serving import deploy_latentia_model, make_test_rows

DURATION_SECONDS = 10


def measure_latencies(server, loads):
    """Return the median, p99 and maximum latency while `loads` run in a loop.

    One row is sent every 10 ms, and its latency is measured from its scheduled time.
    """
    stop = threading.Event()

    def repeat_load(load):
        while not stop.is_set():
            load()

    threads = [threading.Thread(target=repeat_load, args=[load]) for load in loads]
    for thread in threads:
        thread.start()
    body, latencies = encode_json(server.build_members(make_test_rows(1))), []
    for scheduled_time in time.perf_counter() + np.arange(0, DURATION_SECONDS, 0.01):
        time.sleep(max(0, scheduled_time - time.perf_counter()))
        send_request(server.port, server.path, body)
        latencies.append(time.perf_counter() - scheduled_time)
    stop.set()
    for thread in threads:
        thread.join()
    return np.quantile(latencies, [0.5, 0.99, 1])


def run_benchmarks(name_filter):
    print_header("Server", "Background load", "Median", "p99", "Maximum")
    large_batch, fit_body = make_test_rows(80_000), encode_npy(make_blobs(200_000, 32, 50))
    with start_latentia() as service, start_peer_servers() as peer_servers:
        latentia_server = deploy_latentia_model(service)
        for server in (
            server for server in [latentia_server, *peer_servers] if name_filter in server.name
        ):
            body = encode_json(server.build_members(large_batch))
            loads = [lambda server=server, body=body: send_request(server.port, server.path, body)]
            load_description = f"{len(body) / 1e6:.0f} MB uploads"
            if server is latentia_server:
                loads.append(lambda: fit_over_http(service, fit_body, "kmeans", n_clusters=50))
                load_description += " and k-means fits"
            print_row(
                server.name,
                load_description,
                *map(format_duration, measure_latencies(server, loads)),
            )
