"""Formats the `advice` of a diagnosis: data problems first, then the recommended fits."""

import json
from collections.abc import Iterator

from methods.numerics.adequacy import ADEQUATE_KMO, describe_dependency, find_one_hot_source
from methods.preprocessing.feature_schema import FeatureSchema
from methods.preprocessing.training_table import TrainingTable
from schemas.diagnosis import Diagnosis, RecommendedFit
from schemas.errors import format_exclusion, format_list_option, quote_names, quote_text
from schemas.methods.kmeans import ClusterChoice, KMeansParams

# Heuristic: no advice is given if a fit would drop at most this fraction of the rows.
MAX_UNREPORTED_DROP_FRACTION = 0.05
_CLUSTER_SHAPES = {
    "kmeans": "compact groups",
    "gaussian_mixture": "groups that overlap, or differ in variance or orientation",
    "hdbscan": "groups that are separated by low-density regions",
    "hierarchical": "groups on a map of their nearest neighbours",
}
SEGMENT_KINDS = {
    "natural": "They are natural groups.",
    "partition": "They are a useful partition, not natural groups: their boundaries and their "
    "count are a choice.",
}


def is_search_limit(k: int) -> bool:
    """Return whether `k` is at or near the largest count that k-means tries by default."""
    return k >= 0.95 * KMeansParams().max_clusters


def build_advice(
    diagnosis: Diagnosis, training: TrainingTable, is_questionnaire: bool
) -> list[str]:
    advice = _get_warning_messages(
        diagnosis,
        "mixed_column",
        "skewed_features",
        "columns_left_out",
        "unordered_responses",
        "gaps_filled",
    )
    advice += [
        *_iter_missing_value_advice(diagnosis, training.schema, is_questionnaire),
        *_iter_redundancy_advice(diagnosis),
    ]
    if not diagnosis.n_samples:
        segmentation = [_format_segmentation_advice(diagnosis)] if diagnosis.segments else []
        return [*advice, *segmentation, diagnosis.unavailable["constant"]]
    advice += [
        *_iter_pca_advice(diagnosis, bool(training.vectors)),
        *_iter_factor_advice(diagnosis),
    ]
    advice += _get_warning_messages(diagnosis, "low_distance_contrast", "max_clusters_reached")
    advice.append(_format_segmentation_advice(diagnosis))
    if diagnosis.n_clusters:
        advice.append(_format_clustering_advice(diagnosis, diagnosis.n_clusters))
    return advice


def _get_warning_messages(diagnosis: Diagnosis, *codes: str) -> list[str]:
    return [warning.message for warning in diagnosis.warnings if warning.code in codes]


def _iter_missing_value_advice(
    diagnosis: Diagnosis, schema: FeatureSchema, is_questionnaire: bool
) -> Iterator[str]:
    if empty_features := [name for name in diagnosis.features if name not in diagnosis.statistics]:
        yield f"Leave {quote_names(empty_features)} out with 'exclude': there are no values."
    vector_names = {
        dimension: name
        for name in schema.vector_features
        for dimension in schema.output_names[schema.spans[name]]
    }
    missing_counts = {
        vector_names.get(name, name): diagnosis.missing.per_feature[name]
        for name in diagnosis.statistics
    }
    n_dropped = diagnosis.n_rows - diagnosis.n_samples
    if any(missing_counts.values()) and is_questionnaire:
        most_missing = max(missing_counts, key=missing_counts.__getitem__)
        yield (
            f"{diagnosis.missing.n_incomplete_rows:,} of {diagnosis.n_rows:,} rows are incomplete; "
            f"{quote_text(most_missing)} has the most missing values, "
            f"{missing_counts[most_missing]:,}. For factor_analysis and cfa, set "
            "missing=available, which uses each row's observed items."
        )
    elif (
        diagnosis.n_samples
        and any(missing_counts.values())
        and n_dropped > MAX_UNREPORTED_DROP_FRACTION * diagnosis.n_rows
    ):
        most_missing = max(missing_counts, key=missing_counts.__getitem__)
        yield (
            f"A fit would drop {n_dropped:,} of {diagnosis.n_rows:,} rows "
            f"({n_dropped / diagnosis.n_rows:.0%}); {quote_text(most_missing)} has the most "
            f"missing values, {missing_counts[most_missing]:,}. To keep more rows, name such "
            "columns in 'exclude', or set missing=median."
        )


