"""The estimator interface: its hooks, its dataclasses and the documented example."""

import re
from dataclasses import FrozenInstanceError

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs

from methods.framework.estimator import Clusterer, Estimator
from methods.framework.fit_input import FitInput
from methods.framework.step import Step
from methods.framework.training_data import Batch, TrainingData, sum_results
from methods.pipeline.state import from_state, to_state
from methods.registry import METHODS
from tests.support.data import ROOT
from tests.support.in_process import fit_in_process

HOOKS = {
    "fit_validated",
    "transform_array",
    "predict_with_statistics",
    "output_names",
    "get_capabilities",
    "prepare_input",
    "inverse_transform_array",
    "predict_intervals",
    "compute_outlier_deviations",
    "get_loadings",
    "build_report",
    "to_sklearn",
    "prepare_recut",
    "warm_up",
}
MAX_OVERRIDES = 11
# `__init_subclass__` generates or wraps these in every subclass.
GENERATED = {"__init__", "fit", "set_fit_request"}
BLOBS = make_blobs(90, 3, random_state=0)[0]


def find_overrides(method):
    """Include overrides in intermediate base classes, such as `Mixture`, and private names."""
    base = Clusterer if issubclass(method, Clusterer) else Estimator
    return {
        name
        for cls in set(method.__mro__) - set(base.__mro__)
        for name, value in vars(cls).items()
        if hasattr(value, "__get__") and hasattr(base, name) and name not in GENERATED
    }


@pytest.mark.parametrize("method", METHODS.values())
def test_a_method_overrides_only_a_few_hooks(method):
    overrides = find_overrides(method)
    assert {"fit_validated", "transform_array"} <= overrides <= HOOKS
    assert len(overrides) <= MAX_OVERRIDES


@pytest.mark.parametrize("method", METHODS.values())
def test_declared_capabilities_match_the_implementation(method):
    capabilities = method.capabilities
    has_inverse = method.inverse_transform_array is not Step.inverse_transform_array
    assert capabilities.supports_inverse == has_inverse
    assert not capabilities.is_randomized or "random_state" in method.Params.model_fields


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["kmeans", "dbscan", "hdbscan"])
def test_training_labels_equal_predicted_labels(name):
    X = np.vstack([BLOBS, [[90, 90, 90]]])
    clusterer = METHODS[name]().fit(X)
    assert_array_equal(clusterer.labels_, clusterer.predict(X))


def test_fit_input_is_immutable_and_does_not_copy_float32_rows():
    X = BLOBS.astype(np.float32)
    fit_input = FitInput.from_array(X)
    assert fit_input.X is X
    assert fit_input.data.aggregate(lambda batch: batch.X) is X
    with pytest.raises(FrozenInstanceError):
        fit_input.features = []


@pytest.mark.parametrize("is_sampled", [False, True])
def test_training_data_aggregates_all_transformed_rows(is_sampled):
    batches = [Batch(rows, None, rows) for rows in np.split(BLOBS, 3)]
    data = TrainingData.from_batch(Batch(BLOBS, None, BLOBS))
    if is_sampled:
        data = TrainingData(batches[0], 90, 90, lambda f: sum_results(map(f, batches)))
    doubled = data.transform(lambda X: 2 * X)
    assert doubled.is_sampled == is_sampled
    assert_allclose(doubled.moments.compute_mean_and_variance()[0], 2 * BLOBS.mean(axis=0))
    assert_allclose(doubled.aggregate(lambda batch: batch.original.sum()), BLOBS.sum())


def test_the_documented_example_is_a_working_method(monkeypatch):
    page = (ROOT / "docs" / "architecture.md").read_text()
    namespace = {"__name__": __name__}
    exec(re.search(r"## Adding a method.*?```python\n(.*?)```", page, re.DOTALL)[1], namespace)
    method, X = namespace["TopVariance"], np.array([[0.5, 10.5], [1.5, 40.5], [0.7, 20.5]])
    assert_array_equal(method(1).fit_transform(X), X[:, 1:])

    monkeypatch.setitem(METHODS, method.name, method)
    fitted = fit_in_process(method.name, X.tolist(), {"n_components": 5})
    assert fitted.document.params == {"n_components": 2}
    model = from_state(fitted.document, to_state(fitted))
    assert_array_equal(model.predict_matrix(X)["data"], X[:, ::-1])
