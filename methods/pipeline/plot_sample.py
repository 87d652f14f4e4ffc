"""Sample the training rows that a model stores for its plots.

The keys that this adds to `plot_data` are part of the stored format:

- `embedding` (reductions) or `cluster_view` (clusterings): `points`, in one or two dimensions,
  with their optional `names` and `colors`;
- `moments` (clusterings): each feature's `mean` and `std` in those rows;
- `image`: the `shape` of a row, and one `row` with its `scores`.
"""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from methods.framework.estimator import Clusterer, Estimator
from methods.framework.fit_input import FitInput
from methods.numerics.arrays import (
    Integers,
    Matrix,
    Vector,
    compute_column_signs,
    impute_means,
    sample_row_indices,
)
from methods.numerics.moments import compute_mean_and_variance
from methods.numerics.sparse import is_sparse, to_dense
from methods.preprocessing.column_names import find_column
from methods.preprocessing.missing_codes import resolve_non_feature_codes
from methods.preprocessing.scaling import Scaler
from methods.preprocessing.table import Table, convert_to_label, normalize_text
from schemas.errors import InvalidInputError, quote_text
from schemas.requests import FitOptions
from schemas.tables import Label

MAX_ROWS = 2_000
MAX_CELLS = 2**22
MAX_LABELLED_ROWS = 60
MAX_CATEGORIES = 20
MAX_LEGEND_LEVELS = 12
"""A numeric column with more distinct values gets a continuous colour scale, not a legend."""
MAX_LABEL_CHARACTERS = 100
_SKETCH_WIDTH = 24
"""Above this feature count, principal axes come from a randomized subspace iteration."""


@dataclass
class ColorColumn:
    """The column of `color_by`, with its missing-value codes."""

    table: Table
    index: int
    codes: list[float | str]

    @classmethod
    def find(cls, table: Table, options: FitOptions) -> "ColorColumn | None":
        if options.color_by is None:
            return None
        index = find_column(table, options.color_by, "color_by")
        if not table.has_text(index) and not np.isfinite(table.numbers[:, index]).any():
            raise InvalidInputError(
                f"'color_by' names {quote_text(options.color_by)}, which has no values. "
                "Name another column, or leave it out."
            )
        return cls(
            table, index, resolve_non_feature_codes(table, options.preprocess.missing_values, index)
        )

    def take_rows(self, rows: Integers) -> dict[str, Any]:
        """Return the stored `colors` of `rows`.

        `values` are numbers or, with `categories`, indices into it. A rare category has the index
        `len(categories)`, and a missing value is NaN.
        """
        table, index = self.table, self.index
        colors: dict[str, Any] = {"name": table.names_or_positions[index]}
        numbers = table.numbers[rows, index].astype(float)
        is_code = np.isin(numbers, [code for code in self.codes if not isinstance(code, str)])
        is_present = (np.abs(numbers) < 1e100) & ~is_code
        if table.has_text(index):
            labels = table.get_labels(index, max_rows=int(rows[-1]) + 1)
            cells = [normalize_text(str(labels[row])) for row in rows]
            is_present |= table.get_text_mask(index)[rows] & [
                cell not in self.codes for cell in cells
            ]
            counts = Counter(
                cell for cell, has_value in zip(cells, is_present, strict=True) if has_value
            )
            categories = sorted(cell for cell, _ in counts.most_common(MAX_CATEGORIES))
            category_indices = {category: position for position, category in enumerate(categories)}
            numbers = np.array(
                [category_indices.get(cell, len(category_indices)) for cell in cells]
            )
            colors["categories"] = _format_labels(categories)
        elif len(levels := np.unique(numbers[is_present])) <= MAX_LEGEND_LEVELS:
            numbers = np.searchsorted(levels, numbers)
            colors["categories"] = _format_labels(list(map(convert_to_label, levels.tolist())))
        return colors | {"values": np.where(is_present, numbers, np.nan)}


def check_image_shape(shape: list[int] | None, n_features: int) -> None:
    if shape and (size := math.prod(shape)) != n_features:
        raise InvalidInputError(
            f"'image_shape' is {' × '.join(map(str, shape))}, which is {size:,} values, but "
            f"there are {n_features:,} features. Correct it, or name the pixels in 'features'."
        )


