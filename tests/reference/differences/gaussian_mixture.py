"""The EM mixture against R's mclust."""

import numpy as np
import pandas as pd

from tests.support.data import EXAMPLES, load_penguins, load_reference

MCLUST_MODEL_NAMES = {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII"}


def compute_differences(api):
    differences = {}

    def record_difference(label, actual, expected):
        differences[label] = float(np.abs(np.subtract(actual, expected)).max())

    def fit_mixture(table, **params):
        return api.fit("gaussian_mixture", table, params, preprocess={"scale": "none"})

    faithful = pd.read_csv(EXAMPLES / "faithful.csv")[["eruptions", "waiting"]]
    for covariance_type, model_name in MCLUST_MODEL_NAMES.items():
        reference = load_reference("mclust_faithful_G2_types")["models"][model_name]
        summary = fit_mixture(faithful, n_clusters=2, covariance_type=covariance_type)["summary"]
        for quantity, actual, expected in [
            ("log-likelihood", summary["log_likelihood"], reference["loglik"]),
            ("BIC", summary["bic"], -reference["bic"]),
            ("ICL", summary["icl"], -reference["icl"]),
            ("weights", summary["weights"], reference["weights"]),
            ("centres", summary["centers"], reference["means"]),
        ]:
            record_difference(
                f"faithful, {quantity}, Mclust {model_name} run to convergence", actual, expected
            )

    table, reference = load_penguins()[0], load_reference("mclust_penguins_G3_VVV")
    table = (table - table.mean()) / table.std()
    model = fit_mixture(table, n_clusters=3)
    for quantity, actual, expected in [
        ("log-likelihood", model["summary"]["log_likelihood"], reference["loglik"]),
        ("centres", model["summary"]["centers"], reference["means"]),
        ("covariances", model["summary"]["covariances"], reference["covariances"]),
        ("probabilities", api.transform(model, table[:5]), reference["probabilities_first5"]),
    ]:
        record_difference(f"penguins, {quantity}, Mclust VVV", actual, expected)
    return differences
