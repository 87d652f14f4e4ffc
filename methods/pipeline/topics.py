"""Adds keywords and examples to the profiles of a clustering."""

from dataclasses import replace

from methods.framework.fit_result import FitResult
from methods.numerics.arrays import Vector
from methods.preprocessing.keywords import describe_topics
from schemas.methods.profiles import ClusterSummary


def add_topics(result: FitResult, texts: list[str] | None, weights: Vector | None) -> FitResult:
    """Return `result` with the topics of `texts`, which has one entry per row of `labels`."""
    summary = result.summary
    if not (texts and isinstance(summary, ClusterSummary) and summary.profiles):
        return result
    assert result.labels is not None
    topics = describe_topics(texts, result.labels, len(summary.profiles), weights)
    for profile, topic in zip(summary.profiles, topics, strict=True):
        if profile:
            profile.keywords, profile.examples = topic
    fields = ["profiles.keywords", "profiles.examples"]
    return replace(result, sampled_fields=[*result.sampled_fields, *fields])
