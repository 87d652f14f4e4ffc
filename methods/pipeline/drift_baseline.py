"""What /drift compares with: histograms of the training table, and sketches of its vectors."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from methods.framework.estimator import Clusterer
from methods.framework.weights import ResolvedWeights
from methods.numerics.arrays import Integers, Matrix, Vector, sample_row_indices
from methods.numerics.histogram import Histogram, compute_decile_edges
from methods.numerics.sketch import MAX_SKETCH_WIDTH, Quantizer, project_vectors
from methods.pipeline.model import Model
from methods.pipeline.table_sample import TableSample
from methods.preprocessing.feature_schema import FeatureSchema
from methods.preprocessing.text_encoder import TAPER_RANK
from methods.preprocessing.training_table import TrainingTable
from schemas.responses import ModelDocument

MAX_NUMERIC_COLUMNS = 2_048
"""The limit on the number of numeric columns that are monitored."""
SAMPLE_CELLS, MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS = 2**18, 500, 5_000
"""Enough rows to detect a relevant change, and few enough to add little time to a fit."""
MAX_SKETCHED_ROWS = 4_000
"""More rows reveal smaller emerging groups. Each adds up to `MAX_SKETCH_WIDTH` bytes to a model."""
TEXTS_PER_COMPONENT = 10
"""A text encoder's later components overfit its training texts, so all new texts differ in them.
A lower value gives false groups, and a higher one misses new topics of a small table."""
MIN_TEXT_VARIANCE_RATIO = 2.5
"""To the last component's variance. A component near that level is mostly noise."""
MIN_TEXT_COMPONENTS = 2
EMBEDDING_FEATURE = "embedding"
"""The name of the vector that all columns of an embedding matrix form."""


@dataclass
class DriftBaseline:
    """Plain data, stored with the model. Each histogram is the result of `Histogram.to_array`.

    Attributes
    ----------
    weights_are_counts : bool
        `ResolvedWeights.are_certain_counts` of the training weights.
    n_effective : float
        The effective sample size of the fit.
    column_indices : ndarray of shape (n_monitored,)
        The indices of the monitored numeric columns in the result of `densify_sample`.
    edges, medians, numeric_histograms : ndarray
        Their decile edges, medians and histograms.
    categories : dict of str to ndarray
        The histogram of each categorical feature.
    clusters : ndarray or None
        The histogram of the labels: noise first, and then each cluster.
    vectors : dict of str to dict
        For each vector: the `start` and `stop` of its encoded columns, the fields of a `quantizer`,
        and the int8 `sketches` of a sample of the rows.
    n_text_components : int
        The number of each text feature's leading components that are sketched.
    """

    weights_are_counts: bool
    n_effective: float
    column_indices: Integers
    edges: Matrix
    medians: Vector
    numeric_histograms: Matrix
    categories: dict[str, Matrix]
    clusters: Matrix | None
    vectors: dict[str, dict[str, Any]] = field(default_factory=dict)
    n_text_components: int = MIN_TEXT_COMPONENTS


