"""Gibbs sampling (Diebolt and Robert, 1994), vectorised over chains."""

import numpy as np

from methods.bayesian_mixture.conjugate import Prior
from methods.bayesian_mixture.draws import PosteriorDraws
from methods.framework.progress import ProgressCallback
from methods.mixture.gaussians import GaussianComponents
from methods.mixture.observations import MIN_LOG_RESPONSIBILITY, Observations
from methods.mixture.quadratic_basis import apply_softmax
from methods.numerics.arrays import Integers, Mask, Matrix, Vector

ACTIVATION_THRESHOLD, SCAN_INTERVAL = 1e-12, 20
"""A row joins the active set once a scan gives another cluster this responsibility for it. A scan
costs a pass over the inactive rows. With rarer scans, chains leave a mode more slowly.
"""


def run_gibbs_sampler(
    sample: Observations,
    prior: Prior,
    initial_stats: Matrix,
    n_draws: int,
    n_stored: int,
    rng: np.random.Generator,
    progress: ProgressCallback,
) -> PosteriorDraws:
    """Run one chain per entry of `initial_stats`, of shape (n_chains, n_clusters, n_terms).

    Clusters are relabelled to match the first entry, which is the pivot.
    """
    n_chains, k, n_terms = initial_stats.shape
    d, n_warm_up = sample.basis.n_features, max(100, n_draws // 4)
    pivot = sample.compute_log_densities(
        prior.compute_posterior(initial_stats[0]).compute_mean().compute_coefficients(sample.basis)
    )
    apply_softmax(pivot, MIN_LOG_RESPONSIBILITY)
    label_sampler = _LabelSampler(sample, pivot, n_chains, rng)

    weights, means = np.empty((n_chains, n_draws, k)), np.empty((n_chains, n_draws, k, d))
    log_likelihoods, covariance_sum, stored = np.empty((n_chains, n_draws)), np.zeros((k, d, d)), []
    stored_steps = set(np.linspace(0, n_draws - 1, n_stored // n_chains, dtype=int).tolist())
    components = prior.compute_posterior(initial_stats).draw_components(rng)
    _, stats = label_sampler.draw_labels(
        components.compute_coefficients(sample.basis), should_scan=False
    )
    label_sampler.set_active_rows(np.zeros(len(sample.X), bool))  # Scans run after relabelling.
    previous_stats = None
    for step in range(-n_warm_up, n_draws):
        if step % 100 == 0:
            progress("sampling the posterior", (step + n_warm_up) / (n_draws + n_warm_up))
        has_switched = _relabel_clusters(stats[..., :n_terms], stats[..., n_terms:])
        # With many features labels rarely change, so the posterior is often reusable.
        if previous_stats is None or (stats != previous_stats).any():
            posterior, previous_stats = prior.compute_posterior(stats[..., :n_terms]), stats
        components = posterior.draw_components(rng)
        coefficients = components.compute_coefficients(sample.basis)
        should_scan = has_switched or (step + n_warm_up) % SCAN_INTERVAL == 0
        chain_log_likelihoods, stats = label_sampler.draw_labels(coefficients, should_scan)
        if step >= 0:
            weights[:, step], means[:, step] = components.weights, components.means
            log_likelihoods[:, step] = chain_log_likelihoods
        if step in stored_steps:
            stored.append(coefficients)
            covariance_sum += posterior.expected_covariances.mean(axis=0)
    posterior_mean = GaussianComponents.from_covariances(
        weights.mean(axis=(0, 1)), means.mean(axis=(0, 1)), covariance_sum / len(stored)
    )
    return PosteriorDraws(weights, means, log_likelihoods, np.concatenate(stored), posterior_mean)


class _LabelSampler:
    """Samples the cluster labels of an active set of rows. Other rows keep the pivot's label.

    The active set only grows, so the posterior remains the chains' limiting distribution.
    """

    def __init__(
        self, sample: Observations, pivot: Matrix, n_chains: int, rng: np.random.Generator
    ) -> None:
        self.sample, self.pivot, self.rng = sample, pivot, rng
        self.labels, self.n_outputs = pivot.argmax(axis=0), n_chains * len(pivot)
        self.set_active_rows(np.ones(len(sample.X), bool))

    def draw_labels(self, coefficients: Matrix, should_scan: bool) -> tuple[Vector, Matrix]:
        """Sample labels. Return each chain's log-likelihood and its per-cluster sums.

        The last axis of the sums holds the sufficient statistics, then the pivot's
        responsibilities. With `should_scan`, update the active set first.
        """
        n_chains, k, n_terms = coefficients.shape
        flat_coefficients = coefficients.reshape(-1, n_terms)
        if should_scan and k > 1:
            self._scan_inactive_rows(flat_coefficients)
        chain_log_likelihoods = (
            coefficients.reshape(n_chains, -1) @ self.inactive_stats[:, :n_terms].ravel()
        )
        stats = np.tile(self.inactive_stats, (n_chains, 1))
        for design in self.active_designs:
            responsibilities = (flat_coefficients @ design[:n_terms]).reshape(n_chains, k, -1)
            chain_log_likelihoods += apply_softmax(
                responsibilities, MIN_LOG_RESPONSIBILITY, use_float32=True
            ).sum(axis=1)
            for cluster in range(1, k - 1):
                responsibilities[:, cluster] += responsibilities[:, cluster - 1]
            # Inverse CDF sampling: a step function at the sampled cluster, then its one-hot code.
            one_hot = responsibilities > self.rng.random((n_chains, 1, design.shape[1]))
            one_hot[:, -1] = True
            one_hot[:, 1:] ^= one_hot[:, :-1]
            stats += one_hot.reshape(n_chains * k, -1).astype(float) @ design.T
        return chain_log_likelihoods, stats.reshape(n_chains, k, -1)

    def _scan_inactive_rows(self, flat_coefficients: Matrix) -> None:
        """Activate the rows for which another cluster's responsibility exceeds the threshold."""
        is_active, inactive_indices = self.is_active.copy(), np.flatnonzero(~self.is_active)
        for rows in self.inactive_rows.get_chunks(self.n_outputs):
            indices = inactive_indices[rows]
            responsibilities = (flat_coefficients @ self.inactive_rows.get_design(rows)).reshape(
                -1, len(self.pivot), len(indices)
            )
            apply_softmax(responsibilities, MIN_LOG_RESPONSIBILITY, use_float32=True)
            responsibilities[:, self.labels[indices], np.arange(len(indices))] = 0
            is_active[indices] = responsibilities.max(axis=(0, 1)) > ACTIVATION_THRESHOLD
        if (is_active != self.is_active).any():
            self.set_active_rows(is_active)

    def set_active_rows(self, is_active: Mask) -> None:
        X, basis, pivot = self.sample.X, self.sample.basis, self.pivot[:, is_active]
        self.is_active, self.inactive_rows = is_active, Observations(X[~is_active], None, basis)
        stats = self.sample.compute_stats_by_label(
            np.where(is_active, -1, self.labels)[None], len(pivot)
        )[0]
        self.inactive_stats = np.hstack([stats, np.diag(stats[:, 0])])
        active_rows = Observations(X[is_active], None, basis)
        self.active_designs = [
            np.vstack([active_rows.get_design(chunk), pivot[:, chunk]])
            for chunk in active_rows.get_chunks(self.n_outputs)
        ]


def _relabel_clusters(stats: Matrix, agreement: Matrix) -> bool:
    """Undo label switching in place, and return whether any label changed.

    Each chain's clusters are permuted to maximise agreement with the pivot (Papastamoulis and
    Iliopoulos, 2010). The posterior is invariant to permutations, so the chain can continue from
    the permuted state.
    """
    identity, has_switched = np.arange(stats.shape[1]), False
    for chain in np.flatnonzero((agreement.argmax(axis=2) != identity).any(axis=1)):
        order = _find_best_permutation(agreement[chain])
        stats[chain] = stats[chain, order]
        has_switched |= bool((order != identity).any())
    return has_switched


def _find_best_permutation(agreement: Matrix) -> Integers:
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(agreement.T, maximize=True)[1]
