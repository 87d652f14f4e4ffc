"""Fit a k-means model on images, and convert a model's centres to a palette."""

from collections.abc import Sequence

import numpy as np

from methods.alignment.cluster_ids import IdAllocator, allocate_from_minimum
from methods.framework.progress import ProgressCallback
from methods.kmeans import KMeans
from methods.palette.colors import Colors, Pixels, add_alpha, pack_colors, unpack_colors
from methods.pipeline.fitting import build_estimators, fit_model
from methods.pipeline.model import Model
from methods.preprocessing.table import Table
from methods.registry import find_method
from schemas.errors import InvalidInputError, quote_names, quote_text
from schemas.images import DEFAULT_COLORS, MAX_COLORS
from schemas.limits import Limits
from schemas.requests import FitOptions

CHANNELS = ["red", "green", "blue"]
_WEIGHT_COLUMN = "pixels"
_IMAGE_OPTIONS = {
    "method",
    "params",
    "preprocess",
    "n_colors",
    "name",
    "promote",
    "previous",
    "tags",
}


def build_palette_options(requested: FitOptions) -> FitOptions:
    """Translate `requested` into options for a weighted table of an image's colours.

    Raise `InvalidInputError` for options that do not apply to images.
    """
    if find_method(requested.method) is not KMeans:
        raise InvalidInputError(
            f"{requested.method} takes a table, and this is an image. "
            f"Use method={KMeans.name} to store its palette."
        )
    if unsupported := list(requested.model_dump(exclude_defaults=True, exclude=_IMAGE_OPTIONS)):
        raise InvalidInputError(
            f"These options apply only to tables, not images. Leave {quote_names(unsupported)} out."
        )
    params = dict(requested.params)
    sizes = [requested.n_colors, params.pop("n_colors", None), params.get("n_clusters")]
    sizes = [size for size in sizes if size is not None]
    if len(sizes) > 1:
        raise InvalidInputError(
            "'n_colors' is another name for 'n_clusters'. Give one of them, once."
        )
    params["n_clusters"] = sizes[0] if sizes else DEFAULT_COLORS
    preprocess = requested.preprocess.model_copy(
        update={
            "scale": requested.preprocess.scale or "none",
            "missing_values": requested.preprocess.missing_values or [],
        }
    )
    changes = {"params": params, "preprocess": preprocess, "n_colors": None}
    changes |= {"features": CHANNELS, "weights": _WEIGHT_COLUMN, "weight_kind": "counts"}
    options = requested.model_copy(update=changes)
    build_estimators(options)
    if params["n_clusters"] != "auto" and params["n_clusters"] > MAX_COLORS:
        raise InvalidInputError(f"A palette has at most {MAX_COLORS} colours. Lower 'n_clusters'.")
    return options


def fit_palette(
    images: Sequence[Pixels],
    options: FitOptions,
    limits: Limits,
    progress: ProgressCallback,
    previous: Model | None = None,
    allocate_ids: IdAllocator = allocate_from_minimum,
) -> Model:
    """Fit k-means on all pixels with alpha > 0, as one weighted row per distinct colour."""
    packed = np.concatenate([pack_colors(add_alpha(pixels)).ravel() for pixels in images])
    visible = packed[packed >= 2**24] & np.uint32(0xFFFFFF)
    distinct, counts = np.unique(visible, return_counts=True)
    if len(distinct) < 2:
        raise InvalidInputError(
            "The image has fewer than 2 visible colours, so there is nothing to fit."
        )
    n_clusters = options.params["n_clusters"]
    if n_clusters != "auto" and n_clusters > len(distinct):
        raise InvalidInputError(
            f"The image has only {len(distinct)} visible colours, but 'n_clusters' is "
            f"{n_clusters}. Set 'n_clusters' to at most {len(distinct)}."
        )
    rows = np.column_stack((unpack_colors(distinct)[:, :3], counts)).astype(float)
    table = Table(rows, [*CHANNELS, _WEIGHT_COLUMN])
    model = fit_model(table, options, limits, progress, previous, allocate_ids)

    # Report sample counts and cluster sizes in pixels, not in distinct colours.
    document, summary = model.document, model.document.summary
    document.weights, document.weight_kind, document.column_roles = None, None, {}
    document.n_samples = int(counts.sum())
    document.n_dropped = len(packed) - document.n_samples
    summary["sizes"] = [round(size) for size in summary["weighted_sizes"]]
    summary["weighted_sizes"] = None
    return model


def get_palette(model: Model) -> Colors:
    """Return the centres of a three-feature k-means `model` as colours, in cluster order."""
    document, columns = model.document, model.schema.output_names
    remedy = "Give a kmeans model that was fitted on an image, or on red, green and blue columns."
    if not isinstance(model.estimator, KMeans):
        raise InvalidInputError(
            f"This is a {document.method} model, which has no palette. {remedy}"
        )
    if len(columns) != len(CHANNELS):
        raise InvalidInputError(
            f"This model has {len(columns):,} columns, and a colour has 3. {remedy}"
        )
    centers = np.array(document.summary["centers"])
    if len(centers) > MAX_COLORS:
        raise InvalidInputError(
            f"This model has {len(centers):,} centres, and a palette has at most {MAX_COLORS}."
        )
    if centers.max() < 1 + 1e-6:  # Channels in [0, 1], as in scikit-image.
        centers *= 255
    levels = np.rint(centers)
    for name, values in zip(columns, levels.T, strict=True):
        if values.min() < 0 or values.max() > 255:
            raise InvalidInputError(
                f"This model's centres in column {quote_text(name)} are outside the range "
                f"0 to 255, so they are not colours. {remedy}"
            )
    return add_alpha(levels[:, _find_channel_indices(columns)].astype(np.uint8))


def _find_channel_indices(columns: list[str]) -> list[int]:
    """Return the red, green and blue column indices: by name if possible, else 0, 1, 2."""
    initials = {name: channel[0] for channel in CHANNELS for name in (channel, channel[0])}
    column_initials = [initials.get(column.strip().lower()) for column in columns]
    return (
        [column_initials.index(initial) for initial in "rgb"]
        if set(column_initials) == set("rgb")
        else [0, 1, 2]
    )
