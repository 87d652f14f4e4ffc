"""PCA against R's prcomp and FactoMineR."""

import numpy as np
from sklearn.datasets import load_iris

from tests.support.data import align_signs, load_penguins, load_reference


def compute_differences(api):
    differences = {}

    def record_difference(label, actual, expected):
        aligned = align_signs(actual, expected) if np.ndim(actual) == 2 else np.array(actual)
        differences[label] = float(np.abs(aligned - expected).max())

    iris, reference = load_iris().data, load_reference("pca_iris_unscaled")
    model = api.fit("pca", iris, {"n_components": 4}, preprocess={"scale": "none"})
    summary = model["summary"]
    record_difference(
        "iris, variances, prcomp", summary["explained_variance"], reference["variance"]
    )
    record_difference(
        "iris, components, prcomp", np.transpose(summary["components"]), reference["rotation"]
    )
    record_difference(
        "iris, scores, prcomp", api.transform(model, iris[:5]), reference["scores_first5"]
    )

    table = load_penguins()[0]
    for case, weights in {"plain": None, "weighted": "w"}.items():
        reference = load_reference("pca_penguins_factominer")[case]
        rows = table.assign(w=np.arange(len(table)) % 4 + 1) if weights else table
        model = api.fit("pca", rows, {"n_components": 4}, weights=weights)
        summary = model["summary"]
        for quantity, actual, expected in [
            ("variance shares", summary["explained_variance_ratio"], reference["proportion"]),
            ("cumulative shares", summary["cumulative_variance_ratio"], reference["cumulative"]),
            ("loadings", summary["loadings"], reference["loadings"]),
            ("contributions", summary["contributions"], reference["contributions"]),
            ("scores", api.transform(model, table[:5]), reference["scores_first5"]),
        ]:
            name = "weighted penguins" if weights else "penguins"
            record_difference(f"{name}, {quantity}, FactoMineR::PCA", actual, expected)
    return differences
