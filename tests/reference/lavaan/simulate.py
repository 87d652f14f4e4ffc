"""Writes the simulated tables: the two example surveys, and `abilities.csv` beside this file.

python -m tests.reference.lavaan.simulate
"""

from pathlib import Path

import numpy as np
import pandas as pd

from tests.support.data import EXAMPLES

LOADINGS = {
    "calm": [0.8, 0.7, -0.65, 0.7],
    "drive": [0.75, 0.8, 0.6, -0.7],
    "trust": [0.7, 0.75, 0.8, 0.6],
}
CORRELATIONS = [[1, 0.3, 0.4], [0.3, 1, 0.25], [0.4, 0.25, 1]]
CALM_BY_SITE = {"north": 0.0, "south": 0.4, "west": -0.2}


def survey(n_rows, seed):
    """Answers from 1 to 5. Some are skipped, and 99 is a refusal."""
    random = np.random.default_rng(seed)
    sites = random.choice(list(CALM_BY_SITE), n_rows)
    factors = random.multivariate_normal(np.zeros(3), CORRELATIONS, n_rows, method="cholesky")
    factors[:, 0] += [CALM_BY_SITE[site] for site in sites]
    table = {
        "respondent": [f"R{seed}{row:03}" for row in range(n_rows)],
        "site": sites,
        "age": random.integers(18, 70, n_rows),
    }
    for factor, (name, loadings) in zip(factors.T, LOADINGS.items(), strict=True):
        for number, loading in enumerate(loadings, start=1):
            latent = loading * factor + np.sqrt(1 - loading**2) * random.normal(size=n_rows)
            answers = 1 + np.searchsorted(
                [-1.4, -0.6, 0.2, 1.1], latent + random.uniform(-0.3, 0.3)
            )
            answers = np.where(random.random(n_rows) < 0.01, 99, answers)
            skipped = random.random(n_rows) < 0.015
            table[f"{name}{number}"] = pd.Series(answers, dtype="Int64").mask(skipped)
    return pd.DataFrame(table)


def abilities(n_rows=200):
    """Skewed scores `x` in unlike units, pass or fail items `b`, and a Heywood case `h`."""
    random = np.random.default_rng(3)
    factors = random.normal(size=(n_rows, 1)) + random.normal(size=(n_rows, 3))
    scores = factors.repeat(3, axis=1) * np.tile([1, 0.8, 0.6], 3)
    scores += random.gamma(2, 0.7, (n_rows, 9))
    scores[:, 8] += 0.4 * factors[:, 0]
    units = [1, 1, 1, 30, 10, 0.5, 1, 2, 0.2]
    table = {f"x{j + 1}": (50 + unit * scores[:, j]).round(2) for j, unit in enumerate(units)}
    for j, share in enumerate([0.5, 0.93, 0.4, 0.12, 0.5, 0.7]):
        table[f"b{j + 1}"] = (scores[:, j] > np.quantile(scores[:, j], share)).astype(int)
    table["h"] = (scores[:, 0] + scores[:, 3] + random.normal(size=n_rows)).round(2)
    return pd.DataFrame(table)


if __name__ == "__main__":
    survey(300, seed=1).to_csv(EXAMPLES / "survey_pilot.csv", index=False)
    survey(600, seed=2).to_csv(EXAMPLES / "survey_main.csv", index=False)
    abilities().to_csv(Path(__file__).with_name("abilities.csv"), index=False)
