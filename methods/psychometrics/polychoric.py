"""Polychoric correlations: those of the latent normal variables underlying ordinal items.

Olsson's (1979) two-step estimator: thresholds from each item's margins, then each pair's
correlation by maximum likelihood on the pairwise-complete rows. It is vectorised over pairs.
"""

from collections import Counter
from collections.abc import Iterable
from functools import partial

import numpy as np

from methods.framework.fit_input import FitInput
from methods.framework.training_data import Batch
from methods.numerics.arrays import Matrix, Vector, iter_chunks
from schemas.errors import InvalidInputError, quote_names

MAX_CATEGORIES = 12
"""Enough for a scale from 0 to 10. With more, the tables are sparse and Pearson's r suffices."""
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(24)
"""Gauss-Legendre rule. More nodes are more accurate for a correlation near 1, and slower."""
_MAX_ABS_CORRELATION = 0.9999
"""At 1 the bivariate normal has no density."""


class PolychoricCorrelation:
    """Estimates the thresholds and the polychoric correlation matrix of `items`.

    One empty cell in a 2 × 2 table would imply a perfect correlation, so it gets a continuity
    correction of 0.5. psych adds that to the table. lavaan moves it from other cells, which
    `keep_margins=True` reproduces.

    Attributes
    ----------
    categories : list of ndarray
        The sorted distinct values of each item.
    codes : ndarray of shape (n_samples, n_items)
        The category index of each response.
    counts : ndarray of shape (n_items, n_categories, n_items, n_categories)
        The contingency tables.
    margins : ndarray of shape (n_items, n_categories)
        The weighted count of each category.
    thresholds : ndarray of shape (n_items, n_categories - 1)
        The standard normal quantiles that separate adjacent categories.
    correlation : ndarray of shape (n_items, n_items)
        The polychoric correlations, which are tetrachoric for two binary items.
    """

    def __init__(self, items: Matrix, fit_input: FitInput, keep_margins: bool = False) -> None:
        self.categories = _find_categories(items.T, fit_input.features)
        if fit_input.data.is_sampled:
            value_counts = fit_input.data.aggregate(_count_distinct_values)
            self.categories = _find_categories(
                (np.array([*values]) for values in value_counts), fit_input.features
            )
        n_items, n_categories = items.shape[1], max(map(len, self.categories))
        fit_input.limits.check(
            "max_pairwise_features",
            n_items * n_categories,
            "response categories",
            "Treat them as numbers",
        )
        self.codes = _encode_responses(items, self.categories)
        uses_original = items is fit_input.original
        self.counts = fit_input.data.aggregate(
            partial(_cross_tabulate_batch, self.categories, uses_original)
        )
        self.margins = np.einsum("iaia->ia", self.counts)
        self.thresholds = _compute_thresholds(self.margins)

        is_binary = np.array([len(values) == 2 for values in self.categories])
        first, second = np.triu_indices(n_items, 1)
        self.correlation = np.eye(n_items)
        for pairs in iter_chunks(len(first), n_categories**2, cells=2**14):
            fit_input.progress("estimating correlations", 0.4 * pairs.start / len(first))
            i, j = first[pairs], second[pairs]
            tables, margins = self.counts[i, :, j, :], (self.margins[i], self.margins[j])
            is_empty = (tables[:, :2, :2] == 0) & (is_binary[i] & is_binary[j])[:, None, None]
            if keep_margins:
                is_empty[is_empty.sum(axis=(1, 2)) > 1] = False
                diagonal = is_empty | is_empty[:, ::-1, ::-1]
                tables[:, :2, :2] += 0.5 * diagonal - 0.5 * diagonal[:, ::-1]
            else:
                tables[:, :2, :2] += 0.5 * is_empty
                margins[0][:, :2] += 0.5 * is_empty.sum(axis=2)
                margins[1][:, :2] += 0.5 * is_empty.sum(axis=1)
            self.correlation[i, j] = self.correlation[j, i] = _maximize_likelihood(tables, *margins)

    def compute_threshold_standard_errors(self) -> Matrix:
        sizes = self.margins.sum(axis=1, keepdims=True)
        cumulative = self.margins.cumsum(axis=1)[:, :-1] / sizes
        return np.sqrt(cumulative * (1 - cumulative) / sizes) / _compute_normal_pdf(self.thresholds)

    def compute_sampling_covariance(self) -> Matrix:
        """Return the sampling covariance of the upper triangle's correlations (Muthén, 1984).

        It is the sum of the rows' influence products. A row influences a correlation through its
        score, and through both items' thresholds.
        """
        from scipy.special import ndtr

        i, j = np.triu_indices(len(self.margins), 1)
        rho, tables = self.correlation[i, j], self.counts[i, :, j, :]
        proportions = self.margins / self.margins.sum(axis=1, keepdims=True)
        h, k = self.thresholds[i][:, :, None], self.thresholds[j][:, None, :]
        excess, derivative = _compute_cell_terms(h, k, rho)
        independent = proportions[i][:, :, None] * proportions[j][:, None, :]
        probabilities = (independent + excess).clip(min=1e-15)
        scores = np.where(tables > 0, derivative / probabilities, 0)
        influence = np.pad(scores, ((0, 0), (0, 1), (0, 1)))
        score_sensitivity = tables * scores / probabilities
        for item, other_item, axis_order in (i, j, (0, 1, 2)), (j, i, (0, 2, 1)):
            h, k = self.thresholds[item][:, :, None], self.thresholds[other_item][:, None, :]
            conditional_cdf = ndtr(
                (k - rho[:, None, None] * h) / np.sqrt(1 - rho**2)[:, None, None]
            )
            conditional_probabilities = np.diff(conditional_cdf, axis=2, prepend=0, append=1)
            # Chain rule: the score's derivative by each cumulative proportion, times a row's
            # influence on that proportion.
            score_derivative = -(
                conditional_probabilities * np.diff(score_sensitivity.transpose(axis_order), axis=1)
            ).sum(axis=2)
            is_below_threshold = np.tri(proportions.shape[1])[:-1]
            cumulative_influence = (
                is_below_threshold - proportions[item].cumsum(axis=1)[:, :-1, None]
            )
            threshold_influence = np.einsum(
                "pt,pta->pa",
                score_derivative / self.margins[item].sum(axis=1)[:, None],
                cumulative_influence,
            )
            influence.transpose(axis_order)[:, :-1] -= threshold_influence[:, :, None]
        influence /= (tables * scores**2).sum(axis=(1, 2), keepdims=True)
        covariance = np.zeros((len(i), len(i)))
        for chunk in iter_chunks(len(self.codes), len(i), cells=max(2**16, 256 * len(i))):
            codes = self.codes[chunk]
            row_influence = influence[np.arange(len(i)), codes[:, i], codes[:, j]]
            covariance += row_influence.T @ row_influence
        return covariance


