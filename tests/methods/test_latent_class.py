"""Latent classes, compared with poLCA (tests/reference/polca/fit.R) and with direct computation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from methods.latent_class import LatentClass
from methods.pipeline.fitting import fit_model
from schemas.errors import InvalidInputError
from schemas.limits import Limits
from schemas.requests import FitOptions
from tests.support.api import assert_status
from tests.support.data import EXAMPLES, ROOT, get_shared_path, load_reference
from tests.support.tables import read_file

RESPONSES_PATH = ROOT / "tests" / "reference" / "polca" / "responses.csv"
RESPONSES = pd.read_csv(RESPONSES_PATH)
POLCA_FITS = load_reference("polca/results")["fits"]
PENGUINS = pd.read_csv(EXAMPLES / "penguins.csv")


def fit_frame(frame, n_clusters="auto", previous=None, **members):
    options = FitOptions(method="latent_class", params={"n_clusters": n_clusters}, **members)
    return fit_model(read_file(frame.to_csv(index=False)), options, Limits(), previous=previous)


def predict_frame(model, frame):
    return model.predict(read_file(frame.to_csv(index=False)), Limits()).fields


@pytest.mark.parametrize("expected", POLCA_FITS[:3], ids=lambda fit: fit["n_clusters"])
def test_log_likelihood_and_bic_match_polca_with_missing_responses(expected):
    summary = fit_frame(RESPONSES, expected["n_clusters"]).document.summary
    assert summary["n_parameters"] == expected["n_parameters"]
    assert summary["log_likelihood"] == pytest.approx(expected["log_likelihood"], abs=0.25)
    assert summary["bic"] == pytest.approx(expected["bic"], abs=0.5)


def test_an_overfitted_model_reaches_at_least_the_log_likelihood_of_polca():
    """Four classes of three have many local optima, and poLCA's is not the global one."""
    summary = fit_frame(RESPONSES, 4).document.summary
    assert summary["log_likelihood"] > POLCA_FITS[3]["log_likelihood"] - 0.25


def test_auto_selects_the_class_count_of_polca():
    expected = min(POLCA_FITS, key=lambda fit: fit["bic"])
    document = fit_frame(RESPONSES).document
    assert document.params["n_clusters"] == expected["n_clusters"]
    actual_bics = [candidate["bic"] for candidate in document.summary["selection"][:3]]
    assert actual_bics == pytest.approx([fit["bic"] for fit in POLCA_FITS[:3]], abs=0.5)


def test_probabilities_match_polca():
    expected, model = POLCA_FITS[2], fit_frame(RESPONSES, 3)
    summary, order = model.document.summary, np.argsort(expected["weights"])[::-1]
    assert (model.document.n_samples, model.document.preprocess.missing) == (600, "available")
    assert_allclose(summary["weights"], np.array(expected["weights"])[order], atol=0.005)
    for feature, probabilities in expected["item_probabilities"].items():
        actual = summary["item_probabilities"][feature]
        assert list(actual) == sorted(RESPONSES[feature].dropna().unique())
        assert_allclose([*actual.values()], np.array(probabilities)[:, order], atol=0.005)
    posteriors = predict_frame(model, RESPONSES[:20])["probabilities"]
    assert_allclose(posteriors, np.array(expected["first_posteriors"])[:, order], atol=0.02)


def test_carcinoma_matches_polca():
    summary = fit_frame(pd.read_csv(get_shared_path("labelled/carcinoma.csv"))).document.summary
    assert summary["selection"][1]["log_likelihood"] == pytest.approx(-317.2568, abs=0.05)
    assert (summary["log_likelihood"], summary["bic"]) == pytest.approx(
        (-293.7050, 697.1357), abs=0.05
    )


@pytest.mark.parametrize("random_state", range(4))
def test_an_overfitted_model_of_carcinoma_matches_polca(random_state):
    X = pd.read_csv(get_shared_path("labelled/carcinoma.csv")).rank(method="dense")
    summary = LatentClass(4, random_state=random_state).fit(X).summary_
    assert (summary.log_likelihood, summary.bic) == pytest.approx((-289.286, 726.463), abs=0.1)


