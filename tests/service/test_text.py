"""Free text as a feature, and the keywords and examples of clusters."""

import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize

from methods.pipeline import scan
from methods.pipeline.fitting import fit_model
from methods.preprocessing.keywords import describe_topics
from methods.preprocessing.words import split_words
from schemas.limits import Limits
from schemas.requests import FitOptions
from service.codecs.tables.formats import XLSX
from service.datasets.source import FileSource
from tests.support.api import assert_error, assert_status, get_warning_codes
from tests.support.data import EXAMPLES

PATH = EXAMPLES / "tickets.csv"
TICKETS = pd.read_csv(PATH)
KEYWORDS = {"activate", "twice", "rate", "pin", "identity", "refund"}


def try_fit_frame(api, frame, method="kmeans", **fields):
    file = "table.csv", frame.to_csv(index=False).encode()
    return api.post("/fit", files={"file": file}, data={"method": method, **fields})


def fit_frame(api, frame, method="kmeans", **fields):
    return assert_status(try_fit_frame(api, frame, method, return_output=True, **fields), 201)


def list_top_keywords(model):
    return {word for profile in model["summary"]["profiles"] for word in profile["keywords"][:3]}


@pytest.fixture(scope="module")
def model(api):
    return fit_frame(api, TICKETS, text="body", n_clusters=6)


def test_topics_beat_scikit_learn_and_have_keywords_and_examples(model):
    X = TruncatedSVD(100, random_state=0).fit_transform(
        TfidfVectorizer().fit_transform(TICKETS.body)
    )
    peer_labels = KMeans(6, n_init=10, random_state=0).fit_predict(normalize(X))
    labels = np.array(model["output"]["labels"])
    assert adjusted_rand_score(TICKETS.label, labels) > adjusted_rand_score(
        TICKETS.label, peer_labels
    )
    assert (model["features"], model["column_roles"]["body"]["role"]) == (["body"], "free_text")
    assert list_top_keywords(model) >= KEYWORDS
    assert model["summary"]["rules"] is None
    for label, profile in enumerate(model["summary"]["profiles"]):
        members = {" ".join(text.split()) for text in TICKETS.body[labels == label]}
        assert len(members.intersection(profile["examples"])) == 3
        assert not {"my", "the", "i"}.intersection(profile["keywords"])
        assert profile["distinctive"] == []


def test_prediction_is_independent_of_batch_and_null_without_known_terms(api, model):
    texts = [TICKETS.body[7], "", None, "Ωμέγα 12345678", "?!"]
    result = api.predict(model, [{"body": text} for text in texts])
    assert result["labels"] == [model["output"]["labels"][7], None, None, None, None]
    assert result["outlier_score"][0] == pytest.approx(model["output"]["outlier_score"][7])
    assert {"unknown_text", "rows_not_scored"} <= set(get_warning_codes(result))
    assert "should contain text" in assert_error(
        api.try_apply("/predict", model, [{"body": [1, 2]}])
    )


def test_text_columns_beside_numbers_and_categories(api):
    is_pin = TICKETS.label == "change_pin"
    frame = TICKETS.assign(
        subject=TICKETS.label.str.replace("_", " ").where(TICKETS.index % 3 > 0),
        amount=TICKETS.index % 7 + 100 * is_pin,
        channel=np.where(TICKETS.index % 2, "web", "app"),
    )
    model = fit_frame(api, frame, text="subject,body", features="amount,channel", n_clusters=6)
    assert (model["features"], model["n_dropped"]) == (["amount", "channel", "subject", "body"], 0)
    label = model["output"]["labels"][is_pin.idxmax()]
    assert model["summary"]["profiles"][label]["distinctive"][0]["feature"] == "amount"
    assert model["summary"]["rules"][label]["text"].startswith("amount >")
    row = {"amount": 103, "channel": "web", "subject": None, "body": "I need a new PIN"}
    assert api.predict(model, [row])["labels"] == [label]


def test_described_text_reaches_report_and_workbook_as_text(api):
    frame = pd.concat([TICKETS] * 4, ignore_index=True)
    frame = pd.DataFrame({"x": frame.label.factorize()[0], "body": "=1+1 <b> " + frame.body})
    frame["body"] += [f" #{index}" for index in frame.index]
    model = fit_frame(api, frame, describe="body", n_clusters=6)
    assert model["features"] == ["x"]
    assert list_top_keywords(model) >= KEYWORDS
    profile, path = model["summary"]["profiles"][0], f"/models/{model['id']}/report"
    assert "=1+1 &lt;b&gt;" in api.get(path).text
    workbook = openpyxl.load_workbook(io.BytesIO(api.get(path, headers={"Accept": XLSX}).content))
    cell = workbook["Examples"]["B2"]
    assert (cell.value, cell.data_type) == (profile["examples"][0], "s")
    assert ", ".join(profile["keywords"]) in [cell.value for cell in workbook["Clusters"][2]]