def sample_for_plots(
    row_selection: np.ndarray | slice,
    color: ColorColumn | None,
    image_shape: list[int] | None,
    estimator: Estimator[Any],
    fit_input: FitInput,
    embedding: Matrix | None,
) -> dict[str, Any]:
    """Return the entries of `plot_data`.

    `row_selection` selects the table's rows that are in `fit_input`. `embedding` is as in
    `FitResult`.
    """
    X, matrix_kind = fit_input.X, estimator.get_capabilities().matrix_kind
    if matrix_kind and not matrix_kind.has_row_scores:
        return {}
    rows = sample_row_indices(len(X), _compute_sample_size(estimator, fit_input.original))
    data: dict[str, Any] = {}
    if isinstance(estimator, Clusterer):
        sample = X[rows].astype(float)
        view = data["cluster_view"] = _project_to_plane(impute_means(sample), fit_input)
        view["labels"] = estimator.predict_labels(sample).astype(np.int32)
        weights = None if fit_input.weights is None else fit_input.weights[rows]
        mean, variance = compute_mean_and_variance(impute_means(fit_input.original[rows]), weights)
        data["moments"] = {"mean": mean, "std": np.sqrt(variance)}
    elif estimator.capabilities.returns_training_rows:
        if is_sparse(X):
            return {}
        view = data["embedding"] = _project_to_plane(X[rows].astype(float), fit_input)
    else:
        Z = estimator.transform_training_rows(X, embedding, rows)
        view = data["embedding"] = {"points": Z[:, :2].copy(), "axes": estimator.output_names[:2]}
    if fit_input.row_labels and len(X) <= MAX_LABELLED_ROWS:
        view["names"] = _format_labels([fit_input.row_labels[row] for row in rows])
    if color:
        view["colors"] = color.take_rows(np.arange(color.table.n_rows)[row_selection][rows])
    if image_shape:
        [scores] = estimator.transform_training_rows(X, embedding, rows[:1])
        example = {
            "row": to_dense(fit_input.original[rows[:1]])[0].astype(float),
            "scores": scores.copy(),
        }
        data["image"] = {"shape": list(image_shape), **example}
    return data


def _compute_sample_size(estimator: Estimator[Any], X: Matrix) -> int:
    """Return the row limit, which is lower for a wide table or a slow transform."""
    is_slow = len(X) > MAX_ROWS and estimator.get_capabilities().has_slow_transform
    max_rows = MAX_ROWS // 2 if is_slow else MAX_ROWS
    return min(max_rows, max(200, MAX_CELLS // X.shape[1]))


def _project_to_plane(X: Matrix, fit_input: FitInput) -> dict[str, Any]:
    """Return the features if there are at most two, or else the first two principal components.

    If the rows were only scaled, a row in the caller's units maps to `(row - origin) @ projection`.
    """
    scaler = fit_input.upstream_steps[0] if len(fit_input.upstream_steps) == 1 else None
    if X.shape[1] <= 2:
        if not isinstance(scaler, Scaler):
            is_reduced = fit_input.features != fit_input.original_features
            points = X if is_reduced else fit_input.to_original(X)
            return {"points": points, "axes": list(fit_input.features)}
        identity = {"origin": np.zeros(X.shape[1]), "projection": np.eye(X.shape[1])}
        return {
            "points": scaler.inverse_transform_array(X),
            "axes": list(fit_input.features),
            **identity,
        }
    # Exclude outliers, each of which would determine an axis by itself.
    distances = np.linalg.norm(X - np.median(X[:: 1 + len(X) // 256], axis=0), axis=1)
    is_inlier = distances <= (2 * np.quantile(distances, 0.975, method="nearest") or np.inf)
    mean = X[is_inlier].mean(axis=0)
    centred = X - mean
    axes, variance_ratios = _compute_principal_axes(centred[is_inlier])
    view = {"points": centred @ axes, "axes": ["principal axis 1", "principal axis 2"]}
    view["shares"] = variance_ratios
    if isinstance(scaler, Scaler):
        view["origin"] = scaler.inverse_transform_array(mean)
        view["projection"] = axes / scaler.scale_[:, None]
    return view


def _compute_principal_axes(centred: Matrix) -> tuple[Matrix, Vector]:
    """Return two axes and their explained variance ratios. A wide table uses subspace iteration."""
    width = centred.shape[1]
    basis = np.eye(min(width, _SKETCH_WIDTH))
    if width > _SKETCH_WIDTH:
        basis = np.random.default_rng(0).normal(size=(width, _SKETCH_WIDTH // 2))
        for _ in range(3):
            basis = np.linalg.qr(centred.T @ (centred @ basis))[0]
    sketch = centred @ basis
    values, vectors = np.linalg.eigh(sketch.T @ sketch)
    axes = basis @ vectors[:, :-3:-1]
    total_variance = np.vdot(centred, centred) or 1
    return axes * compute_column_signs(axes), values[:-3:-1].clip(0) / total_variance


def _format_labels(labels: list[Label] | list[str]) -> list[str]:
    return ["" if label is None else str(label)[:MAX_LABEL_CHARACTERS] for label in labels]
