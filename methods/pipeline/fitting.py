"""Fit a model: scan the source, fit the preprocessing and the estimators, build the document."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from methods.alignment.cluster_ids import IdAllocator, allocate_from_minimum
from methods.framework.capabilities import Capabilities
from methods.framework.estimator import Clusterer, Estimator, check_rows_differ
from methods.framework.fit_input import FitInput
from methods.framework.fit_result import FitResult
from methods.framework.progress import ProgressCallback, ignore_progress
from methods.numerics.arrays import Matrix
from methods.outliers.detector import OutlierCalibrator
from methods.pipeline.drift_baseline import build_drift_baseline
from methods.pipeline.model import Model
from methods.pipeline.plot_sample import ColorColumn, check_image_shape, sample_for_plots
from methods.pipeline.recut import retain_rows
from methods.pipeline.refit import (
    UNITS_CHANGED,
    build_previous_model,
    compute_similarities,
    make_not_aligned_warning,
    record_alignment,
)
from methods.pipeline.rules import add_rules
from methods.pipeline.scan import SourceScan, scan_source
from methods.pipeline.sparse_rows import (
    add_projection,
    build_calibrator,
    list_projection_warnings,
    select_reported_columns,
)
from methods.pipeline.topics import add_topics
from methods.preprocessing.feature_schema import FeatureSchema
from methods.preprocessing.missing import is_imputation
from methods.preprocessing.scaling import Scaler
from methods.preprocessing.source import RowSource, to_source
from methods.preprocessing.supplementary_columns import (
    encode_supplementary_columns,
    map_indicators_to_features,
    read_row_groups,
    read_row_texts,
)
from methods.preprocessing.table import Table
from methods.preprocessing.training_table import FittedPreprocessing, TrainingTable
from methods.registry import METHODS, build_estimator
from schemas.base import Notice
from schemas.errors import InvalidInputError, LatentiaError, quote_names
from schemas.limits import Limits
from schemas.requests import FitOptions, Preprocess, Reduce, TrainingOptions
from schemas.responses import ModelDocument, OutlierCalibration, ScalerValues
from schemas.tables import Label

Chain = dict[str, Estimator[Any]]
"""The estimators by step name: optionally `project` and `reduce`, then `estimator`."""
PlotSampler = Callable[[Estimator[Any], FitInput, Matrix | None], dict[str, Any]]


def fit_model(
    rows: Table | RowSource,
    options: FitOptions,
    limits: Limits,
    progress: ProgressCallback = ignore_progress,
    previous: Model | None = None,
    allocate_ids: IdAllocator = allocate_from_minimum,
) -> Model:
    """Fit on `rows`. Cluster numbers and axes are aligned to `previous`, if it is comparable."""
    chain, source = build_estimators(options), to_source(rows)
    estimators = list(chain.values())
    select_features = estimators[0].get_capabilities().feature_selector
    if select_features and (features := select_features(source.names)):
        options = options.model_copy(update={"features": features})
    scan = scan_source(source, options, limits, estimators, progress)
    with scan.locate_errors():
        if scan.training.schema.is_sparse:
            chain = add_projection(chain, scan.training)
            _check_chain(chain, options)
        return _fit_pipeline(chain, scan, previous, allocate_ids)


def build_estimators(options: FitOptions) -> Chain:
    """Return the unfitted estimators. Raise an error for options that no table can satisfy."""
    chain: Chain = {"estimator": build_estimator(options.method, options.params)}
    if reduce := options.preprocess.reduce:
        chain = {"reduce": build_reduction(reduce)} | chain
    _check_chain(chain, options)
    return chain


def _check_chain(chain: Chain, options: FitOptions) -> None:
    for estimator in chain.values():
        estimator.get_capabilities()  # Raises if the parameters are inconsistent.
        check_supports_weights(estimator, options)
        if options.preprocess.missing == "available":
            _check_allows_nan(estimator, options)
    if options.describe and not isinstance(chain["estimator"], Clusterer):
        names = _format_methods(lambda method: issubclass(method, Clusterer))
        raise InvalidInputError(f"{options.method} takes no 'describe'. These do: {names}.")


def build_reduction(reduce: Reduce) -> Estimator[Any]:
    reduction = build_estimator(reduce.method, reduce.params, "preprocess.reduce.params")
    if not _is_reduction(type(reduction)):
        names = _format_methods(_is_reduction)
        raise InvalidInputError(f"'reduce' takes a reduction, not {reduce.method}: {names}.")
    return reduction


def _is_reduction(method: type[Estimator[Any]]) -> bool:
    return not (issubclass(method, Clusterer) or method.capabilities.returns_training_rows)


def check_supports_weights(estimator: Estimator[Any], options: TrainingOptions) -> None:
    if options.weights is not None and not estimator.capabilities.supports_sample_weight:
        names = _format_methods(lambda method: method.capabilities.supports_sample_weight)
        raise InvalidInputError(f"{estimator.name} takes no 'weights'. These do: {names}.")


def _check_allows_nan(estimator: Estimator[Any], options: FitOptions) -> None:
    if not estimator.capabilities.allows_nan:
        names = _format_methods(lambda method: method.capabilities.allows_nan)
        raise InvalidInputError(
            f"{estimator.name} does not allow missing values: use missing=drop, mean or median. "
            f"missing=available is for {names}."
        )
    if options.preprocess.scale == "unit":
        raise InvalidInputError(
            "scale=unit cannot be combined with missing=available: the L2 norm is undefined for a "
            "row with missing values. Leave one of them out."
        )


def _format_methods(predicate: Callable[[type[Estimator[Any]]], bool]) -> str:
    return quote_names([name for name, method in METHODS.items() if predicate(method)])


def _fit_pipeline(
    chain: Chain, scan: SourceScan, previous: Model | None, allocate_ids: IdAllocator
) -> Model:
    table, options, limits = scan.sample.table, scan.sample.options, scan.sample.limits
    first = next(iter(chain.values()))
    color = ColorColumn.find(table, options)
    warnings = _prepare_input(first, scan)
    capabilities = first.get_capabilities()
    preprocess = _resolve_preprocess(scan.training, capabilities)
    training, data = scan.build_training_data()
    preprocessing = training.fit_preprocessing(preprocess.missing, preprocess.scale or "none", data)
    check_rows_differ(preprocessing.data.sample.X)
    fit_input = _build_fit_input(chain, scan, training, preprocessing)
    if previous:
        try:
            target = build_previous_model(previous, table, training, [*chain.values()], limits)
            fit_input = replace(fit_input, previous=target)
        except LatentiaError as error:
            warnings.append(make_not_aligned_warning(previous.document.id, error))

    sample_plots = partial(sample_for_plots, training.row_selection, color, options.image_shape)
    start_calibration = partial(build_calibrator, training.schema, training.matrix, fit_input)
    results, calibrator = _fit_chain(
        chain, fit_input, scan.report_progress, sample_plots, start_calibration
    )
    warnings += list_projection_warnings(chain)
    detector = calibrator.build_detector(capabilities.matrix_kind)
    read_cells, texts = partial(_read_cells, table, training), None
    if isinstance(chain["estimator"], Clusterer):
        texts = read_row_texts(table, options, training, limits)
        results["estimator"] = add_topics(results["estimator"], texts, training.weights)
    if not capabilities.matrix_kind:
        results["estimator"] = add_rules(
            results["estimator"], training.matrix, training.schema, training.weights, read_cells
        )

    reason = detector.uncalibrated_reason
    calibration = OutlierCalibration(calibrated=reason is None, reason=reason)
    document = _build_document(chain, scan, training, preprocess, results, calibration, warnings)
    document.scaler = _describe_scaler(preprocessing.steps.get("scale"), training.schema)
    pipeline = Pipeline([*preprocessing.steps.items(), *chain.items()])
    plot_data = {key: item for result in results.values() for key, item in result.plot_data.items()}
    model = Model(document, training.schema, pipeline, detector, plot_data)
    if model.estimator.capabilities.supports_recut:
        model.retained_rows = retain_rows(model, fit_input, results, calibrator, read_cells, texts)
    similarities = None
    if fit_input.previous:
        similarities = compute_similarities(model, training.matrix, fit_input.previous)
    record_alignment(model, previous, similarities, allocate_ids)
    if fit_input.previous and fit_input.previous.units_changed:
        document.warnings.append(UNITS_CHANGED)
    if not capabilities.matrix_kind:
        model.baseline = build_drift_baseline(model, scan.training, training.resolved_weights)
    _record_sampling(document, scan, len(training.matrix), results)
    return model


def _prepare_input(estimator: Estimator[Any], scan: SourceScan) -> list[Notice]:
    """Replace the scanned matrix by the result of `prepare_input`, and return its warnings."""
    training, names, limits = scan.training, scan.training.schema.output_names, scan.sample.limits
    check_image_shape(scan.sample.options.image_shape, len(names))
    if training.schema.is_sparse and not scan.sample.options.image_shape:
        reported = select_reported_columns(training.matrix)
        training.schema = replace(training.schema, reported_columns=reported)
    prepared = estimator.run_prepare(
        FitInput.from_array(training.matrix, names, row_labels=training.row_labels, limits=limits)
    )
    training.matrix = prepared.X
    return list(prepared.warnings)


def _resolve_preprocess(training: TrainingTable, capabilities: Capabilities) -> Preprocess:
    """Return the options with their default scale. `capabilities` are the first estimator's."""
    requested = training.preprocess
    if not capabilities.matrix_kind:
        scale = requested.scale or training.get_default_scale(capabilities.default_scale)
        return requested.model_copy(update={"scale": scale})
    is_scaled = requested.scale not in (None, "none") or requested.log
    if is_scaled or is_imputation(requested.missing) or training.weights is not None:
        raise InvalidInputError(
            f"The table is a {capabilities.matrix_kind}, which cannot be scaled, imputed or "
            "weighted. Leave 'scale', 'log', 'missing' and 'weights' out."
        )
    return requested.model_copy(update={"scale": "none"})


