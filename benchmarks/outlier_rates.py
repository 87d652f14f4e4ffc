"""Compare each method's false positive rate on held-out inliers with the requested rate.

python -m benchmarks.outlier_rates TRAINING_ROWS FITS METHOD...
"""

import sys
from collections.abc import Callable

import numpy as np
import pandas as pd

from methods.pipeline.fitting import fit_model
from methods.preprocessing.table import Table
from schemas.errors import LatentiaError
from schemas.limits import Limits
from schemas.requests import FitOptions
from schemas.tables import TableOptions
from service.codecs.content import Content, Upload
from service.codecs.tables import read_table
from service.codecs.tables.formats import PARQUET

RATES = (0.001, 0.01, 0.05, 0.2)
N_TEST_ROWS = 2000
PARAMS: dict[str, dict[str, object]] = {
    "kmeans": {"n_clusters": 3},
    "gaussian_mixture": {"n_clusters": 3, "covariance_type": "diag"},
    "bayesian_mixture": {"n_clusters": 2, "draws": 100},
    "factor_analysis": {"n_components": 2},
    "cfa": {"model": "f =~ c0 + c1 + c2 + c3 + c4 + c5"},
}
rng = np.random.default_rng(1)


def make_correlated_table(n_rows: int, n_features: int) -> pd.DataFrame:
    signal = rng.normal(size=(n_rows, 3)) @ np.random.default_rng(0).normal(size=(3, n_features))
    return pd.DataFrame(signal + rng.normal(size=(n_rows, n_features))).add_prefix("c")


def make_table_with_category(n_rows: int) -> pd.DataFrame:
    categories = rng.choice(list("abcde"), n_rows, p=[0.5, 0.3, 0.15, 0.04, 0.01])
    return make_correlated_table(n_rows, 6).assign(kind=categories)


def make_table_with_vector(n_rows: int) -> pd.DataFrame:
    return make_correlated_table(n_rows, 6).assign(
        text=make_correlated_table(n_rows, 16).to_numpy().tolist()
    )


def make_weighted_table(n_rows: int) -> pd.DataFrame:
    """Return a weighted sample in which high-variance rows are oversampled by a factor of 3."""
    is_high_variance = rng.random(n_rows) < 0.6
    rows = make_correlated_table(n_rows, 6).mul(1 + is_high_variance, axis=0)
    return rows.assign(weight=np.where(is_high_variance, 1 / 3, 2))


GENERATORS: dict[str, Callable[[int], pd.DataFrame]] = {
    "normal": lambda n: make_correlated_table(n, 6),
    "skewed": lambda n: np.exp(make_correlated_table(n, 6) / 2),
    "discrete": lambda n: make_correlated_table(n, 8).round().clip(-2, 2),
    "wide": lambda n: make_correlated_table(n, 120),
    "category": make_table_with_category,
    "vector": make_table_with_vector,
    "weighted": make_weighted_table,
}


def frame_to_table(frame: pd.DataFrame) -> Table:
    content = Content([Upload(frame.to_parquet(), PARQUET)])
    return read_table(content, TableOptions(), Limits())


def compute_flagged_rates(
    method: str, train_frame: pd.DataFrame, test_frame: pd.DataFrame
) -> list[float]:
    weights = "weight" if "weight" in train_frame else None
    features = [name for name in train_frame if name != weights]
    params = PARAMS.get(method, {})
    options = FitOptions(method=method, params=params, features=features, weights=weights)
    model, table = (
        fit_model(frame_to_table(train_frame), options, Limits()),
        frame_to_table(test_frame),
    )
    predictions = (model.predict(table, Limits(), outlier_rate=rate).fields for rate in RATES)
    return [
        np.average(prediction["is_outlier"], weights=test_frame.get("weight"))
        for prediction in predictions
    ]


def main(n_rows: int, n_fits: int, methods: list[str]) -> None:
    print(f"{'requested, %':28}", *(f"{100 * rate:6.2f}" for rate in RATES))
    for method in methods:
        for kind, generate in GENERATORS.items():
            try:
                flagged_rates = [
                    compute_flagged_rates(method, generate(n_rows), generate(N_TEST_ROWS))
                    for _ in range(n_fits)
                ]
            except LatentiaError as error:
                print(f"{method:18}{kind:10} rejected: {str(error)[:50]}")
                continue
            print(
                f"{method:18}{kind:10}",
                *(f"{100 * rate:6.2f}" for rate in np.mean(flagged_rates, 0)),
            )


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
