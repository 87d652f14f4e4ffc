"""The stores, limits and callbacks that an operation uses."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from methods.framework.progress import ProgressCallback, ignore_progress
from methods.pipeline.model import Model
from methods.pipeline.state import from_state, to_state
from model_store.datasets import DatasetStore
from model_store.storage import open_storage
from model_store.store import ModelStore
from schemas.limits import Limits
from schemas.responses import ModelDocument
from service.messages import OperationRequest, OperationResponse
from service.operations import cost
from service.settings import Settings
from service.shared_arrays import share_arrays

if TYPE_CHECKING:
    from service.datasets.catalog import Catalog

_models_with_shared_arrays: WeakValueDictionary[str, Model] = WeakValueDictionary()


class ExecutionBudgetExceeded(Exception):
    """The operation exceeds this runtime's budget, and must restart in a less restricted one."""


@dataclass
class Runtime:
    """The dependencies and execution budget of an operation: on the loop, a thread or a worker."""

    store: ModelStore[Model]
    limits: Limits
    settings: Settings = field(default_factory=Settings)
    progress: ProgressCallback = ignore_progress
    before_storing: Callable[[], None] = lambda: None
    """Does not return if the operation has been cancelled."""
    set_rollback: Callable[[Callable[[], None]], None] = lambda rollback: None
    """Takes a picklable function, which the worker's parent calls unless the operation succeeds."""
    job_id: str | None = None
    may_block: bool = True
    """False on the event loop."""
    may_read_datasets: bool = True
    """False where a small body must imply a short operation."""
    time_budget_seconds: float = math.inf
    """The maximum estimated prediction time in this runtime."""

    @classmethod
    def open(cls, settings: Settings) -> "Runtime":
        _raise_malloc_trim_threshold()
        store = ModelStore(open_storage(settings.store), _rebuild_model, settings.cache_bytes)
        return cls(store, settings, settings)

    @property
    def datasets(self) -> DatasetStore:
        return DatasetStore(self.store.storage)

    @property
    def catalog(self) -> "Catalog":
        if not self.may_read_datasets:
            raise ExecutionBudgetExceeded
        from service.datasets.catalog import Catalog  # pyarrow is slow to import.

        return Catalog(self.datasets, self.settings)

    def get_model(self, id_or_name: str) -> Model:
        find = self.store.get if self.may_block else self.store.get_if_cached
        model = find(id_or_name)
        if model is None:
            raise ExecutionBudgetExceeded
        self.check_time_budget(model, row_count=1)
        return model

    def check_time_budget(self, model: Model, row_count: int) -> None:
        """Raise `ExecutionBudgetExceeded` if predicting `row_count` rows would take too long."""
        if self.time_budget_seconds == math.inf:
            return
        if self.may_block:
            cost.benchmark_if_due(model)
            share_indexes(model.document.id)
        if row_count * cost.get_seconds_per_row(model) > self.time_budget_seconds:
            raise ExecutionBudgetExceeded

    def save_model(self, model: Model, promote: bool) -> None:
        state = to_state(model)
        self.before_storing()
        self.store.save(model.document, state, promote)


def share_indexes(model_id: str) -> None:
    """Share the arrays that a large model has derived since it was loaded."""
    if model := _models_with_shared_arrays.get(model_id):
        share_arrays(model, model_id)


def _rebuild_model(document: ModelDocument, state: dict[str, Any]) -> Model:
    model = from_state(document, state)
    if share_arrays(model, document.id):
        _models_with_shared_arrays[document.id] = model
    return model


def _raise_malloc_trim_threshold() -> None:
    """Raise glibc's trim threshold, which is twice the largest mmapped block freed so far.

    Otherwise each request with a table of a few MB page-faults its working memory again.
    """
    np.empty(2**24, np.uint8)


ResultT = TypeVar("ResultT")
Operation = Callable[[OperationRequest, Runtime], ResultT]


def run_without_datasets(
    operation: Operation[OperationResponse], request: OperationRequest, runtime: Runtime
) -> OperationResponse | None:
    """Return the response, or None if `operation` needs a dataset's rows."""
    with suppress(ExecutionBudgetExceeded):
        return operation(request, replace(runtime, may_read_datasets=False))
    return None
