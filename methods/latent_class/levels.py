"""The levels of each feature: its categories, its few distinct numbers, or its quantile bins."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from methods.framework.fit_input import FitInput
from methods.numerics.arrays import Integers, Mask, Matrix, Vector
from methods.preprocessing.scaling import Scaler
from schemas.errors import InvalidInputError

MAX_DISCRETE_VALUES = 11
"""A number with at most this many values, such as a rating from 0 to 10, has a level for each."""
MIN_BINS, MAX_BINS = 4, 10
"""Any other number has n_rows ** (1/3) bins within these bounds, the rate of a histogram. More bins
add parameters to every class, and fewer merge distinct groups.
"""
MIN_GAP_FRACTION = 0.25
"""A boundary moves to a gap with this fraction of the range within half a bin of its quantile.
Heuristic: a lower value moves it to chance gaps, and a higher one mixes separated groups in a bin.
"""


class Level(NamedTuple):
    """A row has this level of `feature` if `lower < X[row, column] <= upper`."""

    feature: str
    label: str
    column: int
    lower: float
    upper: float


@dataclass
class LevelBasis:
    """The terms in which a class's log probability is linear: 1, and an indicator per level.

    The fields are those of `Level`, of shape (n_levels,). A missing value or an unseen category
    has no level, and so is omitted from the likelihood.
    """

    columns: Integers
    lower: Vector
    upper: Vector

    @classmethod
    def from_levels(cls, levels: list[Level]) -> "LevelBasis":
        _, _, columns, lower, upper = zip(*levels, strict=True)
        return cls(np.array(columns), np.array(lower), np.array(upper))

    @property
    def n_terms(self) -> int:
        return 1 + len(self.columns)

    def compute_indicators(self, X: Matrix) -> Mask:
        """Return a mask of shape (n_rows, n_levels)."""
        values = X[:, self.columns]
        return (values > self.lower) & (values <= self.upper)

    def expand_rows(self, X: Matrix) -> Matrix:
        """Return the design matrix, of shape (n_terms, n_rows)."""
        design = np.ones((self.n_terms, len(X)))
        design[1:] = self.compute_indicators(X).T
        return design


def find_levels(fit_input: FitInput) -> list[Level]:
    """Return the levels of all features. Those of one feature are adjacent."""
    X, is_reduced = fit_input.X, fit_input.features != fit_input.original_features
    # After scaling, these values separate an indicator's 0 from its 1.
    thresholds = np.full((1, X.shape[1]), 0.5)
    for step in () if is_reduced else fit_input.upstream_steps:
        if isinstance(step, Scaler) and step.kind == "unit":
            raise InvalidInputError(
                "latent_class cannot use scale=unit, which makes each value depend on the rest "
                "of its row. Omit 'scale'."
            )
        thresholds = step.transform_array(thresholds)
    original = X if is_reduced else fit_input.original
    levels: list[Level] = []
    for column, name in enumerate(fit_input.features):
        feature, threshold = fit_input.indicators.get(name), thresholds[0, column]
        if feature is None:
            levels += _iter_bins(name, column, X[:, column], original[:, column], fit_input.weights)
        elif fit_input.data.is_sampled or (X[:, column] > threshold).any():
            levels.append(
                Level(feature, name.removeprefix(f"{feature}="), column, threshold, np.inf)
            )
    return levels


def _iter_bins(
    feature: str, column: int, values: Vector, original: Vector, weights: Vector | None
) -> Iterator[Level]:
    """Yield the levels of a number. Each is labelled with its range in `original`.

    A boundary is midway between two adjacent distinct values, so ties are never divided.
    """
    is_present = ~np.isnan(values)
    distinct, inverse = np.unique(values[is_present], return_inverse=True)
    if not len(distinct):
        return
    distinct_original = np.empty(len(distinct))
    distinct_original[inverse] = original[is_present]
    last_indices = np.arange(len(distinct) - 1)
    if len(distinct) > MAX_DISCRETE_VALUES:
        cumulative = np.bincount(inverse, None if weights is None else weights[is_present]).cumsum()
        n_bins = int(np.clip(np.cbrt(cumulative[-1]).round(), MIN_BINS, MAX_BINS))
        positions, gaps = n_bins * cumulative[:-1] / cumulative[-1], np.diff(distinct)
        last_indices = np.unique(
            [_choose_boundary(abs(positions - quantile), gaps) for quantile in range(1, n_bins)]
        )
    bounds = [-np.inf, *(distinct[last_indices] + distinct[last_indices + 1]) / 2, np.inf]
    for index, members in enumerate(np.split(distinct_original, last_indices + 1)):
        ends = dict.fromkeys(repr(value).removesuffix(".0") for value in members[[0, -1]].tolist())
        yield Level(feature, " to ".join(ends), column, bounds[index], bounds[index + 1])


def _choose_boundary(offsets: Vector, gaps: Vector) -> int:
    """Return the index of the gap nearest to a quantile, or of a dominant gap near it.

    `gaps` separate adjacent distinct values, and `offsets` are their distances from the quantile,
    in bins.
    """
    nearby = np.flatnonzero(offsets < 0.5)
    if nearby.size:
        widest = nearby[gaps[nearby].argmax()]
        # The second bound excludes evenly spaced values, such as integers.
        if gaps[widest] > max(MIN_GAP_FRACTION * gaps[nearby].sum(), 2.5 * gaps[nearby].min()):
            return int(widest)
    return int(offsets.argmin())
