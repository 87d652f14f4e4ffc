"""k-means against R's `kmeans` with 100 starts, and `cluster::silhouette`."""

import numpy as np
from sklearn.datasets import load_iris

from tests.support.data import load_penguins, load_reference


def compute_differences(api) -> dict[str, float]:
    iris_rows = load_iris().data[:, [0, 2]]
    iris = api.fit("kmeans", iris_rows, {"n_clusters": 3}, preprocess={"scale": "none"})["summary"]
    expected_iris = load_sorted_by_size("kmeans_iris_cols13_k3", "centers")

    table, _ = load_penguins()
    penguins = api.fit("kmeans", table, {"n_clusters": 3})["summary"]
    expected_penguins = load_sorted_by_size("kmeans_penguins_scaled_k3", "centers")
    expected_silhouettes = load_sorted_by_size(
        "silhouette_penguins_scaled_k3", "silhouette_per_cluster"
    )
    n_samples = len(table)
    pairs = {
        "iris, centres, kmeans": (iris["centers"], expected_iris["centers"]),
        "iris, inertia, kmeans": (iris["inertia"], expected_iris["inertia"]),
        "penguins, centres, kmeans": (
            penguins["centers"],
            expected_penguins["centers"] * table.std().to_numpy() + table.mean().to_numpy(),
        ),
        "penguins, inertia times (n - 1) / n, kmeans": (
            penguins["inertia"] * (n_samples - 1) / n_samples,
            expected_penguins["inertia"],
        ),
        "penguins, silhouette per cluster, cluster::silhouette": (
            penguins["silhouette_per_cluster"],
            expected_silhouettes["silhouette_per_cluster"],
        ),
    }
    return {label: float(np.abs(np.subtract(*pair)).max()) for label, pair in pairs.items()}


def load_sorted_by_size(case, member):
    result = load_reference(case)
    return result | {member: np.array(result[member])[np.argsort(result["sizes"])[::-1]]}