def test_a_row_with_one_response_is_scored_by_bayes_rule():
    model = fit_frame(RESPONSES, 3)
    summary = model.document.summary
    joint = np.multiply(summary["weights"], summary["item_probabilities"]["q1"]["green"])
    row = pd.DataFrame([{"q1": "green"}], columns=RESPONSES.columns)
    assert_allclose(predict_frame(model, row)["probabilities"], [joint / joint.sum()])


def test_count_weights_equal_repeated_rows():
    frame = PENGUINS.drop(columns="species")
    counts = np.random.default_rng(0).integers(4, size=len(frame))
    weighted = fit_frame(frame.assign(count=counts), 3, weights="count", weight_kind="counts")
    repeated = fit_frame(
        frame.loc[frame.index.repeat(counts)], 3, features=weighted.schema.features
    )
    for name in ("log_likelihood", "bic", "weights"):
        assert weighted.document.summary[name] == pytest.approx(repeated.document.summary[name])


def test_default_features_are_all_numbers_and_categories_except_classes_and_ids():
    frame = PENGUINS.rename(columns={"species": "class"}).drop(columns="year", errors="ignore")
    model = fit_frame(frame.assign(customer_id=range(len(frame))), 3)
    assert model.document.features == [name for name in frame if name != "class"]


def test_numbers_beside_ordinal_responses_are_default_features():
    rng, responses = np.random.default_rng(0), ["Disagree", "Neutral", "Agree", "Strongly agree"]
    frame = pd.DataFrame(rng.choice(responses, (200, 6))).add_prefix("item_")
    frame["income"] = rng.lognormal(10, size=200)
    assert fit_frame(frame, 1).document.features == list(frame)


@pytest.mark.parametrize("preprocess", [{}, {"scale": "none"}, {"scale": "robust", "log": True}])
def test_numbers_are_binned_and_labelled_in_original_units(preprocess):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "spend": rng.permutation(100) + 0.5,
            "visits": np.tile([0, 1, 1, 7], 25),
            "debt": rng.permutation([0] * 80 + [*range(1, 21)]),
            "balance": rng.permutation([*range(46), *range(200, 254)]) + 0.5,
        }
    )
    items = fit_frame(frame, 1, preprocess=preprocess).document.summary["item_probabilities"]
    shares = {name: {value: round(p, 3) for value, [p] in items[name].items()} for name in items}
    assert shares["spend"] == {f"{low + 0.5} to {low + 19.5}": 0.2 for low in range(0, 100, 20)}
    assert shares["visits"] == {"0": 0.25, "1": 0.5, "7": 0.25}
    assert shares["debt"] == {"0": 0.8, "1 to 20": 0.2}
    assert list(shares["balance"])[1:3] == ["20.5 to 45.5", "200.5 to 213.5"]


def test_profiles_use_the_observed_values():
    frame = PENGUINS[["body_mass_g", "bill_length_mm", "island", "sex"]].copy()
    frame.loc[::3, "body_mass_g"] = np.nan
    model = fit_frame(frame, 2)
    groups = frame.groupby(predict_frame(model, frame)["labels"])
    profiles = model.document.summary["profiles"]
    assert_allclose([profile["share"] for profile in profiles], groups.size() / len(frame))
    assert_allclose([profile["mean"][0] for profile in profiles], groups.body_mass_g.mean())
    assert_allclose([profile["std"][0] for profile in profiles], groups.body_mass_g.std(ddof=0))


def test_a_refit_with_missing_responses_keeps_the_class_numbers():
    old = fit_frame(RESPONSES, 3)
    labels = predict_frame(old, RESPONSES)["labels"]
    frame = pd.concat([RESPONSES, *[RESPONSES[labels == 2]] * 3])
    new = fit_frame(frame, 3, previous=old)
    assert np.argmax(new.document.summary["sizes"]) == 2
    assert np.mean(predict_frame(new, RESPONSES)["labels"] == labels) > 0.85


