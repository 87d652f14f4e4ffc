"""A pattern or range never matches a column to which another request member assigns a role."""

import numpy as np
import pandas as pd
import pytest

from methods.diagnostics import diagnose
from methods.pipeline.fitting import fit_model
from schemas.diagnosis import DiagnoseOptions
from schemas.errors import InvalidInputError
from schemas.limits import Limits
from schemas.requests import FitOptions
from schemas.tables import TableOptions
from service.datasets.listing import list_source
from service.datasets.metadata import read_metadata
from service.datasets.source import FileSource
from tests.support.tables import read_file

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "x1": RNG.normal(size=40) + [0, 9] * 20,
        "customer": [f"c{number}" for number in range(40)],
        "truth": [0, 1] * 20,
        "count": [1, 2, 9, 1] * 10,
        "shop": ["a", "b", "b", "a"] * 10,
        "x2": RNG.normal(size=40) + [0, 9] * 20,
    }
)
ROLES = {"index": "customer", "weights": "count", "describe": ["truth"]}


@pytest.fixture(params=["upload", "dataset"])
def rows(request, tmp_path):
    if request.param == "upload":
        return read_file(ROWS.to_csv(index=False), index="customer")
    ROWS.to_parquet(tmp_path / "rows.parquet")
    options, listing = TableOptions(index="customer"), list_source(str(tmp_path), ["/"])
    return FileSource(read_metadata(listing, options, Limits()), options, Limits())


def fit_kmeans(rows, **members):
    members = ROLES | {"color_by": "shop"} | members
    options = FitOptions(method="kmeans", params={"n_clusters": 2}, **members)
    return fit_model(rows, options, Limits()).document


@pytest.mark.parametrize(
    "members",
    [
        {"features": ["*"]},
        {"features": ["x1:x2"]},
        {"features": ["*"], "describe": ["tr*"]},
        {"features": ["x*"], "describe": ["*"]},
        {"exclude": ["customer:shop"]},
        {"preprocess": {"categorical": ["customer:shop"]}},
        {"preprocess": {"missing_values": {"c*": [9]}}},
    ],
)
def test_fit_preserves_roles(rows, members):
    document = fit_kmeans(rows, **members)
    assert (document.features, document.n_samples) == (["x1", "x2"], 40)
    assert {name: column.role for name, column in document.column_roles.items()} == {
        "customer": "row_label",
        "truth": "described",
        "count": "weights",
        "shop": "described",
    }
    profiles = str(document.summary["profiles"])
    assert "truth" in profiles
    assert not any(name in profiles for name in ("customer", "'count'", "shop"))


def test_exact_name_overrides_role(rows):
    assert fit_kmeans(rows, features=["x*", "truth"]).features == ["x1", "x2", "truth"]


def test_pattern_matching_only_reserved_columns_is_rejected(rows):
    with pytest.raises(InvalidInputError, match="has another role"):
        fit_kmeans(rows, features=["c*"])


@pytest.mark.parametrize(("features", "describe"), [(["*"], ["truth", "shop"]), (["x*"], ["*"])])
def test_diagnosis_and_recommended_fits_preserve_roles(rows, features, describe):
    members = ROLES | {"features": features, "describe": describe}
    diagnosis = diagnose(rows, DiagnoseOptions(**members), Limits())
    assert diagnosis.features == ["x1", "x2"]
    body = diagnosis.recommended.reduction.model_dump() | {"index": "customer"}
    assert fit_model(rows, FitOptions(**body), Limits()).document.features == ["x1", "x2"]
