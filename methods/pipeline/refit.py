"""Align a refit to a stored model: build its `PreviousModel`, and record the alignment."""

from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from methods.alignment.cluster_ids import IdAllocator, find_surviving_ids
from methods.alignment.foreign_rows import find_foreign_rows
from methods.alignment.previous import FeatureLoadings, Prediction, PreviousModel
from methods.alignment.report import describe_alignment, iter_alignment_warnings
from methods.framework.estimator import Clusterer, Estimator
from methods.framework.fit_result import ClusterNotice
from methods.numerics.arrays import Integers, Mask, Matrix, Vector, impute_means, sample_row_indices
from methods.numerics.nearest_center import NearestCenterSearch
from methods.numerics.sparse import to_dense
from methods.pipeline.model import Model
from methods.preprocessing.column_names import match_names
from methods.preprocessing.scaling import Scaler
from methods.preprocessing.table import Table
from methods.preprocessing.training_table import TrainingTable
from methods.umap import UMAP
from schemas.base import Notice
from schemas.errors import InvalidInputError, LatentiaError
from schemas.limits import Limits
from schemas.responses import ModelDocument

MAX_SCALER_ROWS = 20_000
"""Enough rows to refit the previous model's scaler cheaply."""
MAX_CLUSTERS = 4_096
"""Limits the similarity matrix, which has one entry per pair of new and previous clusters."""

UNITS_CHANGED = Notice(
    code="units_changed",
    message="The table matches the previous model only after each is scaled separately, so it was "
    "aligned that way. Its units or level have changed: callers must send rows in the new ones.",
)


def make_not_aligned_warning(model_id: str, reason: object) -> Notice:
    message = f"The numbering is new, and is not aligned to model {model_id}. {reason}"
    return Notice(code="not_aligned", message=message)


def build_previous_model(
    old: Model, table: Table, training: TrainingTable, chain: list[Estimator[Any]], limits: Limits
) -> PreviousModel | None:
    """Wrap `old`. Raise an error with the reason if it is not comparable with `chain`.

    Return None if the new model has no clusters or axes to align.
    """
    new = chain[-1]
    if new.capabilities.returns_training_rows:
        return None
    are_clusterings = isinstance(new, Clusterer) and isinstance(old.estimator, Clusterer)
    if not are_clusterings and new.name != old.estimator.name:
        raise InvalidInputError(
            f"Its method is {old.estimator.name}, and this one's is {new.name}."
        )
    n_clusters = getattr(new.params, "n_clusters", 0)
    if (
        are_clusterings
        and max(len(_list_outputs(old)), 0 if n_clusters == "auto" else n_clusters) > MAX_CLUSTERS
    ):
        raise InvalidInputError(f"Over {MAX_CLUSTERS:,} clusters are too many to match pairwise.")
    matrix_kind = chain[0].get_capabilities().matrix_kind
    old_kind, new_kind = (kind or "table of rows" for kind in (old.matrix_kind, matrix_kind))
    if old_kind != new_kind:
        raise InvalidInputError(f"It was fitted on a {old_kind}, and this one on a {new_kind}.")
    loadings = _get_loadings(old) if len(chain) == 1 else {}
    if 2 * len(loadings.keys() & training.schema.output_names) < len(loadings):
        loadings = {}
    matrix = np.empty((0, 0))
    if matrix_kind and are_clusterings:
        matrix = _select_distances(old, training)
    elif not loadings:
        if matrix_kind:
            raise InvalidInputError("The two were not fitted on the same features or objects.")
        matrix = _encode_for_model(old, table, limits)[training.row_selection]
    weights = np.ones(len(training.matrix)) if training.weights is None else training.weights
    has_profiles = not matrix_kind and old.document.summary.get("profiles")
    previous = PreviousModel(
        len(_list_outputs(old)),
        weights,
        partial(_predict_rows, old, matrix),
        lambda rows: _predict_rows(_refit_scaler(old, matrix, weights), matrix, rows),
        loadings,
        partial(_find_foreign_rows, old, matrix) if has_profiles else None,
        old.estimator,
    )
    if all(len(steps) > 1 and isinstance(steps[-2], UMAP) for steps in (old.estimators, chain)):
        previous.reduction = PreviousModel(
            len(old.estimators[-2].output_names),
            weights,
            partial(_reduce_rows, old, matrix),
            lambda rows: _reduce_rows(_refit_scaler(old, matrix, weights), matrix, rows),
            {},
            estimator=old.estimators[-2],
        )
    return previous


def compute_similarities(model: Model, matrix: Matrix, previous: PreviousModel) -> Matrix:
    """Compare the clusters or axes of the final `model`, fitted on `matrix`, with `previous`."""
    if isinstance(model.estimator, Clusterer):
        new = _predict_rows(model, matrix, previous.row_indices)
        n_clusters = len(model.document.summary["sizes"])
        return previous.compute_jaccard_indices(new["labels"], n_clusters, new["outlier_score"])
    return previous.compute_congruences(
        _get_loadings(model), lambda rows: _predict_rows(model, matrix, rows)["data"]
    )


def record_alignment(
    model: Model, old: Model | None, similarities: Matrix | None, allocate_ids: IdAllocator
) -> None:
    """Write the cluster ids and the alignment with `old` to the document of `model`.

    `similarities` is None if there is no `old`, or if the two models are not comparable.
    """
    document = model.document
    if isinstance(model.estimator, Clusterer):
        _assign_cluster_ids(document, old, similarities, allocate_ids)
    if old and similarities is not None:
        outputs, old_outputs = _list_outputs(model), _list_outputs(old)
        document.aligned_to = old.document.id
        document.alignment = describe_alignment(similarities, outputs, old_outputs)
        document.warnings += iter_alignment_warnings(document.alignment, old_outputs)


