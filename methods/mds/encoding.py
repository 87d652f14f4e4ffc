"""The step size of each column: one mismatch (Hamming distance) or one presence (Jaccard).

A difference below the step counts proportionally. A mean-imputed value in a 0/1 column thus
mismatches a 1 by the fraction of zeros, and is present by the fraction of ones.
"""

from itertools import groupby
from typing import Any

import numpy as np

from methods.numerics.arrays import Matrix, Vector

CATEGORICAL_METRICS = ("hamming", "jaccard")
# A step of this fraction of the column's range makes every nonzero value a full presence.
_MIN_RELATIVE_STEP = 1e-100


def fit_encoding(X: Matrix, feature_names: list[str], metric: str) -> dict[str, Any]:
    """Return `steps`, and for Hamming distance `n_features`, from the unscaled `X`.

    The steps are fractions of the column ranges, so they are invariant to scaling.
    """
    unique_values = (np.unique(column[~np.isnan(column)]) for column in X.T)
    if metric == "jaccard":
        return {"steps": np.array([_compute_presence_step(column) for column in unique_values])}
    steps = np.array([_compute_min_step(column) for column in unique_values])
    n_features = len(feature_names)
    for _, group in groupby(
        range(len(feature_names)), lambda index: feature_names[index].partition("=")[0]
    ):
        indices = list(group)
        if len(indices) > 1 and not (np.abs(X[:, indices].sum(axis=1) - 1) > 0).any():
            # One-hot columns of one categorical feature: a mismatch changes two of them.
            steps[indices] *= 2
            n_features -= len(indices) - 1
    return {"steps": steps, "n_features": n_features}


def rescale_encoding(X: Matrix, encoding: dict[str, Any]) -> dict[str, Any]:
    """Return `encoding` with its steps in the units of the preprocessed `X`."""
    ranges = np.ptp(X, axis=0)
    return encoding | {"steps": encoding["steps"] * np.where(ranges > 0, ranges, 1)}


def _compute_min_step(sorted_values: Vector) -> float:
    steps = np.diff(sorted_values)
    return float(steps.min() / steps.sum()) if steps.size else 1.0


def _compute_presence_step(sorted_values: Vector) -> float:
    """Return 1 as a fraction of the range for a column of counts, else `_MIN_RELATIVE_STEP`."""
    are_counts = len(sorted_values) > 1 and sorted_values[0] == 0 and not (sorted_values % 1).any()
    return float(1 / sorted_values[-1]) if are_counts else _MIN_RELATIVE_STEP
