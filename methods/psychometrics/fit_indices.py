"""Fit indices based on a χ² statistic."""

import numpy as np


def compute_p_value(chi2: float, df: int) -> float | None:
    from scipy.special import chdtrc

    return float(chdtrc(df, chi2)) if df > 0 else None


def compute_tli(chi2: float, df: int, baseline_chi2: float, baseline_df: float) -> float:
    """Return the Tucker-Lewis index (Tucker and Lewis, 1973)."""
    if df == 0 or baseline_chi2 == baseline_df:
        return 1.0
    return (baseline_chi2 / baseline_df - chi2 / df) / (baseline_chi2 / baseline_df - 1)


def compute_rmsea_interval(chi2: float, df: float, n_samples: float) -> list[float]:
    """Return the 90% confidence interval of the RMSEA (Browne and Cudeck, 1992)."""
    return [
        (_solve_noncentrality(chi2, df, q) / (df * n_samples)) ** 0.5 if df else 0.0
        for q in (0.95, 0.05)
    ]


def _solve_noncentrality(chi2: float, df: float, probability: float) -> float:
    """Return the noncentrality for which the CDF at `chi2` is `probability` (Steiger, 1990)."""
    from scipy.special import chdtr, chndtrinc, ndtri

    if chdtr(df, chi2) <= probability:
        return 0.0
    if chi2 - df > 1e6:  # The series converges slowly here, and the normal approximation holds.
        return float(chi2 - df - ndtri(probability) * np.sqrt(4 * chi2 - 2 * df))
    return float(chndtrinc(chi2, df, probability))
