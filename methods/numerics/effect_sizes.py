"""Effect sizes (Cohen, 1988)."""

import numpy as np

from methods.numerics.arrays import Matrix, Vector


def compute_cohens_h(proportions: Matrix, overall: Vector) -> Matrix:
    """Return the effect size of `proportions`. A z-score would overstate a rare category."""
    angles, overall_angles = (np.arcsin(np.sqrt(np.clip(p, 0, 1))) for p in (proportions, overall))
    return 2 * (angles - overall_angles)
