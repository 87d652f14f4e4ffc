"""Rank-normalised split R-hat and effective sample sizes (Vehtari and others, 2021).

Each function takes `draws` of shape (n_quantities, n_chains, n_draws).
"""

from dataclasses import dataclass

import numpy as np

from methods.numerics.arrays import Matrix, Vector, iter_chunks


@dataclass
class ConvergenceDiagnostics:
    """MCMC convergence diagnostics, each of shape (n_quantities,)."""

    r_hat: Vector
    ess_bulk: Vector
    ess_tail: Vector


def compute_convergence_diagnostics(draws: Matrix) -> ConvergenceDiagnostics:
    parts = [
        _compute_chunk_diagnostics(draws[chunk])
        for chunk in iter_chunks(len(draws), draws[0].size, cells=2**18)
    ]
    return ConvergenceDiagnostics(*np.hstack(parts))


def _compute_chunk_diagnostics(draws: Matrix) -> Matrix:
    half = draws.shape[2] // 2
    split = np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)
    low, high = np.quantile(draws, [0.05, 0.95], axis=(1, 2), keepdims=True)
    bulk = _compute_normal_scores(split)
    folded = _compute_normal_scores(np.abs(split - np.median(split, axis=(1, 2), keepdims=True)))
    tail_sizes = [_compute_ess((split <= quantile).astype(float)) for quantile in (low, high)]
    r_hat = np.maximum(_compute_r_hat(bulk), _compute_r_hat(folded))
    return np.array([r_hat, _compute_ess(bulk), np.minimum(*tail_sizes)])


def _compute_normal_scores(draws: Matrix) -> Matrix:
    """Return Blom's normal scores of the ranks over all chains. Folding causes ties, in pairs."""
    from scipy.special import ndtri

    flat = draws.reshape(len(draws), -1)
    n, scores = flat.shape[1], np.empty_like(flat)
    order = flat.argsort(axis=1)
    tied = np.diff(np.take_along_axis(flat, order, axis=1), axis=1) == 0
    half_ranks = np.tile(2 * np.arange(n), (len(flat), 1))
    half_ranks[:, :-1] += tied
    half_ranks[:, 1:] -= tied
    by_half_rank = ndtri((np.arange(2 * n - 1) / 2 + 5 / 8) / (n + 1 / 4))
    np.put_along_axis(scores, order, by_half_rank[half_ranks], axis=1)
    return scores.reshape(draws.shape)


def _compute_variances(draws: Matrix) -> tuple[Vector, Vector]:
    """Return the within-chain variance and the pooled variance estimate."""
    n = draws.shape[2]
    within = draws.var(axis=2, ddof=1).mean(axis=1) + np.finfo(float).tiny
    return within, within * (n - 1) / n + draws.mean(axis=2).var(axis=1, ddof=1)


def _compute_r_hat(draws: Matrix) -> Vector:
    within, pooled = _compute_variances(draws)
    return np.sqrt(pooled / within)


def _compute_ess(draws: Matrix) -> Vector:
    """Return the effective sample size, by the initial monotone sequence (Geyer, 1992)."""
    n_quantities, n_chains, n = draws.shape
    fft_length = 1 << (2 * n - 1).bit_length()
    spectra = np.fft.rfft(draws - draws.mean(axis=2, keepdims=True), fft_length)
    covariances = (
        np.fft.irfft((spectra.real**2 + spectra.imag**2).mean(axis=1), fft_length)[:, :n] / n
    )
    within, pooled = _compute_variances(draws)
    correlations = 1 - (within[:, None] - covariances) / pooled[:, None]
    correlations[:, 0] = 1
    pairs = correlations[:, : (n - 1) // 2 * 2].reshape(n_quantities, -1, 2).sum(axis=2)
    positive = np.logical_and.accumulate(pairs[:, :-1] > 0, axis=1)
    total = (np.minimum.accumulate(pairs[:, :-1], axis=1) * positive).sum(axis=1)
    next_correlation = correlations[np.arange(n_quantities), 2 * positive.sum(axis=1)]
    autocorrelation_time = 2 * total - 1 + np.maximum(next_correlation, 0)
    return n_chains * n / np.maximum(autocorrelation_time, 1 / np.log10(n_chains * n))
