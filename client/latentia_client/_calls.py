"""One flow per client method: build the requests and parse the responses.

The public functions have the names of the client methods.
"""

import json
import os
import uuid
import warnings
from contextlib import suppress
from dataclasses import fields
from typing import Any, Literal
from urllib.parse import quote

import httpx

from latentia_client._flow import Flow, Request
from latentia_client._progress import ProgressBar
from latentia_client._tables import (
    File,
    Table,
    add_label_column,
    build_json_body,
    build_request_body,
    convert_to_input_kind,
    get_row_labels,
    get_table_kind,
    read_file,
    read_npy,
)
from latentia_client._types import (
    Dataset,
    Json,
    LatentiaError,
    LatentiaWarning,
    Model,
    Prediction,
)

ModelOrName = Model | str
MAX_POLL_INTERVAL_SECONDS = 0.5
# Skip `_emit_warnings`, the flow, `run_with_retries` and the client method, so that a warning is
# attributed to the caller's line.
WARNING_STACK_LEVEL = 5


def fit(table: Table, method: str, *, progress: bool | None = None, **options: Any) -> Flow[Model]:
    """Fit and store a model. An interrupt cancels the fit.

    `options` are flat, as in a query string: `n_clusters=3, scale="robust", name="birds"`.
    They may also be nested in `params` and `preprocess`, as `diagnose` recommends them.
    `progress` forces the progress bar on or off.
    """
    options = {**options.pop("params", {}), **options.pop("preprocess", {}), **options}
    if method == "neighbors" and "index" not in options:
        table, label_option = add_label_column(table)
        options |= label_option
    body = build_request_body(table, {"method": method, "index": get_row_labels(table), **options})
    body["headers"] = body.get("headers", {}) | {"Idempotency-Key": uuid.uuid4().hex}
    async_body = body | {"headers": body["headers"] | {"Prefer": "respond-async"}}
    job = (yield Request("POST", "/fit", async_body)).json()
    model_id = (yield from _wait_for_job(job, ProgressBar(progress)))["model_id"]
    if options.get("return_output"):
        # Only the /fit response has `output`. The same idempotency key replays that response.
        fitted_model = Model.from_document((yield Request("POST", "/fit", body)).json())
    else:
        fitted_model = yield from model(model_id)
    _emit_warnings(fitted_model.document)
    return fitted_model


def _wait_for_job(job: Json, progress_bar: ProgressBar) -> Flow[Json]:
    """Poll `job` and return its final document. Raise `LatentiaError` unless it succeeds."""
    path, poll_interval = f"/jobs/{job['id']}", 0.005
    try:
        while job["status"] in ("queued", "running"):
            progress_bar.update(**job["progress"])
            yield poll_interval
            poll_interval = min(1.3 * poll_interval, MAX_POLL_INTERVAL_SECONDS)
            job = (yield Request("GET", path, {})).json()
    except (GeneratorExit, Exception):
        raise
    except BaseException:  # Ctrl-C, or a cancelled task.
        with suppress(httpx.TransportError, LatentiaError):
            yield Request("DELETE", path, {"timeout": 2}, retry=False)
        raise
    finally:
        progress_bar.close()
    if job["status"] != "succeeded":
        problem = job["error"] or {"status": 409, "detail": "The job was cancelled."}
        raise LatentiaError(problem["status"], problem["detail"])
    return job


def predict(model: ModelOrName, table: Table, **options: Any) -> Flow[Prediction]:
    """Return each row's cluster label, coordinates or neighbours, and its outlier score."""
    document = (yield _build_model_request("/predict", model, table, options)).json()
    _emit_warnings(document)
    members = {}
    for name in (field.name for field in fields(Prediction) if field.name in document):
        if name in ("model_id", "outlier_reasons", "index", "kept"):
            members[name] = document[name]
        else:
            is_matrix = name.startswith(("data", "distances", "neighbors", "probabilities"))
            members[name] = convert_to_input_kind(
                table,
                name,
                document[name],
                document["columns"] if is_matrix else None,
                options.get("dtype"),
            )
    return Prediction(**members)


def transform(model: ModelOrName, table: Table, **options: Any) -> Flow[Table]:
    """Return coordinates or scores: centre distances for k-means, probabilities for mixtures."""
    document = yield from _fetch_matrix(
        _build_model_request("/transform", model, table, options), table
    )
    _emit_warnings(document)
    return convert_to_input_kind(
        table, "data", document["data"], document["columns"], options.get("dtype")
    )


