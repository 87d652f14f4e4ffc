"""Cut a stored clustering into another number of clusters, from the rows that it retains."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from sklearn.pipeline import Pipeline

from methods.alignment.matching import compute_jaccard_indices
from methods.alignment.previous import Prediction, PreviousModel
from methods.framework.estimator import Clusterer
from methods.framework.fit_input import FitInput
from methods.framework.fit_result import FitResult
from methods.framework.training_data import Batch, TrainingData
from methods.numerics.arrays import Integers, Matrix, sample_row_indices
from methods.numerics.sparse import SparseMatrix, SparseRows
from methods.outliers.detector import OutlierCalibrator
from methods.pipeline.drift_baseline import count_cluster_sizes
from methods.pipeline.model import Model
from methods.pipeline.rules import CellReader, add_rules
from methods.pipeline.sparse_rows import build_calibrator
from methods.pipeline.topics import add_topics
from methods.preprocessing.encoders import OrdinalEncoder
from schemas.errors import InvalidInputError
from schemas.responses import ModelDocument
from schemas.tables import Label


@dataclass
class RetainedRows:
    """Plain data, stored with a model whose estimator has `Capabilities.supports_recut`.

    Attributes
    ----------
    matrix : ndarray of shape (n_samples, n_encoded_features)
        The encoded training rows. A square matrix without supplementary columns is not needed
        again, and is stored with zero columns. For sparse rows, their principal component scores.
    reduced : ndarray of shape (n_samples, n_components) or None
        The output of the `reduce` step.
    reduction_statistics : list of ndarray
        That step's entry in `OutlierCalibrator.estimator_statistics`, if there is one.
    supplementary, supplementary_features, indicators
        As in `Batch` and `FitInput`.
    vector_bounds : list of list of int
        The start and stop of each of `FitInput.vectors`.
    ordinal_cells : dict of str to list
        The cells of each ordinal feature, whose spelling the rules use.
    labels : ndarray of shape (n_samples,)
        Each row's cluster index in the current cut.
    warning_codes : list of str
        The codes of the estimator's warnings about the current cut.
    texts : list of str or None
        Each row's free text, for the keywords and examples.
    csr_arrays : list of ndarray or None
        For sparse rows: the `data`, `indices` and `indptr` of their reported columns.
    """

    matrix: Matrix
    reduced: Matrix | None
    reduction_statistics: list[Matrix]
    supplementary: Matrix | None
    supplementary_features: list[str]
    indicators: dict[str, str]
    vector_bounds: list[list[int]]
    ordinal_cells: dict[str, list[Label]]
    labels: Integers
    warning_codes: list[str]
    texts: list[str] | None = None
    csr_arrays: list[np.ndarray] | None = None


def retain_rows(
    model: Model,
    fit_input: FitInput,
    results: dict[str, FitResult],
    calibrator: OutlierCalibrator,
    read_cells: CellReader,
    texts: list[str] | None,
) -> dict[str, Any]:
    """Return the fields of `RetainedRows`. `fit_input` is the input of the first estimator."""
    matrix, supplementary, reduced = calibrator.rows, fit_input.data.sample.supplementary, None
    if "reduce" in results:
        embedding = results["reduce"].embedding
        X = calibrator.scaled if "project" in results else fit_input.X
        reduced = model.estimators[-2].transform_training_rows(X, embedding, slice(None))
    original: SparseMatrix = fit_input.original
    retained = RetainedRows(
        matrix[:, :0] if model.matrix_kind and supplementary is None else matrix,
        reduced,
        calibrator.estimator_statistics[:-1],
        supplementary,
        fit_input.supplementary_features,
        dict(fit_input.indicators),
        [[span.start, span.stop] for span in fit_input.vectors],
        {
            name: read_cells(name)
            for name, encoder in model.schema.encoders.items()
            if isinstance(encoder, OrdinalEncoder)
        },
        cast(Integers, results["estimator"].labels),
        [warning.code for warning in results["estimator"].warnings],
        texts,
        [original.data, original.indices, original.indptr] if model.schema.is_sparse else None,
    )
    return vars(retained)


def recut_model(source: Model, document: ModelDocument, n_clusters: int) -> tuple[Model, Matrix]:
    """Return the new model, and the Jaccard indices of its clusters with those of `source`.

    `document` is a copy of that of `source`. It is updated, except for the ids and the alignment.
    """
    if source.retained_rows is None or not isinstance(source.estimator, Clusterer):
        raise InvalidInputError(
            f"A {document.method} model has no tree to cut again. Omit 'n_clusters', or send the "
            "table to /fit."
        )
    retained, estimator = (
        RetainedRows(**source.retained_rows),
        source.estimator.prepare_recut(n_clusters),
    )
    fit_input, scaled = _rebuild_fit_input(source, retained)
    result = add_topics(estimator.run_fit(fit_input), retained.texts, None)
    labels, detector = cast(Integers, result.labels), source.outliers
    if not source.matrix_kind:  # Its outlier score is independent of the cut, and it has no rules.
        schema, matrix = source.schema, retained.matrix
        first_input = replace(fit_input, data=TrainingData.from_batch(Batch(scaled, None, scaled)))
        calibrator = build_calibrator(schema, matrix, first_input, scores=matrix)
        calibrator.estimator_statistics += retained.reduction_statistics
        calibrator.add_estimator(estimator, fit_input, result)
        detector = calibrator.build_detector(None)
        read_cells = retained.ordinal_cells.__getitem__
        result = add_rules(
            result,
            fit_input.original if schema.is_sparse else matrix,
            schema.reported_schema,
            None,
            read_cells,
        )

    document.params, document.summary = estimator.params.model_dump(), result.summary.model_dump()
    document.warnings = [
        *(warning for warning in document.warnings if warning.code not in retained.warning_codes),
        *result.warnings,
    ]
    view = source.plot_data["cluster_view"]
    view = view | {"labels": labels[sample_row_indices(len(labels), len(view["labels"]))]}
    codes = [warning.code for warning in result.warnings]
    model = Model(
        document,
        source.schema,
        Pipeline([*source.pipeline.steps[:-1], ("estimator", estimator)]),
        detector,
        {**source.plot_data, **result.plot_data, "cluster_view": view},
        source.baseline
        and source.baseline | {"clusters": count_cluster_sizes(document).to_array()},
        vars(replace(retained, labels=labels, warning_codes=codes)),
    )
    shape, ones = (n_clusters, len(source.cluster_ids)), np.ones(len(labels))
    return model, compute_jaccard_indices(labels, retained.labels, shape, ones, novelty=ones)


def _rebuild_fit_input(source: Model, retained: RetainedRows) -> tuple[FitInput, Matrix]:
    """Return the input of the last estimator, and the rows before any reduction."""

    def predict_rows(rows: Integers) -> Prediction:
        return {"labels": retained.labels[rows], "outlier_score": np.zeros(len(rows))}

    schema, steps = source.schema, dict(source.pipeline.steps[:-1])
    imputer, names = steps.pop("impute", None), schema.reported_schema.output_names
    original = scaled = retained.matrix
    if retained.csr_arrays:
        original = SparseRows(tuple(retained.csr_arrays), (len(scaled), len(names)))
    elif not source.matrix_kind:
        original = scaled = imputer.transform_array(original) if imputer else original
        for name, step in steps.items():
            scaled = scaled if name == "reduce" else step.transform_array(scaled)
    X = scaled if retained.reduced is None else retained.reduced
    fit_input = FitInput(
        data=TrainingData.from_batch(Batch(X, None, original, retained.supplementary)),
        features=steps["reduce"].output_names if "reduce" in steps else schema.output_names,
        original_features=names,
        reported_columns=schema.reported_columns or slice(None),
        supplementary_features=retained.supplementary_features,
        vectors=[slice(*bounds) for bounds in retained.vector_bounds],
        indicators=retained.indicators,
        latent_features=schema.text_outputs,
        upstream_steps=list(steps.values()),
        previous=PreviousModel(
            len(source.cluster_ids), np.ones(len(X)), predict_rows, predict_rows, {}
        ),
    )
    return fit_input, scaled
