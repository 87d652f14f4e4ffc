"""Compares a table's features, cluster proportions and outlier rate with a model's baseline."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from methods.drift import descriptions
from methods.drift.emerging import find_emerging_groups
from methods.drift.examples import ExampleReader
from methods.drift.significance import (
    FALSE_ALARM_RATE,
    DriftTestResult,
    compare_categorical,
    compare_numeric,
    compute_increase_p_value,
    compute_psi,
)
from methods.framework.weights import check_weights
from methods.numerics.arrays import Integers, Matrix, Vector
from methods.numerics.histogram import Histogram, divide_or_zero
from methods.numerics.sketch import Quantizer
from methods.outliers.thresholds import DEFAULT_OUTLIER_RATE, MAX_CALIBRATION_ROWS
from methods.pipeline.drift_baseline import (
    DriftBaseline,
    count_dense_columns,
    densify_sample,
    sample_projected_vectors,
    truncate_texts,
)
from methods.pipeline.model import Model
from methods.pipeline.table_sample import TableSample
from methods.preprocessing.cells import extract_numeric_matrix
from methods.preprocessing.column_names import match_names
from methods.preprocessing.table import Table
from schemas.base import Notice
from schemas.drift import BeforeAndNow, ClusterDrift, Drift, EmergingGroup, FeatureDrift
from schemas.errors import InvalidInputError, quote_text
from schemas.limits import Limits

# Limits on the compared sample. More rows would add little power, since the baseline has fewer.
MAX_COMPARED_CELLS = 2**22
MIN_COMPARED_ROWS = 2_000
MAX_COMPARED_ROWS = 100_000
MAX_SLOW_TRANSFORM_ROWS = 10_000
MIN_GROUPED_ROWS, MAX_GROUPED_ROWS, MAX_GROUPED_ROW_RATIO = 500, 5_000, 4
"""Far more new rows than sketched ones would make neighbourhoods without the latter common."""
MAX_GROUPS, MAX_EXAMPLES = 50, 5
OUTLIER_RATE_THRESHOLD = 3 * DEFAULT_OUTLIER_RATE
ROWS_PER_PARAMETER = 10
"""Heuristic: with fewer training rows per estimated parameter, a fit is treated as overfitted."""


class SourceRows(NamedTuple):
    """The source of which a table is a sample: its row count, and the sampled rows' indices."""

    n_rows: int
    indices: Integers


def get_baseline(model: Model) -> DriftBaseline:
    """Return the model's drift baseline, or raise `InvalidInputError` if it has none."""
    if matrix_kind := model.matrix_kind:
        raise InvalidInputError(
            f"This model was fitted on a {matrix_kind}, so it has no rows to compare with."
        )
    if model.baseline is None:
        raise InvalidInputError(
            "This model was stored without a summary of its training rows. "
            "It needs a refit before /drift can compare a table with them."
        )
    return DriftBaseline(**model.baseline)


