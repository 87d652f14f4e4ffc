"""Kernel PCA against R's kernlab, which divides the kernel matrix by n."""

import numpy as np
from sklearn.datasets import load_iris

from tests.support.data import align_signs, load_penguins, load_reference


def compute_differences(api):
    cases = [("iris", load_iris().data, "none", "rbf", 0.2, load_reference("kpca_iris_rbf"))]
    cases += [
        (
            "penguins",
            load_penguins()[0],
            "standard",
            kernel,
            0.25,
            load_reference("kpca_penguins")[kernel],
        )
        for kernel in ("rbf", "poly", "sigmoid", "linear")
    ]
    differences = {}
    for name, table, scale, kernel, gamma, reference in cases:
        params = {"n_components": 3, "kernel": kernel, "gamma": gamma}
        model = api.fit("kernel_pca", table, params, preprocess={"scale": scale})
        eigenvalues = np.array(model["summary"]["eigenvalues"]) / len(table)
        scores = align_signs(
            api.transform(model, table[:5]) * len(table) ** 0.5, reference["scores_first5"]
        )
        errors = {
            "eigenvalues": eigenvalues - reference["eigenvalues"],
            "scores": scores - reference["scores_first5"],
        }
        for quantity, error in errors.items():
            differences[f"{name}, {kernel} {quantity}, kernlab::kpca"] = float(np.abs(error).max())
    return differences
