"""The dendrogram of a hierarchical clustering."""

from collections.abc import Sequence

import numpy as np

from methods.hierarchical.tree import MergeTree
from methods.numerics.arrays import Integers
from methods.reporting.charts import Dendrogram, Plot

MAX_LEAVES = 60
TRUNCATED_LEAVES = 30
"""The leaf count for a table of over `MAX_LEAVES` rows, unless there are more clusters."""


def build_dendrogram_plot(
    tree: MergeTree,
    labels: Integers,
    row_names: Sequence[str] | None,
    cluster_labels: Sequence[str],
) -> Plot:
    """`labels` has each row's cluster index."""
    caption = "Two branches join at their distance. A dashed line marks the cut into clusters."
    if tree.n_rows <= MAX_LEAVES:
        names = row_names or [str(row) for row in range(tree.n_rows)]
        caption += "" if row_names else " The fitted rows are numbered from 0."
    else:
        n_leaves = min(max(TRUNCATED_LEAVES, len(cluster_labels)), MAX_LEAVES)
        _, first_rows, sizes = np.unique(tree.cut(n_leaves), return_index=True, return_counts=True)
        names = [f"{size:,} row{'' if size == 1 else 's'}" for size in sizes]
        tree, labels = tree.truncate(n_leaves), labels[first_rows]
        caption += f" Only the last {n_leaves - 1} merges are shown."
    chart = Dendrogram(tree.children, tree.heights, names, labels, cluster_labels)
    return Plot("dendrogram", "Dendrogram", caption, chart)
