"""Encode the blocks of a source as training batches, with the schema of its sample."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from methods.framework.training_data import Batch, ResultT
from methods.framework.weights import check_weights
from methods.preprocessing.categories import find_categories
from methods.preprocessing.cells import UnusableColumnError
from methods.preprocessing.column_names import find_column
from methods.preprocessing.encoders import NumericEncoder
from methods.preprocessing.feature_schema import FeatureSchema
from methods.preprocessing.missing import find_usable_rows
from methods.preprocessing.missing_codes import resolve_non_feature_codes
from methods.preprocessing.roles import format_exclude_remedy
from methods.preprocessing.sampling import SourceSample, compute_chunk_rows
from methods.preprocessing.source import sum_over_chunks
from methods.preprocessing.supplementary_columns import encode_supplementary_columns
from methods.preprocessing.table import Table
from methods.preprocessing.training_table import TrainingTable
from schemas.limits import Limits
from schemas.requests import FitOptions, Missing


@dataclass
class BlockEncoder:
    """Converts a block to batches of usable rows. It is pickled to other machines."""

    features: FeatureSchema
    weights: FeatureSchema | None
    supplementary: FeatureSchema | None
    missing: Missing
    limits: Limits
    weight_divisor: float = 1.0

    @classmethod
    def from_sample(cls, sample: SourceSample[FitOptions], training: TrainingTable) -> Self:
        """Build the encoder that encodes all rows as `training` encodes those of `sample`."""
        table, options, limits, weights = sample.table, sample.options, sample.limits, None
        if options.weights is not None:
            name = table.names_or_positions[index := find_column(table, options.weights, "weights")]
            codes = resolve_non_feature_codes(table, options.preprocess.missing_values, index)
            weights = FeatureSchema({name: NumericEncoder(missing_codes=codes)})
        encoded = encode_supplementary_columns(table, options, training, limits)
        supplementary = encoded.schema if encoded else None
        return cls(training.schema, weights, supplementary, training.preprocess.missing, limits)

    @property
    def column_names(self) -> list[str]:
        """The source's columns to read."""
        schemas = filter(None, [self.features, self.weights, self.supplementary])
        return list(dict.fromkeys(name for schema in schemas for name in schema.features))

    def __call__(
        self, function: Callable[[Batch], ResultT], block: Table
    ) -> tuple[ResultT, Counter[tuple[str, str]]]:
        """Return the sum of `function` over `block`, and the unseen (column, category) pairs."""
        schemas = filter(None, [self.features, self.supplementary])
        chunk_rows = compute_chunk_rows(sum(len(schema.output_names) for schema in schemas))
        try:
            return sum_over_chunks(partial(self._process_chunk, function), chunk_rows, block)
        except UnusableColumnError as error:
            raise error.add_remedies(format_exclude_remedy(block, error.columns)) from None

    def _process_chunk(self, function: Callable[[Batch], Any], chunk: Table) -> tuple[Any, Any]:
        encoded, weights, supplementary = self.features.encode(chunk, self.limits), None, None
        usable = find_usable_rows(X := encoded.matrix, self.features, self.missing)
        if self.weights:
            weights = self.weights.encode(chunk, self.limits).matrix[:, 0]
            check_weights(weights, self.weights.features[0])
            usable = (weights > 0) & (True if usable is None else usable)
            weights = weights / self.weight_divisor
        if self.supplementary:
            supplementary = self.supplementary.encode(chunk, self.limits).matrix
        if usable is not None:
            X, weights = X[usable], None if weights is None else weights[usable]
            supplementary = None if supplementary is None else supplementary[usable]
        has_unseen = any(notice.code == "unseen_category" for notice in encoded.warnings)
        unseen = Counter(self._find_unseen_categories(chunk) if has_unseen else ())
        return function(Batch(X, weights, X, supplementary)) if len(X) else None, unseen

    def _find_unseen_categories(self, chunk: Table) -> list[tuple[str, str]]:
        return [
            (name, category)
            for name, seen in self.features.categories.items()
            for category in find_categories(
                chunk,
                chunk.names_or_positions.index(name),
                self.features.encoders[name].missing_codes,
                self.limits,
            )
            if category not in seen
        ]
