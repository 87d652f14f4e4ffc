"""`/diagnose` against R's psych."""

import numpy as np

from tests.support.api import assert_status, make_table_members
from tests.support.data import load_reference
from tests.support.surveys import simulate_survey


def compute_differences(api):
    differences = {}
    for survey in ("bfi", "cep45"):
        reference = load_reference(f"adequacy_{survey}")
        diagnosis = assert_status(
            api.post("/diagnose", json=make_table_members(simulate_survey(survey)))
        )
        kmo = [
            diagnosis["kmo"]["overall"],
            *map(diagnosis["kmo"]["per_feature"].get, reference["variables"]),
        ]
        bartlett = [reference["bartlett_chi2"], reference["bartlett_df"], reference["bartlett_p"]]
        counts = [diagnosis["n_components"]["parallel"], diagnosis["n_factors"]["parallel"]]
        for label, pair in {
            "KMO, psych::KMO": (kmo, [reference["kmo"], *reference["kmo_items"]]),
            "Bartlett, psych::cortest.bartlett": (list(diagnosis["bartlett"].values()), bartlett),
            "eigenvalues, eigen": (diagnosis["eigenvalues"], reference["eigenvalues"]),
            "components, psych::fa.parallel": (counts, reference["parallel_ncomp_by_seed"][0]),
        }.items():
            differences[f"{survey}, {label}"] = float(np.abs(np.subtract(*pair)).max())
    return differences
