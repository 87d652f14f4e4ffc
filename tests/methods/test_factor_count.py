"""`/diagnose` and `/fit` select the same factor count."""

import numpy as np
import pandas as pd
import pytest

from methods.diagnostics import diagnose
from schemas.diagnosis import DiagnoseOptions
from schemas.limits import Limits
from tests.support.data import get_shared_path
from tests.support.in_process import fit_in_process, make_table


def get_diagnosed_and_fitted_counts(rows, **options):
    diagnosis = diagnose(make_table(rows), DiagnoseOptions(**options), Limits())
    document = fit_in_process("factor_analysis", rows, **options).document
    return diagnosis.n_factors.parallel, document.params["n_components"]


@pytest.mark.parametrize(("missing", "expected"), [("available", 6), ("drop", 5)])
def test_bfi_factor_counts_equal_psych(missing, expected):
    """`ncomp` of psych 2.2.9's `fa.parallel`, on the pairwise and the complete correlations."""
    rows = pd.read_csv(get_shared_path("data/bfi.csv"))
    assert get_diagnosed_and_fitted_counts(rows, preprocess={"missing": missing}) == (
        expected,
        expected,
    )


@pytest.mark.parametrize("weights", [None, "weight"])
@pytest.mark.parametrize(
    ("missing", "expected"), [("drop", 1), ("available", 2), ("mean", 2), ("median", 2)]
)
def test_factor_present_only_in_incomplete_rows_is_counted_unless_dropped(
    missing, expected, weights
):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(300, 8))
    values[:, :4] += 2 * rng.normal(size=(300, 1))
    values[160:, 4:] += 3 * rng.normal(size=(140, 1))
    values[np.arange(160, 300), np.arange(140) % 4] = np.nan
    rows = pd.DataFrame(values).add_prefix("q").assign(weight=rng.uniform(0.8, 1.2, 300))
    options = {"features": ["q*"], "weights": weights, "preprocess": {"missing": missing}}
    assert get_diagnosed_and_fitted_counts(rows, **options) == (expected, expected)