def inverse_transform(model: ModelOrName, table: Table, **options: Any) -> Flow[Table]:
    """Map the output of `transform` back to rows in the original units."""
    document = yield from _fetch_matrix(
        _build_model_request("/inverse-transform", model, table, options), table
    )
    _emit_warnings(document)
    return convert_to_input_kind(
        table, "data", document["data"], document["columns"], options.get("dtype")
    )


def diagnose(table: Table, **options: Any) -> Flow[Json]:
    """Return the table's diagnostics and the recommended fits."""
    return (yield Request("POST", "/diagnose", build_request_body(table, options))).json()


def drift(model: ModelOrName, table: Table, **options: Any) -> Flow[Json]:
    """Test `table` for drift from the model's training data."""
    document: Json = (yield _build_model_request("/drift", model, table, options)).json()
    _emit_warnings(document)
    return document


def upload(table: Table, **options: Any) -> Flow[Dataset]:
    """Store `table` in the service as a reusable dataset."""
    body = build_request_body(table, {"index": get_row_labels(table), **options})
    document = (yield Request("POST", "/datasets", body, is_idempotent=False)).json()
    _emit_warnings(document)
    return Dataset.from_document(document)


def register(source: str | os.PathLike[str], **options: Any) -> Flow[Dataset]:
    """Register a Parquet or CSV source: a file or directory on the server, or an S3 prefix."""
    body = build_json_body({"source": os.fspath(source), **options})
    document = (yield Request("POST", "/datasets", body, is_idempotent=False)).json()
    _emit_warnings(document)
    return Dataset.from_document(document)


def score(
    model: ModelOrName,
    table: Dataset,
    output: Literal["predict", "transform", "inverse-transform"] = "predict",
    *,
    progress: bool | None = None,
    **options: Any,
) -> Flow[Dataset]:
    """Apply a model to a dataset of any size, as a job. Options include `keep`, `destination`."""
    body = build_request_body(table, {"model_id": _get_model_id(model), **options})
    body["headers"] |= {"Idempotency-Key": uuid.uuid4().hex, "Prefer": "respond-async"}
    job = (yield Request("POST", f"/{output}", body)).json()
    results = yield from dataset(
        (yield from _wait_for_job(job, ProgressBar(progress)))["dataset_id"]
    )
    _emit_warnings(results.document)
    return results


def dataset(dataset_id: str) -> Flow[Dataset]:
    return Dataset.from_document(
        (yield Request("GET", f"/datasets/{quote(dataset_id, safe='')}", {})).json()
    )


def datasets() -> Flow[list[Dataset]]:
    """List all datasets, newest first."""
    return list(map(Dataset.from_document, (yield from _fetch_all_pages("datasets"))))


def download(table: Dataset, media_type: str = "application/vnd.apache.parquet") -> Flow[bytes]:
    """Return the dataset's rows, encoded as `media_type`."""
    return (
        yield Request(
            "GET", f"{_get_resource_path(table)}/data", {"headers": {"Accept": media_type}}
        )
    ).content


def quantize_image(
    image: bytes | str | os.PathLike[str], model: ModelOrName | None = None, **options: Any
) -> Flow[bytes]:
    """Return `image` (bytes or a path) as a PNG with `n_colors` colours or `model`'s palette."""
    file = File("image", image) if isinstance(image, bytes) else read_file(image)
    body = build_request_body(file, {"model_id": model and _get_model_id(model), **options})
    return (yield Request("POST", "/quantize-image", body)).content


def model(id_or_name: str) -> Flow[Model]:
    return Model.from_document((yield Request("GET", _get_resource_path(id_or_name), {})).json())


def models(name: str | None = None) -> Flow[list[Json]]:
    """List all models, or the versions of `name`, newest first."""
    return (yield from _fetch_all_pages("models", **({} if name is None else {"name": name})))


def names() -> Flow[dict[str, str]]:
    """Return a mapping from each name to the id of its live model."""
    return {entry["name"]: entry["model_id"] for entry in (yield from _fetch_all_pages("names"))}


