"""Formats drift as text. A feature's description is a predicate that follows its name."""

import numpy as np

from methods.drift.significance import compute_psi
from methods.numerics.arrays import Mask
from methods.numerics.histogram import Histogram
from methods.outliers.thresholds import DEFAULT_OUTLIER_RATE
from methods.preprocessing.feature_schema import FeatureSchema
from schemas.drift import BeforeAndNow, Drift, EmergingGroup
from schemas.errors import quote_distinctly, quote_text

MAX_DESCRIBED_FEATURES = 5
SMALL_SAMPLE_ROWS = 100
# The minimum change in mean rank, or in mean distance from the median rank, that is described as a
# change in location or in scale.
MIN_RANK_SHIFT = 0.04


def format_verdict(drift: Drift, n_training_rows: float) -> str:
    if not drift.drifted:
        is_small_sample = min(drift.n_rows, n_training_rows) < SMALL_SAMPLE_ROWS
        caveat = " With so few rows, only a large change would show." if is_small_sample else ""
        return f"No drift: the table is like the one that the model was fitted on.{caveat}"
    changed = [(name, feature) for name, feature in drift.features.items() if feature.drifted]
    changed.sort(key=lambda item: -item[1].psi)
    count_text = f"{len(changed):,} of {len(drift.features):,} features changed"
    sentences = [f"The table has drifted: {count_text}." if changed else "The table has drifted."]
    quoted_names = dict(zip(drift.features, quote_distinctly(drift.features), strict=True))
    sentences += [
        f"{quoted_names[name]} {feature.change}."
        for name, feature in changed[:MAX_DESCRIBED_FEATURES]
    ]
    if drift.emerging:
        sentences.append(_describe_emerging_groups(drift.emerging))
    if (clusters := drift.clusters) and clusters.drifted:
        reference, current = np.array(clusters.training_shares), np.array(clusters.shares)
        index = int(abs(np.sqrt(current) - np.sqrt(reference)).argmax())
        name = clusters.cluster_names and clusters.cluster_names[index]
        label = f"{clusters.cluster_ids[index]}" + (f" ({quote_text(name)})" if name else "")
        sentences.append(
            f"Cluster {label} went from {reference[index]:.1%} to {current[index]:.1%} of the rows."
        )
    if drift.outliers_drifted:
        outlier_rate = drift.outlier_share
        sentences.append(
            f"{outlier_rate:.1%} of the rows are outliers, "
            f"where {DEFAULT_OUTLIER_RATE:.0%} is expected."
        )
    return " ".join([*sentences, "Check where the rows come from. If the change is real, refit."])


def describe_missing_change(reference: Histogram, current: Histogram) -> str | None:
    """Describe the change in the missing rate, or return None if it is under half of the PSI."""
    missing_psi = compute_psi(reference.split_one_vs_rest()[-1], current.split_one_vs_rest()[-1])
    if missing_psi < compute_psi(reference, current) / 2:
        return None
    current_rate, reference_rate = current.proportions[-1], reference.proportions[-1]
    return f"is missing in {current_rate:.1%} of the rows, against {reference_rate:.1%} before"


def describe_numeric_change(reference: Histogram, current: Histogram, median: BeforeAndNow) -> str:
    reference_proportions = reference[:-1].proportions
    current_proportions = current[:-1].proportions
    ranks = reference_proportions.cumsum() - reference_proportions / 2
    location_shift = (current_proportions - reference_proportions) @ ranks
    scale_shift = (current_proportions - reference_proportions) @ abs(ranks - 0.5)
    if abs(location_shift) >= max(abs(scale_shift), MIN_RANK_SHIFT):
        old_median, new_median = (f"{value or 0:,.6g}" for value in (median.training, median.now))
        median_text = (
            f": its median went from {old_median} to {new_median}"
            if old_median != new_median
            else ""
        )
        return f"is {'higher' if location_shift > 0 else 'lower'}{median_text}"
    if abs(scale_shift) >= MIN_RANK_SHIFT:
        return f"is {'more' if scale_shift > 0 else 'less'} spread out"
    return "has other values than before"


def describe_vector_change(schema: FeatureSchema, has_drifted: Mask) -> str:
    """Count the changed entries, unless they are projections that the caller has not seen."""
    if schema.is_sparse:
        return "has a different distribution"
    return f"has changed in {has_drifted.sum():,} of {has_drifted.size:,} entries"


def _describe_emerging_groups(groups: list[EmergingGroup]) -> str:
    largest = groups[0]
    subject = (
        "An emerging group" if len(groups) == 1 else f"The largest of {len(groups)} emerging groups"
    )
    example = f", such as {quote_text(largest.texts[0])}" if largest.texts else ""
    return f"{subject} has {largest.size:,} rows ({largest.share:.1%}){example}."


def describe_categorical_change(
    reference: Histogram, current: Histogram, categories: list[str]
) -> str:
    reference_rates, current_rates = reference.proportions[:-1], current.proportions[:-1]
    index = int(abs(np.sqrt(current_rates) - np.sqrt(reference_rates)).argmax())
    current_rate = current_rates[index]
    if index == len(categories):
        return f"has a category that the model has not seen in {current_rate:.1%} of the rows"
    category, reference_rate = quote_text(categories[index]), reference_rates[index]
    return f"is {category} in {current_rate:.1%} of the rows, against {reference_rate:.1%} before"