def test_report_omits_the_encoded_columns(api, model):
    report = api.get(f"/models/{model['id']}/report").text
    assert model["summary"]["profiles"][0]["keywords"][0] in report
    assert "body[0]" not in report


def test_refit_with_another_vocabulary_keeps_the_labels(api, model):
    refit = fit_frame(api, TICKETS[60:], text="body", n_clusters=6, previous=model["id"])
    assert np.mean(np.equal(refit["output"]["labels"], model["output"]["labels"][60:])) > 0.9


def test_recut_has_keywords(api):
    model = fit_frame(api, TICKETS, "hierarchical", text="body", n_clusters=2)
    version = assert_status(
        api.post(f"/models/{model['id']}/versions", json={"n_clusters": 6}), 201
    )
    assert list_top_keywords(version) >= KEYWORDS


def test_errors_name_the_remedy(api, model):
    frame = TICKETS[["body"]]
    assert "text=body" in assert_error(try_fit_frame(api, frame))
    file = "table.csv", frame.to_csv(index=False).encode()
    assert "text=body" in assert_error(api.post("/diagnose", files={"file": file}))
    assert "'text'" in assert_error(try_fit_frame(api, frame, features="body"))
    assert "Both" in assert_error(try_fit_frame(api, frame, text="body", categorical="body"))
    symbols = pd.DataFrame({"body": ["!", "+", "%"]})
    assert "no word" in assert_error(try_fit_frame(api, symbols, text="body"))
    assert "free text" in assert_error(api.get(f"/models/{model['id']}/export"))


def test_script_without_spaces(api):
    topics = [
        "我忘记了密码",
        "怎么修改密码",
        "密码不正确",
        "我想申请退款",
        "退款还没到账",
        "退款要多久",
    ]
    model = fit_frame(api, pd.DataFrame({"body": topics}), text="body", n_clusters=2)
    assert adjusted_rand_score([0, 0, 0, 1, 1, 1], model["output"]["labels"]) == 1
    assert {profile["keywords"][0] for profile in model["summary"]["profiles"]} == {"密码", "退款"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don\u2019t STRAßE, e-mail", ["don't", "strasse", "e", "mail"]),
        ("मेरा कार्ड।", ["मेरा", "कार्ड"]),
        ("PINを変更", ["pin", "を変", "変更"]),
        ("รหัสผ่าน", ["รหัส", "หัสผ", "ัสผ่", "สผ่า", "ผ่าน"]),
    ],
)
def test_split_words(text, expected):
    assert split_words(text) == expected


def test_groups_without_text_have_empty_topics():
    topics = describe_topics(["red apple", "red wine", "", "blue sky"], np.array([0, 0, 1, -1]), 3)
    assert topics == [(["red"], ["red apple", "red wine"]), ([], []), ([], [])]


def test_drift_ignores_new_texts_on_known_topics_and_finds_a_new_topic(api):
    is_pin = TICKETS.label == "change_pin"
    known = TICKETS[~is_pin]
    model = fit_frame(api, known[::2], text="body", n_clusters=5)

    def detect_drift(frame):
        return assert_status(api.try_apply("/drift", model, frame.to_dict("records")))

    assert not detect_drift(known[1::2])["drifted"]
    drift = detect_drift(pd.concat([known[1::2], TICKETS[is_pin]]))
    assert drift["features"]["body"]["drifted"]
    assert "pin" in drift["emerging"][0]["texts"][0].lower()


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_sampled_source_is_encoded_in_blocks(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(scan, "MAX_INITIALIZATION_ROWS", 1000)
    frame = pd.concat([TICKETS[["body", "label"]]] * 5)
    getattr(frame, f"to_{suffix}")(tmp_path / f"0.{suffix}", index=False)
    options = FitOptions(method="kmeans", params={"n_clusters": 6}, preprocess={"text": ["body"]})
    document = fit_model(FileSource.open(str(tmp_path)), options, Limits()).document
    assert sum(document.summary["sizes"]) == len(frame)
    assert document.sampled["summary.profiles.keywords"] < len(frame)
    assert list_top_keywords(document.model_dump()) >= KEYWORDS


def test_group_that_shares_only_function_words_has_keywords():
    [topic, _] = describe_topics(["the apple", "the pear", "the sky"], np.array([0, 0, 1]), 2)
    assert topic.keywords == ["apple", "pear"]


def test_new_texts_on_known_topics_are_rarely_outliers_of_a_small_model(api):
    tickets = TICKETS.sample(frac=1, random_state=0)
    model = fit_frame(api, tickets[:110], "pca", text="body")
    flags = api.predict(model, tickets[110:][["body"]].to_dict("records"))["is_outlier"]
    assert np.mean(flags) < 0.05
