"""The registry of operations: where each runs, whether it may be a job, and what it writes."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Literal

from service.messages import OperationResponse
from service.operations import (
    batch,
    datasets,
    diagnose,
    drift,
    export,
    fit,
    inference,
    plots,
    quantize,
    versions,
)
from service.operations.apply import INVERSE_TRANSFORM, PREDICT, TRANSFORM, ApplyAction, apply_model
from service.operations.runtime import Operation


class Placement(Enum):
    """Where an operation runs when it is not a job."""

    INLINE = auto()
    """In the HTTP process, and again in a worker if it raises `ExecutionBudgetExceeded`.

    The operation must call `runtime.get_model` and `runtime.check_time_budget`.
    """
    REQUEST_WORKER = auto()
    """In a worker, for at most `max_request_seconds`."""
    DOWNLOAD_WORKER = auto()
    """In a worker, which may stream `chunks`. `max_request_seconds` applies to each of them."""
    FIT_WORKER = auto()
    """In a worker, for at most `max_fit_seconds`. An Idempotency-Key or Redis makes it a job."""


@dataclass(frozen=True)
class JobSpec:
    """How an operation handles `Prefer: respond-async`."""

    run: Operation[OperationResponse]
    validate: Operation[bool]
    """Raises for invalid options without reading the table. Returns whether to queue a job."""


@dataclass(frozen=True)
class OperationSpec:
    """The functions are pickled for the workers, so they cannot be lambdas."""

    run: Callable[..., OperationResponse]
    """An `Operation`, which may also take keyword arguments from its route."""
    placement: Placement
    job: JobSpec | None = None
    writes: Literal["models", "datasets"] | None = None
    """What `run` changes in the store."""

    def __post_init__(self) -> None:
        if self.placement is Placement.INLINE and self.writes:
            raise ValueError(f"An inline operation is restarted, so it cannot write {self.writes}.")


def _build_apply_spec(action: ApplyAction) -> OperationSpec:
    job = JobSpec(partial(batch.score_dataset, action), partial(batch.validate_job, action))
    return OperationSpec(partial(apply_model, action), Placement.INLINE, job)


OPERATIONS = {
    "fit": OperationSpec(
        fit.fit_and_store,
        Placement.FIT_WORKER,
        JobSpec(fit.fit_and_store, fit.validate_job),
        writes="models",
    ),
    "create_version": OperationSpec(
        versions.create_version,
        Placement.FIT_WORKER,
        JobSpec(versions.create_version, versions.validate_job),
        writes="models",
    ),
    "predict": _build_apply_spec(PREDICT),
    "transform": _build_apply_spec(TRANSFORM),
    "inverse_transform": _build_apply_spec(INVERSE_TRANSFORM),
    "infer": OperationSpec(inference.infer, Placement.INLINE),
    "get_model_metadata": OperationSpec(inference.get_model_metadata, Placement.INLINE),
    "get_model_readiness": OperationSpec(inference.get_model_readiness, Placement.INLINE),
    "create_dataset": OperationSpec(
        datasets.create_dataset, Placement.REQUEST_WORKER, writes="datasets"
    ),
    "get_dataset_rows": OperationSpec(datasets.get_dataset_rows, Placement.DOWNLOAD_WORKER),
    "diagnose": OperationSpec(diagnose.diagnose_table, Placement.REQUEST_WORKER),
    "drift": OperationSpec(drift.compare_with_baseline, Placement.REQUEST_WORKER),
    "export_model": OperationSpec(export.export_model, Placement.REQUEST_WORKER),
    "quantize_image": OperationSpec(quantize.quantize_image, Placement.REQUEST_WORKER),
    "render_plot": OperationSpec(plots.render_plot, Placement.REQUEST_WORKER),
    "render_report": OperationSpec(plots.render_report, Placement.REQUEST_WORKER),
}
"""Job records store these names."""

JOB_OPERATIONS = {name: spec.job.run for name, spec in OPERATIONS.items() if spec.job}
"""The only functions that a job can run."""
