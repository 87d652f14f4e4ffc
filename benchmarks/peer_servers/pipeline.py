"""The model for all servers: a scaler and a 10-component PCA of 64 features.

Each peer fits it with the scikit-learn in its environment, because pickles are not portable across
versions.
"""

import sys

import joblib
import numpy as np
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

TRAINING_ROWS = np.random.default_rng(0).normal(size=(2_000, 64)) * np.arange(1, 65)
pipeline = make_pipeline(StandardScaler(), PCA(10, svd_solver="full")).fit(TRAINING_ROWS)

if __name__ == "__main__":
    joblib.dump(pipeline, sys.argv[1])
