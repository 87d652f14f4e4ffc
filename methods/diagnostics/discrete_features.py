"""Detects partitions that only reproduce the levels of a discrete feature."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from methods.latent_class.levels import MAX_DISCRETE_VALUES
from methods.numerics.arrays import Integers, Matrix, Spans
from methods.numerics.euclidean import compute_squared_distances

# A feature determines labels if its levels predict them with at most this error rate. Heuristic: a
# higher value rejects real groups that have one typical answer.
MAX_ERROR_RATE = 0.05
# With fewer rows per value, a continuous feature of a small table would count as discrete.
MIN_ROWS_PER_LEVEL = 4
# A rarer mode is a chance tie, and not a point mass such as the zeros of an amount.
MIN_MODE_FRACTION = 0.1
# Heuristic: a lower value rejects many real clusters for one that is split by a flag.
MIN_EXPLAINED_FRACTION = 0.25
# The other features confirm two clusters if they leave at most this fraction of the majority
# label's errors. Discrete features predict less sharply, so a table of only those may leave more.
# Tuned on public tables: higher values accept the cells of two flags, lower ones lose real classes.
MAX_ERROR_RATIO, MAX_DISCRETE_ERROR_RATIO = 0.25, 0.5


@dataclass
class DiscreteFeatures:
    """The categories, the numbers with few values, and whether any other number equals its mode.

    Attributes
    ----------
    spans : list of slice
        Each feature's columns in the encoded matrix.
    codes : ndarray of shape (n_discrete_features, n_rows)
        Each row's level. A missing value is a level.
    """

    spans: list[slice]
    codes: NDArray[np.int16]

    @classmethod
    def from_matrix(cls, X: Matrix, categories: Spans) -> Self:
        """`categories` are the one-hot column ranges of `X`, which may be scaled."""
        spans, codes, is_numeric = [*categories], [], np.full(X.shape[1], True)
        for span in categories:
            is_numeric[span] = False
            is_set = X[:, span] > np.fmin.reduce(X[:, span], axis=0)
            codes.append(np.where(is_set.any(axis=1), 1 + is_set.argmax(axis=1), 0))
        max_levels = np.clip(len(X) // MIN_ROWS_PER_LEVEL, 2, MAX_DISCRETE_VALUES)
        for index in np.flatnonzero(is_numeric):
            values, counts = np.unique(column := X[:, index], return_counts=True)
            if np.isfinite(values).sum() <= max_levels:
                codes.append(values.searchsorted(column))
            elif counts.max() >= max(MIN_MODE_FRACTION * len(X), MIN_ROWS_PER_LEVEL):
                codes.append(values.searchsorted(column) == counts.argmax())
            else:
                continue
            spans.append(slice(index, index + 1))
        return cls(spans, np.array(codes, np.int16).reshape(len(spans), len(X)))

    def find_determining_spans(self, labels: Integers, rows: Integers) -> list[slice]:
        """Return the features whose level predicts `labels`, which are those of `rows`."""
        max_errors = min(MAX_ERROR_RATE * len(labels), _count_minority_rows(labels) / 2)
        spans, n_labels = [], int(labels.max()) + 1
        for span, codes in zip(self.spans, self.codes, strict=True):
            cells = codes[rows].astype(np.int64) * n_labels + labels
            counts = np.bincount(cells, minlength=(cells.max() // n_labels + 1) * n_labels)
            if len(rows) - counts.reshape(-1, n_labels).max(axis=1).sum() <= max_errors:
                spans.append(span)
        return spans

    def explains_clusters(self, X: Matrix, labels: Integers) -> bool:
        """Return whether many pairs of adjacent clusters differ only in one discrete feature.

        The space between two levels is always empty, so it is no evidence of clusters. The pairs
        are the edges of the centroids' minimum spanning tree.
        """
        from scipy.sparse.csgraph import minimum_spanning_tree

        if not self.spans or not labels.any():
            return False
        centroids = np.array([X[labels == label].mean(axis=0) for label in np.unique(labels)])
        # The offset keeps equal centroids connected, since a zero is no edge.
        tree = minimum_spanning_tree(1 + compute_squared_distances(centroids, centroids))
        pairs = zip(*tree.nonzero(), strict=True)
        is_explained = [self._explains_pair(X, labels, centroids, *pair) for pair in pairs]
        return bool(np.mean(is_explained) >= MIN_EXPLAINED_FRACTION)

    def _explains_pair(
        self, X: Matrix, labels: Integers, centroids: Matrix, first: int, second: int
    ) -> bool:
        """Return whether a feature separates two clusters, and the others do not confirm them."""
        rows = np.flatnonzero((labels == first) | (labels == second))
        is_second = (labels[rows] == second).astype(np.int64)
        direction = centroids[second] - centroids[first]
        if not (spans := self.find_determining_spans(is_second, rows)):
            return False
        direction[max(spans, key=lambda span: direction[span] @ direction[span])] = 0
        predicted = (X[rows] - (centroids[first] + centroids[second]) / 2) @ direction > 0
        is_all_discrete = sum(span.stop - span.start for span in self.spans) == X.shape[1]
        max_ratio = MAX_DISCRETE_ERROR_RATIO if is_all_discrete else MAX_ERROR_RATIO
        return bool((predicted != is_second).sum() > max_ratio * _count_minority_rows(is_second))


def _count_minority_rows(labels: Integers) -> int:
    """Return the errors of predicting the most frequent label for every row."""
    return len(labels) - int(np.bincount(labels).max())
