"""Serialize a model to plain data and back. A change to this state is a new stored format."""

from typing import Any

from sklearn.pipeline import Pipeline

from methods.framework.step import Step
from methods.outliers.detector import OutlierDetector
from methods.pipeline.model import Model
from methods.preprocessing.feature_schema import FeatureSchema
from methods.preprocessing.logarithm import Logarithm
from methods.preprocessing.missing import Imputer
from methods.preprocessing.scaling import Scaler
from methods.registry import build_estimator
from schemas.responses import ModelDocument


def to_state(model: Model) -> dict[str, Any]:
    return {
        "schema": model.schema.to_state(),
        "steps": {name: step.get_fitted_state() for name, step in model.pipeline.steps},
        "outliers": model.outliers.to_state(),
        "plot_data": model.plot_data,
        "baseline": model.baseline,
        "retained_rows": model.retained_rows,
    }


def from_state(document: ModelDocument, state: dict[str, Any]) -> Model:
    steps = [
        (name, _build_unfitted_step(name, document).set_fitted_state(fitted_state))
        for name, fitted_state in state["steps"].items()
    ]
    return Model(
        document,
        FeatureSchema.from_state(state["schema"]),
        Pipeline(steps),
        OutlierDetector.from_state(state["outliers"]),
        state["plot_data"],
        state["baseline"],
        state.get("retained_rows"),
    )


def _build_unfitted_step(step: str, document: ModelDocument) -> Step:
    preprocess = document.preprocess
    if step == "impute":
        return Imputer(preprocess.missing)
    if step == "log":
        return Logarithm()
    if step == "scale":
        return Scaler(preprocess.scale or "none")
    if step == "project":
        return build_estimator("pca", {})
    if step == "reduce" and preprocess.reduce:
        return build_estimator(preprocess.reduce.method, preprocess.reduce.params)
    return build_estimator(document.method, document.params)
