"""Derives the constructor that scikit-learn expects from a `Params` schema."""

from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

import numpy as np
from pydantic import BaseModel

from schemas.validation import SchemaT, validate_members


def build_constructor(schema: type[BaseModel]) -> Callable[..., None]:
    """Return an `__init__` that only stores its arguments. The first may be positional."""
    parameters = [Parameter("self", Parameter.POSITIONAL_OR_KEYWORD)]
    for index, (name, default) in enumerate(_get_defaults(schema).items()):
        kind = Parameter.KEYWORD_ONLY if index else Parameter.POSITIONAL_OR_KEYWORD
        parameters.append(Parameter(name, kind, default=default))
    signature = Signature(parameters)

    def __init__(*arguments: Any, **keywords: Any) -> None:
        bound = signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        vars(bound.arguments.pop("self")).update(bound.arguments)

    __init__.__signature__ = signature  # type: ignore[attr-defined]
    return __init__


def validate_params(schema: type[SchemaT], arguments: dict[str, Any]) -> SchemaT:
    """Validate constructor arguments. Defaults count as unset, and numpy values are converted."""
    explicit_arguments = {}
    for name, default in _get_defaults(schema).items():
        value = arguments[name]
        value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
        if type(value) is not type(default) or value != default:
            explicit_arguments[name] = value
    return validate_members(schema, explicit_arguments)


def _get_defaults(schema: type[BaseModel]) -> dict[str, Any]:
    """A required parameter defaults to None, so that every estimator builds without arguments."""
    return {
        name: None if field.is_required() else field.get_default(call_default_factory=True)
        for name, field in schema.model_fields.items()
    }
