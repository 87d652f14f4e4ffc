"""The transform log(1 + x), which limits the influence of a skewed feature's largest values."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator

from methods.framework.capabilities import Capabilities
from methods.framework.step import Step
from methods.framework.training_data import TrainingData
from methods.numerics.arrays import Matrix, Spans
from methods.numerics.sparse import SparseMatrix, is_sparse, replace_values
from methods.preprocessing.scaling import build_sklearn_validator


class Logarithm(Step):
    """Apply log(1 + x) to some columns.

    Parameters
    ----------
    spans : sequence of slice, default=(slice(None),)
        The columns to transform.

    Attributes
    ----------
    logged_ : boolean ndarray of shape (n_features,)
        Whether each column is transformed.
    """

    capabilities = Capabilities(allows_nan=True, supports_inverse=True)

    def __init__(self, spans: Spans = (slice(None),)) -> None:
        self.spans = spans

    def fit_data(self, data: TrainingData) -> Self:
        self.logged_ = np.zeros(data.sample.X.shape[1], bool)
        for span in self.spans:
            self.logged_[span] = True
        return self

    def transform_array(self, X: Matrix) -> Matrix:
        if not is_sparse(X):
            return np.log1p(X, out=X.copy(), where=self.logged_)
        rows: SparseMatrix = X
        is_logged = self.logged_[rows.indices]
        return replace_values(rows, np.log1p(rows.data, out=rows.data.copy(), where=is_logged))

    def inverse_transform_array(self, Z: Matrix) -> Matrix:
        return np.expm1(Z, out=Z.copy(), where=self.logged_)

    def to_sklearn(self) -> list[BaseEstimator]:
        from sklearn.compose import ColumnTransformer
        from sklearn.preprocessing import FunctionTransformer

        logarithm = FunctionTransformer(np.log1p, np.expm1, validate=True, check_inverse=False)
        example = np.zeros((1, len(self.logged_)))
        if self.logged_.all():
            return [logarithm.fit(example)]
        # One transformer per group of adjacent columns preserves the column order.
        groups = np.split(np.arange(len(self.logged_)), np.flatnonzero(np.diff(self.logged_)) + 1)
        transformers = [
            (
                f"from_{group[0]}",
                logarithm if self.logged_[group[0]] else "passthrough",
                group.tolist(),
            )
            for group in groups
        ]
        return [
            *build_sklearn_validator(len(self.logged_)),
            ColumnTransformer(transformers).fit(example),
        ]
