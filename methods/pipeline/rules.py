"""Cluster rules: the leaves of a decision tree, as conditions in the caller's columns and units."""

import json
import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np

from methods.framework.fit_result import FitResult
from methods.framework.profiles import Profiles
from methods.numerics.arrays import Integers, Matrix, Vector, has_nan
from methods.numerics.decision_tree import Leaf, Split, fit_leaves
from methods.numerics.sparse import is_sparse, to_dense
from methods.preprocessing.encoders import OrdinalEncoder
from methods.preprocessing.feature_schema import FeatureSchema
from schemas.methods.profiles import ClusterSummary, Condition, Rule
from schemas.tables import Label

# The tree's cost is proportional to both.
MAX_CLUSTERS, MAX_COLUMNS = 100, 48
_MISSING_BIT = 1

CellReader = Callable[[str], list[Label]]
"""Maps a feature to its cell in each row of `X`."""


@dataclass(eq=False)
class _Domain:
    """The values of one column. A subset of them is a bit mask.

    Bit 0 is a missing value. Each further bit is a category, or an interval between thresholds.
    """

    name: str
    start: int
    """The index of its first column in `X`."""
    has_missing: bool
    categories: list[str]
    scores: dict[str | float, float]
    """The score of each response, if the column is ordinal."""
    thresholds: list[float] = field(default_factory=list)

    @property
    def full_mask(self) -> int:
        return (2 << (len(self.categories) or len(self.thresholds) + 1)) - 2 + self.has_missing

    def compute_mask(self, split: Split, is_left: bool) -> int:
        observed = self.full_mask & ~_MISSING_BIT
        if math.isinf(split.threshold):
            mask = observed if split.threshold > 0 else 0
        elif self.categories:
            mask = observed ^ (2 << (split.column - self.start))
        else:
            mask = (2 << bisect_right(self.thresholds, split.threshold)) - 2
        mask |= split.is_missing_left and self.has_missing
        return mask if is_left else self.full_mask ^ mask

    def can_express(self, mask: int) -> bool:
        """Return whether `mask` is a set of categories, or one range of numbers."""
        bits = mask >> 1
        return bool(self.categories) or not (bits + (bits & -bits)) & bits

    def build_conditions(self, mask: int) -> tuple[list[Condition], str]:
        """Return the conditions that together select `mask`, and their text."""
        name, bits, matches_missing = self.name, mask >> 1, bool(mask & _MISSING_BIT)

        def build_condition(operator: str, value: object) -> Condition:
            fields = {"operator": operator, "value": value, "matches_missing": matches_missing}
            return Condition.model_validate({"column": name, **fields})

        if not bits:
            return [build_condition("in", [])], f"{name} is missing"
        if bits == self.full_mask >> 1:
            return [build_condition("not in", [])], f"{name} is not missing"
        bounds = [-math.inf, *self.thresholds, math.inf]
        if self.categories:
            is_negated = 2 * bits.bit_count() > len(self.categories)
            values = [c for i, c in enumerate(self.categories) if (bits >> i & 1) != is_negated]
            operator = "not in" if is_negated else "in"
            conditions = [build_condition(operator, values)]
        else:
            low, high = bounds[(bits & -bits).bit_length() - 1], bounds[bits.bit_length()]
            pairs = (">", low), ("<=", high)
            conditions = [build_condition(*pair) for pair in pairs if math.isfinite(pair[1])]
            if self.scores:
                responses = [text for text, score in self.scores.items() if low < score <= high]
                conditions = [build_condition("in", responses)]
        text = _format_conditions(conditions)
        return conditions, f"({text} or {name} is missing)" if matches_missing else text


_Region = dict[_Domain, int]
"""The rows whose values are in the mask of each domain."""


def add_rules(
    result: FitResult,
    X: Matrix,
    schema: FeatureSchema,
    weights: Vector | None,
    read_cells: CellReader,
) -> FitResult:
    """Return `result` with rules in its summary, if it is a clustering's and has profiles."""
    summary = result.summary
    if result.labels is None or not isinstance(summary, ClusterSummary) or not summary.profiles:
        return result
    if schema.text_features == schema.features:
        return result
    summary.rules, summary.rules_accuracy = build_rules(
        schema.take_reported_columns(X),
        result.labels,
        summary.profiles,
        schema.reported_schema,
        weights,
        read_cells,
    )
    return replace(result, sampled_fields=[*result.sampled_fields, "rules", "rules_accuracy"])


