"""The confirmatory factor analysis estimator."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from sklearn.base import BaseEstimator

from methods.cfa import report
from methods.cfa.discrepancy import SampleStatistics
from methods.cfa.inference import FittedModel
from methods.cfa.invariance import assess_invariance
from methods.cfa.maximum_likelihood import NormalSample
from methods.cfa.ordinal import OrdinalSample
from methods.cfa.ordinal_scores import OrdinalScorer
from methods.cfa.ram import ImpliedMoments
from methods.cfa.samples import build_matrix_sample, build_normal_sample, build_ordinal_sample
from methods.cfa.specification import Specification, check_identified
from methods.cfa.summary import (
    compute_factor_correlations,
    compute_implied_moments,
    iter_scales,
    list_solution_warnings,
    summarize_parameters,
    summarize_thresholds,
)
from methods.framework.capabilities import Capabilities
from methods.framework.estimator import ReportItem
from methods.framework.fit_input import FitInput
from methods.framework.fit_result import FitResult, WarningList
from methods.numerics.arrays import Matrix, Vector, has_nan
from methods.psychometrics.distances import FactorDistances
from methods.psychometrics.estimator import FactorModel
from methods.psychometrics.missing_values import check_item_correlations, compute_pairwise_moments
from methods.reporting import dimensions
from methods.reporting.context import ReportContext
from schemas.errors import InvalidInputError, quote_names, quote_text
from schemas.methods.cfa import CFAParams, CFASummary


class CFA(FactorModel[CFAParams]):
    """Confirmatory factor analysis, with the conventions of R's lavaan.

    Fits and tests a measurement model that the caller specifies (Jöreskog, 1969).

    Parameters
    ----------
    model : str
        The model in lavaan's syntax, such as "f =~ x1 + x2 + x3".
    estimator : {"ml", "mlm", "wlsmv"}, default="ml"
        Maximum likelihood (FIML if values are missing), maximum likelihood with the Satorra-Bentler
        corrections, or diagonally weighted least squares for ordinal items.
    group : str or None, default=None
        The column whose groups are tested for measurement invariance. Needs "ml".
    n_samples : int or None, default=None
        If set, `X` is a correlation matrix computed from this many observations.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features,)
        Item means: model-implied, or for "wlsmv" observed.
    scale_ : ndarray of shape (n_features,)
        Item standard deviations: model-implied, or for "wlsmv" observed.
    loadings_ : ndarray of shape (n_features, n_factors)
        Loadings of the standardised items.
    factor_covariance_ : ndarray of shape (n_factors, n_factors)
        Model-implied covariance of the factors.
    precision_ : ndarray of shape (n_features, n_features)
        Inverse of the model-implied item correlation matrix.
    score_weights_ : ndarray of shape (n_features, n_factors)
        Regression coefficients of the factors on the standardised items. Not for "wlsmv".
    categories_ : ndarray of shape (n_features, n_categories)
        For "wlsmv": each item's values, padded with infinity.
    thresholds_ : ndarray of shape (n_features, n_categories - 1)
        For "wlsmv": each item's thresholds, padded with infinity.
    """

    name = "cfa"
    Params = CFAParams
    Summary = CFASummary
    capabilities = replace(
        FactorModel.capabilities,
        default_scale="none",  # Estimates, fixed values and equalities are in the items' units.
        nan_fit_strategy="sample",
    )

    def get_capabilities(self) -> Capabilities:
        # Parsed here, so that a syntax error is reported before any table is read.
        model = Specification.from_syntax(self.params.model)
        # The other estimators and the invariance tests need more than the covariances.
        uses_covariance = self.params.estimator == "ml" and not self.params.group
        return replace(
            super().get_capabilities(),
            supports_inverse=not self.is_ordinal,
            feature_selector=partial(self._select_items, model),
            group_column=self.params.group,
            fit_strategy="covariance" if uses_covariance else "sample",
        )

    def _select_items(self, model: Specification, columns: list[str]) -> list[str]:
        model.check_columns(columns)
        if self.params.group in model.items:
            raise InvalidInputError(
                f"'group' is {quote_text(self.params.group)}, which is one of the items."
            )
        return [name for name in columns if name in model.items]

    @property
    def is_ordinal(self) -> bool:
        return self.params.estimator == "wlsmv"

    def fit_validated(self, fit_input: FitInput) -> FitResult:
        X, warnings = fit_input.X, WarningList()
        if categorical := dict.fromkeys(fit_input.indicators.values()):
            raise InvalidInputError(
                f"The items must be numeric, but {quote_names(categorical)} is categorical. List "
                "text responses in their order in 'levels'."
            )
        model = Specification.from_syntax(self.params.model).reorder_items(fit_input.features)
        terms = model.build_terms(has_nan(X) and not self.is_ordinal, self.is_ordinal)
        fit_input.limits.check("max_pairwise_features", len(terms), "parameters")
        check_identified(terms, model.build_layout(terms), include_diagonal=not self.is_ordinal)
        # The optimiser may try inadmissible values, and an improper solution cannot be
        # standardised.
        with np.errstate(all="ignore"):
            sample, observed = self._build_sample(X, fit_input, warnings)
            _check_work(sample, len(terms), fit_input)
            solution = FittedModel.from_samples(model, terms, [sample], self.params.estimator)
            implied, item_means = compute_implied_moments(solution), self.mean_
            warnings += list_solution_warnings(solution)
            self._set_fitted_attributes(implied, sample, observed)
            correlations = compute_factor_correlations(implied)
            summary = CFASummary(
                parameters=summarize_parameters(solution, item_means)
                + summarize_thresholds(sample, model.items),
                fit=solution.compute_fit_indices(solution.fit_baseline()),
                factors=list(iter_scales(solution, observed)),
                factor_correlations=None if np.isnan(correlations).any() else correlations.tolist(),
                modification_indices=solution.compute_modification_indices(),
                invariance=assess_invariance(model, X - item_means, fit_input, warnings)
                if self.params.group
                else None,
                converged=solution.iterate.converged,
            )
        return FitResult(
            summary,
            warnings,
            compute_held_out_statistics=partial(self.compute_held_out_statistics, fit_input),
            n_samples=self.params.n_samples,
        )

    def _build_sample(
        self, X: Matrix, fit_input: FitInput, warnings: WarningList
    ) -> tuple[SampleStatistics, Matrix]:
        """Set `mean_`. Return the estimator's sample statistics, and the item covariance matrix."""
        if self.params.n_samples:
            self.mean_ = np.zeros(len(X))
            return build_matrix_sample(X, self.params.n_samples, fit_input), X
        if self.params.estimator == "mlm" and has_nan(X):
            raise InvalidInputError("mlm needs complete rows. Use missing=drop, or estimator=ml.")
        if fit_input.data.is_sampled:
            moments = fit_input.data.moments
            self.mean_ = moments.compute_mean_and_variance()[0]
            observed = moments.compute_covariance_and_correlation()[0]
            check_item_correlations(moments.min_max, fit_input.features)
            return build_matrix_sample(observed, fit_input.data.n_rows, fit_input), observed
        self.mean_, observed, _ = compute_pairwise_moments(X)
        if self.is_ordinal:
            return build_ordinal_sample(X, fit_input), observed
        return build_normal_sample(X - self.mean_, fit_input, warnings), observed

    def _set_fitted_attributes(
        self, implied: ImpliedMoments, sample: SampleStatistics, observed: Matrix
    ) -> None:
        """Set the attributes that score new rows: by regression, unless the items are ordinal."""
        items, factors = slice(len(observed)), slice(implied.n_observed, None)
        covariance = implied.covariance
        std = np.sqrt(covariance.diagonal()[items])[:, None]
        self.loadings_ = implied.paths[items, factors] / std
        self.factor_covariance_ = covariance[factors, factors].copy()
        correlation = covariance[items, items] / std / std.T
        if isinstance(sample, OrdinalSample):
            self.categories_, self.thresholds_ = sample.get_padded_categories()
            self.scale_ = np.sqrt(observed.diagonal())
            # Only the outlier statistics use `precision_`. Keep it finite in an improper solution.
            eigenvalues, eigenvectors = np.linalg.eigh(correlation)
            self.precision_ = eigenvectors / eigenvalues.clip(min=0.01) @ eigenvectors.T
        else:
            self.mean_, self.scale_ = self.mean_ + implied.means[items], std[:, 0]
            self.precision_ = np.asarray(np.linalg.inv(correlation), dtype=float)
            self.score_weights_ = self.precision_ @ (covariance[items, factors] / std)

    @cached_property
    def output_names(self) -> list[str]:
        return Specification.from_syntax(self.params.model).factors

    def get_loadings(self, features: list[str]) -> dict[str, Vector]:
        """Return loadings by name, of the items and of the indicators of higher-order factors."""
        indicator_lists = Specification.from_syntax(self.params.model).indicators.values()
        loadings = super().get_loadings(features)
        for name, covariances in zip(self.output_names, self.factor_covariance_, strict=True):
            if any(is_indicator := [name in names for names in indicator_lists]):
                loadings[name] = np.sign(covariances) * is_indicator
        return loadings

    def transform_array(self, X: Matrix) -> Matrix:
        return (
            self._ordinal_scorer.compute_scores(X)
            if self.is_ordinal
            else super().transform_array(X)
        )

    @cached_property
    def _ordinal_scorer(self) -> OrdinalScorer:
        return OrdinalScorer(
            self.loadings_, self.factor_covariance_, self.categories_, self.thresholds_
        )

    @cached_property
    def _distances(self) -> FactorDistances:
        has_items = self.loadings_.any(axis=0)
        return FactorDistances(
            self.loadings_[:, has_items], self.factor_covariance_[np.ix_(has_items, has_items)]
        )

    def build_report(self, context: ReportContext) -> Iterator[ReportItem]:
        yield from report.iter_tables(context)
        for plot in dimensions.iter_embedding_plot(context):
            yield plot._replace(title="Factor scores", caption="The rows on the first two factors.")
        yield report.build_path_diagram(context)

    def to_sklearn(self) -> list[BaseEstimator]:
        if self.is_ordinal:
            raise InvalidInputError("scikit-learn has no estimator that scores as wlsmv does.")
        return super().to_sklearn()

    @classmethod
    def warm_up(cls) -> None:
        rows = np.random.default_rng(0).normal(size=(50, 5))
        cls("f =~ x0 + x1 + x2 + x3").fit_array(rows[:, 1:] + rows[:, :1])


def _check_work(sample: SampleStatistics, n_terms: int, fit_input: FitInput) -> None:
    """Check the operation count: pairs of parameters per step, plus a score test per item pair."""
    n_observed = len(sample.moments)
    n_patterns = len(sample.counts) if isinstance(sample, NormalSample) else 1
    n_pairs = n_observed**2 / 2
    fit_input.limits.check_work(
        4 * n_observed * n_terms * n_patterns * (n_pairs + 20 * n_terms) + n_pairs * n_terms**2,
        "Fit fewer items at once" + (", or use missing=drop" if n_patterns > 1 else ""),
    )
