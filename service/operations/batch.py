"""Apply a model to a dataset in a job, and store the result as a new dataset."""

from functools import partial
from typing import TYPE_CHECKING

from methods.pipeline.model import Model
from methods.pipeline.result import Result
from methods.preprocessing.column_names import find_columns
from methods.preprocessing.table import Table
from model_store.datasets import DatasetStore
from model_store.layout import generate_id
from model_store.storage import open_storage
from schemas.errors import InvalidInputError
from schemas.limits import Limits
from schemas.requests import ApplyOptions
from schemas.tables import TableOptions
from service.codecs.envelope import parse_request
from service.datasets.destination import Destination, DraftWriter, Receipt
from service.datasets.files import File, is_within, resolve_within_roots
from service.messages import OperationRequest, OperationResponse, PredictionCounts
from service.operations.apply import INVERSE_TRANSFORM, ApplyAction, count_predictions
from service.operations.datasets import build_created_response
from service.operations.rows import check_dataset_request, get_limits, read_rows
from service.operations.runtime import Runtime

if TYPE_CHECKING:  # pyarrow is slow to import.
    from service.datasets.scoring import ScoredBlock, Scorer
    from service.datasets.source import FileSource


def validate_job(action: ApplyAction, request: OperationRequest, runtime: Runtime) -> bool:
    """Return whether the request names a dataset. Rows in the body are scored without a job."""
    options, content = parse_request(request, action.options, runtime.limits)
    if options.dataset is None:
        return False
    check_dataset_request(request, content)
    runtime.store.resolve_id(options.model_id)
    _check_locations(options, runtime)
    return True


def score_dataset(
    action: ApplyAction, request: OperationRequest, runtime: Runtime
) -> OperationResponse:
    from service.datasets.listing import find_enclosing_table
    from service.datasets.scoring import merge_warnings, sum_counts

    runtime.progress("reading", 0.0)
    options, content = parse_request(request, action.options, runtime.limits)
    settings, destination = runtime.settings, _resolve_destination(options, runtime)
    if destination and (receipt := destination.read_receipt()) and receipt.job_id == runtime.job_id:
        destination.clean_up(receipt.result_id)  # An earlier attempt was killed after its commit.
        with runtime.datasets.write_transaction(receipt.result_id, settings.max_fit_seconds):
            runtime.before_storing()
            return _save_result(receipt, destination, [], options, runtime)
    _check_locations(options, runtime)
    if destination and (table := find_enclosing_table([destination.location])):
        raise InvalidInputError(
            f"'destination' is inside {table[1].description}. Name a directory outside it."
        )
    model, result_id = runtime.get_model(options.model_id), generate_id()
    rows = read_rows(request, content, options, runtime)
    writer = (
        destination.get_draft_writer(result_id)
        if destination
        else DraftWriter(runtime.catalog.get_part_location(result_id, ""), ".parquet")
    )
    runtime.set_rollback(partial(_roll_back, settings.store, result_id, writer, destination))
    location = destination.location if destination else ""
    with runtime.datasets.write_transaction(result_id, settings.max_fit_seconds, location):
        writer.create_token()
        blocks = _score_blocks(action, model, rows, options, writer, runtime)
        receipt = Receipt(
            job_id=runtime.job_id,
            result_id=result_id,
            counts=sum_counts(blocks),
            warnings=merge_warnings(blocks, rows.n_rows),
        )
        runtime.progress("storing", 0.95)
        runtime.before_storing()
        if destination:
            names = [block.name for block in blocks]
            destination.publish(receipt, names, settings.data_roots, settings.job_lease_seconds)
        else:
            writer.delete_token()
        files = [
            File(writer.get_location(block.name), block.name + writer.suffix, block.size, "")
            for block in blocks
        ]
        return _save_result(receipt, destination, files, options, runtime)


def _score_blocks(
    action: ApplyAction,
    model: Model,
    rows: "Table | FileSource",
    options: ApplyOptions,
    writer: DraftWriter,
    runtime: Runtime,
) -> list["ScoredBlock"]:
    from service.datasets.scoring import Scorer

    apply = partial(_apply_and_count, action, model, options, get_limits(rows, runtime))
    scorer = Scorer(apply, options.keep, writer)
    if isinstance(rows, Table):
        return [scorer(rows)]
    columns = None if action == INVERSE_TRANSFORM else _select_columns(scorer, model, rows)
    try:
        blocks = list(
            rows.map(scorer, columns, lambda fraction: runtime.progress("scoring", 0.95 * fraction))
        )
    except InvalidInputError:
        writer.check_token()  # Reports a revocation without the name of an input file.
        raise
    scorer.unify_schemas(blocks)
    return blocks


def _apply_and_count(
    action: ApplyAction, model: Model, options: ApplyOptions, limits: Limits, table: Table
) -> tuple[Result, PredictionCounts]:
    result = action(model, table, options, limits)
    return result, count_predictions(result, model, options.model_id)


def _save_result(
    receipt: Receipt,
    destination: Destination | None,
    files: list[File],
    options: ApplyOptions,
    runtime: Runtime,
) -> OperationResponse:
    """Save the dataset of the parts in `destination`, or else of `files` in the store."""
    from service.datasets.catalog import Manifest
    from service.datasets.listing import Listing, list_source
    from service.datasets.metadata import read_metadata

    catalog, location = runtime.catalog, destination.location if destination else None
    if location:
        files = list_source(location, runtime.settings.data_roots).files
        files = [file for file in files if receipt.result_id in file.name]
    metadata = read_metadata(Listing.from_files(files), TableOptions(), catalog.limits)
    dataset = catalog.save(
        receipt.result_id,
        Manifest(source=metadata),
        catalog.build_source(metadata, TableOptions()),
        options.expires_in,
        location,
        receipt.warnings,
        model_id=receipt.counts.model_id,
    )
    response = build_created_response(dataset)
    response.prediction_counts = receipt.counts
    return response


def _roll_back(
    store: str, result_id: str, writer: DraftWriter, destination: Destination | None
) -> None:
    """Delete an attempt's dataset and uncommitted files."""
    writer.delete_token()
    if destination:
        destination.clean_up(result_id)
    DatasetStore(open_storage(store)).delete(result_id)


def _resolve_destination(options: ApplyOptions, runtime: Runtime) -> Destination | None:
    if options.destination is None:
        return None
    return Destination(resolve_within_roots(options.destination, runtime.settings.data_roots))


def _check_locations(options: ApplyOptions, runtime: Runtime) -> None:
    """Raise unless `dataset` exists, and `destination` is available and outside its source."""
    source = runtime.datasets.get(options.dataset or "").source
    if destination := _resolve_destination(options, runtime):
        if source and is_within(destination.location, source):
            raise InvalidInputError(
                "'destination' is inside the dataset's source. Name another directory."
            )
        destination.check_available(runtime.settings.data_roots)


def _select_columns(scorer: "Scorer", model: Model, source: "FileSource") -> list[str] | None:
    """Return the columns to read, or None for all. Configure `scorer` from the first rows."""
    head, names = source.head(), source.names
    column_indices, label = model.schema.match_columns(head)
    scorer.label, scorer.has_fixed_label = None if label is None else names[label], True
    if not model.schema.has_names or "*" in (scorer.keep or ()):
        return None
    kept_indices = find_columns(head, scorer.keep, "keep")
    scorer.keep = [names[index] for index in kept_indices]
    return list(
        dict.fromkeys(
            names[index] for index in [*column_indices, *kept_indices, label] if index is not None
        )
    )
