"""Fit a model and store it."""

from functools import partial

import orjson

from methods.alignment.cluster_ids import IdAllocator, allocate_from_minimum
from methods.palette.models import CHANNELS, build_palette_options, fit_palette
from methods.pipeline.fitting import build_estimators, fit_model
from methods.pipeline.model import Model
from methods.pipeline.refit import make_not_aligned_warning
from methods.preprocessing.table import Table
from model_store.cluster_ids import reserve_cluster_ids
from schemas.base import Notice
from schemas.errors import DamagedModelError, InvalidInputError, NotFoundError
from schemas.requests import FitOptions
from service.codecs.content import Content
from service.codecs.envelope import parse_request
from service.codecs.images import get_image_files, has_images
from service.codecs.results import serialize_result
from service.codecs.row_alignment import align_rows
from service.messages import OperationRequest, OperationResponse
from service.operations.name_conflicts import check_candidate_columns, check_fitted_features
from service.operations.rows import check_dataset_request, get_limits, load_table, read_rows
from service.operations.runtime import Runtime

FitOutput = tuple[Model, dict[str, orjson.Fragment]]
"""A model, and the response members to add to its document."""


def fit_and_store(request: OperationRequest, runtime: Runtime) -> OperationResponse:
    runtime.progress("reading", 0.0)
    options, content = _read_options(request, runtime)
    previous, warnings = _load_previous_model(options, runtime)
    is_refit = previous is not None or bool(warnings)
    allocate_ids = build_id_allocator(options.name if is_refit else None, runtime)
    if has_images(content):
        model, extra_members = _fit_on_images(content, options, previous, allocate_ids, runtime)
    else:
        model, extra_members = _fit_on_table(
            request, content, options, previous, allocate_ids, runtime
        )
    model.document.warnings += warnings
    model.document.dataset_id = options.dataset
    return store_model(model, options, runtime, extra_members)


def build_id_allocator(name: str | None, runtime: Runtime) -> IdAllocator:
    """Return the source of ids for new clusters, which no version of `name` has used."""
    if name is None:
        return allocate_from_minimum
    return partial(reserve_cluster_ids, runtime.store.storage, name)


def store_model(
    model: Model, options: FitOptions, runtime: Runtime, extra_members: dict[str, orjson.Fragment]
) -> OperationResponse:
    """Store `model` as `options` specify, and return its document with `extra_members`."""
    check_fitted_features(model, options, runtime.store)
    body = orjson.dumps(model.document.model_dump(mode="json") | extra_members)
    runtime.progress("storing", 0.95)
    runtime.save_model(model, options.promote)
    return OperationResponse(body, status=201, headers={"Location": f"/models/{model.document.id}"})


def validate_job(request: OperationRequest, runtime: Runtime) -> bool:
    options, _ = _read_options(request, runtime)
    if options.previous and options.previous != "none":
        runtime.store.resolve_id(options.previous)
    return True


def _read_options(request: OperationRequest, runtime: Runtime) -> tuple[FitOptions, Content]:
    """Validate everything that does not depend on the table, before it is read or queued."""
    options, content = parse_request(request, FitOptions, runtime.limits)
    if options.dataset is not None:
        check_dataset_request(request, content)
        runtime.datasets.get(options.dataset)
    if has_images(content):
        return build_palette_options(options), content
    if options.n_colors is not None:
        raise InvalidInputError(
            "'n_colors' is for images. For a table, set the parameter 'n_clusters'."
        )
    build_estimators(options)
    return options, content


def _load_previous_model(
    options: FitOptions, runtime: Runtime
) -> tuple[Model | None, list[Notice]]:
    """Load the model to align with. If it is damaged, warn, because a refit must replace it."""
    if options.previous is None:
        model_id = options.name and runtime.store.find_latest_version(options.name)
    else:
        model_id = (
            None if options.previous == "none" else runtime.store.resolve_id(options.previous)
        )
    if not model_id:
        return None, []
    try:
        return runtime.store.get(model_id), []
    except (DamagedModelError, NotFoundError) as reason:
        return None, [make_not_aligned_warning(model_id, reason)]


def _fit_on_table(
    request: OperationRequest,
    content: Content,
    options: FitOptions,
    previous: Model | None,
    allocate_ids: IdAllocator,
    runtime: Runtime,
) -> FitOutput:
    rows = read_rows(request, content, options, runtime)
    column_names = rows.names_or_positions if isinstance(rows, Table) else rows.names
    check_candidate_columns(column_names, options, runtime.store)
    if not options.return_output:
        limits = get_limits(rows, runtime)
        return fit_model(rows, options, limits, runtime.progress, previous, allocate_ids), {}
    table = load_table(rows, runtime, "Omit 'return_output' and score the dataset as a job")
    model = fit_model(table, options, runtime.limits, runtime.progress, previous, allocate_ids)
    output = align_rows(model.predict(table, runtime.limits), table)
    return model, {"output": orjson.Fragment(serialize_result(output))}


def _fit_on_images(
    content: Content,
    options: FitOptions,
    previous: Model | None,
    allocate_ids: IdAllocator,
    runtime: Runtime,
) -> FitOutput:
    from service.codecs.images.reading import read_images

    check_candidate_columns(CHANNELS, options, runtime.store)
    images = [picture.pixels for picture in read_images(get_image_files(content), runtime.limits)]
    model = fit_palette(images, options, runtime.limits, runtime.progress, previous, allocate_ids)
    return model, {}
