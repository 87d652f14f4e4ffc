"""The row sample that a model stores for its plots."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

from methods.pipeline.fitting import fit_model
from schemas.errors import InvalidInputError
from schemas.limits import Limits
from schemas.requests import FitOptions
from tests.support.api import assert_error
from tests.support.data import align_signs, load_penguins
from tests.support.in_process import fit_in_process, predict_in_process
from tests.support.tables import read_file

ROWS = pd.DataFrame(np.random.default_rng(0).normal(size=(9000, 4)), columns=list("abcd"))


def fit_csv(text, **members):
    return fit_model(read_file(text), FitOptions(method="pca", **members), Limits())


def test_sample_size_is_bounded_and_colors_match_sampled_rows():
    rows = ROWS.assign(row=np.arange(len(ROWS)))
    rows.loc[::7, "a"] = np.nan
    model = fit_in_process("pca", rows, color_by="row")
    view = model.plot_data["embedding"]
    sampled = rows.iloc[view["colors"]["values"].astype(int)]
    assert len(sampled) == 2000
    assert_allclose(view["points"], predict_in_process(model, sampled)["data"])


def test_color_column_is_a_feature_only_if_listed_in_features():
    document = fit_in_process("pca", ROWS, color_by="d").document
    assert (document.features, document.ignored_columns) == (["a", "b", "c"], ["d"])
    assert fit_in_process("pca", ROWS, color_by="d", features=["a", "d"]).document.features == [
        "a",
        "d",
    ]


@pytest.mark.parametrize(
    ("cells", "missing_values", "categories", "values"),
    [
        (["m", "", "f", "m"], [], ["f", "m"], [1, np.nan, 0, 1]),
        (["m", "none", "f", "m"], {"kind": ["none"]}, ["f", "m"], [1, np.nan, 0, 1]),
        (["10", "9", "", "9"], [9], ["9", "10"], [1, 0, np.nan, 0]),
        (["10", "9", "", "9"], {"kind": [9]}, ["10"], [0, np.nan, np.nan, np.nan]),
    ],
)
def test_text_and_low_cardinality_colors_are_categorical(cells, missing_values, categories, values):
    text = ROWS[:4].assign(kind=cells).to_csv(index=False)
    model = fit_csv(text, color_by="kind", preprocess={"missing_values": missing_values})
    colors = model.plot_data["embedding"]["colors"]
    assert colors["categories"] == categories
    assert_array_equal(colors["values"], values)


def test_stored_categories_and_row_labels_are_limited():
    names = [f"name {row}" for row in range(100)]
    text = ROWS[:100].assign(id=names, kind=names[:90] + ["zebra"] * 10).to_csv(index=False)
    view = fit_csv(text, color_by="kind").plot_data["embedding"]
    assert len(view["colors"]["categories"]) == 20
    assert "zebra" in view["colors"]["categories"]
    assert "names" not in view


@pytest.mark.parametrize(
    ("rows", "tolerance"), [(load_penguins()[0].to_numpy(), 1e-9), (load_digits().data, 0.05)]
)
def test_cluster_view_projects_onto_principal_axes(rows, tolerance):
    model = fit_in_process(
        "kmeans", rows, {"n_clusters": 3, "n_init": 1}, preprocess={"scale": "minmax"}
    )
    view = model.plot_data["cluster_view"]
    expected = PCA(2).fit_transform(model.pipeline["scale"].transform(rows))
    error = align_signs(view["points"], expected) - expected
    assert np.linalg.norm(error) < tolerance * np.linalg.norm(expected)
    assert_allclose((rows - view["origin"]) @ view["projection"], view["points"], atol=1e-9)
    assert_array_equal(view["labels"], predict_in_process(model, rows)["labels"])


def test_cluster_view_of_two_features_uses_original_units():
    rows = load_penguins()[0].iloc[:, 2:]
    view = fit_in_process("kmeans", rows, {"n_clusters": 2}).plot_data["cluster_view"]
    assert view["axes"] == list(rows)
    assert_allclose(view["points"], rows)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"color_by": "emty"}, "Did you mean 'empty'"),
        ({"color_by": "empty"}, "has no values"),
        ({"image_shape": [2, 3]}, "6 values, but there are 4 features"),
        ({"image_shape": [2, 2], "color_by": "a"}, "4 values, but there are 3 features"),
    ],
)
def test_fit_validates_color_by_and_image_shape(members, message):
    with pytest.raises(InvalidInputError, match=message):
        fit_in_process("pca", ROWS[:10].assign(empty=np.nan), **members)


@pytest.mark.parametrize("shape", [[4], [2, 1, 2], [-2, -2]])
def test_image_shape_must_be_grayscale_or_rgb(api, shape):
    assert "image_shape" in assert_error(api.try_fit("pca", ROWS[:10], image_shape=shape))