def _build_fit_input(
    chain: Chain, scan: SourceScan, training: TrainingTable, preprocessing: FittedPreprocessing
) -> FitInput:
    table, options, limits = scan.sample.table, scan.sample.options, scan.sample.limits
    data, indicators = preprocessing.data, map_indicators_to_features(training.schema)
    schema = training.schema
    original = schema.take_reported_columns(data.sample.original)
    data = replace(data, sample=data.sample._replace(original=original))
    if supplementary := encode_supplementary_columns(table, options, training, limits):
        values = supplementary.matrix[training.row_selection]
        data = replace(data, sample=data.sample._replace(supplementary=values))
        indicators |= map_indicators_to_features(supplementary.schema)
    group = chain["estimator"].get_capabilities().group_column
    return FitInput(
        data=data,
        features=training.schema.output_names,
        original_features=schema.reported_schema.output_names,
        reported_columns=schema.reported_columns or slice(None),
        supplementary_features=supplementary.schema.output_names if supplementary else [],
        row_labels=training.row_labels,
        vectors=training.vectors,
        indicators=indicators,
        latent_features=training.schema.text_outputs,
        groups=read_row_groups(table, group, options, training, limits) if group else None,
        may_contain_nan=options.preprocess.missing == "available",
        upstream_steps=[step for name, step in preprocessing.steps.items() if name != "impute"],
        log_jacobian=preprocessing.log_jacobian,
        limits=limits,
    )


