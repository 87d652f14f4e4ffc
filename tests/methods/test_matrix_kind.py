"""Detection of square matrices in tables whose cells are not yet validated."""

import numpy as np
import pandas as pd
import pytest

from methods.framework.matrix_kind import MatrixKind, detect_matrix_kind
from schemas.errors import InvalidInputError
from tests.support.in_process import fit_in_process

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("value", [np.inf, -np.inf, 1e308])
def test_oversized_entries_match_no_correlation_or_covariance_matrix(value):
    X = np.where(np.eye(3), 1e-3, value)
    candidates = [MatrixKind.CORRELATIONS, MatrixKind.COVARIANCES]
    assert detect_matrix_kind(X, list("abc"), None, candidates) is None


@pytest.mark.parametrize("method", ["pca", "mds"])
def test_infinite_cell_in_square_table_is_rejected_without_runtime_warning(method):
    table = pd.DataFrame([[0, np.inf, 1], [np.inf, 0, 2], [1, 2, 0]], columns=list("abc"))
    with pytest.raises(InvalidInputError, match="is infinite"):
        fit_in_process(method, table)
