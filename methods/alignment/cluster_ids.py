"""The ids and names of a refit's clusters. Estimators know only the indices 0 to k - 1."""

from collections.abc import Callable, Mapping, Sequence

from methods.alignment.matching import JACCARD_THRESHOLD
from methods.numerics.arrays import Matrix

IdAllocator = Callable[[int, int], int]
"""Maps `(minimum, count)` to the first of `count` consecutive unused ids from `minimum` on."""


def allocate_from_minimum(minimum: int, count: int) -> int:
    """The `IdAllocator` of a model without a name, which has no other versions."""
    return minimum


def find_surviving_ids(similarities: Matrix, old_ids: Sequence[int]) -> dict[int, int]:
    """Map the index of each new cluster that has a counterpart to the counterpart's id.

    A Jaccard index above one half is unique in its row and in its column of `similarities`.
    """
    new_indices, old_indices = (similarities > JACCARD_THRESHOLD).nonzero()
    return {int(new): old_ids[int(old)] for new, old in zip(new_indices, old_indices, strict=True)}


def format_cluster_labels(ids: Sequence[int], names: Mapping[int, str]) -> list[str]:
    """Return each cluster's id and its name, if any, as reports show them: `3: Students`."""
    return [f"{label}: {names[label]}" if label in names else str(label) for label in ids]