def _iter_redundancy_advice(diagnosis: Diagnosis) -> Iterator[str]:
    if diagnosis.constant:
        yield f"{format_exclusion(diagnosis.constant)}: the value never changes."
    dependencies = (diagnosis.duplicate or []) + (diagnosis.collinear or [])
    if redundant := [
        entry
        for entry in dependencies
        if not find_one_hot_source(entry.feature, entry.follows_from)
    ]:
        reasons = "; ".join(
            describe_dependency(entry.feature, entry.follows_from) for entry in redundant[:3]
        )
        yield f"{format_exclusion([entry.feature for entry in redundant])}: {reasons}."


def _iter_pca_advice(diagnosis: Diagnosis, has_vectors: bool) -> Iterator[str]:
    if not (diagnosis.n_components and diagnosis.eigenvalues):
        return
    if n_components := diagnosis.n_components.parallel:
        variance_ratio = sum(diagnosis.eigenvalues[:n_components]) / sum(diagnosis.eigenvalues)
        yield (
            f"To reduce the table, fit pca with n_components={n_components}. That keeps "
            f"{variance_ratio:.0%} of the standardised variance, and the next component is no "
            "stronger than noise."
        )
    elif not has_vectors:
        yield (
            "The features correlate no more than random ones would, so pca and factor_analysis "
            "have little to find."
        )


def _iter_factor_advice(diagnosis: Diagnosis) -> Iterator[str]:
    if not (diagnosis.n_factors and diagnosis.n_factors.parallel):
        return
    if (adequacy := diagnosis.n_factors.kmo) is None:
        yield f"factor_analysis cannot run yet. {diagnosis.unavailable['kmo']}"
        return
    kmo = adequacy.overall
    if kmo < ADEQUATE_KMO:
        yield f"The table suits factor_analysis poorly: KMO is {kmo:.2f}, under {ADEQUATE_KMO}."
        return
    inadequate_features = [
        name for name, value in adequacy.per_feature.items() if value < ADEQUATE_KMO
    ]
    yield (
        f"To find what the features measure in common, fit factor_analysis with "
        f"n_components={diagnosis.n_factors.parallel}. KMO is {kmo:.2f}, which is adequate"
        + (
            f", though under {ADEQUATE_KMO} for {quote_names(inadequate_features)}."
            if inadequate_features
            else "."
        )
    )


def _format_segmentation_advice(diagnosis: Diagnosis) -> str:
    fit, segments = diagnosis.recommended.segmentation, diagnosis.segments
    if fit is None or segments is None:
        return diagnosis.unavailable["segments"]
    sizes, n_rows = segments.sizes, sum(segments.sizes)
    return (
        f"To segment the rows, fit {_format_fit(fit, 'log', 'missing', 'reduce')}, as in "
        f"recommended.segmentation: {len(sizes)} segments of {min(sizes) / n_rows:.0%} to "
        f"{max(sizes) / n_rows:.0%} of the rows. {SEGMENT_KINDS[segments.kind]}"
    )


def _format_clustering_advice(diagnosis: Diagnosis, kmeans_scores: ClusterChoice) -> str:
    fit, n_groups = diagnosis.recommended.clustering, diagnosis.n_groups
    if fit is None:
        return (
            "The rows show no clearly separate groups, other than the values of single columns: no "
            "low-density region separates them, and clusters fit them no better than they fit "
            "reference data without groups."
        )
    advice = f"To group the rows, fit {_format_fit(fit, 'log', 'reduce')}"
    if fit.method == "kmeans" and is_search_limit(n_groups):
        return f"{advice}. Its {n_groups} clusters are the limit of the search, not a group count."
    advice += f": they form {n_groups} {_CLUSTER_SHAPES[fit.method]}."
    if diagnosis.weights and not fit.weights:
        return f"{advice} It takes no weights, so each row counts once."
    if fit.method == "kmeans" and "log" not in fit.preprocess and n_groups < kmeans_scores.elbow:
        return f"{advice} The elbow is at {kmeans_scores.elbow}, which is worth a try too."
    return advice


def _format_fit(fit: RecommendedFit, *preprocess_names: str) -> str:
    preprocess = {name: fit.preprocess[name] for name in preprocess_names if name in fit.preprocess}
    options = (fit.params | preprocess).items()
    return f"{fit.method} with " + ", ".join(
        f"{name}={_format_option_value(value)}" for name, value in options
    )


def _format_option_value(value: object) -> str:
    if isinstance(value, list):
        return format_list_option(value[:20]) + (",..." if value[20:] else "")
    return json.dumps(value) if isinstance(value, dict) else str(value).lower()
