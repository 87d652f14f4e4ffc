"""The t-SNE estimator."""

from typing import cast

from methods.framework.fit_input import FitInput
from methods.framework.fit_result import FitResult, WarningList
from methods.neighbor_embedding.estimator import NeighborEmbedding
from methods.numerics.arrays import Integers
from schemas.methods.tsne import TSNEParams, TSNESummary

DEFAULT_PERPLEXITY = 30.0
"""The default of openTSNE and scikit-learn."""


class TSNE(NeighborEmbedding[TSNEParams]):
    """t-distributed stochastic neighbour embedding (van der Maaten and Hinton, 2008).

    Minimises the Kullback-Leibler divergence between the neighbour probabilities of the input and
    of the embedding, with Barnes-Hut repulsive forces.

    Parameters
    ----------
    n_components : int, default=2
        Number of embedding dimensions, from 1 to 3.
    perplexity : float or "auto", default="auto"
        Effective number of neighbours. "auto" is 30. It is capped at (n_unique - 1) / 3.
    random_state : int, default=0
        Seed of the initialisation.

    Attributes
    ----------
    kl_divergence_ : float
        The Kullback-Leibler divergence of the embedding. Not available on a stored model.
    embedding_, unique_rows_, unique_embedding_
        See `NeighborEmbedding`.
    """

    name = "tsne"
    Params = TSNEParams
    Summary = TSNESummary

    def fit_embedding(self, fit_input: FitInput, row_indices: Integers) -> FitResult:
        from methods.tsne.optimizer import estimate_fit_operations, optimize_embedding

        n_rows, warnings = len(row_indices), WarningList()
        perplexity = self._resolve_perplexity(n_rows, warnings)
        fit_input.limits.check(
            "max_cells", n_rows * int(3 * perplexity), "pairs of neighbours", "Lower the perplexity"
        )
        fit_input.limits.check_work(
            estimate_fit_operations(self.unique_rows_, perplexity),
            "Fit on a sample, or use 'reduce'",
        )
        self.unique_embedding_, divergence = optimize_embedding(
            self.unique_rows_,
            self.params.n_components,
            perplexity,
            self.params.random_state,
            fit_input.progress,
        )
        summary = TSNESummary(kl_divergence=divergence, n_distinct_rows=n_rows)
        return FitResult(summary, warnings, resolved_params={"perplexity": perplexity})

    def _resolve_perplexity(self, n_rows: int, warnings: WarningList) -> float:
        # Each row needs 3 * perplexity neighbours.
        requested, max_perplexity = self.params.perplexity, (n_rows - 1) / 3
        perplexity = min(DEFAULT_PERPLEXITY if requested == "auto" else requested, max_perplexity)
        if requested != "auto" and requested > max_perplexity:
            warnings.add(
                "perplexity_lowered",
                f"{n_rows:,} distinct rows allow a perplexity of at most {max_perplexity:.4g}, "
                f"which was used instead of {requested:g}.",
            )
        return perplexity

    @property
    def kl_divergence_(self) -> float:
        return cast(TSNESummary, self.summary_).kl_divergence
