"""Stress diagnostics of an embedding, and warnings about the metric and the solution."""

import numpy as np

from methods.framework.fit_input import FitInput
from methods.framework.fit_result import WarningList
from methods.mds import encoding
from methods.mds.stress import compute_errors_and_gradient
from methods.numerics.arrays import Matrix, Vector, sample_row_indices
from schemas.errors import quote_names

MAX_SHEPARD_PAIRS = 2_000
"""Enough for the Shepard diagram. More would enlarge the stored model."""


def compute_stress_diagnostics(
    embedding: Matrix, dissimilarities: Vector, disparities: Vector, warnings: WarningList
) -> tuple[float, Vector, dict[str, Vector]]:
    """Return the stress, each point's fraction of it, and the data of the Shepard diagram."""
    squared_errors = compute_errors_and_gradient(embedding, disparities)[0]
    stress = float(
        np.sqrt(squared_errors.sum() / 2 / (np.einsum("i,i", disparities, disparities) or 1))
    )

    pair_indices = sample_row_indices(len(disparities), MAX_SHEPARD_PAIRS)
    row_starts = np.cumsum([0, *range(len(embedding) - 1, 0, -1)])
    i = np.searchsorted(row_starts, pair_indices, side="right") - 1
    j = pair_indices - row_starts[i] + i + 1
    sampled_dissimilarities = dissimilarities[pair_indices]
    distances = np.linalg.norm(embedding[i] - embedding[j], axis=1)
    shepard = {"dissimilarity": sampled_dissimilarities, "distance": distances}
    if disparities is not dissimilarities:
        shepard["monotone"] = disparities[pair_indices] * (1 - stress**2)
        _check_not_degenerate(stress, sampled_dissimilarities, distances, warnings)
    order = np.lexsort((distances, sampled_dissimilarities))
    shepard = {name: values[order] for name, values in shepard.items()}
    return stress, squared_errors / (squared_errors.sum() or 1), shepard


def _check_not_degenerate(
    stress: float, sampled_dissimilarities: Vector, distances: Vector, warnings: WarningList
) -> None:
    is_collapsed = (distances < 0.01 * distances.max()) & (
        sampled_dissimilarities > 0.05 * sampled_dissimilarities.max()
    )
    if stress < 0.01 and is_collapsed.mean() > 0.05:
        warnings.add(
            "degenerate_solution",
            "The stress is near zero because groups of dissimilar rows collapsed to points, which "
            "preserves little but the order of the distances. Use algorithm=smacof.",
        )


def check_metric_suitability(
    X: Matrix, metric: str, fit_input: FitInput, warnings: WarningList
) -> None:
    if metric not in encoding.CATEGORICAL_METRICS:
        return
    sample = X[sample_row_indices(len(X), 200)]
    if metric == "hamming":
        is_unsuitable = [len(np.unique(column)) > max(20, len(sample) / 2) for column in sample.T]
        problem = "Hamming distance tests only for equality, and few values are equal in"
    else:
        is_unsuitable = list(sample.all(axis=0) & (np.ptp(sample, axis=0) > 0))
        problem = "Jaccard distance tests only for zero, and almost no value is 0 in"
    if any(is_unsuitable):
        names = quote_names(
            [fit_input.features[column] for column in np.flatnonzero(is_unsuitable)]
        )
        warnings.add("unsuited_metric", f"{problem} {names}. Recode, or choose another metric.")


def check_embedding_rank(embedding: Matrix, warnings: WarningList) -> None:
    stds = embedding.std(axis=0)
    if (rank := int((stds > 1e-7 * stds.max()).sum())) < len(stds):
        warnings.add(
            "unused_dimensions",
            f"The distances span only {rank} of the {len(stds)} dimensions; the rest are 0.",
        )