def _find_categories(items: Iterable[Vector], features: list[str]) -> list[Vector]:
    categories = [np.unique(column[~np.isnan(column)]) for column in items]
    if invalid_features := [
        name
        for name, values in zip(features, categories, strict=True)
        if len(values) > MAX_CATEGORIES or (values != values.round()).any()
    ]:
        raise InvalidInputError(
            f"Polychoric correlations need integers, with at most {MAX_CATEGORIES} values per "
            f"item, which is not true of {quote_names(invalid_features)}. Exclude such columns, or "
            "treat the items as continuous, which is the default. Values imputed by missing=mean "
            "are not integers: use missing=available."
        )
    return categories


def _encode_responses(items: Matrix, categories: list[Vector]) -> np.ndarray:
    """Return each response's category index. NaN gets the largest category count of any item."""
    codes, n_categories = np.empty(items.shape, dtype=np.uint8), max(map(len, categories))
    for item_codes, column, values in zip(codes.T, items.T, categories, strict=True):
        item_codes[:] = np.where(np.isnan(column), n_categories, values.searchsorted(column))
    return codes


def _count_distinct_values(batch: Batch) -> tuple[Counter[float], ...]:
    return tuple(Counter(np.unique(x[~np.isnan(x)]).tolist()) for x in batch.original.T)


