"""The merge tree of an agglomerative clustering."""

from typing import NamedTuple

import numpy as np

from methods.numerics.arrays import Integers, Vector


class MergeTree(NamedTuple):
    """Nodes below `n_rows` are the rows, and merge `i` creates the node `n_rows + i`."""

    children: Integers
    """The two nodes of each merge, shape (n_rows - 1, 2)."""
    heights: Vector
    """The height of each merge, ascending."""

    @classmethod
    def from_distances(cls, condensed_distances: Vector, linkage: str) -> "MergeTree":
        from scipy.cluster import hierarchy

        merges = hierarchy.linkage(condensed_distances, linkage)
        return cls(merges[:, :2].astype(np.int64), merges[:, 2].copy())

    @classmethod
    def from_row_pairs(cls, row_pairs: Integers, heights: Vector) -> "MergeTree":
        """Build the tree from merges that identify each cluster by its first row.

        Each pair is ascending. A merge must follow those of its clusters, and not be lower.
        """
        order, n_rows = np.argsort(heights, kind="stable"), len(heights) + 1
        nodes, children = list(range(n_rows)), []
        for node, (first, second) in enumerate(row_pairs[order].tolist(), n_rows):
            children.append((nodes[first], nodes[second]))
            nodes[first] = node
        return cls(np.sort(children, axis=1), heights[order])

    @property
    def n_rows(self) -> int:
        return len(self.heights) + 1

    @property
    def n_distinct_rows(self) -> int:
        return 1 + int(np.count_nonzero(self.heights))

    def cut(self, n_clusters: int) -> Integers:
        """Return each row's cluster before the last `n_clusters - 1` merges, in node order."""
        n_merges = self.n_rows - n_clusters
        ancestors = np.arange(self.n_rows + n_merges)
        ancestors[self.children[:n_merges]] = self.n_rows + np.arange(n_merges)[:, None]
        while not np.array_equal(next_ancestors := ancestors[ancestors], ancestors):
            ancestors = next_ancestors
        return np.unique(ancestors[: self.n_rows], return_inverse=True)[1]

    def truncate(self, n_leaves: int) -> "MergeTree":
        """Return the tree of the last merges, whose leaves are the clusters of `cut(n_leaves)`."""
        n_merges = self.n_rows - n_leaves
        children = np.unique(self.children[n_merges:], return_inverse=True)[1]
        return MergeTree(children.reshape(-1, 2), self.heights[n_merges:])
