"""Hierarchical clustering, against R's hclust and scipy."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from methods.framework.fit_input import FitInput
from methods.hierarchical import HierarchicalClustering, ward
from methods.hierarchical.tree import MergeTree
from methods.pipeline.state import from_state, to_state
from model_store.format import decode_model, encode_model
from schemas.errors import LimitExceededError
from schemas.limits import Limits
from service.plots.catalog import list_plots
from tests.service.reports.test_plots import draw_plot, get_svg_texts
from tests.support.api import assert_error, get_warning_codes
from tests.support.data import EXAMPLES, load_penguins, load_reference
from tests.support.in_process import fit_in_process, predict_in_process

LINKAGES = ["ward", "average", "complete"]
PENGUINS = load_penguins()[0]
EURODIST = pd.read_csv(EXAMPLES / "eurodist.csv", index_col=0)
NOISE = np.random.default_rng(0).normal(size=(700, 12))


@pytest.mark.parametrize("linkage", LINKAGES)
def test_penguins_match_hclust(api, linkage):
    expected = load_reference("hclust")["penguins"][linkage]
    model = api.fit("hierarchical", PENGUINS, {"n_clusters": 4, "linkage": linkage})
    # R's scale() divides by n - 1.
    heights = np.array(expected["heights"][-200:]) * np.sqrt(342 / 341)
    assert_allclose(model["summary"]["merge_heights"], heights, rtol=1e-9)
    labels = api.predict(model, PENGUINS)["labels"]
    assert adjusted_rand_score(labels, expected["labels"]) == 1
    assert model["summary"]["sizes"] == np.bincount(labels).tolist()
    means = PENGUINS.groupby(np.array(labels)).mean()
    assert_allclose(model["summary"]["centers"], means)
    assert_allclose([profile["mean"] for profile in model["summary"]["profiles"]], means)


@pytest.mark.parametrize("linkage", LINKAGES)
def test_distance_matrix_matches_hclust(api, linkage):
    expected = load_reference("hclust")["eurodist"][linkage]
    model = api.fit_file(EXAMPLES / "eurodist.csv", "hierarchical", n_clusters=4, linkage=linkage)
    assert model["params"]["metric"] == "precomputed"
    assert_allclose(model["summary"]["merge_heights"], expected["heights"], rtol=1e-9)
    labels = np.array(api.predict(model, EURODIST)["labels"])
    assert adjusted_rand_score(labels, expected["labels"]) == 1
    assert_allclose(api.transform(model, EURODIST), EURODIST.groupby(labels).mean().T)
    assert set(EURODIST) <= set(
        get_svg_texts(api.get(f"/models/{model['id']}/plots/dendrogram.svg").content)
    )
    assert 'id="plot-dendrogram"' in api.get(f"/models/{model['id']}/report").text


WARD_TABLES = {
    "noise": NOISE,
    "wide": NOISE.reshape(42, 200),
    "duplicates": NOISE[np.random.default_rng(1).integers(300, size=700)],
    "far from zero": NOISE + 1e9,
    "distant tight groups": NOISE + 1e7 * (np.arange(700) % 3)[:, None],
    "one extreme row": np.vstack([NOISE, np.full(12, 1e30)]),
    "increasing gaps": 1.01 ** np.arange(400.0)[:, None],
}


@pytest.mark.parametrize("case", WARD_TABLES)
def test_ward_matches_scipy(case):
    X = WARD_TABLES[case]
    model, expected = HierarchicalClustering(7).fit_array(X), hierarchy.ward(X)
    assert_allclose(model.distances_, expected[:, 2], rtol=1e-7)
    assert adjusted_rand_score(model.labels_, hierarchy.fcluster(expected, 7, "maxclust")) == 1


def test_each_ward_merge_is_a_cheapest_one_despite_ties():
    X = np.random.default_rng(0).integers(1, 5, (120, 3)).astype(float)
    model = HierarchicalClustering(5).fit_array(X)
    clusters = {row: [row] for row in range(len(X))}
    for node, (pair, height) in enumerate(zip(model.children_, model.distances_, strict=True), 120):
        means = np.array([X[rows].mean(axis=0) for rows in clusters.values()])
        inverse_sizes = np.array([1 / len(rows) for rows in clusters.values()])
        squared_distances = np.square(means[:, None] - means).sum(axis=2)
        heights = np.sqrt(2 * squared_distances / np.add.outer(inverse_sizes, inverse_sizes))
        np.fill_diagonal(heights, np.inf)
        first, second = map(list(clusters).index, pair)
        assert_allclose([heights[first, second], heights.min()], height, atol=1e-12)
        clusters[node] = clusters.pop(pair[0]) + clusters.pop(pair[1])
    assert_array_equal(model.predict_labels(X), model.labels_)


def test_ward_search_count_is_linear_if_all_clusters_share_one_neighbor(monkeypatch):
    query_counts, update_neighbors = [], ward._update_neighbors

    def count_queries(centroids, sizes, queries, *outputs):
        query_counts.append(len(queries))
        update_neighbors(centroids, sizes, queries, *outputs)

    monkeypatch.setattr(ward, "_update_neighbors", count_queries)
    HierarchicalClustering(2).fit_array(np.eye(100).repeat(np.arange(1, 101), axis=0))
    assert sum(query_counts) < 15 * 100


def test_ward_does_not_store_pairwise_distances():
    X = np.random.default_rng(0).normal(size=(6000, 12))
    HierarchicalClustering.warm_up()
    tracemalloc.start()
    HierarchicalClustering(3).fit_array(X)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 20 * X.nbytes  # The distances would take 250 times `X.nbytes`.


def test_stored_tree_gives_every_cut():
    fitted = fit_in_process("hierarchical", NOISE, {"n_clusters": 2}, preprocess={"scale": "none"})
    stored = from_state(*decode_model("", encode_model(fitted.document, to_state(fitted))))
    tree = MergeTree(stored.estimator.children_, stored.estimator.distances_)
    for n_clusters in (1, 9, 350):
        expected = hierarchy.fcluster(hierarchy.ward(NOISE), n_clusters, "maxclust")
        assert adjusted_rand_score(tree.cut(n_clusters), expected) == 1
    # Assignment to the nearest mean would relabel many of these rows.
    assert adjusted_rand_score(predict_in_process(stored, NOISE)["labels"], tree.cut(2)) == 1


@pytest.mark.parametrize("linkage", LINKAGES)
def test_auto_finds_the_groups_beside_an_outlier(api, linkage):
    X = np.vstack([make_blobs(300, centers=15 * np.eye(4), random_state=0)[0], np.full(4, 400)])
    model = api.fit("hierarchical", X, {"linkage": linkage}, preprocess={"scale": "none"})
    assert model["summary"]["sizes"] == [76, 75, 75, 75]
    assert get_warning_codes(model) == ["far_rows"]
    assert api.predict(model, X[-1:])["is_outlier"] == [True]


def test_auto_assigns_a_far_object_to_the_cluster_of_its_nearest_object():
    positions = np.r_[np.arange(10), 100 + np.arange(12), -500] * 1.01
    model = HierarchicalClustering(metric="precomputed").fit(abs(positions[:, None] - positions))
    assert_array_equal(model.labels_, [1] * 10 + [0] * 12 + [1])


def test_describe_summarizes_a_supplementary_column(api):
    model = api.fit("hierarchical", PENGUINS, {"n_clusters": 3}, describe=["body_mass_g"])
    expected = PENGUINS.body_mass_g.groupby(np.array(api.predict(model, PENGUINS)["labels"])).mean()
    assert_allclose([p["described"][0]["mean"] for p in model["summary"]["profiles"]], expected)


def test_distance_matrix_refit_keeps_cluster_numbers(api):
    positions = np.concatenate([np.arange(6), 100 + np.arange(5), 300 + np.arange(4)]) ** 1.01
    distances = pd.DataFrame(abs(positions[:, None] - positions)).add_prefix("object_")
    old = api.fit("hierarchical", distances, {"n_clusters": 3})
    subset = distances.iloc[:2:-1, :2:-1]
    new = api.fit("hierarchical", subset, {"n_clusters": 3}, previous=old["id"])
    assert (old["summary"]["sizes"], new["summary"]["sizes"]) == ([6, 5, 4], [3, 5, 4])
    assert [match["previous"] for match in new["alignment"]["matches"]] == [0, 1, 2]
    unrelated = api.fit("hierarchical", EURODIST, previous=old["id"])
    assert "not_aligned" in get_warning_codes(unrelated)


def test_a_cut_that_separates_equal_rows_is_rejected(api):
    response = api.try_fit("hierarchical", [[0.5, 1.5], [2.5, 0.5]] * 5, {"n_clusters": 3})
    assert "only 2 distinct rows" in assert_error(response)
    distances = [[0, 0, 0, 9], [0, 0, 8, 9], [0, 8, 0, 1], [9, 9, 1, 0]]
    params = {"n_clusters": 2, "linkage": "complete", "metric": "precomputed"}
    assert "at distance 0" in assert_error(api.try_fit("hierarchical", distances, params))


@pytest.mark.parametrize(
    ("linkage", "limit", "message"),
    [
        ("average", "max_pairwise_rows", "Set linkage=ward"),
        ("complete", "max_fit_operations", "Fit on a sample"),
        ("ward", "max_fit_operations", "Fit on a sample"),
        ("ward", "max_neighbor_rows", "Fit on a sample"),
    ],
)
def test_a_fit_above_a_limit_is_rejected(linkage, limit, message):
    fit_input = FitInput.from_array(NOISE, limits=Limits(**{limit: 500}))
    with pytest.raises(LimitExceededError, match=f"{limit}.*{message}"):
        HierarchicalClustering(linkage=linkage).run_fit(fit_input)


def test_dendrogram_names_60_rows(api):
    rows = PENGUINS[:60].assign(bird=[f"bird {row}" for row in range(60)])
    model = api.fit("hierarchical", rows.to_dict("records"), index="bird")
    svg = api.get(f"/models/{model['id']}/plots/dendrogram.svg").content
    assert set(rows.bird) <= set(get_svg_texts(svg))


@pytest.mark.parametrize(("n_clusters", "n_leaves"), [(1, 30), (3, 30), (40, 40), (70, 60)])
def test_dendrogram_of_a_large_table_matches_scipy(n_clusters, n_leaves):
    params = {"n_clusters": n_clusters}
    model = fit_in_process("hierarchical", NOISE, params, preprocess={"scale": "none"})
    assert list(list_plots(model)) == ["clusters", "profiles", "dendrogram"]
    [axes] = draw_plot(model, "dendrogram").axes
    expected = hierarchy.dendrogram(hierarchy.ward(NOISE), n_leaves, "lastp", no_plot=True)
    sizes = [int(text.get_text().split()[0]) for text in axes.get_yticklabels()]
    assert sizes == [int(name[1:-1]) if "(" in name else 1 for name in expected["ivl"]]
    links = [line.get_xdata() for line in axes.lines[: n_leaves - 1]]
    assert_allclose(links, sorted(expected["dcoord"], key=max))
