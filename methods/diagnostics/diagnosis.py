"""Runs the diagnostics at each stage of the preprocessing that a fit would apply."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from methods.diagnostics import clustering, contrast, correlations, neighbor_map
from methods.diagnostics.advice import build_advice, is_search_limit
from methods.diagnostics.error_handling import record_unavailable
from methods.diagnostics.feature_statistics import (
    count_missing,
    describe_features,
    find_skewed_features,
    list_skewness_warnings,
)
from methods.diagnostics.recommendations import (
    build_recommended_fit,
    disambiguate_names,
    recommend_reduction,
)
from methods.diagnostics.segmentation import add_segmentation
from methods.factor_analysis.fitting import count_factors
from methods.factor_analysis.moments import SampleMoments
from methods.framework.fit_input import FitInput
from methods.framework.fit_result import WarningList
from methods.framework.matrix_kind import MatrixKind, detect_matrix_kind
from methods.kmeans.model_selection import SelectionResult, select_n_clusters
from methods.numerics.arrays import Matrix, Vector, has_nan
from methods.numerics.partition_score import is_embedding
from methods.pipeline.fitting import build_reduction, check_supports_weights, fit_model
from methods.preprocessing.column_selection import ColumnSelectionOptions
from methods.preprocessing.missing import check_dropped_fraction, find_usable_rows
from methods.preprocessing.sampling import SourceSample
from methods.preprocessing.source import RowSource, to_source
from methods.preprocessing.table import Table
from methods.preprocessing.training_table import TrainingTable
from methods.psychometrics.missing_values import check_item_correlations
from methods.registry import METHODS
from schemas.base import Notice
from schemas.diagnosis import KMO, DiagnoseOptions, Diagnosis, FactorCount
from schemas.errors import CellError, InvalidInputError, LimitExceededError
from schemas.limits import Limits
from schemas.methods.kmeans import ClusterChoice, KMeansParams
from schemas.requests import FitOptions, Missing, Preprocess

MAX_SAMPLE_ROWS = 50_000
"""The sample size for a source. The error of a correlation is then below 0.01."""
MIN_KMEANS_SILHOUETTE = 0.25
"""Below this, k-means finds "no substantial structure" (Kaufman and Rousseeuw, 1990)."""
DISTANCE_FIELDS = ("distance_contrast", "n_clusters")
_MATRIX_REMEDIES = {
    MatrixKind.CORRELATIONS: "Fit factor_analysis on it with 'n_samples': the summary has KMO "
    "and the parallel analysis.",
    MatrixKind.COVARIANCES: "Convert it to correlations, and fit factor_analysis on those with "
    "'n_samples'.",
    MatrixKind.DISTANCES: "Fit mds on it.",
}


def diagnose(rows: Table | RowSource, options: DiagnoseOptions, limits: Limits) -> Diagnosis:
    """Return statistics, data quality findings and recommended fits for `rows`."""
    sample = SourceSample.from_source(to_source(rows), options, limits).resample(MAX_SAMPLE_ROWS)
    with sample.locate_errors():
        diagnosis = _diagnose_sample(sample, options)
    diagnosis.column_roles, diagnosis.ignored_columns = sample.add_unread_columns(
        diagnosis.column_roles, diagnosis.ignored_columns
    )
    if not sample.is_complete:
        diagnosis.n_rows, diagnosis.sampled["table"] = rows.n_rows, sample.table.n_rows
        diagnosis.warnings.append(sample.build_warning("The figures and counts here are those of"))
    return diagnosis


def _diagnose_sample(
    sample: SourceSample[DiagnoseOptions], request_options: DiagnoseOptions
) -> Diagnosis:
    """Diagnose `sample`. `request_options` refer to the full table, which may have more columns."""
    table, options, limits = sample.table, sample.options, sample.limits
    reduction = _build_reduction_options(options)
    training = TrainingTable.from_table(
        table, options, limits, ColumnSelectionOptions(lenient=True)
    )
    _locate_mixed_column_errors(sample, training)
    features = training.schema.output_names
    diagnosis = Diagnosis(
        features=features,
        ignored_columns=training.ignored_columns,
        column_roles=training.roles,
        weights=options.weights,
        n_rows=table.n_rows,
        missing=count_missing(training.matrix, features),
        statistics=describe_features(training),
        warnings=training.warnings,
    )
    questionnaire_items = training.schema.find_questionnaire_items(training.matrix)
    all_rows, matrix_kind = training, _detect_matrix_kind(training)
    with record_unavailable(diagnosis, *correlations.CORRELATION_FIELDS, *DISTANCE_FIELDS):
        if matrix_kind:
            remedy = _MATRIX_REMEDIES[matrix_kind]
            raise InvalidInputError(
                f"The table is a {matrix_kind}, not rows of observations. {remedy}"
            )
        training, policy = _resolve_missing_values(
            sample, training, options.preprocess.missing, diagnosis
        )
        steps, data, _ = training.fit_preprocessing(
            policy, options.preprocess.scale or training.get_default_scale()
        )
        X, X_scaled = data.sample.original, data.sample.X
        X = steps["log"].transform_array(X) if "log" in steps else X
        weights, seed = training.weights, options.random_state
        diagnosis.n_samples, diagnosis.warnings = len(X), training.warnings
        diagnosis.warnings += list_skewness_warnings(diagnosis.statistics, training.schema)
        with record_unavailable(diagnosis, *correlations.CORRELATION_FIELDS):
            correlations.add_correlations(diagnosis, X, training, seed, limits)
        with suppress(InvalidInputError, LimitExceededError):
            _add_factor_count(diagnosis, sample)
        preprocess = options.preprocess.model_copy(update={"missing": policy})
        if recommended := recommend_reduction(diagnosis, questionnaire_items):
            reduction_preprocess = preprocess.model_copy(update={"reduce": None})
            allows_nan = METHODS[recommended[0]].capabilities.allows_nan
            if allows_nan and _can_use_available_cases(training, options, diagnosis):
                reduction_preprocess.missing = "available"
            diagnosis.recommended.reduction = fit = build_recommended_fit(
                *recommended, reduction_preprocess, request_options, diagnosis, table
            )
            if any(warning.code == "unordered_responses" for warning in diagnosis.warnings):
                # By default, a reduction would ask for `levels`.
                fit.features = disambiguate_names(table, training.schema.features)
        if reduction:
            reduction.preprocess.missing = policy
            reduction.features = disambiguate_names(table, training.schema.features)
            X_scaled = training.matrix
            for step in fit_model(table, reduction, limits).steps:
                X_scaled = np.ascontiguousarray(step.transform_array(X_scaled))
        selection = _add_distance_diagnostics(diagnosis, X_scaled, weights, seed)
        unlogged_scores = selection.scores
        if not reduction and (
            skewed := find_skewed_features(diagnosis.statistics, training.schema)
        ):
            preprocess.log = [*training.schema.log_features, *skewed]
            X_scaled = _preprocess_with_log(training, preprocess)
            selection = select_n_clusters(X_scaled, weights, KMeansParams(random_state=seed))
        # HDBSCAN does not support weights, so its fit would also include rows of zero or missing
        # weight.
        allows_hdbscan = sample.is_complete and (weights is None or len(X_scaled) == table.n_rows)
        allows_hdbscan &= len(X_scaled) <= limits.max_neighbor_rows
        schema = training.schema
        categories = [] if reduction else [schema.spans[name] for name in schema.categories]
        best = clustering.recommend_clustering(
            X_scaled, weights, categories, selection, allows_hdbscan, seed
        )
        sample_size = clustering.get_sample_size(X_scaled)
        if best and not reduction and _prefers_map(sample, training, selection.scores):
            with suppress(LimitExceededError):
                labels = selection.clustering.labels
                best = neighbor_map.recommend_map_clustering(X_scaled, labels, seed, limits) or best
        if best and best.reduce:
            preprocess.reduce, sample_size = best.reduce, neighbor_map.MAX_SAMPLE_ROWS
        else:
            diagnosis.warnings += _list_limit_warnings(unlogged_scores, selection.scores)
        if best:
            fit = build_recommended_fit(
                best.method, best.params, preprocess, request_options, diagnosis, table
            )
            diagnosis.recommended.clustering, diagnosis.n_groups = fit, best.n_clusters
        if sample_size < len(X_scaled):
            diagnosis.sampled["recommended.clustering"] = sample_size
    with record_unavailable(diagnosis, "segments"):
        add_segmentation(diagnosis, sample, request_options, all_rows, matrix_kind)
    diagnosis.advice = build_advice(diagnosis, all_rows, bool(questionnaire_items))
    return diagnosis


def _prefers_map(
    sample: SourceSample[DiagnoseOptions], training: TrainingTable, kmeans_scores: ClusterChoice
) -> bool:
    """Return whether the rows are embeddings whose clusters overlap, and a fit can map them."""
    max_rows = min(MAX_SAMPLE_ROWS, sample.limits.max_neighbor_rows)
    return (
        is_embedding(training.matrix, training.vectors)
        and (kmeans_scores.silhouette[kmeans_scores.best_silhouette - 1] or 0)
        < MIN_KMEANS_SILHOUETTE
        and training.weights is None
        and sample.is_complete
        and len(training.matrix) <= max_rows
    )


def _list_mixed_columns(training: TrainingTable) -> list[str]:
    return [name for name, column in training.roles.items() if column.role == "mixed"]


def _locate_mixed_column_errors(
    sample: SourceSample[DiagnoseOptions], training: TrainingTable
) -> None:
    """Make the roles and warnings of mixed columns refer to the file's rows, not the sample's."""
    for name in (mixed_columns := _list_mixed_columns(training)):
        reason = training.roles[name].reason
        located = sample.locate_message(reason, name, mixed_columns)
        training.roles[name] = training.roles[name].model_copy(update={"reason": located})
        for warning in training.warnings:
            warning.message = warning.message.replace(reason, located)


def _can_use_available_cases(
    training: TrainingTable, options: DiagnoseOptions, diagnosis: Diagnosis
) -> bool:
    """Return whether the table has missing values and can be fitted with `missing=available`."""
    preprocess = options.preprocess
    if preprocess.missing not in ("auto", "drop", "available") or preprocess.scale == "unit":
        return False
    with suppress(InvalidInputError):
        if diagnosis.missing.n_incomplete_rows:
            check_item_correlations(training.matrix, training.schema.output_names)
            return True
    return False


def _build_reduction_options(options: DiagnoseOptions) -> FitOptions | None:
    """Return the options that fit only the `reduce` step, if any, validated as in `/fit`."""
    if (reduce := options.preprocess.reduce) is None:
        return None
    check_supports_weights(build_reduction(reduce), options)
    members = {name: value for name, value in options if name in FitOptions.model_fields}
    members["describe"] = None
    members["preprocess"] = options.preprocess.model_copy(update={"reduce": None})
    return FitOptions(method=reduce.method, params=reduce.params, **members)


def _add_factor_count(diagnosis: Diagnosis, source_sample: SourceSample[DiagnoseOptions]) -> None:
    """Count factors on the items, rows and correlations that a factor analysis would use."""
    if diagnosis.n_factors is None:
        return
    table, options, limits = source_sample.table, source_sample.options, source_sample.limits
    selection = ColumnSelectionOptions(only_items=True, uses_categories=False, lenient=True)
    try:
        items = TrainingTable.from_table(table, options, limits, selection)
    except InvalidInputError as error:  # Every feature is a default category.
        diagnosis.n_factors, diagnosis.unavailable["n_factors"] = None, str(error)
        return
    policy = options.preprocess.missing
    scale = options.preprocess.scale or items.get_default_scale()
    if policy == "available" and scale != "unit":
        items = items.drop_unusable_rows(policy)
    else:
        items, policy = _resolve_missing_values(source_sample, items, policy, diagnosis)
    data = items.fit_preprocessing(policy, scale).data
    names, X = items.schema.output_names, data.sample.X
    try:
        sample = SampleMoments.from_rows(X, FitInput(data, names, names), WarningList())
    except InvalidInputError:
        # A fit rejects constant or collinear items, but a diagnosis still counts their factors.
        if names == diagnosis.features or has_nan(X):
            return
        item_diagnosis = diagnosis.model_copy(update={"features": names, "warnings": []})
        with suppress(InvalidInputError):
            correlations.add_correlations(item_diagnosis, X, items, options.random_state, limits)
        diagnosis.n_factors = item_diagnosis.n_factors
    else:
        overall, per_feature = sample.pearson.compute_kmo()
        diagnosis.n_factors = FactorCount(
            parallel=count_factors(sample, options.random_state)[0],
            kmo=KMO(overall=overall, per_feature=dict(zip(names, per_feature, strict=True))),
        )
    if diagnosis.n_factors and names != diagnosis.features:
        diagnosis.n_factors.items = names


def _detect_matrix_kind(training: TrainingTable) -> MatrixKind | None:
    X, names, kinds = training.matrix, training.schema.output_names, list(_MATRIX_REMEDIES)
    return detect_matrix_kind(X, names, training.row_labels, kinds) if len(X) > 2 else None


def _resolve_missing_values(
    sample: SourceSample[DiagnoseOptions],
    training: TrainingTable,
    policy: Missing,
    diagnosis: Diagnosis,
) -> tuple[TrainingTable, Missing]:
    """Drop the rows that a fit would drop, and return the table and the effective `missing` policy.

    Where a fit would raise an error, empty columns are removed and the policy becomes `mean`.
    """
    spans, names = training.schema.spans, training.schema.output_names
    observed_features = [
        name for name, span in spans.items() if diagnosis.statistics.keys() >= set(names[span])
    ]
    if not observed_features:
        raise InvalidInputError("No row has both an observed value and a positive weight.")
    if len(observed_features) < len(spans):
        matrix = np.hstack([training.matrix[:, spans[feature]] for feature in observed_features])
        schema = training.schema.select_features(observed_features)
        vectors = [schema.spans[name] for name in schema.vector_features]
        training = replace(training, schema=schema, matrix=matrix, vectors=vectors)
    X, schema = training.matrix, training.schema
    uses_available_cases = policy == "available"
    policy = "auto" if uses_available_cases else policy
    try:
        if (is_usable := find_usable_rows(X, schema, policy)) is not None:
            check_dropped_fraction(X, schema, is_usable, policy)
    except InvalidInputError as error:
        cause = str(error)
        if isinstance(error, CellError) and error.column is not None:
            cause = sample.locate_message(cause, error.column, _list_mixed_columns(training))
        reason = (
            "Most rows have a missing value."
            if uses_available_cases
            else f"A fit would be rejected. {cause}"
        )
        message = (
            f"{reason} This diagnosis imputes missing values as missing=mean does, which weakens "
            "the correlations."
        )
        training.warnings.append(Notice(code="gaps_filled", message=message))
        policy = "mean"
    return training.drop_unusable_rows(policy), policy


def _preprocess_with_log(training: TrainingTable, preprocess: Preprocess) -> Matrix:
    assert isinstance(preprocess.log, list)
    logged = replace(training, schema=replace(training.schema, log_features=preprocess.log))
    scale = preprocess.scale or training.get_default_scale()
    return logged.fit_preprocessing(preprocess.missing, scale).data.sample.X


def _list_limit_warnings(*selections: ClusterChoice) -> list[Notice]:
    if not is_search_limit(k := max(scores.best_silhouette for scores in selections)):
        return []
    message = (
        f"The k-means silhouette is best at k = {k}, which is only the limit of the search. There "
        "may be more clusters, or many repeated values: to search further, fit kmeans with a "
        "higher max_clusters."
    )
    return [Notice(code="max_clusters_reached", message=message)]


def _add_distance_diagnostics(
    diagnosis: Diagnosis, X: Matrix, weights: Vector | None, seed: int
) -> SelectionResult:
    """Set `distance_contrast` and `n_clusters`, and return the k-means model selection."""
    with record_unavailable(diagnosis, "distance_contrast"):
        diagnosis.distance_contrast = ratio = contrast.compute_distance_contrast(X, weights, seed)
        if (size := contrast.get_sample_size(X)) < len(X):
            diagnosis.sampled["distance_contrast"] = size
        if ratio < contrast.LOW_CONTRAST_THRESHOLD and len(X) >= contrast.MIN_ROWS_FOR_WARNING:
            message = (
                f"A row's farthest neighbour is only {ratio:.2f} times as far as its nearest, so "
                "distances are uninformative. Before clustering, MDS or t-SNE, choose fewer "
                """'features', or set reduce={"method": "pca"}."""
            )
            diagnosis.warnings.append(Notice(code="low_distance_contrast", message=message))
    selection = select_n_clusters(X, weights, KMeansParams(random_state=seed))
    diagnosis.n_clusters = scores = selection.scores
    sizes = {"inertia": scores.inertia_sample_size, "silhouette": scores.silhouette_sample_size}
    diagnosis.sampled |= {f"n_clusters.{metric}": size for metric, size in sizes.items() if size}
    return selection
