"""Schema validation with short error messages that never echo the input."""

from collections.abc import Mapping
from typing import Any, TypeGuard, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from schemas.errors import InvalidInputError, quote_text, suggest_name

SchemaT = TypeVar("SchemaT", bound=BaseModel)
MAX_REPORTED_ERRORS = 5


def validate_members(schema: type[SchemaT], members: Mapping[str, Any], path: str = "") -> SchemaT:
    """Validate `members` in strict mode, in which neither "3" nor true is a valid number.

    `path` is the location of `members` in the request, and prefixes names in error messages.
    """
    try:
        return schema.model_validate(members, strict=True)
    except ValidationError as error:
        reasons_by_path: dict[str, list[str]] = {}
        for details in error.errors(include_url=False):
            location, reason = _describe_error(schema, details)
            reasons = reasons_by_path.setdefault(".".join(filter(None, [path, *location])), [])
            if reason not in reasons:
                reasons.append(reason)
        sentences = [
            _format_sentence(*entry)
            for entry in list(reasons_by_path.items())[:MAX_REPORTED_ERRORS]
        ]
        raise InvalidInputError(" ".join(sentences)) from None


def _describe_error(schema: type[BaseModel], details: ErrorDetails) -> tuple[list[str], str]:
    """Return the invalid member's path, without pydantic's union branches, and the reason."""
    path: list[str] = []
    for part in map(str, details["loc"]):
        if part not in schema.model_fields:
            if details["type"] == "extra_forbidden":
                return [*path, part], f"is unknown. {suggest_name(part, schema.model_fields)}"
            break
        path.append(part)
        annotation = schema.model_fields[part].annotation
        nested_schemas = [
            candidate for candidate in (annotation, *get_args(annotation)) if _is_schema(candidate)
        ]
        if not nested_schemas:
            break
        schema = nested_schemas[0]
    if details["type"] == "missing":
        return path, "is required"
    if details["type"] == "model_type":
        return path, "should be an object"
    return path, details["msg"].removeprefix("Value error, ").removeprefix("Input ")


def _is_schema(candidate: object) -> TypeGuard[type[BaseModel]]:
    return isinstance(candidate, type) and issubclass(candidate, BaseModel)


def _format_sentence(path: str, reasons: list[str]) -> str:
    first_reason, *other_reasons = reasons[:MAX_REPORTED_ERRORS]
    text = ", or ".join(
        [first_reason, *(reason.removeprefix("should be ") for reason in other_reasons)]
    )
    if path:
        text = f"{quote_text(path)} {text}" if text[0].islower() else f"{quote_text(path)}: {text}"
    return text if text.endswith((".", "?")) else text + "."
