"""Derive a new model from a stored one, without its table."""

import secrets
from dataclasses import replace
from datetime import UTC, datetime

from methods.alignment.cluster_ids import IdAllocator
from methods.alignment.report import WARNING_CODES, describe_unchanged_outputs
from methods.pipeline.model import Model
from methods.pipeline.recut import recut_model
from methods.pipeline.refit import record_alignment
from schemas.errors import InvalidInputError, quote_names
from schemas.requests import VersionOptions


def derive_version(
    source: Model, options: VersionOptions, name: str | None, allocate_ids: IdAllocator
) -> Model:
    """Return a model that is aligned with `source`, as a version of `name`."""
    document = source.document.model_copy(deep=True)
    document.id, document.name = secrets.token_hex(16), name
    document.created_at = datetime.now(UTC)
    document.tags = document.tags if options.tags is None else options.tags
    document.warnings = [item for item in document.warnings if item.code not in WARNING_CODES]
    if options.n_clusters is None:
        model = replace(source, document=document)
        document.aligned_to = source.document.id
        document.alignment = describe_unchanged_outputs(source.cluster_ids or source.output_columns)
        document.next_cluster_id = allocate_ids(document.next_cluster_id, 0)
    else:
        model, similarities = recut_model(source, document, options.n_clusters)
        record_alignment(model, source, similarities, allocate_ids)
    _update_cluster_names(model, options)
    return model


def _update_cluster_names(model: Model, options: VersionOptions) -> None:
    changes = {int(key): text for key, text in options.cluster_names.items()}
    document, ids = model.document, sorted(model.cluster_ids)
    if changes and not ids:
        raise InvalidInputError(f"A {document.method} model has no clusters. Omit 'cluster_names'.")
    if unknown_labels := sorted(changes.keys() - ids):
        # The ids of this cut are now reserved, so a retry would get others.
        remedy = (
            "Cut the tree first, and then name the labels in that version's 'summary.cluster_ids'."
            if options.n_clusters
            else f"Use the labels in 'summary.cluster_ids': {quote_names(ids)}."
        )
        raise InvalidInputError(
            f"'cluster_names' has the label {unknown_labels[0]}, which no cluster has. {remedy}"
        )
    names = {**document.cluster_names, **changes}
    document.cluster_names = {label: name for label in ids if (name := names.get(label))}
