"""The documented commands run and give the documented results."""

import json
import re
import subprocess
import sys

import pandas as pd
import pytest

from service.settings import Settings
from tests.support.api import assert_status
from tests.support.data import EXAMPLES, ROOT
from tests.support.datasets import wait_for_job
from tests.support.server import Server

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def extract_code_blocks(page, language, server):
    blocks = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    assert blocks
    return "\n".join(blocks).replace("localhost:8000", f"localhost:{server.port}")


def run_commands(page, server, working_directory):
    """Run the shell blocks of `page`, and return the JSON documents that they print."""
    (working_directory / "examples").symlink_to(EXAMPLES)
    preamble = 'set -e; curl() { command curl -sS --fail-with-body --noproxy "*" "$@" && echo; }\n'
    script = preamble + extract_code_blocks(page, "sh", server).replace(
        ".venv/bin/python", sys.executable
    )
    process = subprocess.run(
        ["bash", "-c", script], cwd=working_directory, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout[-1000:] + process.stderr
    return [json.loads(line) for line in process.stdout.splitlines() if line]


def test_the_readme_example_fits_and_predicts(server, tmp_path):
    model, prediction = run_commands("README.md", server, tmp_path)
    assert sum(model["summary"]["sizes"]) == 342
    assert (prediction["labels"], prediction["is_outlier"]) == ([1], [False])
    assert "<svg" in (tmp_path / "penguins.html").read_text()


@pytest.fixture
def server_with_data_root(tmp_path):
    with Server(tmp_path / "store", data_roots=tmp_path / "lake") as server:
        yield server


def test_the_walkthrough_gives_the_documented_results(server_with_data_root, tmp_path):
    server = server_with_data_root
    *_, prediction, orders, job = run_commands("docs/walkthrough.md", server, tmp_path)

    def get_summary(name):
        return assert_status(server.api.get(f"/models/{name}"))["summary"]

    segments = pd.read_csv(tmp_path / "segments.csv")
    assert segments.groupby(["labels", "cluster_names"]).size().to_dict() == pytest.approx(
        {(0, "Families"): 300, (1, "Retirees"): 200, (2, "Students"): 400}, abs=5
    )
    routed, similar = (
        json.loads((tmp_path / name).read_text()) for name in ("routed.json", "similar.json")
    )
    assert routed["cluster_names"] == ["twice transaction"]
    topics = pd.read_csv(EXAMPLES / "tickets.csv", index_col="ticket_id")["label"]
    assert topics[similar["neighbors"][0]].tolist() == ["transaction_charged_twice"] * 3
    assert len(get_summary("survey")["factors"]) == 5
    cfa_summary = get_summary("scales")
    invariance = cfa_summary["invariance"]
    assert (cfa_summary["fit"]["df"], cfa_summary["fit"]["cfi"] > 0.99) == (51, True)
    assert min(invariance[level]["p_value_difference"] for level in ("metric", "scalar")) > 0.05
    calm_factor = next(
        factor["name"]
        for factor in cfa_summary["factors"]
        if "calm" in factor["items"][0]["feature"]
    )
    assert (
        max(invariance["groups"], key=lambda site: site["factor_means"][calm_factor])["name"]
        == "south"
    )
    assert len(json.loads((tmp_path / "respondent.json").read_text())["data"][0]) == 3
    assert (tmp_path / "scales.xlsx").read_bytes()[:2] == b"PK"
    assert sum(get_summary("digits")["explained_variance_ratio"]) == pytest.approx(0.738, abs=5e-4)
    assert get_summary("europe")["stress"] == pytest.approx(0.072, abs=5e-4)
    assert get_summary("rings")["sizes"] == get_summary("dense-rings")["sizes"] == [200, 200]
    assert len(prediction["probabilities_lower"][0]) == 3
    assert len((tmp_path / "scores.csv").read_text().splitlines()) == 1 + 1797
    assert (tmp_path / "coffee.png").read_bytes()[1:4] == b"PNG"
    assert orders["features"] == ["w", "x", "y", "z"]
    assert wait_for_job(server.api, job)["status"] == "succeeded"
    assert pd.read_parquet(tmp_path / "lake/scored")["order_id"].tolist() == [*range(30_000)]


def test_the_reference_examples_run(server, tmp_path):
    _, transformed, inferred = run_commands("docs/http.md", server, tmp_path)
    assert inferred["outputs"][0]["data"] == transformed["data"][0]


def test_the_client_example_runs(server, monkeypatch):
    monkeypatch.chdir(ROOT)
    exec(extract_code_blocks("docs/client.md", "python", server), namespace := {})
    assert namespace["labels"].value_counts().to_dict() == {0: 175, 1: 97}  # As mclust's VVV.


def test_the_nightly_refit_finds_drift_promotes_and_rolls_back(server, monkeypatch):
    monkeypatch.chdir(ROOT)
    exec(extract_code_blocks("docs/versions.md", "python", server), namespace := {})
    drifted = [name for name, result in namespace["drift"]["features"].items() if result["drifted"]]
    assert drifted == ["body_mass_g"]
    assert [match["previous"] for match in namespace["matches"]] == [0, 1, 2]
    versions = [(version["id"], version["live"]) for version in namespace["versions"]]
    assert versions == [(namespace["staged"].id, False), (namespace["before"].id, True)]


def test_every_setting_is_documented():
    text = "".join((ROOT / "docs" / page).read_text() for page in ("deployment.md", "jobs.md"))
    assert [name for name in Settings.model_fields if f"`{name}`" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_and_anchor_resolves(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
