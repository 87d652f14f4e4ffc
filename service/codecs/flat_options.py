"""Convert flat string options, from a query string or a form, to typed, nested members."""

import math
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import orjson
from pydantic import BaseModel

from methods.registry import find_method
from schemas.errors import InvalidInputError, quote_names, quote_text, suggest_name
from schemas.requests import Preprocess

JsonSchema = dict[str, Any]
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False, "yes": True, "no": False}


class FlatField(NamedTuple):
    parent: str | None
    """The enclosing JSON member, or None at the top level."""
    schema: JsonSchema


@cache
def list_flat_fields(
    options: type[BaseModel], params: type[BaseModel] | None
) -> dict[str, FlatField]:
    groups: dict[str | None, type[BaseModel] | None] = {None: options, "params": params}
    if "preprocess" in options.model_fields:
        groups["preprocess"] = Preprocess
    return {
        name: FlatField(parent, schema)
        for parent, group in groups.items()
        if group is not None
        for name, schema in _get_properties(group).items()
        if name not in ("params", "preprocess")
    }


def add_flat_members(
    members: dict[str, Any], pairs: list[tuple[str, str]], options: type[BaseModel]
) -> None:
    """Convert each of `pairs` to its schema type, and add it to `members` at its JSON path."""
    values_by_name: dict[str, list[str]] = {}
    for name, text in pairs:
        values_by_name.setdefault(name, []).append(text)
    params = None
    if "params" in options.model_fields:
        method = values_by_name.get("method", [members.get("method")])[0]
        if not isinstance(method, str):
            raise InvalidInputError("'method' is required.")
        params = find_method(method).Params
    fields = list_flat_fields(options, params)
    for name, values in values_by_name.items():
        if name not in fields:
            hint = (
                suggest_name(name.rpartition(".")[2], fields)
                if fields
                else "This route takes none."
            )
            if params:
                param_names = quote_names(params.model_fields, max_count=20)
                hint += f" The method's parameters are {param_names}."
            raise InvalidInputError(f"{quote_text(name)} is unknown in a query or form. {hint}")
        parent, schema = fields[name]
        container = members if parent is None else members.setdefault(parent, {})
        if not isinstance(container, dict):
            raise InvalidInputError(f"'{parent}' should be an object.")
        if name in container:
            raise InvalidInputError(
                f"'{name}' is given in both the query and the body. Give it once."
            )
        container[name] = _parse_value(name, values, schema)


def _parse_value(name: str, texts: list[str], schema: JsonSchema) -> Any:
    types, text = _get_json_types(schema), texts[0]
    if len(texts) == 1 and {"{": "object", "[": "array"}.get(text.lstrip()[:1]) in types:
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(text)
    if "boolean" in types and len(texts) == 1 and text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    if "array" in types and "string" not in types:
        item_types = _get_json_types(types["array"].get("items", {}))
        items = [item.strip() for text in texts for item in text.split(",")]
        return [_parse_scalar(item, item_types) for item in items if item]
    if len(texts) > 1:
        raise InvalidInputError(f"'{name}' is given {len(texts)} times. Give it once.")
    return _parse_scalar(text, types)


def _parse_scalar(text: str, types: dict[str, JsonSchema]) -> Any:
    """Parse `text` as a number if `types` allows one; else return it for validation."""
    if "integer" in types or "number" in types:
        for number_type in (int, float):
            with suppress(ValueError, OverflowError):
                if math.isfinite(value := number_type(text)) or "string" not in types:
                    return value
    return text


def _get_json_types(schema: JsonSchema) -> dict[str, JsonSchema]:
    """Return the subschema of each JSON type that `schema` allows."""
    if "anyOf" in schema:
        return {
            json_type: subschema
            for choice in schema["anyOf"]
            for json_type, subschema in _get_json_types(choice).items()
        }
    return {schema.get("type", "object"): schema}


def _get_properties(group: type[BaseModel]) -> dict[str, JsonSchema]:
    return group.model_json_schema(ref_template="#/components/schemas/{model}")["properties"]
