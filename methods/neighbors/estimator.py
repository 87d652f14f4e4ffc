"""The nearest-neighbours estimator."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from methods.framework.capabilities import Capabilities
from methods.framework.estimator import Estimator, OutputArrays, ReportItem
from methods.framework.fit_input import FitInput
from methods.framework.fit_result import FitResult, WarningList
from methods.neighbors.sparse_index import SparseNeighborIndex
from methods.numerics.arrays import (
    Integers,
    Matrix,
    Vector,
    make_numbered_names,
    sample_row_indices,
)
from methods.numerics.neighbors import NeighborIndex
from methods.numerics.sparse import SparseRows, is_sparse
from methods.reporting.context import ReportContext
from methods.reporting.tables import Column, ReportTable, make_text_column
from schemas.methods.neighbors import NeighborsParams, NeighborsSummary
from schemas.tables import Label, stringify_large_integers

if TYPE_CHECKING:  # numba is slow to import.
    from methods.neighbors.manhattan import ManhattanRadius

MAX_SUMMARY_ROWS = 1_000
"""Enough rows to estimate a median, and a fraction to within 0.03."""


class Neighbors(Estimator[NeighborsParams]):
    """Exact Euclidean nearest neighbours among the training rows. Ties go to the earlier row.

    `transform` gives the distances, nearest first. Their root mean square is one outlier
    statistic. A table also has that of `ManhattanRadius`; a vector or a reduction does not, since
    its axes are arbitrary.

    Parameters
    ----------
    n_neighbors : int, default=5
        Number of neighbours. It is capped at n_samples.

    Attributes
    ----------
    rows_ : ndarray of shape (n_samples, n_features) or dict
        The training rows, as float32 if that is lossless. Sparse rows are a dict of CSR members.
    row_labels_ : ndarray of shape (n_samples,) or list
        What `neighbors` returns for each of them: an array if all labels are integers.
    reference_indices_ : ndarray or None
        The sample of `rows_` for the Manhattan statistic. None without that statistic.
    """

    name = "neighbors"
    Params = NeighborsParams
    Summary = NeighborsSummary
    capabilities = Capabilities(
        supports_sparse=True, returns_training_rows=True, has_slow_transform=True
    )

    rows_: Matrix | dict[str, Any]
    row_labels_: Integers | list[Label]
    reference_indices_: Integers | None

    def fit_validated(self, fit_input: FitInput) -> FitResult:
        from methods.neighbors.manhattan import sample_reference_indices

        X, warnings = fit_input.X, WarningList()
        n_neighbors = min(self.params.n_neighbors, len(X))
        if n_neighbors < self.params.n_neighbors:
            warnings.add(
                "n_neighbors_lowered",
                f"The table has {len(X):,} usable rows, so n_neighbors is {n_neighbors:,} "
                f"instead of {self.params.n_neighbors:,}.",
            )
        self.rows_ = _to_stored_rows(X)
        labels = stringify_large_integers(fit_input.row_labels or list(range(len(X))))
        are_integers = all(type(label) is int for label in labels)
        self.row_labels_ = np.array(labels, np.int64) if are_integers else labels
        is_vector = is_sparse(X) or list(fit_input.vectors) == [slice(0, X.shape[1])]
        is_table = not is_vector and fit_input.features == fit_input.original_features
        self.reference_indices_ = sample_reference_indices(*X.shape) if is_table else None

        sample_indices = sample_row_indices(len(X), MAX_SUMMARY_ROWS)
        distances = self._compute_held_out_distances(sample_indices, n_neighbors)
        summary = NeighborsSummary(
            median_distances=np.median(distances, axis=0).tolist(),
            duplicate_share=float(np.mean(distances[:, 0] == 0)),
        )
        return FitResult(
            summary,
            warnings,
            resolved_params={"n_neighbors": n_neighbors},
            compute_held_out_statistics=partial(self._compute_held_out_statistics, X),
        )

    @property
    def mean_(self) -> Vector:
        """The mean of the training rows, which explains the outlier score of a sparse row."""
        return np.ravel(self._points.mean(axis=0))

    def get_capabilities(self) -> Capabilities:
        return replace(self.capabilities, prediction_width=2 * self.params.n_neighbors)

    @property
    def output_names(self) -> list[str]:
        return make_numbered_names("rank", self.params.n_neighbors)

    def transform_array(self, X: Matrix) -> Matrix:
        return self._index.query(X, self.params.n_neighbors)[0]

    def predict_with_statistics(self, X: Matrix) -> tuple[OutputArrays, Matrix]:
        distances, indices = self._index.query(X, self.params.n_neighbors)
        prediction = {"neighbors": self._labels[indices], "distances": distances}
        return prediction, self._compute_statistics(X, distances)

    def compute_outlier_deviations(self, X: Matrix) -> Matrix | None:
        return self._radius.compute_deviations(X) if self._radius else None

    def build_report(self, context: ReportContext) -> Iterator[ReportItem]:
        yield from super().build_report(context)
        distances = context["median_distances"]
        ranks = make_text_column("Rank", range(1, len(distances) + 1))
        yield ReportTable(
            "Distances to the neighbours",
            [ranks, Column("Median distance", distances, "column")],
            "From a training row to the other training rows, after preprocessing.",
        )

    @classmethod
    def warm_up(cls) -> None:
        cls().fit_array(np.eye(20)).predict_with_statistics(np.eye(20))

    def _compute_held_out_distances(self, row_indices: Integers, n_neighbors: int) -> Matrix:
        """A training row's first distance is 0, to itself or to a duplicate, and is dropped."""
        k = min(n_neighbors + 1, len(self._points))
        return self._index.query(self._points[row_indices], k)[0][:, 1:]

    def _compute_held_out_statistics(self, X: Matrix, row_indices: Integers) -> Matrix:
        distances = self._compute_held_out_distances(row_indices, self.params.n_neighbors)
        return self._compute_statistics(X[row_indices], distances, row_indices)

    def _compute_statistics(
        self, X: Matrix, distances: Matrix, row_indices: Integers | None = None
    ) -> Matrix:
        statistic = np.sqrt(np.vecdot(distances, distances) / distances.shape[1])
        if self._radius is None:
            return statistic[:, None]
        return np.column_stack([statistic, self._radius.compute_statistic(X, row_indices)])

    @cached_property
    def _points(self) -> Matrix:
        if not isinstance(rows := self.rows_, dict):
            return rows
        return SparseRows((rows["data"], rows["indices"], rows["indptr"]), tuple(rows["shape"]))

    @cached_property
    def _index(self) -> NeighborIndex | SparseNeighborIndex:
        if is_sparse(self._points):
            return SparseNeighborIndex(self._points)
        return NeighborIndex(self._points, orders_ties=True)

    @cached_property
    def _radius(self) -> "ManhattanRadius | None":
        from methods.neighbors.manhattan import ManhattanRadius

        indices = self.reference_indices_
        return None if indices is None else ManhattanRadius(self._points, indices)

    @cached_property
    def _labels(self) -> np.ndarray:
        labels = self.row_labels_
        return np.array(labels, object) if isinstance(labels, list) else labels


def _to_stored_rows(X: Any) -> Matrix | dict[str, Any]:
    if is_sparse(X):
        return {
            "data": X.data,
            "indices": X.indices,
            "indptr": X.indptr,
            "shape": list(map(int, X.shape)),
        }
    with np.errstate(over="ignore"):
        compact_rows = X.astype(np.float32)
    return compact_rows if np.array_equal(compact_rows, X) else X.copy()