def _cross_tabulate_batch(categories: list[Vector], uses_original: bool, batch: Batch) -> Matrix:
    codes = _encode_responses(batch.original if uses_original else batch.X, categories)
    return _cross_tabulate(codes, max(map(len, categories)), batch.weights)


def _cross_tabulate(codes: np.ndarray, n_categories: int, weights: Vector | None) -> Matrix:
    """Return the contingency tables, of shape (n_items, n_categories, n_items, n_categories)."""
    n_items = codes.shape[1]
    counts = np.zeros((n_items * n_categories, n_items * n_categories))
    for chunk in iter_chunks(len(codes), n_items * n_categories, cells=2**20):
        one_hot = np.eye(n_categories + 1, n_categories)[codes[chunk]].reshape(-1, len(counts))
        if weights is not None:
            one_hot *= np.sqrt(weights[chunk, None])
        counts += one_hot.T @ one_hot
    return counts.reshape(n_items, n_categories, n_items, n_categories)


def _compute_thresholds(margins: Matrix) -> Matrix:
    """Return the normal quantiles of the cumulative margins. Padding gets extreme thresholds."""
    from scipy.special import ndtri

    cumulative = margins.cumsum(axis=1)[:, :-1] / margins.sum(axis=1, keepdims=True)
    return ndtri(cumulative.clip(1e-15, 1 - 1e-15))


def _compute_normal_pdf(z: Matrix) -> Matrix:
    return np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)


def _maximize_likelihood(tables: Matrix, row_margins: Matrix, column_margins: Matrix) -> Vector:
    """Return each table's ρ by Fisher scoring.

    Bisection replaces a step that would leave the bracket or converge slowly.
    """
    proportions = tables / tables.sum(axis=(1, 2), keepdims=True)
    independent = row_margins[:, :, None] * column_margins[:, None, :]
    independent /= independent.sum(axis=(1, 2), keepdims=True)
    h = _compute_thresholds(row_margins)[:, :, None]
    k = _compute_thresholds(column_margins)[:, None, :]
    rho, last_step = np.zeros(len(tables)), np.full(len(tables), 4.0)
    low, high = rho - _MAX_ABS_CORRELATION, rho + _MAX_ABS_CORRELATION
    while (active := np.flatnonzero(last_step > 1e-7)).size:
        excess, derivative = _compute_cell_terms(h[active], k[active], rho[active])
        log_derivative = derivative / (independent[active] + excess).clip(min=1e-15)
        score = (proportions[active] * log_derivative).sum(axis=(1, 2))
        information = (derivative * log_derivative).sum(axis=(1, 2)).clip(min=1e-300)
        low[active] = np.where(score > 0, rho[active], low[active])
        high[active] = np.where(score < 0, rho[active], high[active])
        step = score / information
        is_accepted = (abs(step) < last_step[active] / 2) & (abs(step) < high[active] - low[active])
        step = np.where(is_accepted, step, (low[active] + high[active]) / 2 - rho[active])
        rho[active] += step
        last_step[active] = abs(step)
    return rho


def _compute_cell_terms(h: Matrix, k: Matrix, rho: Vector) -> tuple[Matrix, Matrix]:
    """Return each cell's probability minus that under independence, and its derivative by ρ.

    The derivative of the bivariate normal CDF by ρ is its density (Plackett, 1954), which is
    integrated over θ = arcsin ρ.
    """
    product, squares = h * k, (h**2 + k**2) / 2

    def compute_integrand(angle: Matrix) -> Matrix:
        return np.exp((product * np.sin(angle) - squares) / np.cos(angle) ** 2) / (2 * np.pi)

    def compute_cell_differences(corners: Matrix) -> Matrix:
        return np.diff(np.diff(np.pad(corners, ((0, 0), (1, 1), (1, 1))), axis=1), axis=2)

    max_angle = np.arcsin(rho)[:, None, None]
    integral = sum(
        w * compute_integrand(max_angle * (x + 1) / 2)
        for x, w in zip(_NODES, _NODE_WEIGHTS, strict=True)
    )
    density = compute_integrand(max_angle) / np.cos(max_angle)
    return compute_cell_differences(integral * max_angle / 2), compute_cell_differences(density)
