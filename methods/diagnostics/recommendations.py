"""Builds the recommended `/fit` request bodies, and selects the reduction method."""

from typing import Any

from methods.framework.estimator import Clusterer
from methods.numerics.adequacy import ADEQUATE_KMO
from methods.preprocessing.column_names import get_unambiguous_name
from methods.preprocessing.roles import MOSTLY_MISSING_REASON
from methods.preprocessing.table import Table
from methods.registry import METHODS
from schemas.diagnosis import DiagnoseOptions, Diagnosis, RecommendedFit
from schemas.requests import Preprocess


def build_recommended_fit(
    method: str,
    params: dict[str, Any],
    preprocess: Preprocess,
    options: DiagnoseOptions,
    diagnosis: Diagnosis,
    table: Table,
) -> RecommendedFit:
    """Return a `/fit` body that selects and preprocesses the columns as the diagnosis did.

    Columns that the diagnosis skipped but that a fit would reject or impute are added to `exclude`.
    """
    excluded = [
        name
        for name, column in diagnosis.column_roles.items()
        if column.role == "mixed" or column.reason == MOSTLY_MISSING_REASON
    ]
    excluded += [name for name in diagnosis.features if name not in diagnosis.statistics]
    describe, capabilities = options.describe, METHODS[method].capabilities
    if describe and not issubclass(METHODS[method], Clusterer):
        excluded += [
            name for name, column in diagnosis.column_roles.items() if column.role == "described"
        ]
        describe = None
    if options.weights and not capabilities.supports_sample_weight:
        excluded.append(options.weights)
        options = options.model_copy(update={"weights": None, "weight_kind": "auto"})
    if options.random_state and capabilities.is_randomized:
        params = params | {"random_state": options.random_state}
    if isinstance(preprocess.log, list):
        preprocess = preprocess.model_copy(
            update={"log": disambiguate_names(table, preprocess.log)}
        )
    return RecommendedFit(
        method=method,
        params=params,
        preprocess=preprocess.model_dump(exclude_defaults=True),
        features=options.features and disambiguate_names(table, options.features),
        describe=describe,
        exclude=disambiguate_names(table, [*(options.exclude or []), *excluded]),
        weights=options.weights,
        weight_kind=None if options.weight_kind == "auto" else options.weight_kind,
    )


def disambiguate_names(table: Table, names: list[str]) -> list[str]:
    return [get_unambiguous_name(table, name) for name in names]


def recommend_reduction(
    diagnosis: Diagnosis, questionnaire_items: list[str]
) -> tuple[str, dict[str, Any]] | None:
    """Return `(method, params)`, or None if parallel analysis retains no component.

    The method is factor analysis for questionnaire items with an adequate KMO, and PCA otherwise.
    """
    if not (diagnosis.n_components and diagnosis.n_components.parallel):
        return None
    factors = diagnosis.n_factors
    if factors and factors.parallel and factors.kmo and factors.kmo.overall >= ADEQUATE_KMO:
        are_items = set(factors.items or diagnosis.features) <= set(questionnaire_items)
        if are_items and not diagnosis.constant:
            return "factor_analysis", {"n_components": factors.parallel}
    return "pca", {"n_components": diagnosis.n_components.parallel}
