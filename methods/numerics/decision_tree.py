"""A small scikit-learn decision tree that approximates cluster labels, with rounded thresholds."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from methods.numerics.arrays import Integers, Matrix, Vector, sample_row_indices

# Heuristics. Higher values make the tree slightly more accurate, and slower or larger.
SAMPLE_ROWS, SAMPLE_ROWS_PER_CLASS = 3000, 20
MIN_SAMPLE_ROWS, SAMPLE_CELLS = 1000, 30_000
"""A wide table gets fewer rows, since the tree's cost is proportional to the cells."""
LEAVES_PER_CLASS, MAX_LEAVES, MAX_DEPTH = 4, 200, 20
MAX_EXHAUSTIVE_CLASSES, COLUMNS_PER_SPLIT = 16, 10
"""With more classes the tree is deep, so each split considers only this many random columns."""
MIN_LEAF_GAIN = 0.03
"""A leaf must correct this fraction of an average class's weight. Lower values lengthen rules."""
MIN_LEAF_ROWS = 3
"""Except in a tiny table, so that no leaf describes an individual row."""
MIN_CLASS_SHARE = 0.01
"""A class of this share gets a leaf even if it is the majority in none."""
_MAX_MAGNITUDE = 1e30


class Split(NamedTuple):
    """The left side has the values up to `threshold`, which may be infinite."""

    column: int
    threshold: float
    is_missing_left: bool


class Leaf(NamedTuple):
    label: int
    path: list[tuple[Split, bool]]
    """The splits from the root, each with whether the leaf is on its left side."""
    rows: Integers
    """The rows of `X` that reach the leaf."""


