"""The parameter table of a model: its parsed syntax plus the defaults of lavaan's `cfa`."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from itertools import combinations

import numpy as np

from methods.cfa.ram import MatrixEntries, ParameterLayout
from methods.psychometrics.syntax import COVARIANCE, INTERCEPT, LOADING, Term, parse_model
from schemas.errors import InvalidInputError, quote_names, quote_text, suggest_name

MAX_ITEMS, MAX_FACTORS = 400, 60


@dataclass(frozen=True)
class Specification:
    """A parsed measurement model: its explicit terms, observed items and latent factors."""

    explicit_terms: list[Term]
    items: list[str]
    indicators: dict[str, list[str]]
    """By factor, in model order. The indicators of a higher-order factor are factors."""
    topological_order: list[str]
    """The factors, each after its indicators."""

    @classmethod
    @lru_cache(maxsize=8)  # One fit parses the same text several times.
    def from_syntax(cls, text: str) -> "Specification":
        explicit_terms = parse_model(text)
        loadings = [term for term in explicit_terms if term.op == LOADING]
        indicators: dict[str, list[str]] = {}
        for term in loadings:
            indicators.setdefault(term.lhs, []).append(term.rhs)
        names = [name for term in loadings + explicit_terms for name in (term.lhs, term.rhs)]
        items = [name for name in dict.fromkeys(names) if name not in indicators]
        if len(items) > MAX_ITEMS or len(indicators) > MAX_FACTORS:
            raise InvalidInputError(
                f"'model' has {len(items):,} items and {len(indicators):,} factors, but the limits "
                f"are {MAX_ITEMS} and {MAX_FACTORS}. Test it in parts."
            )
        try:
            order = list(TopologicalSorter(indicators).static_order())
        except CycleError as error:
            cycle = error.args[1]
            term = next(t for t in loadings if [t.rhs, t.lhs] == cycle[:2])
            raise term.build_error(f"{quote_text(term.lhs)} would be measured by itself.") from None
        return cls(
            explicit_terms, items, indicators, [name for name in order if name in indicators]
        )

    @property
    def factors(self) -> list[str]:
        return list(self.indicators)

    def check_columns(self, columns: list[str]) -> None:
        unknown = set(self.items) - set(columns)
        for term in self.explicit_terms:
            for name in unknown & {term.lhs, term.rhs}:
                remedy = suggest_name(name, columns + self.factors)
                raise term.build_error(f"there is no column or factor {quote_text(name)}. {remedy}")

    def reorder_items(self, features: list[str]) -> "Specification":
        """Return a copy with the items in the order of `features`, which must be the same set."""
        if missing_items := [name for name in self.items if name not in features]:
            raise InvalidInputError(
                f"'model' uses {quote_names(missing_items)}, which the features lack. Do not name "
                "an item in 'exclude', and omit 'reduce'."
            )
        if unused_features := [name for name in features if name not in self.items]:
            raise InvalidInputError(
                f"'model' does not use {quote_names(unused_features)}. Send only its items."
            )
        return replace(self, items=features)

    def build_terms(self, intercepts: bool = False, ordinal: bool = False) -> list[Term]:
        """Return all terms. By default the first loading is 1, and exogenous factors covary.

        Variances are free, except that an ordinal item's is not a parameter and is fixed at 0.
        """
        terms = {term.key: replace(term) for term in self.explicit_terms}
        for factor, names in self.indicators.items():
            marker = terms[LOADING, factor, names[0]]
            if marker.value is None and not marker.is_freed:
                marker.value = 1.0
        loading_counts = Counter(name for names in self.indicators.values() for name in names)
        single_indicators = {names[0] for names in self.indicators.values() if len(names) == 1}
        defaults = [
            Term(
                name,
                COVARIANCE,
                name,
                0.0 if name in single_indicators and loading_counts[name] == 1 else None,
            )
            for name in self.items + self.factors
        ]
        exogenous = [factor for factor in self.factors if factor not in loading_counts]
        defaults += [
            Term(first, COVARIANCE, second) for first, second in combinations(exogenous, 2)
        ]
        defaults += [Term(item, INTERCEPT, "") for item in self.items if intercepts]
        for term in defaults:
            terms.setdefault(term.key, term)
        for term in (terms[COVARIANCE, item, item] for item in self.items if ordinal):
            if term.line and (term.label or term.value is not None):
                raise term.build_error(
                    "under wlsmv, an item's residual variance is not a parameter."
                )
            term.value = 0.0
        fixed = {t.label: t.value for t in terms.values() if t.label and t.value is not None}
        for term in terms.values():
            if term.label in fixed and term.value is None:
                term.value = fixed[term.label]
        return sorted(terms.values(), key=lambda term: term.op != LOADING)

    def build_baseline_terms(self, intercepts: bool, ordinal: bool) -> list[Term]:
        """Return the terms of the independence model, the baseline of the fit indices."""
        terms = [Term(item, COVARIANCE, item, 0.0 if ordinal else None) for item in self.items]
        return terms + [Term(item, INTERCEPT, "") for item in self.items if intercepts]

    @property
    def variables(self) -> list[str]:
        """The variable names in RAM matrix order: the items, the constant, the factors."""
        return [*self.items, "", *self.factors]

    def find_fixed_entries(self, layout: ParameterLayout) -> MatrixEntries:
        """Return the fixed loadings and covariances: the candidates for modification indices."""
        row, column, is_path = layout.entries
        variable_kind = np.sign(np.arange(len(self.variables)) - len(self.items))
        is_indicator = np.isin(
            np.arange(len(variable_kind)), row[is_path & (variable_kind[column] > 0)]
        )
        covariances = np.triu(variable_kind[:, None] == variable_kind, 1)
        loadings = np.outer(is_indicator & (variable_kind < 0), variable_kind > 0)
        is_fixed = np.array([covariances, loadings])
        positions = np.where(is_path, [row, column], np.sort([row, column], axis=0))
        is_fixed[is_path.astype(int), *positions] = layout.free_indices[0] < 0
        kinds, rows, columns = np.nonzero(is_fixed)
        return MatrixEntries(rows, columns, kinds == 1)

    def iter_terms(self, entries: MatrixEntries, indices: list[int]) -> Iterator[Term]:
        names = self.variables
        for j in indices:
            row, column = names[entries.row[j]], names[entries.column[j]]
            yield (
                Term(column, LOADING, row) if entries.is_path[j] else Term(row, COVARIANCE, column)
            )

    def build_entries(self, terms: list[Term]) -> MatrixEntries:
        variable_indices = {name: j for j, name in enumerate(self.variables)}
        lhs = np.array([variable_indices[term.lhs] for term in terms], dtype=int)
        rhs = np.array([variable_indices[term.rhs] for term in terms], dtype=int)
        is_loading = np.array([term.op == LOADING for term in terms], dtype=bool)
        is_path = np.array([term.op != COVARIANCE for term in terms], dtype=bool)
        return MatrixEntries(
            np.where(is_loading, rhs, lhs), np.where(is_loading, lhs, rhs), is_path
        )

    def build_layout(
        self, terms: list[Term], n_groups: int = 1, equal_operators: tuple[str, ...] = ()
    ) -> ParameterLayout:
        """Return the layout of `terms` for `n_groups` groups.

        Parameters with a label or with an operator in `equal_operators` are equal across groups.
        The first group's factor means are 0.
        """
        parameter_indices: dict[object, int] = {}
        free_indices = np.full((n_groups, len(terms)), -1)
        for group in range(n_groups):
            for j, term in enumerate(terms):
                is_mean = term.op == INTERCEPT and term.lhs in self.indicators
                if term.value is None and (group or not is_mean):
                    is_shared = term.op in equal_operators and not is_mean
                    key = term.label or (j, 0 if is_shared else group)
                    free_indices[group, j] = parameter_indices.setdefault(
                        key, len(parameter_indices)
                    )
        fixed = np.array([term.value or 0.0 for term in terms])
        return ParameterLayout(
            self.build_entries(terms), free_indices, fixed, len(self.items), len(self.indicators)
        )


def check_identified(terms: list[Term], layout: ParameterLayout, include_diagonal: bool) -> None:
    if not (is_unidentified := layout.find_unidentified_entries(include_diagonal)).any():
        return
    names = [term for term, is_involved in zip(terms, is_unidentified, strict=True) if is_involved]
    raise InvalidInputError(
        f"The model is not identified: other values of {quote_names(names, max_count=20)} would "
        "fit any data equally well. Each factor needs a fixed loading or variance, and 3 "
        "indicators, or 2 and a covariance with another factor. Fix, equate or drop some of these "
        "parameters."
    )