def test_an_improbable_combination_of_common_values_is_an_outlier():
    rng = np.random.default_rng(0)
    is_yes = (rng.random((500, 1)) < 0.5) ^ (rng.random((500, 10)) < 0.05)
    frame = pd.DataFrame(np.where(is_yes, "yes", "no")).add_prefix("vote_")
    rows = pd.DataFrame([["yes", "no"] * 5, ["yes"] * 10, ["no"] + [None] * 9], columns=[*frame])
    assert predict_frame(fit_frame(frame, 2), rows)["is_outlier"].tolist() == [True, False, False]


def simulate_opposed_classes(n_rows, seed):
    """Return two classes that differ in six votes and a number, and three unrelated features."""
    rng = np.random.default_rng(seed)
    is_first = rng.random((n_rows, 1)) < 0.5
    frame = pd.DataFrame(np.where(is_first ^ (rng.random((n_rows, 6)) < 0.01), "yes", "no"))
    return frame.add_prefix("vote_").assign(
        spend=rng.uniform(10, 20, n_rows) + 20 * is_first[:, 0],
        height=rng.normal(170, 10, n_rows),
        weight_kg=rng.normal(70, 10, n_rows),
        region=rng.choice(["north", "south", "east"], n_rows, p=[0.5, 0.3, 0.2]),
    )


def test_about_one_percent_of_new_rows_are_outliers():
    model = fit_frame(simulate_opposed_classes(2000, 0), 2)
    flags = predict_frame(model, simulate_opposed_classes(4000, 1))["is_outlier"]
    assert 0.004 < flags.mean() < 0.02


@pytest.mark.parametrize(
    "changes",
    [
        {"vote_1": "no", "vote_4": "no"},
        {"vote_2": "no", "spend": 15.0},
        {"height": 900.0},
        {"region": "west"},
    ],
    ids=str,
)
def test_outlier_reasons_are_the_values_that_contradict_the_class(changes):
    model = fit_frame(simulate_opposed_classes(600, 0), 2)
    typical = {f"vote_{index}": "yes" for index in range(6)}
    typical |= {"spend": 35.0, "height": 182.0, "weight_kg": None, "region": "east"}
    rows = read_file(pd.DataFrame([typical, typical | changes]).to_csv(index=False))
    inlier_reasons, reasons = model.predict(rows, Limits(), explain=True).fields["outlier_reasons"]
    assert inlier_reasons is None
    assert {reason["feature"] for reason in reasons if reason["share"] > 0.2} == set(changes)


def test_many_separated_classes_reach_the_likelihood_of_the_true_parameters():
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet([0.3] * 4, (12, 20))
    classes = rng.integers(12, size=800)
    X = (rng.random((800, 20, 1)) > probabilities.cumsum(axis=2)[classes, :, :-1]).sum(axis=2)
    expected = np.log(probabilities[:, range(20), X].prod(axis=2).mean(axis=0)).sum()
    summary = LatentClass(12).fit(X).summary_
    assert summary.log_likelihood > expected
    assert min(summary.sizes) > 40


def test_invalid_requests_are_rejected():
    with pytest.raises(InvalidInputError, match="only 4 distinct rows"):
        fit_frame(RESPONSES[["q1", "q2"]].dropna(), 5)
    with pytest.raises(InvalidInputError, match="scale=unit"):
        fit_frame(RESPONSES, 2, preprocess={"scale": "unit"})


def test_an_unidentified_model_warns():
    X = np.random.default_rng(0).integers(2, size=(100, 2))
    with pytest.warns(UserWarning, match="5 parameters, but the features have only 4"):
        LatentClass(2).fit(X)


def test_the_report_has_the_item_probabilities(api):
    model = api.fit_file(RESPONSES_PATH, "latent_class", n_clusters="3")
    report = api.get(f"/models/{model['id']}/report").text
    assert "Item probabilities" in report
    assert "q7=white" in report
    row = {name: "blue" if name == "q1" else None for name in RESPONSES}
    assert assert_status(api.try_apply("/predict", model, [row]))["labels"][0] in (0, 1, 2)
