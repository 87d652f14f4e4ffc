"""Compare how well each method's outlier score ranks labelled anomalies with IsolationForest.

python -m benchmarks.outlier_ranking [TABLES.npz]

Each model is fitted and scored on the contaminated table. The built-in tables are scikit-learn's,
with one class downsampled. TABLES.npz replaces them: it has a matrix `NAME` and a vector
`NAME.labels`, which is 1 for an anomaly, for each table.
"""

import sys
from collections.abc import Iterator

import numpy as np
from sklearn import datasets
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score

from methods.numerics.arrays import Mask, Matrix
from methods.pipeline.fitting import fit_model
from methods.preprocessing.table import Table
from schemas.limits import Limits
from schemas.requests import FitOptions

METHODS = ("pca", "kmeans", "gaussian_mixture", "neighbors")
ANOMALIES_PER_INLIER = 0.05
LabelledTables = Iterator[tuple[str, Matrix, Mask]]


def iter_downsampled_tables() -> LabelledTables:
    rng = np.random.default_rng(0)
    for name in ("iris", "wine", "breast_cancer", "digits"):
        X, classes = getattr(datasets, f"load_{name}")(return_X_y=True)
        for label in np.unique(classes)[:3]:
            inliers = np.flatnonzero(classes != label)
            n_anomalies = round(ANOMALIES_PER_INLIER * len(inliers))
            anomalies = rng.choice(np.flatnonzero(classes == label), n_anomalies, replace=False)
            rows = rng.permutation([*inliers, *anomalies])
            yield f"{name} {label}", X[rows], classes[rows] == label


def iter_stored_tables(path: str) -> LabelledTables:
    with np.load(path) as arrays:
        for name in arrays:
            if not name.endswith(".labels"):
                yield name, arrays[name].astype(float), arrays[f"{name}.labels"] == 1


def compute_scores(method: str, X: Matrix) -> Matrix:
    model = fit_model(Table(X, None), FitOptions(method=method), Limits())
    return model.predict(Table(X, None), Limits()).fields["outlier_score"]


def main(tables: LabelledTables) -> None:
    print(f"{'ROC AUC':20}", *(f"{name:>17}" for name in (*METHODS, "IsolationForest")))
    results = []
    for name, X, is_anomaly in tables:
        scores = [compute_scores(method, X) for method in METHODS]
        scores.append(-IsolationForest(random_state=0).fit(X).score_samples(X))
        results.append([roc_auc_score(is_anomaly, score) for score in scores])
        print(f"{name:20}", *(f"{auc:17.3f}" for auc in results[-1]), flush=True)
    print(f"{'mean':20}", *(f"{auc:17.3f}" for auc in np.mean(results, axis=0)))


if __name__ == "__main__":
    main(iter_stored_tables(sys.argv[1]) if sys.argv[1:] else iter_downsampled_tables())
