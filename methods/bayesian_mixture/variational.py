"""Mean-field variational inference (Attias, 2000), for data too large for Gibbs sampling."""

import numpy as np

from methods.bayesian_mixture.conjugate import Prior
from methods.bayesian_mixture.draws import PosteriorDraws
from methods.framework.progress import ProgressCallback
from methods.mixture.observations import Observations
from methods.numerics.arrays import Matrix, iter_chunks

MAX_ITERATIONS = 200
"""Each is a pass over all rows. EM's optimum is the initialisation, so this is rarely reached."""
TOLERANCE = 1e-5
"""Change per row in the data term of the evidence lower bound (ELBO)."""
N_DRAWS = 1_000
"""25 draws fall beyond each bound of a 95% interval. More reduce Monte Carlo error, slowly."""


def run_variational_inference(
    sample: Observations,
    prior: Prior,
    initial_stats: Matrix,
    n_stored: int,
    rng: np.random.Generator,
    progress: ProgressCallback,
) -> PosteriorDraws:
    """Fit the variational posterior, and return independent draws from it.

    `initial_stats` has shape (1, n_clusters, n_terms).
    """
    basis, stats, previous = sample.basis, initial_stats, -np.inf
    for iteration in range(MAX_ITERATIONS):
        progress("running variational inference", iteration / MAX_ITERATIONS)
        log_likelihoods, stats = sample.run_e_step(
            prior.compute_posterior(stats).compute_expected_coefficients(basis)
        )
        if abs(log_likelihoods[0] - previous) < TOLERANCE * sample.total_weight:
            break
        previous = log_likelihoods[0]

    posterior, weights, means, coefficients = prior.compute_posterior(stats[0]), [], [], []
    for chunk in iter_chunks(N_DRAWS, stats.size, cells=2**19):
        if chunk.start < n_stored:
            components = posterior.draw_components(rng, (chunk.stop - chunk.start,))
            coefficients.append(components.compute_coefficients(basis))
            chunk_weights, chunk_means = components.weights, components.means
        else:
            chunk_weights, chunk_means = posterior.draw_marginals(rng, chunk.stop - chunk.start)
        weights.append(chunk_weights)
        means.append(chunk_means)
    return PosteriorDraws(
        np.concatenate(weights)[None],
        np.concatenate(means)[None],
        None,
        np.concatenate(coefficients)[:n_stored],
        posterior.compute_mean(),
    )
