"""What a pipeline adds for sparse rows: a PCA that makes them dense, and bounded summaries."""

from dataclasses import replace
from typing import Any

import numpy as np

from methods.framework.estimator import Estimator
from methods.framework.fit_input import FitInput
from methods.numerics.arrays import Matrix
from methods.numerics.moments import compute_mean_and_variance
from methods.outliers.detector import OutlierCalibrator
from methods.preprocessing.feature_schema import FeatureSchema
from methods.preprocessing.training_table import TrainingTable
from methods.registry import build_estimator
from schemas.base import Notice
from schemas.errors import InvalidInputError

DEFAULT_COMPONENTS = 50
MAX_REPORTED_COLUMNS = 500
"""The sparse columns that a summary describes. It has several values for each."""


def add_projection(
    chain: dict[str, Estimator[Any]], training: TrainingTable
) -> dict[str, Estimator[Any]]:
    """Return `chain` with a PCA first, unless its first estimator accepts sparse rows.

    The PCA is the step `reduce`, or `project` if the request has another reduction.
    """
    if next(iter(chain.values())).capabilities.supports_sparse:
        return chain
    if factor_models := [
        step.name for step in chain.values() if step.capabilities.uses_questionnaire_items
    ]:
        raise InvalidInputError(
            f"{factor_models[0]} takes no sparse matrix: it would be fitted on principal "
            "components, which do not correlate. Use pca, or send a dense table."
        )
    if next(iter(chain.values())).params.model_dump().get("metric") in ("hamming", "jaccard"):
        raise InvalidInputError(
            "A sparse matrix is reduced to principal components first, and this 'metric' does not "
            "apply to them. Choose another, or send a dense table."
        )
    params = {"n_components": count_default_components(training)}
    return {"project" if "reduce" in chain else "reduce": build_estimator("pca", params)} | chain


def list_projection_warnings(chain: dict[str, Estimator[Any]]) -> list[Notice]:
    """Report the fitted step `project`, which the document's `preprocess.reduce` cannot show."""
    if "project" not in chain:
        return []
    message = (
        f"The matrix is sparse, so {chain['reduce'].name} was fitted on its first "
        f"{len(chain['project'].output_names):,} principal components."
    )
    return [Notice(code="sparse_reduced", message=message)]


def count_default_components(training: TrainingTable) -> int:
    """Return `DEFAULT_COMPONENTS`, or fewer if the usable rows cannot have that rank."""
    usable = training.drop_unusable_rows(training.preprocess.missing).matrix
    n_varying = np.count_nonzero(compute_mean_and_variance(usable)[1])
    return max(min(DEFAULT_COMPONENTS, len(usable) - 1, int(n_varying)), 1)


def select_reported_columns(X: Matrix) -> list[int]:
    """Return the indices of the columns of the largest variance."""
    order = np.argsort(-compute_mean_and_variance(X)[1], kind="stable")
    return sorted(order[:MAX_REPORTED_COLUMNS].tolist())


def build_calibrator(
    schema: FeatureSchema, rows: Matrix, fit_input: FitInput, scores: Matrix | None
) -> OutlierCalibrator:
    """`fit_input` is the input of the first estimator, and `scores` is its embedding.

    In place of sparse rows, the detector reads their scores as one vector. A neighbour search
    has no scores, and needs only its own statistic.
    """
    scaled = fit_input.X
    if schema.is_sparse:
        scores = np.zeros((len(rows), 1)) if scores is None else scores
        rows, scaled = scores, scores
        fit_input = replace(fit_input, vectors=[slice(0, scores.shape[1])])
    categories = [schema.spans[name] for name in schema.categories]
    return OutlierCalibrator(rows, scaled, categories, fit_input)
