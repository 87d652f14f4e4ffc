"""A model's measured time per row determines where its predictions run."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform

from schemas.limits import Limits
from service.api.dispatch import build_loop_runtime, build_thread_runtime
from service.operations import cost
from service.operations.runtime import ExecutionBudgetExceeded, Runtime
from tests.support.in_process import fit_in_process

ROWS = np.random.default_rng(0).normal(size=(40, 4))
WORKER_RUNTIME = Runtime(store=None, limits=Limits())
LOOP_RUNTIME, THREAD_RUNTIME = (
    build_loop_runtime(WORKER_RUNTIME),
    build_thread_runtime(WORKER_RUNTIME),
)


def set_benchmark_duration(seconds, monkeypatch):
    monkeypatch.setattr(cost, "perf_counter", itertools.count(step=seconds).__next__)


def test_a_model_runs_on_the_event_loop_only_after_a_thread_has_benchmarked_it(monkeypatch):
    model = fit_in_process("pca", ROWS)
    set_benchmark_duration(0.000_256, monkeypatch)
    for _ in range(2):
        with pytest.raises(ExecutionBudgetExceeded):
            LOOP_RUNTIME.check_time_budget(model, row_count=1)
        WORKER_RUNTIME.check_time_budget(model, row_count=10**9)
    THREAD_RUNTIME.check_time_budget(model, row_count=1)
    LOOP_RUNTIME.check_time_budget(model, row_count=2_000)
    with pytest.raises(ExecutionBudgetExceeded):
        LOOP_RUNTIME.check_time_budget(model, row_count=4_000)


def test_a_faster_benchmark_replaces_the_estimate_and_a_slower_one_does_not(monkeypatch):
    model = fit_in_process("pca", ROWS)
    monkeypatch.setattr(cost, "BENCHMARK_INTERVAL_SECONDS", 0)
    set_benchmark_duration(1.0, monkeypatch)
    with pytest.raises(ExecutionBudgetExceeded):
        THREAD_RUNTIME.check_time_budget(model, row_count=1)
    for seconds in (1e-5, 1.0):
        set_benchmark_duration(seconds, monkeypatch)
        THREAD_RUNTIME.check_time_budget(model, row_count=1)
        LOOP_RUNTIME.check_time_budget(model, row_count=1)


@pytest.mark.parametrize(
    ("metric", "table"),
    [
        ("precomputed", squareform(pdist(ROWS))),
        ("jaccard", ROWS > 0),
        ("hamming", ROWS > 0),
        ("correlation", ROWS),
    ],
)
def test_synthetic_benchmark_rows_are_valid_for_metrics_with_restricted_input(metric, table):
    model = fit_in_process("mds", table, {"metric": metric})
    replace(THREAD_RUNTIME, time_budget_seconds=1e9).check_time_budget(model, row_count=1)
    assert 0 < cost.get_seconds_per_row(model) < np.inf
