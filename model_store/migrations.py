"""Upgrades the contents of a model file from an earlier format, on load.

This is the only module that knows the earlier formats of a model. Each function rewrites the plain
state of one format as that of the next, so that the model gives the same results. The stored file
is not modified.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from schemas.responses import ModelDocument, ScalerValues

State = dict[str, Any]

_MIXTURE_KEYS = {
    "whiteners_": "precision_factors_",
    "n_ordinary_": "n_inlier_clusters_",
    "by_size_": "size_order_",
}
# Format 2 to 3: the old keys of each dict and their new names. A dict is addressed by its path in
# format 3, which starts with a key of the state, a preprocessing step or a method.
RENAMED_KEYS: dict[str, dict[str, str]] = {
    "kmeans": {"centers_": "cluster_centers_", "sizes_": "cluster_weights_"},
    "impute": {"fill_": "statistics_"},
    "baseline": {"places": "column_indices", "numbers": "numeric_histograms"},
    "cfa": {"spread_": "scale_"},
    "factor_analysis": {"spread_": "scale_"},
    "mds": {
        "anchors_": "landmarks_",
        "coding_": "encoding_",
        "curve_": "disparity_curve_",
        "embedding_": "landmark_embedding_",
        "mean_squares_": "mean_squared_distances_",
        "turn_": "rotation_",
    },
    "pca": {"variances_": "explained_variance_", "vectors_": "vector_spans_"},
    "kernel_pca": {"inverse_": "pre_image_"},
    "kernel_pca.pre_image_": {"slopes": "linear_coef", "heights": "rbf_coef"},
    "gaussian_mixture": _MIXTURE_KEYS,
    "bayesian_mixture": _MIXTURE_KEYS | {"spread_": "scale_"},
    "dbscan": {"core_points_": "components_"},
    "hdbscan": {"core_points_": "components_", "reach_": "radii_"},
    "tsne": {"rows_": "unique_rows_", "embedding_": "unique_embedding_"},
    **{
        f"{method}.novelty_": {"units": "scale", "anchors": "reference_rows"}
        for method in ("kernel_pca", "mds", "tsne")
    },
    "outliers": {
        "strays": "small_clusters",
        "why_uncalibrated": "uncalibrated_reason",
        "lowest_rate": "min_rate",
    },
    "outliers.unseen": {
        "constant": "constant_columns",
        "values": "constant_values",
        "categories": "category_spans",
    },
    "outliers.small_clusters": {"is_tiny": "is_small"},
}


def migrate_state(state: State, document: ModelDocument, stored_format: int) -> None:
    """Upgrade `state` in place from `stored_format` to the current format."""
    for upgrade in _UPGRADES[stored_format - 1 :]:
        upgrade(state, document)


def _upgrade_format_1(state: State, document: ModelDocument) -> None:
    """Format 1 has no drift baseline, no vector features, and one set of outlier thresholds."""
    state["baseline"] = None
    state["columns"] |= {
        "scales": {},
        "vectors": {},
        "logged": [],
        "typed": False,
        "skips_non_answers": False,
    }
    for name, attributes in _list_steps(state, document):
        if name == "pca":
            attributes["vectors_"] = []
    # Some clusterers had a second outlier statistic: the standardised distance from the mean. That
    # is the small-cluster score with the mean as its one centre, applied to every cluster.
    if (units := state["steps"]["estimator"].pop("units_", None)) is not None:
        state["outliers"]["strays"] = {
            "is_tiny": np.ones(len(document.summary["sizes"]) + 1, bool),
            "centers": units[:1],
            "scale": units[1],
            "margin": 0.0,
        }


def _upgrade_format_2(state: State, document: ModelDocument) -> None:
    """Format 3 uses scikit-learn's names for fitted attributes, and gives clusters ids."""
    if "cluster_view" in state["plot_data"]:
        document.next_cluster_id = len(document.summary["sizes"])
        document.summary["cluster_ids"] = list(range(document.next_cluster_id))
    if (scaler := state["steps"].get("scale")) and document.preprocess.scale != "unit":
        names = document.encoded_features or document.features
        center, scale = (
            dict(zip(names, scaler[key].tolist(), strict=True)) for key in ("center_", "scale_")
        )
        document.scaler = ScalerValues(center=center, scale=scale)
    outliers = state["outliers"]
    outliers.pop("units", None)
    if (small_clusters := outliers.get("strays")) and "radius" in small_clusters:
        small_clusters["scale"] = 1 / small_clusters.pop("radius")
    state["schema"] = _build_schema_state(state.pop("columns"))
    for name, part in [*state.items(), *_list_steps(state, document)]:
        _rename_keys(part, name)
        if name == "pca":
            part["components_"] = part.pop("axes_").T
        if name == "mds" and (projection := part.pop("projection_", None)):
            part |= {"mean_": projection["mean"], "components_": projection["axes"].T}


def _build_schema_state(columns: State) -> State:
    """Convert format 2's dicts by feature name to one encoder per feature."""
    encoders: dict[str, State] = {}
    for name in columns["features"]:
        encoder: State = {}
        if name in columns["vectors"]:
            encoder = {"kind": "vector", "length": columns["vectors"][name]}
        elif name in columns["scales"]:
            encoder = {
                "kind": "ordinal",
                "scale": columns["scales"][name],
                "skips_nonresponses": columns["skips_non_answers"],
            }
        elif categories := columns["categories"].get(name):
            encoder = {
                "kind": "one_hot",
                "categories": categories,
                "fitted_on_typed_table": columns["typed"],
            }
        if codes := columns["missing_codes"].get(name):
            encoder["missing_codes"] = codes
        if encoder:
            encoders[name] = {"kind": "numeric"} | encoder
    return {
        "features": columns["features"],
        "encoders": encoders,
        "has_names": columns["named"],
        "label_column": columns["label"],
        "n_training_columns": columns["width"],
        "log_features": columns["logged"],
        "repeated_names": [],
    }


def _list_steps(state: State, document: ModelDocument) -> list[tuple[str, State]]:
    """Return each step's name and attributes. An estimator is named by its method."""
    methods = {"estimator": document.method}
    if document.preprocess.reduce:
        methods["reduce"] = document.preprocess.reduce.method
    return [(methods.get(name, name), attributes) for name, attributes in state["steps"].items()]


def _rename_keys(value: object, path: str) -> None:
    """Apply `RENAMED_KEYS` to `value`, which is at `path`, and to the dicts nested in it."""
    if isinstance(value, dict):
        renamed = RENAMED_KEYS.get(path, {})
        value |= {new: value.pop(old) for old, new in renamed.items() if old in value}
        for key, nested in value.items():
            _rename_keys(nested, f"{path}.{key}")


_UPGRADES: list[Callable[[State, ModelDocument], None]] = [_upgrade_format_1, _upgrade_format_2]
