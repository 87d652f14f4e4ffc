"""MDS against stats::cmdscale, vegan::monoMDS and MASS::isoMDS."""

import numpy as np
import pandas as pd

from tests.support.data import EXAMPLES, align_signs, load_penguins, load_reference

UNSCALED = {"scale": "none"}


def compute_differences(api) -> dict[str, float]:
    return compute_classical_differences(api) | {
        label: abs(excess) for label, excess in compute_excess_stress(api).items()
    }


def load_eurodist():
    return pd.read_csv(EXAMPLES / "eurodist.csv", index_col=0)


def load_penguin_sample():
    rows = load_penguins()[0][::6]
    return (rows - rows.mean()) / rows.std()


def compute_classical_differences(api):
    differences = _compare_with_cmdscale(
        api, "eurodist", load_eurodist(), {}, load_reference("cmdscale_eurodist")
    )
    for metric, expected in load_reference("cmdscale_penguins")["metrics"].items():
        rows = (
            load_penguin_sample() > 0 if metric in ("hamming", "jaccard") else load_penguin_sample()
        )
        differences |= _compare_with_cmdscale(
            api, f"penguins ({metric})", rows, {"metric": metric}, expected
        )
    return differences


def compute_excess_stress(api):
    """Return the non-metric stress minus R's. A negative value means a better fit than R's."""
    expected, differences = load_reference("nmds_stress"), {}
    tables = {
        "eurodist": (load_eurodist(), "precomputed"),
        "penguins": (load_penguin_sample(), "euclidean"),
        "tied": ((1.5 * load_penguin_sample()).round(), "manhattan"),
    }
    for name, (table, metric) in tables.items():
        for ties in ("primary", "secondary"):
            params = {"algorithm": "nonmetric", "metric": metric, "ties": ties}
            stress = api.fit("mds", table, params, preprocess=UNSCALED)["summary"]["stress"]
            table_name = "rounded penguins" if name == "tied" else name
            differences[f"{table_name}, stress with {ties} ties, monoMDS"] = (
                stress - expected[ties][name]
            )
            if ties == "primary" and name in expected["isoMDS"]:
                differences[f"{table_name}, stress, isoMDS"] = stress - expected["isoMDS"][name]
    return differences


def _compare_with_cmdscale(api, name, table, params, expected):
    params = {"algorithm": "classical"} | params
    model = api.fit("mds", table, params, preprocess=UNSCALED, return_output=True)
    summary, expected_eigenvalues = model["summary"], np.array(expected["eigenvalues"])
    points = align_signs(model["output"]["data"][: len(expected["points"])], expected["points"])
    errors = {
        "coordinates": points - expected["points"],
        "eigenvalues over the largest": (
            summary["eigenvalues"][: len(expected_eigenvalues)] - expected_eigenvalues
        )
        / expected_eigenvalues[0],
        "goodness of fit": np.subtract(summary["goodness_of_fit"], expected["GOF"]),
    }
    return {
        f"{name}, {quantity}, cmdscale": float(np.abs(error).max())
        for quantity, error in errors.items()
    }