def get_max_compared_rows(model: Model) -> int:
    is_slow = any(estimator.get_capabilities().has_slow_transform for estimator in model.estimators)
    width = count_dense_columns(model.schema)
    rows_within_cell_limit = max(MAX_COMPARED_CELLS // width, MIN_COMPARED_ROWS)
    return min(rows_within_cell_limit, MAX_SLOW_TRANSFORM_ROWS if is_slow else MAX_COMPARED_ROWS)


def detect_drift(
    model: Model, table: Table, limits: Limits, source_sample: SourceRows | None = None
) -> Drift:
    """Test `table` for drift from the training rows of `model`."""
    baseline = get_baseline(model)
    if table.n_rows == 0:
        raise InvalidInputError("The table has no rows. Send at least one.")
    extracted = model.schema.encode(table, limits)
    weights = _read_weights(model, table, extracted.warnings)
    max_rows = get_max_compared_rows(model)
    sample = TableSample.from_matrix(
        extracted.matrix, weights, baseline.weights_are_counts, max_rows
    )

    # The Bonferroni count: each column, plus the cluster proportions and the outlier rate.
    n_tests = len(baseline.column_indices) + len(baseline.categories) + 2
    dense_sample = densify_sample(model.schema, sample)
    spans, width = model.schema.spans, count_dense_columns(model.schema)
    if baseline.vectors.keys() - spans.keys():  # All columns form one vector.
        spans = dict.fromkeys(baseline.vectors, slice(0, width))
    features = dict(_iter_numeric_drift(model, baseline, dense_sample, spans, n_tests))
    features |= _iter_categorical_drift(model, baseline, dense_sample, spans, n_tests)
    features = {name: features[name] for name in spans if name in features}
    n_rows, source_indices = source_sample or (table.n_rows, None)
    examples = ExampleReader(table, extracted.index, source_indices)
    matrix = truncate_texts(model.schema, extracted.matrix, baseline.n_text_components)
    emerging = list(_iter_emerging_groups(baseline, matrix, weights, n_rows, examples))
    for name in features.keys() & {group.feature for group in emerging}:
        features[name].drifted = True
        features[name].change = features[name].change or "has emerging groups of rows"
    n_numeric = width - sum(map(len, model.schema.categories.values()))
    if len(baseline.column_indices) < n_numeric:
        message = (
            f"Only a random sample of {len(baseline.column_indices):,} numeric columns is compared."
        )
        extracted.warnings.append(Notice(code="columns_sampled", message=message))

    scored_rows, prediction = sample.predict(model)
    clusters, outlier_rate, outliers_drifted = None, None, False
    if len(is_outlier := prediction["is_outlier"]) and model.document.outliers.calibrated:
        outlier_histogram = sample.build_histogram(is_outlier, 2, scored_rows)
        outlier_rate = float(outlier_histogram.proportions[1])
        outliers_drifted = _has_outlier_drift(outlier_histogram, baseline, width, n_tests)
    drifted = (
        outliers_drifted or bool(emerging) or any(feature.drifted for feature in features.values())
    )
    if len(is_outlier) and baseline.clusters is not None:
        reference = Histogram(*baseline.clusters)
        current = sample.build_histogram(
            prediction["labels"] + 1, len(reference.weight_sums), scored_rows
        )
        clusters = _compare_clusters(model, reference, current, n_tests)
        clusters.drifted &= drifted or baseline.n_effective >= _compute_min_training_rows(model)
        drifted |= clusters.drifted

    drift = Drift(
        model_id=model.document.id,
        drifted=drifted,
        verdict="",
        n_rows=n_rows,
        n_compared=len(sample.matrix),
        features=features,
        emerging=sorted(emerging, key=lambda group: -group.size)[:MAX_GROUPS]
        if baseline.vectors
        else None,
        clusters=clusters,
        outlier_share=outlier_rate,
        outliers_drifted=outliers_drifted,
        warnings=extracted.warnings,
    )
    drift.verdict = descriptions.format_verdict(drift, baseline.n_effective)
    return drift


def _read_weights(model: Model, table: Table, warnings: list[Notice]) -> Vector | None:
    """Return the model's weight column from `table`, or None. Warn if the column is absent."""
    if (column := model.document.weights) is None:
        return None
    [index] = match_names([column], table.names_or_positions)
    if index is None:
        message = (
            f"The training rows were weighted by {quote_text(column)}, which this table lacks. "
            "Each row has weight 1, so the rows should be a simple random sample of the same "
            "population."
        )
        warnings.append(Notice(code="no_weights", message=message))
        return None
    weights = extract_numeric_matrix(table, [index], [])[:, 0]
    check_weights(weights, column)
    if not (weights > 0).any():
        raise InvalidInputError(f"No row has a weight above zero in column {quote_text(column)}.")
    return weights


def _iter_emerging_groups(
    baseline: DriftBaseline,
    matrix: Matrix,
    weights: Vector | None,
    n_rows: int,
    examples: ExampleReader,
) -> Iterator[EmergingGroup]:
    """Yield the groups of each vector. `matrix` is all `n_rows` new rows, or a sample of them."""
    for name, vector in baseline.vectors.items():
        reference, span = vector["sketches"], slice(vector["start"], vector["stop"])
        max_rows = np.clip(
            MAX_GROUPED_ROW_RATIO * len(reference), MIN_GROUPED_ROWS, MAX_GROUPED_ROWS
        )
        rows, projected, complete_fraction = sample_projected_vectors(
            matrix, span, weights, max_rows
        )
        current = Quantizer(**vector["quantizer"]).quantize(projected)
        for members in find_emerging_groups(reference, current, len(baseline.vectors)):
            share, example_rows = (
                complete_fraction * len(members) / len(rows),
                rows[members[:MAX_EXAMPLES]],
            )
            yield EmergingGroup(
                feature=name,
                size=round(share * n_rows),
                share=share,
                examples=examples.read_labels(example_rows),
                texts=examples.read_texts(example_rows, name),
            )


def _iter_numeric_drift(
    model: Model,
    baseline: DriftBaseline,
    sample: TableSample,
    spans: dict[str, slice],
    n_tests: int,
) -> Iterator[tuple[str, FeatureDrift]]:
    """Yield each numeric feature's drift. A vector reports its most significant entry."""
    X_numeric, reference = (
        sample.take_columns(baseline.column_indices),
        Histogram(*baseline.numeric_histograms),
    )
    current = Histogram.from_values(X_numeric, baseline.edges, sample.weights)
    result, medians = compare_numeric(reference, current), sample.compute_medians(X_numeric)
    drifted = result.has_drifted(n_tests)
    for name, span in spans.items():
        indices = np.arange(*np.searchsorted(baseline.column_indices, [span.start, span.stop]))
        if not indices.size:
            continue
        index = indices[
            np.lexsort((-result.psi[indices], result.p_value[indices], ~drifted[indices]))[0]
        ]
        feature = _build_feature_drift(
            reference[index], current[index], result.psi[index], drifted[index]
        )
        if name in model.schema.text_features:
            # The axes are fitted to the training texts, so new texts always differ along them.
            feature.drifted &= bool(
                descriptions.describe_missing_change(reference[index], current[index])
            )
        median = _build_value_pair(baseline.medians[index], medians[index])
        if name not in baseline.vectors and name not in model.schema.vector_features:
            feature.median = median
        if feature.drifted:
            histograms = reference[index], current[index]
            feature.change = descriptions.describe_missing_change(*histograms) or (
                descriptions.describe_numeric_change(*histograms, median)
                if feature.median
                else descriptions.describe_vector_change(model.schema, drifted[indices])
            )
        yield name, feature


def _iter_categorical_drift(
    model: Model,
    baseline: DriftBaseline,
    sample: TableSample,
    spans: dict[str, slice],
    n_tests: int,
) -> Iterator[tuple[str, FeatureDrift]]:
    """Yield each categorical feature's drift. The last two bins are unseen and missing values."""
    for name, histogram_arrays in baseline.categories.items():
        reference = Histogram(*histogram_arrays)
        current = sample.count_categories(spans[name])
        seen_bins = np.r_[: len(reference.weight_sums) - 2, -1]
        # Good-Turing estimate (Good, 1953): unseen categories are as probable as those seen once.
        # Its variance is up to three times that of a binomial proportion.
        effective_counts = divide_or_zero(reference.weight_sums**2, reference.squared_weight_sums)
        singleton_rate = reference.proportions[effective_counts < 1.5].sum()
        unseen = current.split_one_vs_rest()[-2]
        unseen_p_value = compute_increase_p_value(
            min(singleton_rate, 1), float(reference.compute_effective_size()) / 3, unseen
        )
        p_value = 2 * np.minimum(
            unseen_p_value, compare_categorical(reference[seen_bins], current[seen_bins]).p_value
        )
        result = DriftTestResult(p_value, compute_psi(reference, current))
        feature = _build_feature_drift(reference, current, result.psi, result.has_drifted(n_tests))
        feature.unseen_share = float(current.proportions[-2])
        if feature.drifted:
            categories = model.schema.categories[name]
            missing_change = descriptions.describe_missing_change(reference, current)
            feature.change = missing_change or descriptions.describe_categorical_change(
                reference, current, categories
            )
        yield name, feature


def _build_feature_drift(
    reference: Histogram, current: Histogram, psi: Vector, drifted: np.ndarray
) -> FeatureDrift:
    missing = _build_value_pair(reference.proportions[-1], current.proportions[-1])
    return FeatureDrift(psi=float(psi), drifted=bool(drifted), change=None, missing_share=missing)


def _build_value_pair(*values: float) -> BeforeAndNow:
    training, now = (None if np.isnan(value) else float(value) for value in values)
    return BeforeAndNow(training=training, now=now)


def _compare_clusters(
    model: Model, reference: Histogram, current: Histogram, n_tests: int
) -> ClusterDrift:
    """Compare the cluster proportions.

    The noise bin is excluded: a training row is its own neighbour, so it is noise less often.
    """
    # The cluster boundaries were estimated from the same rows, which about doubles the variance.
    result = compare_categorical(
        Histogram(reference.weight_sums, 2 * reference.squared_weight_sums)[1:], current[1:]
    )
    names = model.document.cluster_names
    return ClusterDrift(
        psi=float(result.psi),
        drifted=bool(result.has_drifted(n_tests)),
        cluster_ids=model.cluster_ids,
        cluster_names=list(map(names.get, model.cluster_ids)) if names else None,
        training_shares=reference.proportions[1:].tolist(),
        shares=current.proportions[1:].tolist(),
    )


def _compute_min_training_rows(model: Model) -> int:
    """Return the training size from which cluster proportions alone can signal drift.

    A smaller fit overfits its clusters, so new rows from the same distribution have different
    proportions. Cluster drift is then reported only together with other drift.
    """
    attributes = model.estimator.get_fitted_state().values()
    n_stored_values = sum(value.size for value in attributes if isinstance(value, np.ndarray))
    n_gaussian_parameters = (
        len(model.document.summary["sizes"]) * (model.estimator.n_features_in_ + 1) ** 2
    )
    return ROWS_PER_PARAMETER * min(n_stored_values, n_gaussian_parameters)


def _has_outlier_drift(
    outlier_histogram: Histogram, baseline: DriftBaseline, n_features: int, n_tests: int
) -> bool:
    """Return whether the outlier rate rose significantly and exceeds `OUTLIER_RATE_THRESHOLD`.

    The test allows for error in the model's threshold, which grows with features per training row.
    """
    n_effective = baseline.n_effective
    calibration_size = min(
        n_effective**2 / (n_effective + ROWS_PER_PARAMETER * n_features), MAX_CALIBRATION_ROWS
    )
    p_value = compute_increase_p_value(DEFAULT_OUTLIER_RATE, calibration_size, outlier_histogram)
    is_significant = p_value * n_tests <= FALSE_ALARM_RATE
    return bool(is_significant and outlier_histogram.proportions[1] > OUTLIER_RATE_THRESHOLD)
