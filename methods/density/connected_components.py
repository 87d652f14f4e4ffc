"""Operations on connected components, which are given as one integer label per row."""

from collections.abc import Iterator

import numpy as np

from methods.numerics.arrays import Integers


def merge_components(components: Integers, sources: Integers, targets: Integers) -> Integers:
    """Return the component labels after adding an edge from each source row to its target."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    if not len(targets):
        return components
    n_components = int(components.max()) + 1
    edges = coo_array(
        (np.ones(len(targets), bool), (components[sources], components[targets])),
        (n_components, n_components),
    )
    return connected_components(edges, directed=False)[1].astype(np.int64)[components]


def iter_bipartitions(components: Integers) -> Iterator[list[Integers]]:
    """Yield the row indices of a bipartition, smaller side first, for each bit of the labels.

    Any two labels differ in some bit, so a logarithmic number of searches between the sides covers
    every pair of components.
    """
    for bit in range(int(components.max()).bit_length()):
        side = (components >> bit & 1).astype(bool)
        yield sorted([np.flatnonzero(side), np.flatnonzero(~side)], key=len)