def _assign_cluster_ids(
    document: ModelDocument,
    old: Model | None,
    similarities: Matrix | None,
    allocate_ids: IdAllocator,
) -> None:
    """A cluster keeps the id and name of its counterpart in `old`, or else gets an unused id."""
    n_clusters, surviving_ids = len(document.summary["sizes"]), {}
    if old and similarities is not None:
        surviving_ids = find_surviving_ids(similarities, old.cluster_ids)
        names, labels = old.document.cluster_names, surviving_ids.values()
        document.cluster_names = {label: names[label] for label in labels if label in names}
    continues_numbering = similarities is not None or document.name is not None
    minimum = old.document.next_cluster_id if old and continues_numbering else 0
    new_ids = count(allocate_ids(minimum, n_clusters - len(surviving_ids)))
    ids = [surviving_ids[i] if i in surviving_ids else next(new_ids) for i in range(n_clusters)]
    document.summary["cluster_ids"], document.next_cluster_id = ids, next(new_ids)
    document.warnings = [
        warning.to_notice(ids) if isinstance(warning, ClusterNotice) else warning
        for warning in document.warnings
    ]


def _list_outputs(model: Model) -> list[int] | list[str]:
    """Return the cluster ids, or the names of the axes."""
    return model.cluster_ids if isinstance(model.estimator, Clusterer) else model.output_columns


def _get_loadings(model: Model) -> FeatureLoadings:
    """Return no loadings after a reduction, whose columns two models do not share."""
    return (
        {} if len(model.estimators) > 1 else model.estimator.get_loadings(model.schema.output_names)
    )


def _select_distances(old: Model, training: TrainingTable) -> Matrix:
    """Return each object's distances to those of `old`, of which up to half may be absent."""
    columns = {name: index for index, name in enumerate(training.schema.output_names)}
    indices = np.array([columns.get(name, -1) for name in old.schema.output_names])
    if (indices < 0).mean() > 0.5:
        raise InvalidInputError("The two were not fitted on the same objects.")
    return np.where(indices < 0, old.plot_data["moments"]["mean"], training.matrix[:, indices])


def _encode_for_model(old: Model, table: Table, limits: Limits) -> Matrix:
    """Encode `table` for `old`. For a clustering, up to half of the features may be absent."""
    schema, present = old.schema, old.schema.features
    if table.names and schema.has_names and "moments" in old.plot_data:
        indices = match_names(present, table.names)
        present = [name for name, index in zip(present, indices, strict=True) if index is not None]
    if not len(schema.features) / 2 <= len(present) < len(schema.features):
        return schema.encode(table, limits, keep_float32=True).matrix
    subset = schema.select_features(present)
    columns = np.r_[*(schema.spans[name] for name in present)]
    return _fill_absent_columns(old, subset.encode(table, limits).matrix, columns)


def _fill_absent_columns(old: Model, values: Matrix, columns: Integers) -> Matrix:
    """Return rows with `values` in `columns`, and elsewhere the nearest centre of `old`.

    With the overall mean, a cluster that differs in an absent column would appear to be new.
    """
    mean, std = old.plot_data["moments"]["mean"], old.plot_data["moments"]["std"]
    centers = np.array(old.document.summary.get("centers") or [mean])
    scale = np.where(std > 0, std, np.inf)[columns]
    search = NearestCenterSearch(centers[:, columns] / scale)
    matrix = centers[search.query(impute_means(values) / scale).labels]
    matrix[:, columns] = values
    return matrix


def _predict_rows(model: Model, matrix: Matrix, rows: Integers) -> Prediction:
    try:
        return model.predict_matrix(impute_means(matrix[rows]))
    except LatentiaError:  # The prediction overflows, so no row matches.
        empty = model.predict_matrix(matrix[:0]).items()
        return {
            name: np.full((len(rows), *array.shape[1:]), -1, array.dtype) for name, array in empty
        }


def _reduce_rows(model: Model, matrix: Matrix, rows: Integers) -> Prediction:
    """Like `_predict_rows`, but `data` is the input of the model's last estimator."""
    prediction, X = _predict_rows(model, matrix, rows), impute_means(matrix[rows])
    if (prediction["outlier_score"] < 0).any():  # The prediction overflows.
        return prediction | {"data": np.zeros((len(rows), model.estimator.n_features_in_))}
    for step in model.steps[:-1]:
        X = step.transform_array(X)
    return prediction | {"data": X}


def _find_foreign_rows(
    old: Model,
    matrix: Matrix,
    rows: Integers,
    weights: Vector,
    new_labels: Integers,
    old_labels: Integers,
) -> Mask:
    mean, std = old.plot_data["moments"]["mean"], old.plot_data["moments"]["std"]
    means = [profile["mean"] if profile else mean for profile in old.document.summary["profiles"]]
    scale = np.where(std > 0, std, np.inf)
    X = to_dense(old.schema.take_reported_columns(matrix[rows]))
    return find_foreign_rows(X / scale, weights, new_labels, old_labels, means / scale)


def _refit_scaler(old: Model, matrix: Matrix, weights: Vector) -> Model:
    """Return a copy of `old` whose scaler is fitted on `matrix`."""
    rows, steps = sample_row_indices(len(matrix), MAX_SCALER_ROWS), dict(old.pipeline.steps)
    X = impute_means(matrix[rows])
    X = steps["log"].transform_array(X) if "log" in steps else X
    kind, schema = steps["scale"].kind, old.schema
    categories, vectors = (
        [schema.spans[name] for name in names]
        for names in (schema.categories, schema.vector_features)
    )
    steps["scale"] = Scaler(kind, categories, vectors).fit_array(X, weights[rows])
    return replace(old, pipeline=Pipeline(list(steps.items())))
