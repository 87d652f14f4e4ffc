"""The summary fields that explain every clustering: profiles and rules."""

from typing import Literal

from pydantic import Field

from schemas.base import Schema


class Trait(Schema):
    """A feature on which a cluster differs from the table."""

    feature: str
    """Its name."""
    mean: float
    """Its mean in the cluster."""
    overall_mean: float
    """Its mean in the table."""
    z_score: float
    """The difference, in standard deviations of the table."""
    text: str
    """The two means in words; for a category, as shares: "98% against 41%"."""


class Profile(Schema):
    """One cluster's rows, in original units."""

    share: float
    """Its share of the rows, or of their weight."""
    mean: list[float]
    """Each feature's arithmetic mean."""
    std: list[float]
    """Each feature's standard deviation, divided by n."""
    z_score: list[float]
    """Each mean less the table's, in standard deviations of the table."""
    distinctive: list[Trait]
    """Up to five features whose z-score is at least 0.5 either way, the strongest first. A text
    feature is there with one category at most, ranked by Cohen's h."""
    described: list[Trait] | None
    """With `describe`: each of those columns, and each category of one that holds text."""
    keywords: list[str] | None = Field(default=None, exclude_if=lambda value: value is None)
    """With free text in `text` or `describe`: up to ten distinctive words, the strongest first."""
    examples: list[str] | None = Field(default=None, exclude_if=lambda value: value is None)
    """With free text: up to three typical training texts, truncated to 300 characters."""


class Condition(Schema):
    """A test of one cell, in the table's own units and words."""

    column: str
    """The feature's name, or `name[i]` for a dimension of a vector."""
    operator: Literal["<=", ">", "in", "not in"]
    value: float | list[str | float]
    """The threshold, or the list for `in` and `not in`. No value is in an empty list."""
    matches_missing: bool
    """The result for a missing value, whatever the operator."""


class Rule(Schema):
    """The conditions that approximate one cluster. No row matches the rules of two clusters."""

    text: str
    """The rule in words."""
    alternatives: list[list[Condition]]
    """A row matches the rule if it meets all conditions of at least one of these lists."""
    precision: float
    """Of the rows that match the rule, the share that is in the cluster."""
    recall: float
    """Of the cluster's rows, the share that matches the rule."""


class ClusterSummary(Schema):
    """The base of every clustering's summary. A method need not set these fields."""

    profiles: list[Profile | None] | None = None
    """Statistics of each cluster's rows, or null for a cluster without rows. Null for a distance
    matrix without `describe`, and if the k-means parameter `profiles` disables them."""
    rules: list[Rule | None] | None = None
    """Each cluster's rule, or null if it is too small for one. Null without `profiles`, and for a
    distance matrix."""
    rules_accuracy: float | None = Field(default=None, title="Accuracy of the rules")
    """The share of the rows, or of their weight, that the rules label as the model does."""
