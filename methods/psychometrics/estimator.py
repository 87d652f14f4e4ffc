"""The base class of the factor models: input validation, factor scores and outlier statistics."""

from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import numpy as np
from sklearn.base import BaseEstimator

from methods.framework.capabilities import Capabilities
from methods.framework.estimator import Estimator, OutputArrays
from methods.framework.fit_input import FitInput
from methods.framework.fit_result import PreparedInput, WarningList
from methods.framework.matrix_kind import MatrixKind
from methods.numerics.arrays import Integers, Matrix, Vector, has_nan
from methods.psychometrics.distances import FactorDistances
from methods.psychometrics.matrix_input import parse_correlation_matrix, select_matrix_rows
from methods.psychometrics.missing_values import impute_conditional_mean
from schemas.errors import InvalidInputError, quote_text
from schemas.methods.cfa import CFAParams
from schemas.methods.factor_analysis import FactorAnalysisParams

ParamsT = TypeVar("ParamsT", bound=FactorAnalysisParams | CFAParams)


class FactorModel(Estimator[ParamsT]):
    """Base class of `FactorAnalysis` and `CFA`.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features,)
        Feature means.
    scale_ : ndarray of shape (n_features,)
        Feature standard deviations.
    loadings_ : ndarray of shape (n_features, n_factors)
        Loadings of the standardised features.
    score_weights_ : ndarray of shape (n_features, n_factors)
        Coefficients that map standardised rows to factor scores.
    precision_ : ndarray of shape (n_features, n_features)
        Precision matrix of the standardised features, used to impute missing values. Absent if the
        model does not accept them.
    """

    capabilities = Capabilities(
        allows_nan=True,
        supports_inverse=True,
        uses_questionnaire_items=True,
        uses_categories=False,
        fit_strategy="covariance",
    )

    mean_: Vector
    scale_: Vector
    loadings_: Matrix
    score_weights_: Matrix
    precision_: Matrix

    def get_capabilities(self) -> Capabilities:
        return replace(
            self.capabilities,
            allows_nan=hasattr(self, "precision_") or not hasattr(self, "loadings_"),
            matrix_kind=MatrixKind.CORRELATIONS if self._is_correlation_input else None,
        )

    def prepare_input(self, fit_input: FitInput) -> PreparedInput:
        X, warnings = fit_input.X, WarningList()
        fit_input.limits.check("max_pairwise_features", X.shape[1], "features")
        if X.shape[1] < 2:
            raise InvalidInputError(
                f"Factor analysis needs correlations, but {quote_text(fit_input.features[0])} is "
                "the only feature. Send at least 3."
            )
        if self._is_correlation_input:
            warnings.add(
                "standardized_rows",
                "A correlation matrix has no means or standard deviations, so rows sent to this "
                "model must already be z-scores.",
            )
            return PreparedInput(parse_correlation_matrix(X, fit_input), warnings)
        kind = fit_input.detect_matrix_kind(
            select_matrix_rows(X, fit_input), MatrixKind.CORRELATIONS, MatrixKind.COVARIANCES
        )
        if kind is MatrixKind.CORRELATIONS:
            raise InvalidInputError(
                "The table is a correlation matrix. Set the parameter 'n_samples' to the number "
                "of observations that it was computed from."
            )
        if kind is MatrixKind.COVARIANCES:
            raise InvalidInputError(
                "The table is a covariance matrix. Convert it to correlations, as R's cov2cor "
                "does, and send those with the parameter 'n_samples'."
            )
        return PreparedInput(X)

    @property
    def _is_correlation_input(self) -> bool:
        return self.params.n_samples is not None

    def get_loadings(self, features: list[str]) -> dict[str, Vector]:
        return dict(zip(features, self.loadings_, strict=True))

    def transform_array(self, X: Matrix) -> Matrix:
        return self._standardize(X) @ self.score_weights_

    def inverse_transform_array(self, Z: Matrix) -> Matrix:
        return Z @ self.loadings_.T * self.scale_ + self.mean_

    def _standardize(self, X: Matrix) -> Matrix:
        standardized = (X - self.mean_) / self.scale_
        return (
            impute_conditional_mean(standardized, self.precision_) if has_nan(X) else standardized
        )

    @cached_property
    def _distances(self) -> FactorDistances:
        raise NotImplementedError

    def predict_with_statistics(self, X: Matrix) -> tuple[OutputArrays, Matrix]:
        return {"data": self.transform_array(X)}, self._distances.compute_statistics(
            self._standardize(X)
        )

    def compute_held_out_statistics(self, fit_input: FitInput, rows: Integers) -> Matrix:
        if self._is_correlation_input:
            return np.tile(self._distances.compute_normal_quantiles(), (len(rows), 1))
        weights = None if fit_input.weights is None else fit_input.weights[rows]
        n_samples = fit_input.data.total_weight
        return self._distances.compute_held_out_statistics(
            self._standardize(fit_input.X[rows]), weights, n_samples
        )

    def to_sklearn(self) -> list[BaseEstimator]:
        """Return a FastICA, the only estimator with separate forward and inverse linear maps."""
        from sklearn.decomposition import FastICA

        step = FastICA(self.loadings_.shape[1])
        step.n_features_in_, step.mean_ = len(self.mean_), self.mean_
        step.components_ = self.score_weights_.T / self.scale_
        step.mixing_ = self.loadings_ * self.scale_[:, None]
        return [step]
