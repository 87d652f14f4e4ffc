"""Simulate the false positive rate and the detection rate of /drift. Nothing is timed."""

import numpy as np

from benchmarks.harness import print_header, print_row
from methods.drift.comparison import detect_drift
from methods.pipeline.fitting import fit_model
from methods.preprocessing.table import Table
from schemas.limits import Limits
from schemas.requests import FitOptions

TRAINING_CONFIGS = [(40, False), (500, False), (500, True), (10_000, False)]
"""(row count, whether the rows are a weighted survey sample)."""
# A batch is subsampled to 100,000 rows or 4 million cells, so larger sizes add no information.
BATCH_SIZES = {3: [50, 1_000, 1_000_000], 300: [50, 1_000, 20_000]}
REPEATS = {3: 100, 300: 40}
SHIFTED_FEATURE, HALVED_FEATURE = "x0", "x1"


def sample_rows(rng, n_rows, n_features):
    """Sample columns that cycle through six distributions.

    They are normal, log-normal, five-point, binary, zero-inflated, and normal with 10% missing.
    """
    X = rng.normal(size=(n_rows, n_features))
    X[:, 1::6] = np.exp(X[:, 1::6])
    X[:, 2::6] = np.rint(1.3 * X[:, 2::6] + 3).clip(1, 5)
    X[:, 3::6] = X[:, 3::6] > 0.7
    X[:, 4::6] *= X[:, 4::6] > 1.3
    X[:, 5::6] = np.where(rng.random(X[:, 5::6].shape) < 0.1, np.nan, X[:, 5::6])
    return X


def fit_reference_model(rng, n_rows, n_features, weighted, method="kmeans"):
    """Fit a model. If `weighted`, rows with x0 > 0.5 have sampling probability 1/5 and weight 5."""
    X = sample_rows(rng, 3 * n_rows if weighted else n_rows, n_features)
    names = [f"x{index}" for index in range(n_features)]
    options = {"features": names, "preprocess": {"missing": "mean", "missing_values": []}}
    if weighted:
        weights = np.where(X[:, 0] > 0.5, 5.0, 1.0)
        X = np.column_stack([X, weights])[rng.random(len(X)) < 1 / weights][:n_rows]
        names, options["weights"] = [*names, "weight"], "weight"
    params = {"n_clusters": 3} if method == "kmeans" else {}
    options = FitOptions(method=method, params=params, **options)
    return fit_model(Table(X, names), options, Limits())


def simulate_detection_rates(training_config, n_features, batch_sizes, n_repeats, seed=0):
    """Return rates of shape (len(batch_sizes), 3): false alarm, shift and halving detection.

    Each repeat samples a new training table, to include that table's sampling variance.
    """
    rng, detections = np.random.default_rng(seed), []
    for _ in range(n_repeats):
        model = fit_reference_model(rng, training_config[0], n_features, training_config[1])
        for n_rows in batch_sizes:
            X = sample_rows(rng, n_rows, n_features)
            false_alarm = detect_drift(model, Table(X), Limits()).drifted
            X[:, 0] += 1
            X[:, 1] /= 2
            feature_results = detect_drift(model, Table(X), Limits()).features
            detections.append(
                [
                    false_alarm,
                    feature_results[SHIFTED_FEATURE].drifted,
                    feature_results[HALVED_FEATURE].drifted,
                ]
            )
    return np.reshape(detections, (n_repeats, len(batch_sizes), 3)).mean(axis=0)


def run_benchmarks(name_filter):
    print_header(
        "Training rows", "Features", "Batch", "False alarms", "Shift detected", "Halving detected"
    )
    for training_config in TRAINING_CONFIGS:
        for n_features, batch_sizes in BATCH_SIZES.items():
            name = f"{training_config[0]:,}" + ", weighted" * training_config[1]
            if name_filter in f"{name} × {n_features}.":
                rates = simulate_detection_rates(
                    training_config, n_features, batch_sizes, REPEATS[n_features]
                )
                for n_rows, batch_rates in zip(batch_sizes, rates, strict=True):
                    print_row(
                        name,
                        str(n_features),
                        f"{n_rows:,}",
                        *(f"{rate:.0%}" for rate in batch_rates),
                    )
