"""Test datasets and reference results from R."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
MEASUREMENTS = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]


def load_reference(case):
    """Return R's results for `case`. Each file records the R call and the data preparation."""
    return json.loads((ROOT / "tests" / "reference" / f"{case}.json").read_text())


def get_shared_path(name):
    """Return the path of a file that may not be redistributed. Skip the test if it is absent."""
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"{name} may not be redistributed, and is not in ../shared")
    return path


def load_penguins():
    """Return the measurements and species of the 342 penguins with complete measurements."""
    frame = pd.read_csv(EXAMPLES / "penguins.csv").dropna(subset=MEASUREMENTS)
    return frame[MEASUREMENTS].reset_index(drop=True), frame["species"].to_numpy()


def align_signs(columns, expected):
    """Return `columns`, each negated if its dot product with the expected column is negative."""
    columns = np.asarray(columns)
    return columns * np.sign((columns * np.asarray(expected)).sum(axis=0))


def count_misassigned(labels, true_labels):
    """Return the number of misassigned rows under the best matching of clusters to classes."""
    from scipy.optimize import linear_sum_assignment

    counts = pd.crosstab(np.asarray(labels), np.asarray(true_labels)).to_numpy()
    return len(true_labels) - counts[linear_sum_assignment(-counts)].sum()
