"""The exploratory factor analysis estimator."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from methods.alignment.matching import AxisInvariance
from methods.factor_analysis.fitting import check_salience, fit_factors, resolve_factor_count
from methods.factor_analysis.goodness_of_fit import (
    compute_fit_indices,
    compute_implied_correlations,
    find_largest_residuals,
)
from methods.factor_analysis.moments import SampleMoments
from methods.factor_analysis.reliability import format_cfa_model, summarize_factor
from methods.factor_analysis.report import iter_factor_tables
from methods.factor_analysis.rotation import NORMALIZED_BY_DEFAULT, FactorSolution
from methods.framework.estimator import ReportItem
from methods.framework.fit_input import FitInput
from methods.framework.fit_result import FitResult, PreparedInput, WarningList
from methods.numerics.arrays import Matrix, make_numbered_names
from methods.numerics.moments import pool_vector_variances
from methods.numerics.parallel_analysis import compute_descending_eigenvalues
from methods.psychometrics.distances import FactorDistances
from methods.psychometrics.estimator import FactorModel
from methods.reporting import dimensions
from methods.reporting.context import ReportContext
from methods.reporting.summary_statistics import iter_statistics_table
from schemas.errors import InvalidInputError
from schemas.methods.factor_analysis import FactorAnalysisParams, FactorAnalysisSummary
from schemas.methods.pca import ComponentEvidence


class FactorAnalysis(FactorModel[FactorAnalysisParams]):
    """Exploratory factor analysis, with the conventions of R's psych.

    Fits the common factor model R = L Φ L' + ψ (Thurstone, 1947), where L is the loadings, Φ the
    factor correlations and ψ the diagonal matrix of uniquenesses.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        Number of factors. "auto" uses parallel analysis.
    extraction : {"minres", "ml", "principal_axis"}, default="minres"
        Minimum residual, maximum likelihood or iterated principal axis.
    rotation : str, default="varimax"
        "varimax" or "quartimax" (orthogonal), "promax", "oblimin" or "geomin" (oblique), or "none".
    kaiser_normalization : bool or None, default=None
        Whether to normalise the rows of the loadings. None does so for varimax and promax.
    correlation : {"pearson", "polychoric"}, default="pearson"
        The correlations to analyse.
    scores : {"regression", "bartlett"}, default="regression"
        The factor score estimator of `transform`.
    cutoff : float, default=0.4
        Minimum absolute loading of a salient item.
    n_samples : int or None, default=None
        If set, `X` is a correlation matrix computed from this many observations.
    random_state : int, default=0
        Seed of the parallel analysis.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features,)
        Feature means.
    scale_ : ndarray of shape (n_features,)
        Feature standard deviations.
    loadings_ : ndarray of shape (n_features, n_components)
        The rotated pattern matrix, for standardised features. scikit-learn's `components_` has
        the transposed shape, and the features' units.
    factor_correlations_ : ndarray of shape (n_components, n_components)
        Φ, which is the identity unless the rotation is oblique.
    score_weights_ : ndarray of shape (n_features, n_components)
        Coefficients that map standardised rows to factor scores.
    precision_ : ndarray of shape (n_features, n_features)
        The matrix that imputes missing values in standardised rows, if the model accepts them.
    """

    name = "factor_analysis"
    Params = FactorAnalysisParams
    Summary = FactorAnalysisSummary
    capabilities = replace(
        FactorModel.capabilities, supports_sample_weight=True, is_randomized=True
    )

    def prepare_input(self, fit_input: FitInput) -> PreparedInput:
        if self._is_correlation_input and self.params.correlation == "polychoric":
            raise InvalidInputError(
                "'correlation' does not apply to a correlation matrix. Omit it."
            )
        return super().prepare_input(fit_input)

    def fit_validated(self, fit_input: FitInput) -> FitResult:
        X, warnings = fit_input.X, WarningList()
        sample = self._compute_moments(X, fit_input, warnings)
        warnings += sample.pearson.list_warnings(fit_input.features)
        n_factors, evidence = self.params.n_components, None
        if n_factors == "auto":
            n_factors, evidence = resolve_factor_count(sample, self.params.random_state, warnings)
        resolved = {"n_components": n_factors}
        if self.params.kaiser_normalization is None:
            resolved["kaiser_normalization"] = self.params.rotation in NORMALIZED_BY_DEFAULT

        params = self.params.model_copy(update=resolved)
        solution = fit_factors(sample, n_factors, params, fit_input, warnings)
        self._set_fitted_attributes(sample, solution, fit_input)
        if fit_input.previous:
            # Unrotated factors keep their extraction order.
            invariance: AxisInvariance = "sign" if self.params.rotation == "none" else "order"
            solution = solution.apply_signed_permutation(
                self.compute_alignment(fit_input, invariance)
            )
            self._set_fitted_attributes(sample, solution, fit_input)
            self._clear_cached_properties()
        summary = self._build_summary(sample, solution, evidence, fit_input, warnings)
        return FitResult(
            summary,
            warnings,
            resolved_params=resolved,
            compute_held_out_statistics=partial(self.compute_held_out_statistics, fit_input),
            n_samples=self.params.n_samples,
        )

    def _set_fitted_attributes(
        self, sample: SampleMoments, solution: FactorSolution, fit_input: FitInput
    ) -> None:
        # A near-constant dimension of a vector feature gets the pooled scale, so that its noise is
        # not amplified.
        pooled_std = np.sqrt(pool_vector_variances(sample.std**2, fit_input.vectors))
        self.mean_ = sample.mean
        self.scale_ = np.where(sample.std < 1e-3 * pooled_std, pooled_std, sample.std)
        self.loadings_, self.factor_correlations_ = solution.loadings, solution.factor_correlations
        self.score_weights_ = self._compute_score_weights(sample, solution)
        if fit_input.may_contain_nan:
            self.precision_ = self._compute_precision(sample, solution)

    def _compute_moments(
        self, X: Matrix, fit_input: FitInput, warnings: WarningList
    ) -> SampleMoments:
        if self.params.n_samples is not None:
            return SampleMoments.from_correlations(X, self.params.n_samples, fit_input)
        sample = SampleMoments.from_rows(X, fit_input, warnings)
        return (
            sample.to_polychoric(X, fit_input, warnings)
            if self.params.correlation == "polychoric"
            else sample
        )

    def _compute_score_weights(self, sample: SampleMoments, solution: FactorSolution) -> Matrix:
        """Return R⁻¹ L Φ (Thurstone, 1935), or ψ⁻¹ L (L' ψ⁻¹ L)⁻¹ (Bartlett, 1937)."""
        if self.params.scores == "regression":
            return sample.pearson.inverse @ solution.structure
        unique_std = np.sqrt((1 - solution.communalities).clip(min=1e-6))[:, None]
        return np.linalg.pinv(solution.loadings / unique_std).T / unique_std

    def _compute_precision(self, sample: SampleMoments, solution: FactorSolution) -> Matrix:
        """Return the matrix whose imputation gives the same scores as the observed items alone."""
        if self.params.scores == "regression":
            return sample.pearson.inverse
        identity = np.eye(len(self.loadings_))
        residual = (1 + 1e-9) * identity - self.loadings_ @ self.score_weights_.T
        return residual / (1 - solution.communalities).clip(min=1e-6)[:, None]

    def _build_summary(
        self,
        sample: SampleMoments,
        solution: FactorSolution,
        evidence: ComponentEvidence | None,
        fit_input: FitInput,
        warnings: WarningList,
    ) -> FactorAnalysisSummary:
        features, ss_loadings = fit_input.features, solution.ss_loadings
        observed, implied = sample.analyzed.correlation, compute_implied_correlations(solution)
        factors = [
            summarize_factor(name, loadings, sample, features, self.params.cutoff)
            for name, loadings in zip(self.output_names, solution.loadings.T, strict=True)
        ]
        check_salience(factors, self.params.cutoff, warnings)
        pearson = sample.pearson.correlation
        is_polychoric = self.params.correlation == "polychoric"
        return FactorAnalysisSummary(
            loadings=solution.loadings.tolist(),
            structure=solution.structure.tolist(),
            factor_correlations=solution.factor_correlations.tolist(),
            communalities=solution.communalities.tolist(),
            uniquenesses=(1 - solution.communalities).tolist(),
            ss_loadings=ss_loadings.tolist(),
            explained_variance_ratio=(ss_loadings / len(features)).tolist(),
            cumulative_variance_ratio=(ss_loadings.cumsum() / len(features)).tolist(),
            common_variance_ratio=(ss_loadings / ss_loadings.sum()).tolist(),
            score_weights=self.score_weights_.tolist(),
            factors=factors,
            model=format_cfa_model(factors),
            fit=compute_fit_indices(sample, implied, len(factors)),
            largest_residuals=find_largest_residuals(observed - implied, features),
            kmo=sample.pearson.compute_kmo()[0],
            eigenvalues=evidence.eigenvalues
            if evidence
            else compute_descending_eigenvalues(pearson).tolist(),
            parallel_analysis=evidence,
            polychoric_correlations=observed.tolist() if is_polychoric else None,
        )

    @property
    def output_names(self) -> list[str]:
        return make_numbered_names("factor", self.loadings_.shape[1])

    @cached_property
    def _distances(self) -> FactorDistances:
        return FactorDistances(self.loadings_, self.factor_correlations_)

    def build_report(self, context: ReportContext) -> Iterator[ReportItem]:
        yield from iter_statistics_table(
            context.fields, self.Summary, extra_fields=("fit", "rmsea_interval")
        )
        yield from dimensions.iter_dimensions_table(context, "ss_loadings", "SS loadings")
        yield from dimensions.iter_loadings_table(context, self.params.cutoff)
        yield from iter_factor_tables(context)
        yield from dimensions.iter_embedding_plot(context)
        yield from dimensions.iter_biplot(context)
        yield from dimensions.iter_variance_plot(context)
        yield from dimensions.iter_scree_plot(
            context, context["eigenvalues"], is_correlation_matrix=True
        )
        yield from dimensions.iter_loadings_plot(context)
        yield from dimensions.iter_components_plot(context, self.loadings_.T)
        yield from dimensions.iter_reconstruction_plot(context)

    @classmethod
    def warm_up(cls) -> None:
        rows = np.random.default_rng(0).normal(size=(50, 8))
        cls(n_components=2).fit_array(rows[:, 2:] + rows[:, :2].repeat(3, axis=1))