def build_drift_baseline(
    model: Model, training: TrainingTable, weights: ResolvedWeights | None
) -> dict[str, Any]:
    """Summarize `training`, from which no row has been dropped and in which nothing is imputed."""
    schema, matrix = model.schema, training.matrix
    are_counts = weights is not None and weights.are_certain_counts
    spans, width = schema.spans, count_dense_columns(schema)
    max_rows = min(max(SAMPLE_CELLS // width, MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS)
    encoded_sample = TableSample.from_matrix(matrix, training.weights, are_counts, max_rows)
    n_text_components = _count_text_components(schema, encoded_sample.matrix, len(matrix))
    sample = densify_sample(schema, encoded_sample)
    is_numeric = np.ones(width, bool)
    for name in schema.categories:
        is_numeric[spans[name]] = False
    indices = np.flatnonzero(is_numeric)[
        sample_row_indices(int(is_numeric.sum()), MAX_NUMERIC_COLUMNS)
    ]
    sorted_values = sample.take_columns(indices)
    sorted_values.sort()
    edges, medians = compute_decile_edges(sorted_values)
    if sample.weights is None:
        histogram = Histogram.from_sorted_values(sorted_values, edges)
    else:
        values = sample.take_columns(indices)
        histogram = Histogram.from_values(values, edges, sample.weights)
        medians = sample.compute_medians(values)
    baseline = DriftBaseline(
        are_counts,
        model.document.n_samples * sample.efficiency,
        indices,
        edges,
        medians,
        histogram.to_array(),
        {name: sample.count_categories(spans[name]).to_array() for name in schema.categories},
        _count_clusters(model, encoded_sample).to_array()
        if isinstance(model.estimator, Clusterer)
        else None,
        _sketch_vectors(training, n_text_components),
        n_text_components,
    )
    return vars(baseline)


def count_dense_columns(schema: FeatureSchema) -> int:
    """Return the number of columns in the result of `densify_sample`."""
    width = len(schema.output_names)
    return min(width, MAX_SKETCH_WIDTH) if schema.is_sparse else width


def densify_sample(schema: FeatureSchema, sample: TableSample) -> TableSample:
    """Replace sparse rows, which are one feature, by their random projection."""
    return replace(sample, matrix=project_vectors(sample.matrix)) if schema.is_sparse else sample


def truncate_texts(schema: FeatureSchema, matrix: Matrix, n_components: int) -> Matrix:
    """Normalise each text's components 1 to `n_components`, and set the others to 0.

    Component 0 is the direction of the mean text, and is lower in texts that were not fitted.
    """
    truncated = matrix.copy() if schema.text_features else matrix
    for name in schema.text_features:
        vectors = truncated[:, schema.spans[name]]
        vectors[:, n_components + 1 :] *= 0  # Preserves NaN.
        vectors[:, 0] *= 0
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
    return truncated


def sample_projected_vectors(
    matrix: Matrix, span: slice, weights: Vector | None, max_rows: int
) -> tuple[Integers, Matrix, float]:
    """Return an unweighted sample of the complete vectors in `matrix[:, span]`.

    Returns
    -------
    row_indices, projected : ndarray
        The sampled rows, and their random projections.
    complete_fraction : float
        The fraction of rows whose vector has no missing value.
    """
    rows = np.arange(len(matrix))
    if weights is not None:  # Rejection sampling keeps the rows independent.
        rows = rows[np.random.default_rng(0).random(len(rows)) * np.nanmax(weights) < weights]
    rows = rows[sample_row_indices(len(rows), max_rows)]
    projected = project_vectors(matrix[rows][:, span])
    is_complete = ~np.isnan(projected).any(axis=1)
    return rows[is_complete], projected[is_complete], float(is_complete.mean())


def _count_text_components(schema: FeatureSchema, sample: Matrix, n_rows: int) -> int:
    """Return how many leading components of every text feature generalise to new texts."""
    count = n_rows // TEXTS_PER_COMPONENT
    for name in schema.text_features:
        squares = np.nansum(np.square(sample[:, schema.spans[name]]), axis=0)
        squares *= 1 + np.square(np.arange(len(squares)) / TAPER_RANK)  # Reverses the attenuation.
        count = min(
            count, int(np.count_nonzero(squares[1:] >= MIN_TEXT_VARIANCE_RATIO * squares[-1]))
        )
    return max(count, MIN_TEXT_COMPONENTS)


def _sketch_vectors(training: TrainingTable, n_text_components: int) -> dict[str, dict[str, Any]]:
    schema, vectors = training.schema, {}
    names = schema.features if schema.is_sparse else schema.vector_features
    spans = {name: schema.spans[name] for name in names}
    if training.vectors and not spans:
        spans = {EMBEDDING_FEATURE: training.vectors[0]}
    matrix = truncate_texts(schema, training.matrix, n_text_components)
    for name, span in spans.items():
        _, projected, _ = sample_projected_vectors(
            matrix, span, training.weights, MAX_SKETCHED_ROWS
        )
        if len(projected):
            quantizer = Quantizer.fit(projected)
            vectors[name] = {"start": span.start, "stop": span.stop, "quantizer": vars(quantizer)}
            vectors[name]["sketches"] = quantizer.quantize(projected)
    return vectors


def _count_clusters(model: Model, sample: TableSample) -> Histogram:
    if sample.weights is None:
        return count_cluster_sizes(model.document)
    scored, predicted = sample.predict(model)
    return sample.build_histogram(predicted["labels"] + 1, len(model.cluster_ids) + 1, scored)


def count_cluster_sizes(document: ModelDocument) -> Histogram:
    """Return the histogram of the labels of an unweighted clustering."""
    sizes = document.summary["sizes"]
    counts = np.array([document.n_samples - sum(sizes), *sizes], float)
    return Histogram(counts, counts)
