"""The UMAP estimator."""

import numpy as np

from methods.alignment.previous import WARM_START_ROWS, PreviousModel
from methods.framework.fit_input import FitInput
from methods.framework.fit_result import FitResult, WarningList
from methods.neighbor_embedding.estimator import NeighborEmbedding
from methods.numerics.arrays import Integers, Matrix, sample_row_indices
from methods.numerics.neighbors import NeighborIndex, estimate_search_operations
from methods.umap.graph import build_fuzzy_graph, get_max_comparisons
from schemas.methods.umap import UMAPParams, UMAPSummary

DEFAULT_N_NEIGHBORS = 15
"""The default of umap-learn."""
_RECALL_SAMPLE_ROWS = 500


class UMAP(NeighborEmbedding[UMAPParams]):
    """Uniform manifold approximation and projection (McInnes, Healy and Melville, 2018).

    Embeds the fuzzy neighbour graph of the rows, by stochastic gradient descent with negative
    sampling. A refit starts from the previous model's embedding.

    Parameters
    ----------
    n_components : int, default=2
        Number of embedding dimensions, from 1 to 100.
    n_neighbors : int or "auto", default="auto"
        Neighbours per row, including the row itself. "auto" is 15. It is capped at n_unique.
    min_dist : float, default=0.1
        The embedded distance below which the similarity is about 1, from 0 to 1.
    random_state : int, default=0
        Seed of the initialisation and of the sampling.

    Attributes
    ----------
    embedding_, unique_rows_, unique_embedding_
        See `NeighborEmbedding`.
    """

    name = "umap"
    Params = UMAPParams
    Summary = UMAPSummary

    def fit_embedding(self, fit_input: FitInput, row_indices: Integers) -> FitResult:
        from methods.umap import optimizer

        rows, params, warnings = self.unique_rows_, self.params, WarningList()
        n_neighbors = self._resolve_n_neighbors(len(rows), warnings)
        fit_input.limits.check(
            "max_cells", len(rows) * n_neighbors, "pairs of neighbours", "Lower n_neighbors"
        )
        fit_input.limits.check(
            "max_cells", len(fit_input.X) * params.n_components, "coordinates", "Lower n_components"
        )
        fit_input.limits.check_work(
            estimate_search_operations(
                rows, n_neighbors, get_max_comparisons(len(rows), n_neighbors)
            )
            + optimizer.estimate_operations(len(rows), params.n_components),
            "Fit on a sample, or use 'reduce'",
        )
        graph, neighbor_indices = build_fuzzy_graph(rows, n_neighbors, fit_input.progress)
        previous, seed = fit_input.previous, params.random_state
        if (
            previous
            and (embedding := self._get_reusable_embedding(previous.estimator, n_neighbors))
            is not None
        ):
            self.unique_embedding_ = embedding
        else:
            initial = self._predict_initial_embedding(previous, row_indices)
            schedule = optimizer.WARM_START
            if initial is None:
                initial = optimizer.initialize_with_pca(rows, params.n_components, seed)
                schedule = optimizer.COLD_START
            self.unique_embedding_ = optimizer.optimize_embedding(
                graph, initial, schedule, params.min_dist, seed, fit_input.progress
            )
        recall = _estimate_neighbor_recall(neighbor_indices, self.unique_embedding_)
        summary = UMAPSummary(neighbor_recall=recall, n_distinct_rows=len(rows))
        return FitResult(summary, warnings, resolved_params={"n_neighbors": n_neighbors})

    def _get_reusable_embedding(self, previous: object, n_neighbors: int) -> Matrix | None:
        """Return the embedding of `previous` if it has the same rows and parameters."""
        if (
            isinstance(previous, UMAP)
            and previous.params == self.params.model_copy(update={"n_neighbors": n_neighbors})
            and np.array_equal(previous.unique_rows_, self.unique_rows_)
        ):
            return previous.unique_embedding_
        return None

    def _predict_initial_embedding(
        self, previous: PreviousModel | None, row_indices: Integers
    ) -> Matrix | None:
        """Return the rows' previous coordinates, or None if they cannot start the optimiser."""
        if not previous or previous.n_outputs != self.params.n_components:
            return None
        rows = self.unique_rows_
        sample = sample_row_indices(len(rows), WARM_START_ROWS)
        prediction = previous.predict_for_warm_start(row_indices[sample])
        if not 0 <= np.median(prediction["outlier_score"]) <= 1:
            return None  # Rows that are unlike the previous table have arbitrary coordinates.
        if len(sample) == len(rows):
            return prediction["data"]
        # An exact search for every row could take longer than the fit.
        index = NeighborIndex(rows[sample], get_max_comparisons(len(sample), 1))
        return prediction["data"][index.query_nearest(rows)[1]]

    def _resolve_n_neighbors(self, n_rows: int, warnings: WarningList) -> int:
        requested = self.params.n_neighbors
        if requested != "auto" and requested > n_rows:
            warnings.add(
                "n_neighbors_lowered",
                f"{n_rows:,} distinct rows allow n_neighbors of at most {n_rows}, which was used "
                f"instead of {requested}.",
            )
        return min(DEFAULT_N_NEIGHBORS if requested == "auto" else requested, n_rows)


def _estimate_neighbor_recall(neighbor_indices: Integers, embedding: Matrix) -> float:
    sample = sample_row_indices(len(embedding), _RECALL_SAMPLE_ROWS)
    expected = neighbor_indices[sample]
    actual = NeighborIndex(embedding).query(embedding[sample], expected.shape[1] + 1)[1]
    return float((expected[:, :, None] == actual[:, None]).any(axis=2).mean())