def _fit_chain(
    chain: Chain,
    fit_input: FitInput,
    progress: ProgressCallback,
    sample_plots: PlotSampler,
    start_calibration: Callable[[Matrix | None], OutlierCalibrator],
) -> tuple[dict[str, FitResult], OutlierCalibrator]:
    """Fit each estimator on the output of the one before. Return the results by step name.

    `start_calibration` takes the first estimator's embedding.
    """
    calibrator: OutlierCalibrator | None = None

    def fit_step(name: str, step_input: FitInput) -> FitResult:
        nonlocal calibrator
        step_progress = _scale_progress(progress, list(chain).index(name), len(chain))
        step_progress("fitting", 0.0)
        result = chain[name].run_fit(replace(step_input, progress=step_progress))
        calibrator = calibrator or start_calibration(result.embedding)
        calibrator.add_estimator(chain[name], step_input, result)
        return replace(result, compute_held_out_statistics=None)  # Frees the fit's large arrays.

    results, estimator = {}, chain["estimator"]
    for name, next_name in pairwise(chain):
        # Callers never see the reduction's columns, so only a warm start needs `previous`.
        previous = fit_input.previous.reduction if fit_input.previous and name == "reduce" else None
        result = fit_step(name, replace(fit_input, previous=previous))
        fit_input = _reduce_input(fit_input, chain[name], result.embedding)
        warnings = [*result.warnings, *_prepare_reduced_input(chain[next_name], fit_input)]
        results[name] = replace(result, warnings=warnings)
    result = fit_step("estimator", fit_input)
    plot_data = {**result.plot_data, **sample_plots(estimator, fit_input, result.embedding)}
    assert calibrator is not None
    return results | {"estimator": replace(result, plot_data=plot_data)}, calibrator


