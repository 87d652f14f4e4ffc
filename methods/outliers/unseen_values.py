"""Rules for values that no training row has: a change in a constant column, or a new category.

Neither has a scale on which to compute a distance, so each is an outlier by rule.
"""

from dataclasses import dataclass

import numpy as np

from methods.numerics.arrays import (
    Integers,
    Mask,
    Matrix,
    Spans,
    Vector,
    iter_chunks,
    sample_row_indices,
)
from methods.outliers.feature_ranges import compute_medians

# If a larger fraction of inliers has an unseen value, as with word counts, the rule is dropped.
MAX_UNSEEN_FRACTION = 0.05


@dataclass
class UnseenValueRules:
    """Flags a row that changes a constant column, or has a category absent from training."""

    constant_columns: Integers
    """The indices of the columns that are constant in the training rows."""
    constant_values: Vector
    category_spans: list[list[int]]
    """The `[start, stop]` of each categorical feature's one-hot columns."""

    @classmethod
    def fit(
        cls, rows: Matrix, weights: Vector, categories: Spans, vectors: Spans
    ) -> tuple["UnseenValueRules | None", Mask]:
        """Return the rules, or None; and a mask of the rows that violate them under leave-one-out.

        The fraction of those rows estimates that of new inliers (Good-Turing; Good, 1953).
        """
        medians = compute_medians(rows[sample_row_indices(len(rows), 101)].astype(float))
        n_differing, differing_rows = _count_differing(rows, medians)
        is_scalar = np.ones(len(medians), bool)
        for span in (*categories, *vectors):
            is_scalar[span] = False
        for span in vectors:
            is_scalar[span] = not n_differing[span].any()
        is_singleton = (n_differing == 1) & (weights[differing_rows] < 2)
        violates_rule = np.zeros(len(rows), bool)

        def accept_rule(columns: Mask | slice) -> bool:
            """Return whether few enough rows violate the rule on `columns`; if so, mark them."""
            singleton_rows = np.unique(differing_rows[columns][is_singleton[columns]])
            if (
                len(singleton_rows) > 2
                and weights[singleton_rows].sum() > MAX_UNSEEN_FRACTION * weights.sum()
            ):
                return False
            violates_rule[singleton_rows] = True
            return True

        constant_columns = np.flatnonzero(is_scalar & (n_differing == 0))
        if constant_columns.size and not accept_rule(is_scalar):
            constant_columns = constant_columns[:0]
        category_spans = [[span.start, span.stop] for span in categories if accept_rule(span)]
        if not constant_columns.size and not category_spans:
            return None, violates_rule
        return cls(constant_columns, medians[constant_columns], category_spans), violates_rule

    def drop_varying_columns(self, extremes: Matrix) -> "UnseenValueRules":
        """Return the rules without the columns that were constant only in the sample."""
        is_constant = ~_is_different(extremes[:, self.constant_columns], self.constant_values).any(
            axis=0
        )
        return UnseenValueRules(
            self.constant_columns[is_constant],
            self.constant_values[is_constant],
            self.category_spans,
        )

    @property
    def column_indices(self) -> list[int]:
        """The first column of each rule, in the order of `find_violations`."""
        return [*self.constant_columns.tolist(), *(start for start, _ in self.category_spans)]

    def find_violations(self, rows: Matrix) -> Mask:
        """Return a mask of shape `(n_rows, n_rules)`. NaN in `rows` violates no rule."""
        violations = np.empty(
            (len(self.constant_columns) + len(self.category_spans), len(rows)), bool
        )
        if len(self.constant_columns):
            violations[: len(self.constant_columns)] = _is_different(
                rows[:, self.constant_columns], self.constant_values
            ).T
        for rule, (start, stop) in enumerate(self.category_spans, len(self.constant_columns)):
            violations[rule] = np.add.reduce(rows[:, start:stop], axis=1) == 0
        return violations.T


def _count_differing(rows: Matrix, medians: Vector) -> tuple[Integers, Integers]:
    """Return each column's count of rows off `medians`, exact up to 1; and that row's index."""
    counts, differing_rows = np.zeros((2, len(medians)), np.int64)
    for chunk in iter_chunks(*rows.shape):
        if not (columns := np.flatnonzero(counts < 2)).size:
            break
        is_different = _is_different(rows[chunk, columns], medians[columns])
        chunk_counts = np.count_nonzero(is_different, axis=0)
        counts[columns] += chunk_counts
        differing_rows[columns[chunk_counts > 0]] = (
            chunk.start + is_different.argmax(axis=0)[chunk_counts > 0]
        )
    return counts, differing_rows


def _is_different(values: Matrix, reference: Vector) -> Mask:
    """Compare with a tolerance for float32 rounding, and for a sum that should be exactly 0."""
    return np.abs(values - reference) > 1e-7 * np.abs(reference) + 1e-15
