"""The latent class estimator."""

import math
from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from methods.framework.capabilities import Capabilities
from methods.framework.estimator import Clusterer, OutputArrays, ReportItem
from methods.framework.fit_input import FitInput
from methods.framework.fit_result import FitResult, WarningList
from methods.latent_class.levels import LevelBasis, find_levels
from methods.latent_class.model import CategoricalModel, LatentClasses
from methods.latent_class.report import iter_report_items
from methods.latent_class.search import compute_criteria, merge_response_patterns, select_classes
from methods.mixture.em import EMRuns
from methods.mixture.estimator import compute_responsibilities
from methods.mixture.full_data import compute_totals, run_em_on_full_data
from methods.mixture.held_out import compute_held_out_log_densities
from methods.mixture.observations import BaseObservations
from methods.numerics.arrays import Integers, Matrix, Vector, make_numbered_names, order_by_size
from methods.reporting.context import ReportContext
from schemas.methods.latent_class import LatentClassParams, LatentClassSummary

N_FOLDS = 10
"""For held-out outlier statistics. Shares need fewer folds than covariance matrices do."""


class LatentClass(Clusterer[LatentClassParams]):
    """A latent class model, p(x) = Σ_k weight_k Π_j p_kj(x_j) (Goodman, 1974), fitted by EM.

    The product is over the features that a row has, as in poLCA with `na.rm = FALSE`. A column
    with at most 11 distinct values has a level for each, and any other is cut into 4 to 10 bins.

    Parameters
    ----------
    n_clusters : int or "auto", default="auto"
        The number of classes. "auto" minimises BIC.
    max_clusters : int, default=20
        The largest count that "auto" tries.
    n_init : int, default=20
        The number of initialisations for each count.
    max_iter : int, default=1000
        The maximum number of EM iterations on all rows.
    random_state : int, default=0
        Seed for the initialisations.

    Attributes
    ----------
    weights_ : ndarray of shape (n_clusters,)
        The mixing weights.
    probabilities_ : ndarray of shape (n_clusters, n_levels)
        The probability of each level in each class.
    level_columns_, lower_bounds_, upper_bounds_ : ndarray of shape (n_levels,)
        A row has a level if its value in that column is in (lower bound, upper bound].
    outlier_coefficients_ : ndarray of shape (n_clusters, 1 + n_levels)
        The logarithms of `CategoricalModel.estimate_relative_probabilities`.
    labels_ : ndarray of shape (n_samples,)
        The most probable class of each training row.
    n_iter_ : int
        The number of EM iterations on all rows.
    """

    name = "latent_class"
    Params = LatentClassParams
    Summary = LatentClassSummary
    capabilities = Capabilities(
        allows_nan=True,
        supports_sample_weight=True,
        is_randomized=True,
        models_categories=True,
        fit_strategy="multipass",
    )

    weights_: Vector
    probabilities_: Matrix

    def fit_validated(self, fit_input: FitInput) -> FitResult:
        levels = find_levels(fit_input)
        basis = LevelBasis.from_levels(levels)
        patterns = merge_response_patterns(fit_input.X, fit_input.weights, basis)
        totals = patterns.compute_stats_by_label(np.zeros((1, len(patterns.X)), np.int64), 1)
        model = CategoricalModel.from_levels(levels, totals[0, 0, 1:])
        run, candidates = select_classes(patterns, model, self.params, fit_input)
        sample = BaseObservations(fit_input.X, fit_input.weights, basis)
        if fit_input.data.is_sampled:
            run = run_em_on_full_data(sample, model, run, self.params.max_iter, fit_input.data)

        classes = model.run_m_step(run.stats[0])
        coefficients = classes.compute_coefficients(basis)
        (counts, sizes, _), profiles = compute_totals(sample, coefficients, fit_input)
        order = order_by_size(sizes, classes.probabilities)
        if fit_input.previous:
            labels = sample.compute_log_densities(coefficients).argmax(axis=0)
            order = fit_input.previous.reorder(order, labels)
        self.weights_, self.probabilities_ = classes.weights[order], classes.probabilities[order]
        self.level_columns_ = basis.columns
        self.lower_bounds_, self.upper_bounds_ = basis.lower, basis.upper
        relative = model.estimate_relative_probabilities(run.stats[0, order])
        self.outlier_coefficients_ = relative.compute_coefficients(basis)

        item_probabilities: dict[str, dict[str, list[float]]] = {}
        for level, probabilities in zip(levels, self.probabilities_.T.tolist(), strict=True):
            item_probabilities.setdefault(level.feature, {})[level.label] = probabilities
        criteria = compute_criteria(run, model, fit_input.data.total_weight)
        summary = LatentClassSummary(
            weights=self.weights_.tolist(),
            sizes=counts[order].astype(int).tolist(),
            item_probabilities=item_probabilities,
            profiles=[profiles[index] for index in order],
            **criteria.model_dump(exclude={"n_clusters"}),
            selection=candidates,
            n_iter=int(run.iterations[0]),
            converged=bool(run.converged[0]),
        )
        return FitResult(
            summary,
            self._list_warnings(run, model),
            resolved_params={"n_clusters": len(order)},
            compute_held_out_statistics=partial(
                _compute_held_out_distances, sample, model, coefficients
            ),
            sampled_fields=["selection"],
        )

    def _list_warnings(self, run: EMRuns, model: CategoricalModel) -> WarningList:
        warnings, k, n_iter = WarningList(), len(self.weights_), int(run.iterations[0])
        if self.params.n_clusters == "auto" and k == self.params.max_clusters > 1:
            warnings.add(
                "max_clusters_reached",
                f"BIC is lowest at max_clusters, {k}. There may be more classes, or features that "
                "depend on each other within a class. Set n_clusters, or exclude such features.",
            )
        n_cells, n_parameters = math.prod(model.level_counts.tolist()), model.count_parameters(k)
        if n_parameters >= n_cells:
            warnings.add(
                "not_identified",
                f"{k} classes have {n_parameters:,} parameters, but the features have only "
                f"{n_cells:,} combinations of values, so other classes fit equally well. Lower "
                "n_clusters, or add features.",
            )
        if not run.converged[0]:
            remedy = "Lower" if n_iter < self.params.max_iter else "Raise max_iter, or lower"
            warnings.add(
                "not_converged",
                f"EM was still improving after {n_iter:,} iterations. {remedy} n_clusters.",
            )
        return warnings

    @property
    def n_iter_(self) -> int:
        return self.summary_.n_iter  # type: ignore[attr-defined]

    @property
    def output_names(self) -> list[str]:
        return make_numbered_names("cluster", len(self.weights_), start=0)

    @cached_property
    def _basis(self) -> LevelBasis:
        return LevelBasis(self.level_columns_, self.lower_bounds_, self.upper_bounds_)

    @cached_property
    def _coefficients(self) -> Matrix:
        return LatentClasses(self.weights_, self.probabilities_).compute_coefficients(self._basis)

    def transform_array(self, X: Matrix) -> Matrix:
        return compute_responsibilities(self._coefficients @ self._basis.expand_rows(X))

    def predict_proba(self, X: ArrayLike) -> Matrix:
        return self._transform(X)

    def predict_with_statistics(self, X: Matrix) -> tuple[OutputArrays, Matrix]:
        design = self._basis.expand_rows(X)
        probabilities = compute_responsibilities(self._coefficients @ design)
        distances = _compute_distances(self.outlier_coefficients_ @ design)
        return {"labels": probabilities.argmax(axis=1), "probabilities": probabilities}, distances

    def build_report(self, context: ReportContext) -> Iterator[ReportItem]:
        yield from super().build_report(context)
        yield from iter_report_items(context)


def _compute_distances(log_ratios: Matrix) -> Matrix:
    """Return sqrt(-2 × log ratio) for each row's best class, of shape (n_samples, 1).

    It is bounded. A number far outside its bins is flagged by the pipeline's range statistic.
    """
    return np.sqrt(2 * abs(log_ratios.max(axis=0)))[:, None]


def _compute_held_out_distances(
    sample: BaseObservations, model: CategoricalModel, coefficients: Matrix, rows: Integers
) -> Matrix:
    refit = model.estimate_relative_probabilities
    log_ratios = compute_held_out_log_densities(sample, coefficients, refit, rows, N_FOLDS)
    return _compute_distances(log_ratios)
