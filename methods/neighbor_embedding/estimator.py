"""The base class of methods that optimise one point per distinct training row."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from methods.framework.capabilities import Capabilities
from methods.framework.estimator import ParamsT
from methods.framework.fit_input import FitInput
from methods.framework.fit_result import FitResult
from methods.neighbor_embedding.out_of_sample import embed_out_of_sample
from methods.numerics.arrays import Integers, Matrix, make_numbered_names
from methods.numerics.neighbors import NeighborIndex
from methods.outliers.novelty import NoveltyEstimator
from schemas.errors import InvalidInputError

_MIN_UNIQUE_ROWS = 4
"""t-SNE's minimum perplexity, 1, needs three neighbours per row."""


class NeighborEmbedding(NoveltyEstimator[ParamsT]):
    """A subclass implements `fit_embedding`, and has the parameter `random_state`.

    Duplicate rows share one point. `transform` gives new rows an out-of-sample embedding.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_samples, n_components)
        Coordinates of the training rows, in their order. Not available on a stored model.
    unique_rows_ : ndarray of shape (n_unique, n_features)
        The distinct training rows, sorted by their bytes.
    unique_embedding_ : ndarray of shape (n_unique, n_components)
        Coordinates of `unique_rows_`.
    """

    capabilities = Capabilities(is_randomized=True, has_slow_transform=True)

    unique_rows_: Matrix
    unique_embedding_: Matrix

    def fit_embedding(self, fit_input: FitInput, row_indices: Integers) -> FitResult:
        """Set `unique_embedding_`. `unique_rows_` equals `fit_input.X[row_indices]`."""
        raise NotImplementedError

    def fit_validated(self, fit_input: FitInput) -> FitResult:
        X = fit_input.X
        fit_input.limits.check("max_neighbor_rows", len(X), "rows", "Fit on a sample")
        self.unique_rows_, row_indices, self._training_indices = _find_unique_rows(X)
        if len(row_indices) < _MIN_UNIQUE_ROWS:
            raise InvalidInputError(
                f"{self.name} needs at least {_MIN_UNIQUE_ROWS} distinct rows, and the table has "
                f"{len(row_indices)}. Use pca or mds."
            )
        result = self.fit_embedding(fit_input, row_indices)
        self.fit_novelty(X, fit_input.vectors, dict(self.params)["random_state"])
        if fit_input.previous:
            rotation = self.compute_alignment(fit_input, "rotation", self.embedding_)
            self.unique_embedding_ = self.unique_embedding_ @ rotation
        return replace(
            result,
            embedding=self.embedding_,
            compute_held_out_statistics=partial(self.compute_held_out_statistics, X),
        )

    @property
    def embedding_(self) -> Matrix:
        return self.unique_embedding_[self._training_indices]

    @cached_property
    def _neighbors(self) -> NeighborIndex:
        neighbors = NeighborIndex(self.unique_rows_)
        neighbors.query_nearest(self.unique_rows_[:1])  # Loads its kernel.
        return neighbors

    def _find_row_indices(self, X: Matrix) -> Integers:
        """Return each row's index in `unique_rows_`. For an absent row, it is that of another."""
        keys = np.ascontiguousarray(self.unique_rows_).view(_build_key_dtype(X))[:, 0]
        return np.searchsorted(keys, _to_row_keys(X)).clip(max=len(keys) - 1)

    @property
    def output_names(self) -> list[str]:
        return make_numbered_names(self.name, self.unique_embedding_.shape[1])

    def transform_array(self, X: Matrix) -> Matrix:
        # The first call builds the neighbour index, even if `X` has no new row.
        indices, neighbors = self._find_row_indices(X), self._neighbors
        embedding = self.unique_embedding_[indices]
        new_indices = np.flatnonzero((self.unique_rows_[indices] != X).any(axis=1))
        if len(new_indices):
            embedding[new_indices] = embed_out_of_sample(
                X[new_indices], neighbors, self.unique_rows_, self.unique_embedding_
            )
        return embedding

    @classmethod
    def warm_up(cls) -> None:
        cls().fit_array(np.eye(20))


def _find_unique_rows(X: Matrix) -> tuple[Matrix, Integers, Integers]:
    """Return the rows, indices and inverse that `np.unique` gives, with fewer copies of `X`."""
    keys = _to_row_keys(X)
    order = keys.argsort(kind="stable")
    keys = keys[order]
    is_first = np.append(True, keys[1:] != keys[:-1])
    rows = (keys if is_first.all() else keys[is_first]).view(float).reshape(-1, X.shape[1])
    return rows, order[is_first], (is_first.cumsum() - 1)[order.argsort()]


def _build_key_dtype(X: Matrix) -> np.dtype:
    return np.dtype((np.void, X.itemsize * X.shape[1]))


def _to_row_keys(X: Matrix) -> np.ndarray:
    """Return one sortable key per row. Adding 0 gives -0.0 the same bytes as 0.0."""
    return np.add(X, 0.0, order="C").view(_build_key_dtype(X))[:, 0]
