import re
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA

from methods.pipeline.fitting import fit_model
from schemas.limits import Limits
from schemas.requests import FitOptions
from service.plots.catalog import list_plots
from tests.support.api import assert_error
from tests.support.data import EXAMPLES, load_penguins
from tests.support.images import decode_image
from tests.support.in_process import fit_in_process
from tests.support.tables import read_file

PENGUINS = load_penguins()[0]
NOISE = np.random.default_rng(0).normal(size=(80, 6))


def draw_plot(model, name):
    figure = Figure((6.2, 4.2), layout="constrained")
    FigureCanvasAgg(figure)
    list_plots(model)[name].draw(figure)
    return figure


def get_svg_texts(svg):
    return [text.text for text in ElementTree.fromstring(svg).findall(".//{*}text")]


@pytest.mark.parametrize(
    ("method", "params", "members", "plots"),
    [
        ("pca", {}, {}, "embedding biplot variance scree loadings"),
        ("pca", {"n_components": 1}, {}, "embedding variance scree loadings"),
        ("kernel_pca", {}, {"image_shape": [2, 2]}, "embedding variance scree reconstruction"),
        ("mds", {"algorithm": "classical"}, {}, "embedding scree shepard"),
        ("kmeans", {}, {"color_by": "body_mass_g"}, "clusters colors profiles elbow"),
        ("gaussian_mixture", {}, {"image_shape": [2, 2]}, "clusters profiles centers bic"),
        ("bayesian_mixture", {"n_clusters": 2, "draws": 20}, {}, "clusters profiles traces"),
        (
            "pca",
            {},
            {"preprocess": {"reduce": {"method": "mds"}}},
            "embedding biplot variance scree loadings shepard",
        ),
        (
            "dbscan",
            {},
            {"preprocess": {"reduce": {"method": "pca"}}},
            "clusters profiles reduce_variance reduce_scree reduce_loadings",
        ),
    ],
)
def test_model_has_declared_plots(method, params, members, plots):
    assert list(list_plots(fit_in_process(method, PENGUINS, params, **members))) == plots.split()


def test_correlation_matrix_model_has_no_row_plots():
    model = fit_in_process(
        "factor_analysis", PENGUINS.corr(), {"n_samples": 342, "n_components": 1}
    )
    assert list(list_plots(model)) == ["variance", "scree", "loadings"]


def test_plot_is_served_as_svg_and_png_and_unknown_name_returns_404(api):
    path = f"/models/{api.fit('pca', PENGUINS)['id']}/plots"
    svg, png = api.get(f"{path}/embedding.svg"), api.get(f"{path}/embedding.png")
    assert svg.headers["content-type"] == "image/svg+xml"
    assert "pc1 (68.8%)" in get_svg_texts(svg.content)  # R's prcomp gives 0.6884.
    assert svg.content == api.get(f"{path}/embedding.svg").content
    assert png.headers["content-type"] == "image/png"
    assert decode_image(png.content).shape[1] == 930
    for file_name in ("clusters.svg", "embedding.gif", "embedding", ".png"):
        assert "'embedding', 'biplot', 'variance'" in assert_error(
            api.get(f"{path}/{file_name}"), 404
        )
    assert assert_error(api.get("/models/nobody/plots/embedding.svg"), 404)


def test_special_characters_in_names_render_as_text(api):
    names = ["$a$ and $\\b$", "<b>&amp;</b>", "身長", "_low", "a\x01b\ufffe"]
    rows = pd.DataFrame(NOISE[:10, :5], columns=names).assign(kind=names * 2, id=names * 2)
    model = api.fit("pca", rows.to_dict("records"), color_by="kind")
    for plot, expected_count in (("loadings", 1), ("embedding", 3)):
        texts = get_svg_texts(api.get(f"/models/{model['id']}/plots/{plot}.svg").content)
        assert [texts.count(name) for name in [*names[:4], "a\ufffdb\ufffd"]] == [
            expected_count
        ] * 5


def test_eurodist_plot_has_equal_aspect_and_no_label_overlap():
    table = read_file((EXAMPLES / "eurodist.csv").read_bytes())
    figure = draw_plot(fit_model(table, FitOptions(method="mds"), Limits()), "embedding")
    figure.draw_without_rendering()
    (axes,) = figure.axes
    x_pixels, y_pixels = np.diff(axes.transData.transform([(0, 0), (1000, 1000)]), axis=0)[0]
    assert x_pixels == pytest.approx(y_pixels, rel=0.01)
    assert [text.get_text() for text in axes.texts] == table.get_labels(0)
    boxes = [text.get_window_extent() for text in axes.texts]
    assert not any(box.overlaps(other) for box, other in combinations(boxes, 2))
    cities = axes.transData.transform(axes.collections[0].get_offsets())
    assert not any(box.count_contains(cities) for box in boxes)


def test_ellipse_contains_95_percent_of_normal_cluster():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2000, 4)) @ rng.normal(size=(4, 4)) * [1, 10, 100, 1] + 50
    (axes,) = draw_plot(
        fit_in_process("gaussian_mixture", rows, {"n_clusters": 1}), "clusters"
    ).axes
    is_inside = axes.patches[0].get_path().contains_points(axes.collections[0].get_offsets())
    assert is_inside.mean() == pytest.approx(0.95, abs=0.015)


def test_reconstruction_plot_matches_scikit_learn():
    members = {"image_shape": [2, 3], "preprocess": {"scale": "none"}}
    figure = draw_plot(
        fit_in_process("pca", NOISE, {"n_components": 3}, **members), "reconstruction"
    )
    images = {axes.get_title(): axes.images[0].get_array() for axes in figure.axes if axes.images}
    assert_allclose(images["the row"], NOISE[0].reshape(2, 3))
    assert_allclose(images["from none"].ravel(), NOISE.mean(axis=0))
    reference = PCA(2).fit(NOISE)
    assert_allclose(
        images["from 2"].ravel(), reference.inverse_transform(reference.transform(NOISE))[0]
    )


@pytest.mark.parametrize("n_features", [2, 5])
def test_outliers_do_not_compress_cluster_plot(n_features):
    rows = np.random.default_rng(0).normal(np.repeat(12 * np.eye(n_features)[:2], 100, axis=0))
    rows[:2, -2:] = [[900, 0], [0, -700]]
    [axes] = draw_plot(
        fit_in_process("kmeans", rows, preprocess={"scale": "none"}), "clusters"
    ).axes
    first, second = (collection.get_offsets().mean(axis=0) for collection in axes.collections)
    assert np.linalg.norm(first - second) > np.ptp(axes.get_xlim()) / 4


def test_large_model_plots_are_truncated_with_note():
    rows = np.random.default_rng(0).normal(size=(3000, 70))
    plots = list_plots(fit_in_process("kmeans", rows, {"n_clusters": 45, "n_init": 1}))
    clusters = plots["clusters"].render("svg")
    assert len(re.findall(b"<use", clusters)) < 100
    assert "others" in get_svg_texts(clusters)
    texts = get_svg_texts(plots["profiles"].render("svg"))
    assert {"feature (the strongest 64 of 70)", "cluster (the first 30 of 45)"} <= set(texts)
