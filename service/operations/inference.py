"""Serve a stored model through the Open Inference Protocol."""

from typing import Any

import numpy as np
import orjson

from methods.framework.estimator import OutputArrays
from methods.pipeline.model import Model
from methods.preprocessing.feature_schema import FeatureSchema
from schemas.errors import CellError, InvalidInputError, quote_text, suggest_name
from schemas.inference import InferenceMetadata, ModelReadiness, TensorMetadata
from service.codecs.tensors import read_inference
from service.messages import OperationRequest, OperationResponse
from service.operations.apply import count_predictions
from service.operations.runtime import Runtime

_DATATYPES = {"f": "FP64", "i": "INT64", "b": "BOOL", "O": "BYTES"}


def infer(request: OperationRequest, runtime: Runtime) -> OperationResponse:
    name = request.path_params["id"]
    model = runtime.get_model(name)
    inference_request, table = read_inference(request, model.schema, runtime.limits)
    runtime.check_time_budget(model, table.n_rows)
    result = model.predict(table, runtime.limits)
    if result.scored is not None:
        raise CellError(
            "Row {row} has a missing value, and a tensor has no null.",
            row=result.scored.argmin(),
            remedy="Fill it in, fit with missing=mean, or call /predict.",
        )
    outputs = _select_outputs(model, result.fields)
    if inference_request.outputs:
        # The output names of MLServer's scikit-learn runtime.
        available_outputs = outputs | {"predict": next(iter(outputs.values()))}
        if "probabilities" in outputs:
            available_outputs["predict_proba"] = outputs["probabilities"]
        requested_names = [output.name for output in inference_request.outputs]
        if "transform" in requested_names:
            available_outputs["transform"] = model.transform(table, runtime.limits).fields["data"]
        for unknown in (output for output in requested_names if output not in available_outputs):
            raise InvalidInputError(
                f"There is no output {quote_text(unknown)}. {suggest_name(unknown, outputs)}"
            )
        outputs = {output: available_outputs[output] for output in requested_names}
    members: dict[str, Any] = {"model_name": name, "model_version": model.document.id}
    if inference_request.id is not None:
        members["id"] = inference_request.id
    members["outputs"] = [
        _describe_tensor(output, values, len(values)) | {"data": _flatten_tensor(values)}
        for output, values in outputs.items()
    ]
    body = orjson.dumps(members, option=orjson.OPT_SERIALIZE_NUMPY)
    return OperationResponse(body, prediction_counts=count_predictions(result, model, name))


def get_model_metadata(request: OperationRequest, runtime: Runtime) -> OperationResponse:
    name = request.path_params["id"]
    model = runtime.get_model(name)
    outputs = _select_outputs(model, model.build_empty_prediction())
    metadata = InferenceMetadata(
        name=name,
        versions=[],
        platform=f"latentia_{model.document.method}",
        inputs=_describe_inputs(model.schema),
        outputs=[TensorMetadata(**_describe_tensor(*output, -1)) for output in outputs.items()],
    )
    return OperationResponse.from_schema(metadata)


def get_model_readiness(request: OperationRequest, runtime: Runtime) -> OperationResponse:
    runtime.get_model(name := request.path_params["id"])
    return OperationResponse.from_schema(ModelReadiness(name=name, ready=True))


def _describe_inputs(schema: FeatureSchema) -> list[TensorMetadata]:
    """Describe one matrix if all features are numeric scalars, and otherwise a tensor for each."""
    text_features = {name for name, encoder in schema.encoders.items() if encoder.accepts_text}
    if not (text_features or schema.vector_features or schema.is_sparse):
        return [TensorMetadata(name="data", datatype="FP64", shape=[-1, len(schema.features)])]
    return [
        TensorMetadata(
            name=feature,
            datatype="BYTES" if feature in text_features else "FP64",
            shape=[-1, 1 if feature in text_features else schema.encoders[feature].n_outputs],
        )
        for feature in schema.features
    ]


def _select_outputs(model: Model, fields: OutputArrays) -> OutputArrays:
    primary_name = next(name for name in ("labels", "neighbors", "data") if name in fields)
    outputs = {primary_name: fields[primary_name]} | fields
    if not model.document.outliers.calibrated:
        del outputs["is_outlier"]
    return outputs


def _flatten_tensor(values: np.ndarray) -> np.ndarray | list[str]:
    """A tensor has no null, so a missing cluster name or row label is the empty string."""
    if not values.dtype.hasobject:
        return values.ravel()
    return ["" if value is None else str(value) for value in values.flat]


def _describe_tensor(name: str, values: np.ndarray, n_rows: int) -> dict[str, Any]:
    shape = [n_rows, *values.shape[1:]]
    return {"name": name, "datatype": _DATATYPES[values.dtype.kind], "shape": shape}
