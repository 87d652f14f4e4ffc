"""Benchmark start-up time, and fit time and memory at a base row count and ten times that."""

import tempfile
import threading
import time
from contextlib import suppress
from functools import partial

import psutil

from benchmarks.harness import (
    encode_npy,
    fit_over_http,
    format_duration,
    make_blobs,
    print_header,
    print_row,
    start_latentia,
)
from tests.support.server import Server

CASES = [
    ("pca", 100_000, 100, {"n_components": 10}),
    ("kmeans", 200_000, 32, {"n_clusters": 50}),
    ("gaussian_mixture", 100_000, 8, {"n_clusters": 8}),
    ("factor_analysis", 100_000, 50, {"n_components": 5}),
    ("kernel_pca", 20_000, 20, {"n_components": 10}),
    ("mds", 20_000, 10, {}),
]


def get_rss_by_process(server):
    rss_by_process = {}
    for process in server.list_processes():
        with suppress(psutil.NoSuchProcess):
            rss_by_process[process] = process.memory_info().rss
    return rss_by_process


def measure_resources(server, workload):
    """Return elapsed seconds, the peak RSS of any process, and the summed peak RSS growth."""
    initial_rss = get_rss_by_process(server)
    peak_rss, done = dict(initial_rss), threading.Event()

    def poll_rss():
        while not done.wait(0.01):
            for process in peak_rss:
                with suppress(psutil.NoSuchProcess):
                    peak_rss[process] = max(peak_rss[process], process.memory_info().rss)

    poll_thread = threading.Thread(target=poll_rss)
    poll_thread.start()
    start_time = time.perf_counter()
    try:
        workload()
    finally:
        seconds = time.perf_counter() - start_time
        done.set()
        poll_thread.join()
    return seconds, max(peak_rss.values()), sum(peak_rss.values()) - sum(initial_rss.values())


def measure_startup_seconds():
    with tempfile.TemporaryDirectory() as store:
        start_time = time.perf_counter()
        with Server(store, warm_up=True):
            return time.perf_counter() - start_time


def run_benchmarks(name_filter):
    print_header("Fit", "Table", "Time", "Largest process", "Growth over the table's size")
    for method, base_n_rows, n_features, options in (
        case for case in CASES if name_filter in case[0]
    ):
        with start_latentia() as server:
            for n_rows in (base_n_rows, 10 * base_n_rows):
                body = encode_npy(make_blobs(n_rows, n_features, options.get("n_clusters", 5)))
                workload = partial(fit_over_http, server, body, method, **options)
                seconds, peak, growth = measure_resources(server, workload)
                table_description = f"{n_rows:,} × {n_features}, {len(body) / 1e6:.0f} MB"
                print_row(
                    method,
                    table_description,
                    format_duration(seconds),
                    f"{peak / 1e6:,.0f} MB",
                    f"{growth / len(body):.1f}×",
                )
    startup_seconds = sorted(measure_startup_seconds() for _ in range(5))
    print(f"\nStart-up to first response: {format_duration(startup_seconds[2])} (median of 5).")