def fit_leaves(
    X: Matrix, columns: Integers, labels: Integers, weights: Vector | None
) -> list[Leaf]:
    """Fit a tree that predicts the non-negative `labels` from `X[:, columns]`, which may have NaN.

    It is fitted on a sample, and all rows are then routed by its rounded thresholds.
    """
    row_count = min(max(SAMPLE_CELLS // max(len(columns), 1), MIN_SAMPLE_ROWS), SAMPLE_ROWS)
    sample_rows = sample_row_indices(len(X), row_count + SAMPLE_ROWS_PER_CLASS * labels.max())
    sample = X[np.ix_(sample_rows, columns)].astype(float, copy=False)
    Z, sources = _encode_float32(sample)
    sample_weights = np.ones(len(sample)) if weights is None else weights[sample_rows]
    tree, classes, totals = _grow_tree(Z, labels[sample_rows], sample_weights)
    left, right = tree.children_left.tolist(), tree.children_right.tolist()
    leaf_classes = _prune_tree(left, right, totals)

    def iter_leaves(
        node: int, path: list[tuple[Split, bool]], sampled: Integers, rows: Integers
    ) -> Iterator[Leaf]:
        if node in leaf_classes:
            yield Leaf(int(classes[leaf_classes[node]]), path, rows)
            return
        index = tree.feature[node]
        is_sampled_left = Z[sampled, index] <= tree.threshold[node : node + 1]
        values = sample[sampled, sources[index]]
        threshold = round_threshold(
            float(np.fmax.reduce(values[is_sampled_left])),
            float(np.fmin.reduce(values[~is_sampled_left])),
        )
        split = Split(int(columns[sources[index]]), threshold, bool(index < len(columns)))
        values = X[rows, split.column].astype(float, copy=False)
        is_left = ~(values > threshold) if split.is_missing_left else values <= threshold
        for child, side in ((left[node], True), (right[node], False)):
            child_rows = sampled[is_sampled_left == side], rows[is_left == side]
            yield from iter_leaves(child, [*path, (split, side)], *child_rows)

    return list(iter_leaves(0, [], np.arange(len(sample)), np.arange(len(X))))


def round_threshold(low: float, high: float) -> float:
    """Return a number from `low` to below `high`: their midpoint, rounded to their gap's digit.

    A bound is NaN if its side of the split has only missing values.
    """
    if math.isnan(low) or math.isnan(high):
        return -math.inf if math.isnan(low) else math.inf
    gap = high - low
    # The margins allow for representation errors, as in 0.3 - 0.2 < 0.1.
    min_decimals = -math.floor(math.log10(1.01 * gap))
    for decimals in (min_decimals, min_decimals + 1):
        if low <= (threshold := round(low + 0.49 * gap, decimals)) < high - 0.01 * gap:
            return threshold + 0.0
    return low


def _encode_float32(X: Matrix) -> tuple[np.ndarray, Integers]:
    """Return finite float32 columns in the order of the values, and each one's column in `X`.

    scikit-learn splits float32 values that differ by at least 1e-7, so the columns are centred and
    magnified. NaN is the lowest value and, in an appended copy of its column, the highest.
    """
    rows = np.sort(X[:: 1 + len(X) // 32], axis=0)
    Z = X - np.nan_to_num(rows[len(rows) // 4])
    Z /= np.fmax.reduce(np.abs(Z), initial=1e-300)
    Z *= _MAX_MAGNITUDE
    is_missing = np.isnan(Z)
    incomplete = np.flatnonzero(is_missing.any(axis=0))
    copies = np.where(is_missing[:, incomplete], 2 * _MAX_MAGNITUDE, Z[:, incomplete])
    Z[is_missing] = -2 * _MAX_MAGNITUDE
    return np.hstack([Z, copies], dtype=np.float32), np.append(np.arange(X.shape[1]), incomplete)


def _grow_tree(Z: np.ndarray, labels: Integers, weights: Vector) -> tuple[Any, Integers, Matrix]:
    """Return the tree, its classes, and their weights, of shape (n_nodes, n_classes)."""
    from sklearn import config_context
    from sklearn.tree import DecisionTreeClassifier

    class_weights = np.bincount(labels, weights)
    n_classes = np.count_nonzero(class_weights)
    # Small classes count more, so that splits are spent on them too.
    divisors = np.sqrt(class_weights)
    classifier = DecisionTreeClassifier(
        max_depth=min(max(4, n_classes), MAX_DEPTH),
        max_leaf_nodes=min(LEAVES_PER_CLASS * n_classes, MAX_LEAVES),
        min_samples_leaf=min(1 + len(Z) // (20 * n_classes), MIN_LEAF_ROWS),
        max_features=COLUMNS_PER_SPLIT if n_classes > MAX_EXHAUSTIVE_CLASSES else None,
        random_state=0,
    )
    with config_context(skip_parameter_validation=True, assume_finite=True):
        classifier.fit(Z, labels, weights / divisors[labels], check_input=False)
    tree, classes = classifier.tree_, classifier.classes_
    totals = tree.value[:, 0] * tree.weighted_n_node_samples[:, None] * divisors[classes]
    return tree, classes, totals


def _prune_tree(left: list[int], right: list[int], totals: Matrix) -> dict[int, int]:
    """Return the class index of each leaf, after removing the splits that correct few rows.

    No class loses its last leaf.
    """
    majorities = totals.argmax(axis=1).tolist()
    leaves = {node: majorities[node] for node, child in enumerate(left) if child < 0}
    counts, total_weight = Counter(leaves.values()), totals[0].sum()
    for index in np.flatnonzero(totals[0] >= MIN_CLASS_SHARE * total_weight).tolist():
        if counts[index]:
            continue
        losses = {
            node: (totals[node, owner] - totals[node, index]) / totals[node, index]
            for node, owner in leaves.items()
            if counts[owner] > 1 and totals[node, index] > 0
        }
        if losses:
            node = min(losses, key=losses.__getitem__)
            counts[leaves[node]] -= 1
            leaves[node], counts[index] = index, 1

    min_gain = MIN_LEAF_GAIN * total_weight / totals.shape[1]

    def prune_subtree(node: int) -> dict[int, int]:
        if left[node] < 0:
            return {node: leaves[node]}
        subtree = prune_subtree(left[node]) | prune_subtree(right[node])
        majority, indices = majorities[node], list(subtree.values())
        gain = sum(totals[leaf] for leaf in subtree.items()) - totals[node, majority]
        if gain > min_gain * (len(subtree) - 1) or any(
            counts[index] == indices.count(index) for index in indices if index != majority
        ):
            return subtree
        counts.subtract(indices)
        counts[majority] += 1
        return {node: majority}

    return prune_subtree(0)