def create_version(model: ModelOrName, **options: Any) -> Flow[Model]:
    """Store a new model from `model`, without its table.

    `options` are `cluster_names` (name by label), `n_clusters`, `promote` and `tags`.
    """
    if names := options.get("cluster_names"):  # A numpy integer is not a valid JSON key.
        options["cluster_names"] = {str(label): name for label, name in names.items()}
    body = {"json": options, "headers": {"Idempotency-Key": uuid.uuid4().hex}}
    document = (yield Request("POST", f"{_get_resource_path(model)}/versions", body)).json()
    _emit_warnings(document)
    return Model.from_document(document)


def move_name(name: str, model: ModelOrName) -> Flow[None]:
    """Point a name to a model: promote a staged version, or roll back to an earlier one."""
    yield Request(
        "PUT", f"/names/{quote(name, safe='')}", {"json": {"model_id": _get_model_id(model)}}
    )


def delete_name(name: str) -> Flow[None]:
    """Delete `name`. The models stored under it are not deleted."""
    yield Request("DELETE", f"/names/{quote(name, safe='')}", {})


def jobs() -> Flow[list[Json]]:
    """List queued, running and retained finished jobs, newest first."""
    return (yield from _fetch_all_pages("jobs"))


def delete(model: ModelOrName | Dataset) -> Flow[None]:
    """Delete a dataset, or a model by object or id. Names are rejected: they can be reassigned."""
    yield Request("DELETE", _get_resource_path(model), {})


def report(model: ModelOrName) -> Flow[str]:
    """Return the model's report as a self-contained HTML page."""
    return (yield Request("GET", f"{_get_resource_path(model)}/report", {})).text


def workbook(model: ModelOrName) -> Flow[bytes]:
    """Return the report's tables as an xlsx file."""
    media_type = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
    return (
        yield Request(
            "GET", f"{_get_resource_path(model)}/report", {"headers": {"Accept": media_type}}
        )
    ).content


def plot(model: ModelOrName, name: str) -> Flow[bytes]:
    """Return a plot. `name` includes the format: `embedding.svg`, `variance.png`."""
    return (
        yield Request("GET", f"{_get_resource_path(model)}/plots/{quote(name, safe='')}", {})
    ).content


def export(model: ModelOrName, format: str = "joblib", **options: str) -> Flow[bytes]:
    """Return the model as a `joblib`, `onnx` or `sql` file. `sql` takes `dialect` and `table`."""
    arguments = {"params": {"format": format, **options}}
    return (yield Request("GET", f"{_get_resource_path(model)}/export", arguments)).content


def _fetch_all_pages(collection: str, **query: Any) -> Flow[list[Json]]:
    entries, query = [], query | {"limit": 1000}
    while True:
        page = (yield Request("GET", f"/{collection}", {"params": query})).json()
        entries += page[collection]
        if page["next"] is None:
            return entries
        query = query | {"cursor": page["next"]}


def _build_model_request(path: str, model: ModelOrName, table: Table, options: Json) -> Request:
    if "keep" in options and path != "/predict":
        raise TypeError("Only predict takes 'keep': this method returns only a matrix.")
    return Request(
        "POST", path, build_request_body(table, {"model_id": _get_model_id(model), **options})
    )


def _fetch_matrix(request: Request, table: Table) -> Flow[Json]:
    """Return the response's `data`, `columns` and `warnings`, via .npy for numpy and pandas."""
    if get_table_kind(table) in ("numpy", "pandas"):
        headers = request.options.get("headers", {}) | {"Accept": "application/x-npy"}
        response = yield request._replace(options=request.options | {"headers": headers})
        # The header is omitted if the column names exceed its size limit. Only pandas needs them.
        if "latentia-columns" in response.headers or get_table_kind(table) == "numpy":
            return {
                "data": read_npy(response.content),
                "columns": json.loads(response.headers.get("latentia-columns", "[]")),
                "warnings": json.loads(response.headers.get("latentia-warnings", "[]")),
            }
    return (yield request).json()


def _get_model_id(model: ModelOrName) -> str:
    return model.id if isinstance(model, Model) else model


def _get_resource_path(model: ModelOrName | Dataset) -> str:
    if isinstance(model, Dataset):
        return f"/datasets/{model.id}"
    return f"/models/{quote(_get_model_id(model), safe='')}"


def _emit_warnings(document: Json) -> None:
    for warning in document["warnings"]:
        warnings.warn(warning["message"], LatentiaWarning, stacklevel=WARNING_STACK_LEVEL)
