"""The first pass over a source: sample it, infer its schema, and compute totals over all rows."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from methods.framework.estimator import Clusterer, Estimator
from methods.framework.progress import ProgressCallback
from methods.framework.training_data import (
    Batch,
    ResultT,
    TrainingData,
    make_moments_function,
    sum_results,
)
from methods.framework.weights import summarize_weights
from methods.numerics.arrays import Matrix, Vector
from methods.numerics.moments import Moments
from methods.numerics.sparse import is_sparse
from methods.pipeline.block_encoder import BlockEncoder
from methods.preprocessing.column_names import find_column
from methods.preprocessing.column_selection import ColumnSelectionOptions
from methods.preprocessing.missing import check_no_empty_column
from methods.preprocessing.missing_codes import detect_unsampled_codes
from methods.preprocessing.sampling import SourceSample
from methods.preprocessing.source import RowSource
from methods.preprocessing.table import Table
from methods.preprocessing.training_table import RowTotals, TrainingTable
from schemas.errors import LatentiaError
from schemas.limits import Limits
from schemas.requests import FitOptions

MAX_FIT_SAMPLE_ROWS = 20_000
"""The sample size for a method that is fitted on the sample only."""
MAX_INITIALIZATION_ROWS = 100_000
"""The sample size for a fit on all rows. Sampling is cheap, and a better start saves passes."""
PASS_PROGRESS_FRACTION = 0.5
"""The fraction of the remaining progress that a pass takes. The number of passes is unknown."""


@dataclass
class SourceScan:
    """The result of `scan_source`.

    Attributes
    ----------
    sample : SourceSample
        The rows in memory.
    progress : callable
        The callback that `report_progress` forwards to.
    includes_covariance : bool
        Whether the moments in `totals` include the products of pairs of columns.
    training : TrainingTable
        The encoded rows of `sample`, including the unusable ones.
    totals : RowTotals or None
        The statistics of all rows. None if the fit uses only `sample`.
    """

    sample: SourceSample[FitOptions]
    progress: ProgressCallback
    includes_covariance: bool
    training: TrainingTable = field(init=False)
    totals: RowTotals | None = None
    _encoder: BlockEncoder = field(init=False)
    _completed_fraction: float | None = None

    def report_progress(self, stage: str, fraction: float) -> None:
        """Report `stage`. After a pass over all rows, ignore `fraction`: only passes take time."""
        self.progress(stage, self._completed_fraction or fraction)

    def locate_errors(self) -> AbstractContextManager[None]:
        """Return the context of the fit. A fit on all rows raises errors with their location."""
        return nullcontext() if self.totals else self.sample.locate_errors()

    def build_training_data(self) -> tuple[TrainingTable, TrainingData]:
        """Return the usable rows of `training`, and the data of all rows that the fit uses."""
        totals, policy = self.totals, self.training.preprocess.missing
        if totals is None:
            usable = self.training.drop_unusable_rows(policy)
            return usable, usable.to_training_data()
        with self.sample.locate_errors():
            usable = self.training.drop_unusable_rows(policy, totals)
        moments, total_weight = totals.moments, float(totals.n_usable_rows)
        if usable.n_dropped_rows or moments.has_missing:
            # A listed code that the sample lacks may have matched other rows.
            usable.warnings = [w for w in usable.warnings if w.code != "missing_value_not_found"]
        if weights := usable.resolved_weights:
            self._encoder.weight_divisor = weights.divisor
            moments, total_weight = moments.scale_weights(1 / weights.divisor), weights.sample_size
        return usable, TrainingData(
            Batch(usable.matrix, usable.weights, usable.matrix),
            totals.n_usable_rows,
            total_weight,
            self._aggregate,
            moments.min_max,
            self.includes_covariance,
            moments,
        )

    def scan_all_rows(self, selection: ColumnSelectionOptions, min_rows: int) -> None:
        """Set `sample`, `training` and `totals`, in one pass if the first rows predict the schema.

        Each time that all rows reveal a new category or missing-value code, another pass follows.
        """
        categories = {name: set(values) for name, values in self.sample.categories.items()}
        codes: dict[str, list[float | str]] = {}
        extended = replace(selection, extra_categories=categories, extra_codes=codes)
        provisional_encoder, provisional_result = self._resample(extended, min_rows)
        if self.sample.is_complete:
            return self.encode_sample(selection)
        self.report_progress("preparing", 0.0)
        while True:
            with self.sample.locate_errors():
                count = self._infer_schema(extended)
            is_reusable = provisional_result and self._encoder == provisional_encoder
            counts, unseen = provisional_result if is_reusable else self._run_pass(count)
            if counts is None:  # No row is usable, which `build_training_data` reports.
                return None
            self.totals = RowTotals(self.sample.source.n_rows, *counts)
            unseen = [pair for pair in unseen if pair[1] not in categories.get(pair[0], ())]
            new_codes = self._find_unsampled_codes(self.totals.moments.min_max)
            for name, category in unseen:
                categories.setdefault(name, set()).add(category)
            for name, column_codes in new_codes.items():
                codes.setdefault(name, []).extend(column_codes)
            if not (unseen or new_codes):
                return None

    def _resample(
        self, selection: ColumnSelectionOptions, min_rows: int
    ) -> tuple[BlockEncoder | None, Any]:
        """Sample the source and, in the same pass, count its rows with the first rows' schema.

        Return that schema's encoder and the result of the pass, which is None if it is invalid.
        """
        progress = self._start_pass()
        try:
            count = self._infer_schema(selection)
        except LatentiaError:
            self.sample = self.sample.resample(MAX_INITIALIZATION_ROWS, min_rows)
            return None, None
        count_block = partial(_try_block, partial(self._encoder, count))
        self.sample, (result, n_failures) = self.sample.resample_and_aggregate(
            MAX_INITIALIZATION_ROWS, min_rows, count_block, progress
        )
        if n_failures or result is None:
            return None, None
        counts, _ = result
        return self._encoder, result if counts is None or counts[-1].is_accurate() else None

    def encode_sample(self, selection: ColumnSelectionOptions) -> None:
        """Set `training` for a fit on the sample only."""
        self.report_progress("preparing", 0.0)
        sample = self.sample
        with sample.locate_errors():
            self.training = TrainingTable.from_table(
                sample.table, sample.options, sample.limits, selection
            )

    def encode_all_rows(self, selection: ColumnSelectionOptions) -> None:
        """Load and encode the whole source. Rows without a label column get their indices."""
        n_rows, limits = self.sample.source.n_rows, self.sample.limits
        remedy = "The model stores every row, so select fewer rows or columns"
        limits.check("max_neighbor_rows", n_rows, "rows", remedy)
        limits.check("max_cells", n_rows * self.sample.row_width, "cells", remedy)
        self.sample = self.sample.resample(n_rows, min_rows=n_rows)
        self.encode_sample(selection)
        if self.training.row_labels is None:
            mask = self.sample.table.file_row_mask  # Results also count a file's skipped rows.
            indices = range(n_rows) if mask is None else mask.nonzero()[0].tolist()
            self.training.row_labels = list(indices)

    def _infer_schema(self, selection: ColumnSelectionOptions) -> Callable[[Batch], Any]:
        """Set `training` and the encoder from the sample. Return the function that counts rows."""
        table, options, limits = self.sample.table, self.sample.options, self.sample.limits
        selection = replace(selection, keep_float32=False)
        self.training = training = TrainingTable.from_table(table, options, limits, selection)
        check_no_empty_column(training.matrix, training.schema.output_names)
        if self.includes_covariance:
            limits.check("max_pairwise_features", training.matrix.shape[1], "features")
        self._encoder = BlockEncoder.from_sample(self.sample, training)
        compute_moments = make_moments_function(training.matrix, self.includes_covariance)
        return partial(_count_batch, compute_moments)

    def _aggregate(self, function: Callable[[Batch], ResultT]) -> ResultT:
        return self._run_pass(function)[0]

    def _run_pass(
        self, function: Callable[[Batch], ResultT]
    ) -> tuple[ResultT, Counter[tuple[str, str]]]:
        encoder, source = self._encoder, self.sample.source
        results = source.map(partial(encoder, function), encoder.column_names, self._start_pass())
        return sum_results(results)

    def _start_pass(self) -> Callable[[float], None]:
        """Return the progress callback of a new pass."""
        start = self._completed_fraction or 0.0

        def report_pass_progress(fraction: float) -> None:
            self._completed_fraction = start + PASS_PROGRESS_FRACTION * (0.95 - start) * fraction
            self.progress("reading all rows", self._completed_fraction)

        return report_pass_progress

    def _find_unsampled_codes(self, min_max: Matrix) -> dict[str, list[float | str]]:
        """Return the values of `min_max` that the sample lacks and that are missing-value codes."""
        schema = self.training.schema
        return detect_unsampled_codes(
            self.sample.table,
            self.sample.options.preprocess.missing_values,
            {schema.spans[name].start: name for name in schema.numeric_features},
            self.training.matrix,
            min_max,
            lambda values: self._aggregate(partial(_count_occurrences, values)),
        )


def scan_source(
    source: RowSource,
    options: FitOptions,
    limits: Limits,
    estimators: Sequence[Estimator[Any]],
    progress: ProgressCallback,
) -> SourceScan:
    """Read what the chain of `estimators` needs to be fitted on `source`.

    An in-memory table is its own sample, and needs no pass unless its encoding is too large.
    """
    capabilities = [estimator.get_capabilities() for estimator in estimators]
    strategies = [item.get_fit_strategy(options.preprocess.missing) for item in capabilities]
    last, uses_all_rows = capabilities[-1], "sample" not in strategies
    sample = SourceSample.from_source(source, options, limits, options.color_by, last.group_column)
    uses_all_rows &= not any(map(is_sparse, sample.table.vector_columns.values()))
    if uses_all_rows:
        sample = sample.truncate_if_encoding_too_large()
    reserved = {
        find_column(sample.table, name, option): option
        for option, name in {"color_by": options.color_by, "group": last.group_column}.items()
        if name is not None
    }
    first = estimators[0].capabilities
    selection = ColumnSelectionOptions(
        only_items=first.uses_questionnaire_items,
        keep_float32=first.supports_float32,
        uses_categories=capabilities[0].uses_categories,
        models_categories=first.models_categories,
        requires_ordered_ratings=not isinstance(estimators[-1], Clusterer),
        reserved_columns=reserved,
    )
    if not sample.is_complete:
        progress("sampling", 0.0)
    scan = SourceScan(sample, progress, includes_covariance=strategies[0] == "covariance")
    if uses_all_rows and not sample.is_complete:
        scan.scan_all_rows(selection, last.min_sample_rows)
    elif last.returns_training_rows:
        scan.encode_all_rows(selection)
    else:
        scan.sample = sample.resample(MAX_FIT_SAMPLE_ROWS, last.min_sample_rows)
        scan.encode_sample(selection)
    return scan


def _try_block(function: Callable[[Table], ResultT], block: Table) -> tuple[ResultT | None, int]:
    """Return `(result, 0)`, or `(None, 1)` if the provisional schema rejects `block`."""
    try:
        return function(block), 0
    except LatentiaError:
        return None, 1


def _count_batch(
    compute_moments: Callable[[Batch], Moments], batch: Batch
) -> tuple[int, Vector | None, Moments]:
    """Return the row count, weight summary and moments of `batch`, as in `RowTotals`."""
    weight_summary = None if batch.weights is None else summarize_weights(batch.weights)
    return len(batch.X), weight_summary, compute_moments(batch)


def _count_occurrences(values: Matrix, batch: Batch) -> Matrix:
    return (values[:, None] == batch.X).sum(axis=1)
