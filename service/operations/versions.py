"""Store a new version of a model, without its table."""

from methods.pipeline.versions import derive_version
from schemas.errors import InvalidInputError
from schemas.requests import MODEL_ID, FitOptions, VersionOptions
from service.codecs.envelope import parse_request
from service.messages import OperationRequest, OperationResponse
from service.operations.fit import build_id_allocator, store_model
from service.operations.runtime import Runtime


def create_version(request: OperationRequest, runtime: Runtime) -> OperationResponse:
    """The version belongs to the name in the path or, given an id, to that model's name."""
    options, id_or_name = _read_options(request, runtime), request.path_params["id"]
    source = runtime.store.get(id_or_name)
    name = source.document.name if MODEL_ID.fullmatch(id_or_name) else id_or_name
    model = derive_version(source, options, name, build_id_allocator(name, runtime))
    fit_options = FitOptions(method=model.document.method, name=name, promote=options.promote)
    return store_model(model, fit_options, runtime, {})


def validate_job(request: OperationRequest, runtime: Runtime) -> bool:
    _read_options(request, runtime)
    runtime.store.resolve_id(request.path_params["id"])
    return True


def _read_options(request: OperationRequest, runtime: Runtime) -> VersionOptions:
    options, content = parse_request(request, VersionOptions, runtime.limits, needs_content=False)
    if not content.is_empty:
        raise InvalidInputError(
            "A version takes options and no table. To refit, send the table to /fit."
        )
    return options
