"""Build the `ReportContext` of each estimator of a model."""

from collections.abc import Iterator
from typing import Any

from methods.alignment.cluster_ids import format_cluster_labels
from methods.framework.estimator import Estimator
from methods.numerics.arrays import Matrix
from methods.pipeline.model import Model
from methods.preprocessing.supplementary_columns import map_indicators_to_features
from methods.reporting.context import ReportContext

_ROW_SAMPLE_KEYS = ("embedding", "cluster_view", "image")
"""The keys of `plot_data` that belong to the last estimator."""


def iter_report_contexts(model: Model) -> Iterator[tuple[Estimator[Any], ReportContext]]:
    """Yield the last estimator with its context, and then the reduction, if there is one."""
    document, first = model.document, model.estimators[0]
    features = model.schema.reported_schema.output_names
    indicators = map_indicators_to_features(model.schema)

    def reconstruct_rows(Z: Matrix) -> Matrix:
        for step in reversed(model.steps):
            Z = step.inverse_transform_array(Z)
        return Z

    def build_context(estimator: Estimator[Any], fields: dict[str, Any]) -> ReportContext:
        return ReportContext(
            fields={name: value for name, value in fields.items() if value is not None},
            features=features,
            is_category=[name in indicators for name in features],
            input_names=features if estimator is first else _get_input_names(model, estimator),
            output_names=estimator.output_names,
            is_standardized=estimator is first and document.preprocess.scale == "standard",
            inverse_transform=reconstruct_rows
            if all(step.has_inverse for step in model.steps)
            else None,
            has_only_text=model.schema.text_features == model.schema.features,
            center_note=_describe_centers(model),
            cluster_labels=format_cluster_labels(model.cluster_ids, document.cluster_names),
        )

    yield model.estimator, build_context(model.estimator, document.summary | model.plot_data)
    if document.reduce_summary is not None:
        plot_data = {
            name: data for name, data in model.plot_data.items() if name not in _ROW_SAMPLE_KEYS
        }
        reduction = model.estimators[-2]
        yield reduction, build_context(reduction, document.reduce_summary | plot_data)


def _get_input_names(model: Model, estimator: Estimator[Any]) -> list[str]:
    return model.estimators[model.estimators.index(estimator) - 1].output_names


def _describe_centers(model: Model) -> str:
    """Return `ReportContext.center_note`. Without an inverse, the centres are the rows' means."""
    if not all(step.has_inverse for step in model.steps[:-1]):
        return ""
    preprocess, notes = model.document.preprocess, []
    if model.schema.log_features:
        notes.append("For a logged feature, the geometric mean of 1 + x, minus 1.")
    if preprocess.scale == "unit":
        notes.append("Of the rows normalised to length 1.")
    if preprocess.reduce:
        notes.append("Reconstructed from the reduction.")
    return " ".join(notes)