def _read_cells(table: Table, training: TrainingTable, feature: str) -> list[Label]:
    cells = table.get_labels(table.names_or_positions.index(feature))
    return np.array(cells, object)[training.row_selection].tolist()


def _reduce_input(
    fit_input: FitInput, reduction: Estimator[Any], embedding: Matrix | None
) -> FitInput:
    """Return the input of the estimator that follows the fitted `reduction`."""
    X = np.ascontiguousarray(reduction.transform_training_rows(fit_input.X, embedding, slice(None)))
    return replace(
        fit_input,
        data=fit_input.data.transform(reduction.transform_array, transformed_sample=X),
        features=reduction.output_names,
        vectors=(),
        upstream_steps=[*fit_input.upstream_steps, reduction],
        log_jacobian=0.0,
    )


def _prepare_reduced_input(estimator: Estimator[Any], fit_input: FitInput) -> Sequence[Notice]:
    """Return the warnings of `prepare_input`. Raise if `estimator` expects a square matrix."""
    warnings: Sequence[Notice] = ()
    if not estimator.get_capabilities().matrix_kind:
        warnings = estimator.run_prepare(fit_input).warnings
    if matrix_kind := estimator.get_capabilities().matrix_kind:
        raise InvalidInputError(f"A {matrix_kind} cannot be reduced first. Leave 'reduce' out.")
    return warnings


def _scale_progress(progress: ProgressCallback, index: int, n_steps: int) -> ProgressCallback:
    """Map the progress of step `index` to its part of the interval from 0.05 to 0.95."""
    return lambda stage, fraction: progress(stage, 0.05 + 0.9 * (index + fraction) / n_steps)


def _build_document(
    chain: Chain,
    scan: SourceScan,
    training: TrainingTable,
    preprocess: Preprocess,
    results: dict[str, FitResult],
    calibration: OutlierCalibration,
    warnings: list[Notice],
) -> ModelDocument:
    options, schema = scan.sample.options, training.schema
    if reduction := chain.get("reduce"):
        preprocess.reduce = Reduce(method=reduction.name, params=reduction.params.model_dump())
    encoded_names = schema.reported_schema.output_names
    summaries = {name: result.summary.model_dump() for name, result in results.items()}
    fit_warnings = [warning for result in results.values() for warning in result.warnings]
    roles, ignored = scan.sample.add_unread_columns(training.roles, training.ignored_columns)
    return ModelDocument(
        id=secrets.token_hex(16),
        name=options.name,
        tags=options.tags,
        method=options.method,
        created_at=datetime.now(UTC),
        n_samples=next(iter(results.values())).n_samples or training.n_usable_rows,
        n_features=len(schema.features),
        features=schema.features,
        encoded_features=None if encoded_names == schema.features else encoded_names,
        ignored_columns=ignored,
        column_roles=roles,
        weights=options.weights,
        weight_kind=training.resolved_weights.kind if training.resolved_weights else None,
        n_dropped=training.n_dropped_rows,
        params=chain["estimator"].params.model_dump(),
        preprocess=preprocess,
        summary=summaries["estimator"],
        reduce_summary=summaries.get("reduce"),
        outliers=calibration,
        warnings=[*training.warnings, *warnings, *fit_warnings],
    )


def _describe_scaler(scaler: object, schema: FeatureSchema) -> ScalerValues | None:
    if not isinstance(scaler, Scaler) or scaler.kind == "unit":
        return None
    names = schema.reported_schema.output_names
    rows = schema.take_reported_columns(np.array([scaler.center_, scaler.scale_])).tolist()
    center, scale = (dict(zip(names, values, strict=True)) for values in rows)
    return ScalerValues(center=center, scale=scale)


def _record_sampling(
    document: ModelDocument, scan: SourceScan, n_usable_rows: int, results: dict[str, FitResult]
) -> None:
    """Record which parts of `document` come from the sample, which has `n_usable_rows`."""
    sample = scan.sample
    if scan.totals:
        fields = [
            f"summary.{name}" for result in results.values() for name in result.sampled_fields
        ]
        sizes = dict.fromkeys(["outliers", "plots", "drift", *fields], n_usable_rows)
        document.sampled = {"column_roles": sample.table.n_rows} | sizes
    elif not sample.is_complete:
        document.sampled = {"model": sample.table.n_rows}
        document.warnings.append(sample.build_warning("This model was fitted on"))