def build_rules(
    X: Matrix,
    labels: Integers,
    profiles: Profiles,
    schema: FeatureSchema,
    weights: Vector | None,
    read_cells: CellReader,
) -> tuple[list[Rule | None], float]:
    """Return each cluster's rule, and the weighted share of the rows that they label correctly.

    A row that matches no rule is correct if it is noise.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_encoded_features)
        The rows as `schema` encodes them: in the caller's units, with NaN for missing values.
    labels : ndarray of shape (n_samples,)
        Each row's index in `profiles`, and -1 for noise.
    read_cells : callable
        The source of the ordinal responses, as the caller spelled them.
    """
    n_clusters = len(profiles)
    shares = np.array([profile.share if profile else 0 for profile in profiles])
    largest = np.argsort(-shares, kind="stable")[:MAX_CLUSTERS]
    # Class 0 has no rule: it is the noise, and the clusters beyond `MAX_CLUSTERS`.
    class_clusters, classes = np.append(-1, largest), np.zeros(n_clusters + 1, np.int64)
    classes[class_clusters] = np.arange(len(class_clusters))
    columns = _select_columns(profiles, schema)
    leaves = (_fit_sparse_leaves if is_sparse(X) else fit_leaves)(
        X, columns, classes[labels], weights
    )

    predicted = np.empty(len(X), np.int64)
    regions: dict[int, list[_Region]] = defaultdict(list)
    domains = _build_domains(X, leaves, schema, read_cells)
    for leaf, region in zip(leaves, _generalize_leaves(leaves, domains), strict=True):
        predicted[leaf.rows] = cluster = int(class_clusters[leaf.label])
        regions[cluster].append(region)
    weights = np.ones(len(X)) if weights is None else weights
    matched, sizes, correct = (
        np.bincount(row_labels + 1, row_weights, n_clusters + 1).tolist()
        for row_labels, row_weights in (
            (predicted, weights),
            (labels, weights),
            (labels, weights * (predicted == labels)),
        )
    )
    rules: list[Rule | None] = [None] * n_clusters
    for cluster in regions.keys() - {-1}:
        precision, recall = (
            correct[cluster + 1] / total[cluster + 1] for total in (matched, sizes)
        )
        rules[cluster] = _build_rule(_merge_regions(regions[cluster]), precision, recall)
    return rules, sum(correct) / sum(sizes)


def _fit_sparse_leaves(
    X: Matrix, columns: Integers, labels: Integers, weights: Vector | None
) -> list[Leaf]:
    """Like `fit_leaves`. Only `columns` are made dense."""
    leaves = fit_leaves(to_dense(X[:, columns]), np.arange(len(columns)), labels, weights)
    return [
        leaf._replace(
            path=[
                (split._replace(column=int(columns[split.column])), is_left)
                for split, is_left in leaf.path
            ]
        )
        for leaf in leaves
    ]


def _select_columns(profiles: Profiles, schema: FeatureSchema) -> Integers:
    """Return the columns that have the largest share of their variance between the clusters."""
    explained = sum(profile.share * np.square(profile.z_score) for profile in profiles if profile)
    columns = np.argsort(-explained, kind="stable")
    is_latent = np.array([name in schema.text_outputs for name in schema.output_names])
    return np.sort(columns[~is_latent[columns]][:MAX_COLUMNS])


