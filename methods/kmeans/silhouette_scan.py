"""Incremental k-means fits for k = 1, 2, ..., with early stopping on the silhouette."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from methods.framework.progress import ProgressCallback
from methods.kmeans.local_search import LocalSearch
from methods.kmeans.outlier_clusters import find_spurious_clusters
from methods.kmeans.search import (
    MIN_SWAP_GAIN,
    Clustering,
    assign_to_centers,
    find_clusters,
)
from methods.kmeans.seeding import seed_kmeans_plusplus, swap_center
from methods.kmeans.silhouette import compute_silhouettes
from methods.numerics.arrays import Matrix
from methods.numerics.weighted_rows import WeightedRows, count_distinct_rows

# Every k up to this one is fitted. A higher value would slow every selection of k.
MAX_EXHAUSTIVE_K = 10
MIN_EXTRA_K = 3
"""How many values of k are fitted beyond the best; a quarter of the best k if that is more."""
MIN_ROWS_PER_CLUSTER = 5
# With dozens of clusters the silhouette may fall before it rises, so quick fits probe a geometric
# sequence of larger k. The scan extends to a probe whose silhouette reaches both ratios.
PROBE_GROWTH, MIN_RATIO_TO_BEST, MIN_RATIO_TO_NULL = 1.55, 0.96, 1.05
POWER_ITERATIONS = 4


@dataclass
class SilhouetteScan:
    """The fits and mean silhouettes for consecutive values of k."""

    fit_sample: WeightedRows
    silhouette_sample: WeightedRows
    """The rows on which the silhouettes are computed."""
    fits: list[Clustering] = field(default_factory=list)
    """The fit for each k, at index `k - 1`."""
    silhouettes: list[float | None] = field(default_factory=list)
    max_k: int = field(init=False)
    """The largest k that the rows and `max_clusters` allow."""

    @cached_property
    def _search(self) -> LocalSearch:
        return LocalSearch(self.fit_sample)

    def fit(
        self,
        max_clusters: int,
        seed: int,
        progress: ProgressCallback,
        compute_null_silhouette: Callable[[int], float],
    ) -> None:
        """Fill `fits` and `silhouettes`. `compute_null_silhouette(k)` is the baseline for k."""
        X, weights = self.fit_sample
        max_supported_k = max(MAX_EXHAUSTIVE_K, len(X) // MIN_ROWS_PER_CLUSTER)
        max_k = self.max_k = count_distinct_rows(X, max_count=min(max_clusters, max_supported_k))
        rng = np.random.default_rng(seed)

        def extend_fits(last_k: int) -> None:
            while len(self.fits) < last_k:
                progress("choosing n_clusters", len(self.fits) / max_k)
                self.fits.append(_add_cluster(self._search, self.fits[-1], rng))

        self.fits.append(find_clusters(X, 1, weights, 1))
        extend_fits(min(max_k, MAX_EXHAUSTIVE_K))
        target_k = self._probe_larger_k(max_k, rng, compute_null_silhouette)
        while True:
            reference_k = max(target_k, self.find_best_k())
            last_k = min(max_k, reference_k + max(MIN_EXTRA_K, reference_k // 4))
            if last_k <= len(self.fits):
                return
            extend_fits(last_k)
            self._update_silhouettes([])

    def include_k(self, k: int, seed: int) -> None:
        """Extend the scan to `k`, if it stopped earlier."""
        rng = np.random.default_rng(seed)
        while len(self.fits) < k:
            self.fits.append(_add_cluster(self._search, self.fits[-1], rng))
        if len(self.silhouettes) < k:
            self._update_silhouettes([])

    def _probe_larger_k(
        self, max_k: int, rng: np.random.Generator, compute_null_silhouette: Callable[[int], float]
    ) -> int:
        """Return a larger k that the scan must reach, or 0 if no probe scores well enough."""
        exponents = np.arange(1, np.log(max_k / MAX_EXHAUSTIVE_K) / np.log(PROBE_GROWTH))
        probe_ks = (MAX_EXHAUSTIVE_K * PROBE_GROWTH**exponents).astype(int)
        seeds = seed_kmeans_plusplus(self.fit_sample, probe_ks.max(initial=1), rng)
        probe_fits = [self._search.run(seeds[:k]) for k in probe_ks]
        scores = self._update_silhouettes([fit.centers for fit in probe_fits])
        if scores and max(scores) >= MIN_RATIO_TO_BEST * self.get_silhouette(self.find_best_k()):
            best_probe_k = int(probe_ks[np.argmax(scores)])
            if max(scores) > MIN_RATIO_TO_NULL * compute_null_silhouette(best_probe_k):
                return best_probe_k
        return 0

    def get_silhouette(self, k: int) -> float:
        return self.silhouettes[k - 1] or 0.0

    def find_best_k(self) -> int:
        return max(range(2, len(self.fits) + 1), key=self.get_silhouette)

    def find_best_k_without_outliers(self, max_k: int) -> int:
        """Return the best k up to `max_k`, preferring fits that have no cluster of outliers."""
        candidate_ks = range(2, min(max_k, len(self.fits)) + 1)
        return max(
            candidate_ks,
            key=lambda k: (
                not find_spurious_clusters(self.fits[k - 1]).any(),
                self.get_silhouette(k),
            ),
        )

    def _update_silhouettes(self, probe_centers: list[Matrix]) -> list[float]:
        """Append the new fits' silhouettes, and return those of `probe_centers`, in one pass."""
        new_centers = [fit.centers for fit in self.fits[len(self.silhouettes) :]]
        silhouettes = [
            result.mean
            for result in compute_silhouettes(self.silhouette_sample, new_centers + probe_centers)
        ]
        self.silhouettes += silhouettes[: len(new_centers)]
        return [silhouette or 0.0 for silhouette in silhouettes[len(new_centers) :]]


def _add_cluster(search: LocalSearch, fit: Clustering, rng: np.random.Generator) -> Clustering:
    """Bisect the most elongated cluster along its principal axis, and try one centre swap.

    This is far cheaper than a full search, and nearly as good. A row is a poor new centre: in high
    dimensions it attracts no other row.
    """
    rows = search.rows
    offsets, labels = rows.X - fit.centers[fit.labels], fit.labels
    membership_weights = (labels == np.arange(len(fit.centers))[:, None]) * rows.weights
    projections = rng.standard_normal(len(labels))
    for _ in range(POWER_ITERATIONS):
        axes = (membership_weights * projections) @ offsets
        axes /= np.hypot.reduce(axes, axis=1, keepdims=True, initial=0).clip(min=1e-300)
        projections = np.vecdot(offsets, axes[labels])
    split_label = np.argmax(axis_inertias := membership_weights @ projections**2)
    step = axes[split_label] * np.sqrt(axis_inertias[split_label] / fit.sizes[split_label]) / 2
    centers = np.vstack([fit.centers, fit.centers[split_label] + step])
    centers[split_label] -= step
    split = search.run(centers)
    swapped = search.run(swap_center(rows, split.centers, rng))
    best = swapped if swapped.inertia < (1 - MIN_SWAP_GAIN) * split.inertia else split
    return assign_to_centers(rows, best.centers)
