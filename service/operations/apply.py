"""Apply a stored model to new rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from methods.pipeline.model import Model
from methods.pipeline.result import Result
from methods.preprocessing.table import Table
from schemas.errors import InvalidInputError
from schemas.limits import Limits
from schemas.requests import ApplyOptions, PredictOptions
from service.codecs.envelope import parse_request
from service.codecs.results import write_result
from service.codecs.row_alignment import align_rows, get_kept_columns
from service.messages import OperationRequest, OperationResponse, PredictionCounts
from service.operations.rows import load_table, read_rows
from service.operations.runtime import Runtime


@dataclass(frozen=True)
class ApplyAction:
    """A model method with its options schema. It is pickled, so `run` cannot be a lambda."""

    options: type[ApplyOptions]
    run: Callable[[Model, Table, Any, Limits], Result]

    def __call__(self, model: Model, table: Table, options: ApplyOptions, limits: Limits) -> Result:
        table.missing_values = options.missing_values or []
        result = self.run(model, table, options, limits)
        result.as_vector = options.as_vector
        if options.dtype == "float32":
            result.fields = {name: _to_float32(values) for name, values in result.fields.items()}
        return result


def _to_float32(values: np.ndarray) -> np.ndarray:
    try:
        with np.errstate(over="raise"):
            return values.astype(np.float32) if values.dtype == np.float64 else values
    except FloatingPointError:
        raise InvalidInputError("A result is too large for float32. Omit 'dtype'.") from None


def _transform(model: Model, table: Table, options: ApplyOptions, limits: Limits) -> Result:
    return model.transform(table, limits)


def _predict(model: Model, table: Table, options: PredictOptions, limits: Limits) -> Result:
    return model.predict(
        table, limits, options.credible_level, options.outlier_rate, options.explain
    )


def _inverse_transform(model: Model, table: Table, options: ApplyOptions, limits: Limits) -> Result:
    return model.inverse_transform(table, limits)


TRANSFORM = ApplyAction(ApplyOptions, _transform)
PREDICT = ApplyAction(PredictOptions, _predict)
INVERSE_TRANSFORM = ApplyAction(ApplyOptions, _inverse_transform)


def count_predictions(result: Result, model: Model, id_or_name: str) -> PredictionCounts:
    """Label the counts with `id_or_name` if that is a name, and otherwise with the model's name."""
    name = model.document.name if id_or_name == result.model_id else id_or_name
    scored = len(next(iter(result.fields.values())))
    flags = result.fields.get("is_outlier")
    flagged = int(np.count_nonzero(flags)) if flags is not None and flags.dtype == bool else 0
    not_scored = 0 if result.scored is None else len(result.scored) - scored
    return PredictionCounts(result.model_id, name, scored, flagged, not_scored)


def apply_model(
    action: ApplyAction, request: OperationRequest, runtime: Runtime
) -> OperationResponse:
    options, content = parse_request(request, action.options, runtime.limits)
    if options.destination or options.expires_in:
        raise InvalidInputError(
            "'destination' and 'expires_in' are for a job. Name a 'dataset', and send the header "
            "'Prefer: respond-async'."
        )
    model = runtime.get_model(options.model_id)
    rows = read_rows(request, content, options, runtime)
    table = load_table(rows, runtime, "Send 'Prefer: respond-async' to have them written to files")
    # Explaining an outlier may score the row twice per column.
    explains = isinstance(options, PredictOptions) and options.explain
    passes_per_row = 2 * len(model.schema.output_names) if explains else 1
    runtime.check_time_budget(model, passes_per_row * table.n_rows)
    kept_columns = get_kept_columns(table, options.keep) if options.keep else None
    result = action(model, table, options, runtime.limits)
    response = write_result(align_rows(result, table, kept_columns), request.accept)
    response.prediction_counts = count_predictions(result, model, options.model_id)
    return response
