"""Cluster selection from the condensed tree, by scikit-learn's rules.

The spanning tree's edges, in ascending order, merge nodes into a single-linkage hierarchy. The
condensed tree is implicit: a cluster is born where a node splits into two children of at least
`min_cluster_size` rows. Its stability is the sum, over its rows, of the range of lambda (1 /
distance) in which the row belongs to it.
"""

import numpy as np

from methods.numerics.arrays import Integers, Vector
from methods.numerics.compiled import compile_kernel


@compile_kernel
def select_clusters(
    sources: Integers,
    targets: Integers,
    lambdas: Vector,
    counts: Vector,
    min_cluster_size: int,
    select_leaves: bool,
) -> Integers:
    """Return each row's label, or -1 for noise.

    `lambdas` has one entry per node: first the rows, then the edges. `counts` holds the rows'
    duplicate counts. `select_leaves` selects the leaves instead of by excess of mass.
    """
    n, n_nodes = len(counts), len(lambdas)
    parents, roots, labels = np.arange(n_nodes), np.arange(n_nodes), np.full(n_nodes, -1)
    sizes, stability, subtree_stability = np.zeros(n_nodes), np.zeros(n_nodes), np.zeros(n_nodes)
    has_split, is_selected = np.zeros(n_nodes, np.bool_), np.zeros(n_nodes, np.bool_)
    for row in range(n):
        sizes[row] = counts[row]
    for node in range(n, n_nodes):
        children = _find_root(roots, sources[node - n]), _find_root(roots, targets[node - n])
        is_split = min(sizes[children[0]], sizes[children[1]]) >= min_cluster_size
        for child in children:
            parents[child] = roots[child] = node
            sizes[node] += sizes[child]
            child_stability = stability[child] + sizes[child] * (lambdas[child] - lambdas[node])
            if is_split:
                is_selected[child] = (
                    not has_split[child]
                    if select_leaves
                    else child_stability >= subtree_stability[child]
                )
                subtree_stability[node] += max(child_stability, subtree_stability[child])
                has_split[node] = True
            elif sizes[child] >= min_cluster_size:
                stability[node], subtree_stability[node] = child_stability, subtree_stability[child]
                has_split[node] = has_split[child]
    n_clusters = 0
    for node in range(n_nodes - 2, -1, -1):
        labels[node] = labels[parents[node]]
        if labels[node] < 0 and is_selected[node]:
            labels[node], n_clusters = n_clusters, n_clusters + 1
    return labels[:n]


@compile_kernel
def _find_root(roots: Integers, node: int) -> int:
    """Return the union-find root of `node`, with path halving."""
    while roots[node] != node:
        roots[node] = roots[roots[node]]
        node = roots[node]
    return node