def _build_domains(
    X: Matrix, leaves: list[Leaf], schema: FeatureSchema, read_cells: CellReader
) -> dict[int, _Domain]:
    """Return the domain of each column of `X` that is split. One-hot columns share one."""
    spans, domains, by_start = schema.spans, dict[int, _Domain](), dict[int, _Domain]()
    is_complete = not has_nan(X)  # One pass is faster than a strided pass per column.
    for column, threshold in sorted({split[:2] for leaf in leaves for split, _ in leaf.path}):
        feature = schema.features[
            bisect_right(schema.features, column, key=lambda name: spans[name].start) - 1
        ]
        categories, encoder = schema.categories.get(feature, []), schema.encoders[feature]
        start = spans[feature].start if categories else column
        if start not in by_start:
            values, scores = X[:, start : start + 1], {}
            if isinstance(encoder, OrdinalEncoder):
                scores = _find_scores(read_cells(feature), values[:, 0])
            name = feature if categories else schema.output_names[column]
            has_missing = not is_complete and has_nan(values)
            by_start[start] = _Domain(name, start, has_missing, categories, scores)
        domains[column] = by_start[start]
        if math.isfinite(threshold):
            domains[column].thresholds.append(threshold)
    return domains


def _find_scores(cells: list[Label], values: Vector) -> dict[str | float, float]:
    """Return the score of each response, in ascending order. A response may be a number."""
    pairs = zip(cells, values.tolist(), strict=True)
    scores = {cell: score for cell, score in pairs if cell is not None and not math.isnan(score)}
    return dict(sorted(scores.items(), key=lambda item: item[1]))


def _intersect(tests: list[tuple[_Domain, int]]) -> _Region:
    region: _Region = {}
    for domain, mask in tests:
        region[domain] = region.get(domain, mask) & mask
    return region


def _generalize_leaves(leaves: list[Leaf], domains: dict[int, _Domain]) -> list[_Region]:
    """Return each leaf's region, without the tests that no leaf of another class makes necessary.

    The regions of one class may then overlap, and their union is unchanged.
    """
    tests = {
        (split, is_left): (domain := domains[split.column], domain.compute_mask(split, is_left))
        for split, is_left in {step for leaf in leaves for step in leaf.path}
    }
    paths = [[tests[step] for step in leaf.path] for leaf in leaves]
    regions = list(map(_intersect, paths))
    excluded_leaves = {
        (domain, mask): {i for i, region in enumerate(regions) if not region.get(domain, -1) & mask}
        for domain, mask in tests.values()
    }
    for leaf, path in zip(leaves, paths, strict=True):
        others = {index for index, other in enumerate(leaves) if other.label != leaf.label}
        for test in path.copy():
            remaining = path.copy()
            remaining.remove(test)
            if not others.difference(*map(excluded_leaves.__getitem__, remaining)):
                path.remove(test)
    return list(map(_intersect, paths))


def _merge_regions(regions: list[_Region]) -> list[_Region]:
    """Replace any two regions whose union is a region by that union."""
    for first, second in combinations(regions, 2):
        masks = {d: (first.get(d, d.full_mask), second.get(d, d.full_mask)) for d in first | second}
        union = {d: a | b for d, (a, b) in masks.items() if a | b != d.full_mask}
        different = [domain for domain, (a, b) in masks.items() if a != b]
        is_adjacent = len(different) == 1 and different[0].can_express(union.get(different[0], 0))
        if is_adjacent or union in (first, second):
            rest = [region for region in regions if region is not first and region is not second]
            return _merge_regions([union, *rest])
    return regions


def _build_rule(regions: list[_Region], precision: float, recall: float) -> Rule:
    alternatives, texts = [], []
    for region in sorted(regions, key=len):
        parts = [domain.build_conditions(mask) for domain, mask in region.items()]
        alternatives.append([condition for conditions, _ in parts for condition in conditions])
        text = " and ".join(text for _, text in parts) or "all rows"
        texts.append(f"({text})" if len(parts) > 1 and len(regions) > 1 else text)
    text = " or ".join(texts)
    return Rule(text=text, alternatives=alternatives, precision=precision, recall=recall)


def _format_conditions(conditions: list[Condition]) -> str:
    """Format one condition, or the lower and the upper bound of a range."""
    first, last = conditions[0], conditions[-1]
    if not isinstance(last.value, list):
        lower = f"{_format_value(first.value)} < " if first is not last else ""
        return f"{lower}{last.column} {last.operator} {_format_value(last.value)}"
    values = ", ".join(map(_format_value, last.value))
    if len(last.value) == 1:
        return f"{last.column} {'is' if last.operator == 'in' else 'is not'} {values}"
    return f"{last.column} {last.operator} ({values})"


def _format_value(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).removesuffix(".0")
