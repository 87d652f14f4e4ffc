"""Two surveys whose rows may not be redistributed, and synthetic substitutes for them."""

import numpy as np
import pandas as pd

from tests.support.data import get_shared_path, load_reference


def make_rows_with_covariance(covariance, n_rows, columns=None):
    """Return `n_rows` rows whose sample covariance is exactly `covariance`."""
    noise = np.random.default_rng(0).normal(size=(n_rows, len(covariance)))
    whitened = np.linalg.qr(noise - noise.mean(axis=0))[0] * np.sqrt(n_rows - 1)
    names = columns or [f"v{j + 1}" for j in range(len(covariance))]
    return pd.DataFrame(whitened @ np.linalg.cholesky(covariance).T, columns=names)


def simulate_survey(survey):
    """Return synthetic rows with the survey's row count and covariances, and so its factors."""
    reference = load_reference(f"cov_{survey}")
    return make_rows_with_covariance(
        np.array(reference["covariance"]), reference["n"], reference["variables"]
    )


def load_correlations(survey):
    """Return the survey's correlation matrix and sample size."""
    rows = simulate_survey(survey)
    return rows.corr(), len(rows)


def load_responses(survey):
    """Return the survey's complete rows. Skip the test if the file is absent."""
    items = pd.read_csv(get_shared_path(f"data/{survey}.csv"))[
        load_reference(f"cov_{survey}")["variables"]
    ]
    return items[items < 8].dropna()
