import numpy as np
import pytest

from methods.numerics.parallel_analysis import run_parallel_analysis


@pytest.mark.parametrize(("n", "n_features"), [(50, 2), (200, 12), (8, 20), (300, 40), (12, 60)])
def test_thresholds_are_the_95th_percentile_of_random_tables(n, n_features):
    rng = np.random.default_rng(1)
    tables = (rng.standard_normal((n_features, n)) for _ in range(600))
    simulated = np.array([np.linalg.eigvalsh(np.corrcoef(table))[::-1] for table in tables])
    result = run_parallel_analysis(np.eye(n_features), n, random_state=0)
    np.testing.assert_allclose(
        result.thresholds, np.quantile(simulated, 0.95, axis=0), rtol=0.03, atol=0.02
    )
    assert result.n_retained == 0


@pytest.mark.parametrize("n", [500, 10**12])
@pytest.mark.parametrize("block", [4, 50])
def test_blocks_of_correlated_columns_are_counted(n, block):
    correlation = np.kron(np.eye(3), np.full((block, block), 0.4)) + 0.6 * np.eye(3 * block)
    assert run_parallel_analysis(correlation, n, random_state=0).n_retained == 3


@pytest.mark.parametrize("n_features", [1, 5, 40])
def test_two_rows_retain_no_components(n_features):
    assert (
        run_parallel_analysis(np.ones((n_features, n_features)), 2, random_state=0).n_retained == 0
    )


def test_low_rank_eigenvalues_match_the_full_decomposition():
    correlation = np.corrcoef(np.random.default_rng(0).normal(size=(200, 12)))
    result = run_parallel_analysis(correlation, 12, random_state=0).eigenvalues
    np.testing.assert_allclose(result, np.linalg.eigvalsh(correlation)[::-1], atol=1e-10)
