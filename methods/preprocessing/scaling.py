"""Weighted standardization, min-max and robust scaling, and row normalization."""

from typing import Self, get_args

import numpy as np
from sklearn.base import BaseEstimator

from methods.framework.capabilities import Capabilities
from methods.framework.step import Step
from methods.framework.training_data import TrainingData
from methods.numerics.arrays import MIN_FLOAT32_CELLS, Matrix, Spans, Vector, iter_chunks
from methods.numerics.compiled import map_in_threads
from methods.numerics.moments import (
    THREAD_CELLS,
    is_constant,
    pool_vector_variances,
)
from methods.numerics.sparse import (
    SparseMatrix,
    compute_squared_norms,
    is_sparse,
    repeat_by_row,
    replace_values,
)
from schemas.requests import Scale


class Scaler(Step):
    """Compute `(x - center_) / scale_`. A constant column is only centred, and NaN is ignored.

    Sparse rows are not centred, which would make them dense. The PCA that follows centres them.

    Parameters
    ----------
    kind : {"standard", "minmax", "robust", "unit", "none"}, default="standard"
        The first three equal scikit-learn's `StandardScaler`, `MinMaxScaler` and `RobustScaler`.
        "unit" divides each row by its L2 norm instead.
    categories : sequence of slice, default=()
        The one-hot columns of each categorical feature. With "standard", they share one scale.
    vectors : sequence of slice, default=()
        The columns of each vector feature, which share one scale.

    Attributes
    ----------
    center_ : ndarray of shape (n_features,)
        The mean, minimum or median of each column. 0 for "unit" and "none".
    scale_ : ndarray of shape (n_features,)
        The standard deviation, range or interquartile range. 1 for "unit" and "none".
    """

    capabilities = Capabilities(allows_nan=True, supports_inverse=True)

    def __init__(
        self, kind: Scale = "standard", categories: Spans = (), vectors: Spans = ()
    ) -> None:
        self.kind, self.categories, self.vectors = kind, categories, vectors

    def fit_data(self, data: TrainingData) -> Self:
        if self.kind not in get_args(Scale):
            raise ValueError(f"'kind' is {self.kind!r}. Choose from {get_args(Scale)}.")
        center, scale = self._compute_center_and_scale(data)
        scale = np.sqrt(pool_vector_variances(scale**2, self.vectors)) if self.vectors else scale
        for span in self.categories if self.kind == "standard" else ():
            # Their variances then sum to 1. Scaled separately, a rare category would dominate.
            scale[span] = np.linalg.norm(scale[span])
        self.center_ = np.zeros_like(center) if is_sparse(data.sample.X) else center
        self.scale_ = np.where(is_constant(center, scale**2), 1.0, scale)
        return self

    def _compute_center_and_scale(self, data: TrainingData) -> tuple[Vector, Vector]:
        if self.kind == "standard":
            mean, variance = data.compute_mean_and_variance()
            return mean, np.sqrt(variance)
        if self.kind == "minmax":
            minimum, maximum = data.compute_min_max()
            return minimum, maximum - minimum
        if self.kind == "robust":
            lower, median, upper = data.compute_quantiles([0.25, 0.5, 0.75])
            return median, upper - lower
        n_features = data.sample.X.shape[1]
        return np.zeros(n_features), np.ones(n_features)

    def transform_data(self, data: TrainingData) -> TrainingData:
        moments = None if self.kind == "unit" else data.cached_moments
        scaled_moments = moments and moments.standardize(self.center_, self.scale_)
        return data.transform(self.transform_array, scaled_moments)

    def transform_array(self, X: Matrix) -> Matrix:
        """Scale `X` in float64, and store the result in the dtype of `X`."""
        if self.kind == "none":
            return X
        if is_sparse(X):
            return self._scale_sparse_rows(X)
        if X.size <= MIN_FLOAT32_CELLS:
            return self._scale_rows(X)
        scaled = np.empty_like(X)

        @np.errstate(over="raise" if X.dtype == np.float32 else None)
        def scale_partition(partition: slice) -> None:
            source, target = X[partition], scaled[partition]
            for rows in iter_chunks(*source.shape):
                self._scale_rows(source[rows], target[rows])

        try:
            map_in_threads(scale_partition, iter_chunks(len(X), X.shape[1], THREAD_CELLS))
        except FloatingPointError:  # A scaled value overflows float32.
            return self.transform_array(X.astype(float))
        return scaled

    def _scale_sparse_rows(self, X: SparseMatrix) -> SparseMatrix:
        if self.kind != "unit":
            return replace_values(X, X.data / self.scale_[X.indices])
        norms = np.sqrt(compute_squared_norms(X))
        return replace_values(X, X.data / repeat_by_row(X, np.where(norms > 0, norms, 1)))

    def _scale_rows(self, X: Matrix, out: Matrix | None = None) -> Matrix:
        if self.kind == "unit":
            norms = np.sqrt(np.vecdot(X, X, dtype=float))
            return np.divide(X, np.where(norms > 0, norms, 1)[:, None], out)
        # For a single row, numpy is twice as fast without broadcasting.
        centred = np.subtract(X, self.center_[None], out if X.itemsize == 8 else None)
        return np.divide(centred, self.scale_[None], centred if out is None else out)

    def inverse_transform_array(self, Z: Matrix) -> Matrix:
        return Z * self.scale_ + self.center_

    def to_sklearn(self) -> list[BaseEstimator]:
        from sklearn.preprocessing import MinMaxScaler, Normalizer, RobustScaler

        if self.kind == "unit":
            return [Normalizer().fit([self.scale_])]
        if self.kind == "minmax":
            scaler = MinMaxScaler().fit([self.center_, self.center_ + self.scale_])
            # `MinMaxScaler.fit` treats a range below 1e-15 as constant.
            scaler.scale_, scaler.min_ = 1 / self.scale_, -self.center_ / self.scale_
            return [scaler]
        if self.kind == "robust":
            scaler = RobustScaler()
            scaler.n_features_in_ = len(self.center_)
            scaler.center_, scaler.scale_ = self.center_, self.scale_
            return [scaler]
        return [build_sklearn_scaler(self.center_, self.scale_)]


def build_sklearn_scaler(center: Vector, scale: Vector) -> BaseEstimator:
    """Return a fitted `StandardScaler` that computes (x - center) / scale."""
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler()
    scaler.n_features_in_ = len(center)
    scaler.mean_, scaler.scale_, scaler.var_ = center, scale, scale**2
    return scaler


def build_sklearn_validator(n_features: int) -> list[BaseEstimator]:
    """Return an identity step that validates column names and converts integers to floats."""
    return [build_sklearn_scaler(np.zeros(n_features), np.ones(n_features))]


def build_sklearn_shift(origin: Vector) -> list[BaseEstimator]:
    """Return steps that subtract `origin`. Many estimators lose precision far from zero."""
    return [build_sklearn_scaler(origin, np.ones_like(origin))] if origin.any() else []
