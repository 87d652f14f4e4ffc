"""The tables of clusterboot.json. Run as a module, it prints the named table as CSV for make.R."""

import sys

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.preprocessing import scale

from tests.support.data import EXAMPLES, load_penguins


def make_blobs(row_count, feature_count, group_count, std):
    X, _ = datasets.make_blobs(
        row_count, feature_count, centers=group_count, cluster_std=std, random_state=0
    )
    return X


# NumPy guarantees the stream of RandomState, and not that of default_rng.
TABLES = {
    "wine": lambda: scale(datasets.load_wine().data),
    "noise": lambda: np.random.RandomState(0).normal(size=(200, 10)),
    "iris": lambda: scale(datasets.load_iris().data),
    "blobs": lambda: make_blobs(600, 8, 12, 1),
    "long_blobs": lambda: make_blobs(5000, 5, 4, 1.5),
    "penguins": lambda: scale(load_penguins()[0]),
    "faithful": lambda: scale(pd.read_csv(EXAMPLES / "faithful.csv")[["eruptions", "waiting"]]),
    "cancer": lambda: scale(datasets.load_breast_cancer().data),
    "diabetes": lambda: scale(datasets.load_diabetes().data),
    "digits": lambda: datasets.load_digits().data,
    "uniform": lambda: np.random.RandomState(0).uniform(size=(400, 3)),
    "wide_noise": lambda: np.random.RandomState(0).normal(size=(80, 50)),
}


def load_table(name):
    """Return the rows and their counts. The counts are 1, or 1 to 4 for `weighted_<name>`."""
    X = np.ascontiguousarray(TABLES[name.removeprefix("weighted_")](), float)
    return X, 1.0 + np.arange(len(X)) % (4 if name.startswith("weighted_") else 1)


if __name__ == "__main__":
    X, counts = load_table(sys.argv[1])
    np.savetxt(sys.stdout, X.repeat(counts.astype(int), axis=0), delimiter=",")
