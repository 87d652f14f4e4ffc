"""Row weights: frequency weights ("counts") or survey weights ("relative")."""

from dataclasses import dataclass

import numpy as np

from methods.numerics.arrays import Matrix, Vector
from schemas.base import Notice
from schemas.errors import CellError
from schemas.requests import WeightKind

MIN_FRACTION_OF_ONES = 0.01
"""Frequency weights include some 1s. Weights that expand a sample to its population do not."""
MAX_SMALL_WEIGHT = 10
"""Treating weights up to this value as counts cannot inflate the sample size by much."""


@dataclass(frozen=True)
class ResolvedWeights:
    """Weights that can be used as frequencies.

    Attributes
    ----------
    values : ndarray of shape (n_rows,)
        The input weights divided by `divisor`.
    kind : {"counts", "relative"}
        The requested kind, or the inferred one.
    divisor : float
        1 for counts. For relative weights, their mean, so that they sum to the number of rows.
    sample_size : float
        The sum of the resolved weights of all rows.
    are_certain_counts : bool
        Whether the weights are counts that were declared or are large. Small integers may be
        survey weights too, whose sum would overstate the evidence in a significance test.
    warnings : list of Notice
        `relative_weights`, if integer weights were inferred to be relative.
    """

    values: Vector
    kind: WeightKind
    divisor: float
    sample_size: float
    are_certain_counts: bool
    warnings: list[Notice]


def resolve_weights(
    weights: Vector, X: Matrix, kind: WeightKind = "auto", summary: Vector | None = None
) -> ResolvedWeights:
    """Infer the kind of `weights` if `kind` is "auto", and convert them to frequencies.

    Parameters
    ----------
    weights : ndarray of shape (n_rows,)
        Positive weights.
    X : ndarray of shape (n_rows, n_features)
        The rows that they belong to.
    kind : {"auto", "counts", "relative"}, default="auto"
        The value of `weight_kind`.
    summary : ndarray, optional
        If `X` is a sample, the sum of `summarize_weights` over all rows.
    """
    summary = summarize_weights(weights) if summary is None else summary
    n_rows, total, n_fractional, n_large, n_ones = summary.tolist()
    are_certain_counts, warnings = kind == "counts", []
    if kind == "auto":
        if n_fractional:
            kind = "relative"
        elif not n_large or n_ones / n_rows >= MIN_FRACTION_OF_ONES or _is_frequency_table(X):
            kind, are_certain_counts = "counts", total / n_rows > MAX_SMALL_WEIGHT
        else:
            kind, warnings = "relative", [_build_relative_weights_warning(n_rows, total)]
    divisor, sample_size = (1.0, total) if kind == "counts" else (total / n_rows, n_rows)
    values = weights / divisor
    return ResolvedWeights(values, kind, divisor, sample_size, are_certain_counts, warnings)


def summarize_weights(weights: Vector) -> Vector:
    """Return the statistics that `resolve_weights` needs. They are additive over batches."""
    masks = weights % 1 != 0, weights > MAX_SMALL_WEIGHT, weights == 1
    return np.array([len(weights), weights.sum(), *np.count_nonzero(masks, axis=1)], float)


def check_weights(weights: Vector, column: str) -> None:
    """Raise an error for a negative weight. NaN is allowed: its row is dropped later."""
    if (negative_rows := np.flatnonzero(weights < 0)).size:
        raise CellError(
            "Row {row} has a negative weight in column {column}.",
            row=negative_rows[0],
            column=column,
            remedy="Weights must be zero or more.",
        )


def _is_frequency_table(X: Matrix) -> bool:
    """Whether the rows are distinct and cover at least half of the combinations of values."""
    n_combinations = 1
    for column in X.T:
        if (n_combinations := n_combinations * len(np.unique(column))) > 2 * len(X):
            return False
    return len(np.unique(X, axis=0)) == len(X)


def _build_relative_weights_warning(n_rows: float, total: float) -> Notice:
    message = (
        f"The weights were treated as relative, so the sample size is {n_rows:,.0f} and not their "
        f"sum, {total:,.0f}. If they count repeated rows, set weight_kind=counts."
    )
    return Notice(code="relative_weights", message=message)
