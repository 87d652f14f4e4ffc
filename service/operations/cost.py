"""Estimate a model's prediction time per row, which determines where predictions run.

The benchmark uses synthetic rows: an embedding looks up its training rows, so timing requests would
underestimate the cost. The benchmark also compiles the model's kernels and builds its indexes.
"""

import math
from time import monotonic, perf_counter
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from methods.numerics.sparse import to_sparse
from methods.pipeline.model import Model

TRIAL_ROW_COUNTS = (1, 4, 16, 64, 256)
"""The larger trials amortize the fixed cost of a call."""
SPARSE_TRIAL_VALUES = 200
"""The non-zero values in each row, for a model of sparse rows."""
MAX_TRIAL_SECONDS = 0.003
"""Stop after a trial this long, since a larger one would only delay the request."""
BENCHMARK_INTERVAL_SECONDS = 5.0
"""The minimum time between benchmarks. A longer one would keep a load-inflated estimate longer."""


class _CostEstimate(NamedTuple):
    seconds_per_row: float = math.inf
    measured_at: float = -math.inf


_NO_ESTIMATE = _CostEstimate()
_estimates: WeakKeyDictionary[object, _CostEstimate] = WeakKeyDictionary()


def get_seconds_per_row(model: Model) -> float:
    """Return the estimate, or infinity if the model has not been benchmarked."""
    return _estimates.get(model.estimator, _NO_ESTIMATE).seconds_per_row


def benchmark_if_due(model: Model) -> None:
    """Keep the minimum time, since load can only slow a trial. May block on compilation."""
    min_seconds_per_row, measured_at = _estimates.get(model.estimator, _NO_ESTIMATE)
    if monotonic() - measured_at < BENCHMARK_INTERVAL_SECONDS:
        return
    _time_trial(model, 1)  # Warm-up call, which loads kernels and indexes.
    for n_rows in TRIAL_ROW_COUNTS:
        seconds = _time_trial(model, n_rows)
        if seconds > MAX_TRIAL_SECONDS:  # Repeat it, in case this thread was descheduled.
            seconds = min(seconds, _time_trial(model, n_rows))
        min_seconds_per_row = min(min_seconds_per_row, seconds / n_rows)
        if seconds > MAX_TRIAL_SECONDS:
            break
    _estimates[model.estimator] = _CostEstimate(min_seconds_per_row, monotonic())


def _time_trial(model: Model, n_rows: int) -> float:
    """Time rows in [0, 1): the magnitude of scaled data, and valid as precomputed distances."""
    width, rng = model.estimators[0].n_features_in_, np.random.default_rng(0)
    if model.schema.is_sparse:
        X = to_sparse(rng.random((n_rows, min(width, SPARSE_TRIAL_VALUES))))
        X.resize(n_rows, width)
    else:
        X = rng.random((n_rows, width))
    started_at = perf_counter()
    with np.errstate(all="ignore"):
        for estimator in model.estimators:
            X = estimator.predict_with_statistics(X)[0].get("data", X)
    return perf_counter() - started_at
