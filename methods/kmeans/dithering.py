"""Dithering, which fills the gaps between the points of a lattice but not those between groups."""

import numpy as np

from methods.kmeans.silhouette import SAMPLE_ROWS
from methods.numerics.weighted_rows import WeightedRows, sample_by_weight

MAX_DISCRETE_VALUES = 20
"""A column of at most this many values is discrete: a score, a rating or a small count."""
MAX_STEP_IN_STDS = 2
"""The step of a balanced binary column. A larger one would turn a rare value into strong noise."""
MAX_RESIDUAL_FRACTION = 1e-6
"""With less of its variance unexplained, a column is a linear function of others."""


def dither_discrete_columns(rows: WeightedRows, seed: int) -> WeightedRows | None:
    """Return a sample whose discrete values are spread uniformly over their column's step.

    A linear function of columns with fewer values, such as a total or the code 513 for three
    scores, gets the same function of their noise. Return None if no column is discrete.
    """
    values = [np.unique(column) for column in rows.X.T]
    value_counts = np.array([len(column_values) for column_values in values])
    is_discrete = (value_counts > 1) & (value_counts <= MAX_DISCRETE_VALUES)
    if not is_discrete.any():
        return None
    rng = np.random.default_rng(seed)
    n_rows = max(len(rows.X), min(round(rows.weights.sum()), SAMPLE_ROWS))
    X = rows.X[sample_by_weight(rows.weights, n_rows, rng)].astype(float)
    centered, noise = X - X.mean(axis=0), np.zeros_like(X)
    for column in np.flatnonzero(is_discrete):
        step = min(np.median(np.diff(values[column])), MAX_STEP_IN_STDS * X[:, column].std())
        noise[:, column] = step * rng.uniform(-0.5, 0.5, n_rows)
    is_explained = np.zeros_like(is_discrete)
    for count in np.unique(value_counts[is_discrete]):
        sources = is_discrete & ~is_explained & (value_counts <= count)
        coefficients = np.linalg.lstsq(centered[:, sources], centered)[0]
        residuals = centered - centered[:, sources] @ coefficients
        is_derived = (residuals.var(axis=0) < MAX_RESIDUAL_FRACTION * X.var(axis=0)) & (
            value_counts > count
        )
        noise[:, is_derived] = noise[:, sources] @ coefficients[:, is_derived]
        is_explained |= is_derived
    return WeightedRows.from_matrix(X + noise)
