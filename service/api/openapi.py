"""The OpenAPI document.

Routes parse their bodies themselves, because validating each cell with pydantic is slow. These
helpers describe such routes, using the schemas that validate their options.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel

from methods.registry import METHODS
from schemas.responses import Problem
from service.api.examples import MODEL_NAME
from service.codecs.flat_options import JsonSchema, list_flat_fields
from service.messages import JSON
from service.problems import PROBLEM_JSON

BINARY = {"type": "string", "format": "binary"}
_registered_models: dict[str, type[BaseModel]] = {}


def register_schema(model: type[BaseModel]) -> JsonSchema:
    """Register `model` as a component of the document, and return a `$ref` to it."""
    _registered_models[model.__name__] = model
    return {"$ref": f"#/components/schemas/{model.__name__}"}


def build_method_union(models: Mapping[str, type[BaseModel]]) -> JsonSchema:
    references = {method: register_schema(model) for method, model in models.items()}
    mapping = {method: schema["$ref"] for method, schema in references.items()}
    return {
        "oneOf": list(references.values()),
        "discriminator": {"propertyName": "method", "mapping": mapping},
    }


def describe_response(
    description: str, schema: JsonSchema | None, media_types: Iterable[str] = ()
) -> JsonSchema:
    """Return an entry of a route's `responses`: JSON with `schema`, or one of `media_types`.

    Media types that encode the same data reuse `schema`; otherwise generated types would be unions.
    """
    content = {JSON: {"schema": schema}} if schema else {}
    content |= {media_type: {"schema": schema or BINARY} for media_type in media_types}
    return {"description": description, "content": content}


def describe_query(options: type[BaseModel]) -> JsonSchema:
    """Return a route's `openapi_extra` for options in the query string."""
    parameters = []
    for name, schema in _build_flat_schemas(options).items():
        parameter = {"name": name, "in": "query", "description": schema.get("description", "")}
        if "$ref" in schema:
            parameters.append(parameter | {"content": {JSON: {"schema": schema}}})
        else:
            parameters.append(parameter | {"schema": schema})
    return {"parameters": parameters}


def describe_json_body(schema: JsonSchema, examples: Mapping[str, Any]) -> JsonSchema:
    """Return a route's `openapi_extra` for a JSON body."""
    example_objects = {name: {"value": value} for name, value in examples.items()}
    content = {JSON: {"schema": schema, "examples": example_objects}}
    return {"requestBody": {"required": True, "content": content}}


def describe_request_body(
    options: type[BaseModel],
    json_body: JsonSchema,
    media_types: Iterable[str],
    examples: Mapping[str, Any],
) -> JsonSchema:
    """Return a route's `openapi_extra` for JSON, a raw file with a query string, or a form."""
    required = [name for name, field in options.model_fields.items() if field.is_required()]
    form = {
        "type": "object",
        "properties": {"file": BINARY, **_build_flat_schemas(options)},
        "required": ["file", *required],
        "additionalProperties": False,
    }
    extra = describe_query(options) | describe_json_body(json_body, examples)
    extra["requestBody"]["content"] |= {
        "multipart/form-data": {"schema": form},
        **{media_type: {"schema": BINARY} for media_type in media_types},
    }
    return extra


def build_document(app: FastAPI) -> JsonSchema:
    document = get_openapi(
        title=app.title, version=app.version, description=app.description, routes=app.routes
    )
    for path, operations in document["paths"].items():
        error_content = {
            JSON if path.startswith("/v2") else PROBLEM_JSON: {"schema": register_schema(Problem)}
        }
        for http_method, operation in operations.items():
            if "/models/{id}" in path and http_method != "delete":  # DELETE accepts only an id.
                operation["parameters"][0]["example"] = MODEL_NAME
            responses = operation["responses"]
            responses.pop("422", None)  # Added by FastAPI, but its schema is never sent.
            responses["default"] = {"description": "An error.", "content": error_content}
    document["components"] = {
        "schemas": _build_component_schemas(),
        "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
    }
    document["security"] = [{}, {"key": []}]
    _replace_const_with_enum(document)
    return document


def _replace_const_with_enum(node: object) -> None:
    """openapi-python-client treats a `const` in an `anyOf` as the only allowed value."""
    if isinstance(node, dict):
        for choice in node.get("anyOf", []):
            if "const" in choice:
                choice["enum"] = [choice.pop("const")]
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            _replace_const_with_enum(child)


def _build_component_schemas() -> dict[str, JsonSchema]:
    """Called with the document, because building the schemas at import would slow startup."""
    schemas: dict[str, JsonSchema] = {}
    for name, model in _registered_models.items():
        schemas[name] = model.model_json_schema(ref_template="#/components/schemas/{model}")
        schemas |= schemas[name].pop("$defs", {})
    for schema in schemas.values():
        for property_schema in schema.get("properties", {}).values():
            _describe_default(property_schema)
    return dict(sorted(schemas.items()))


def _describe_default(property_schema: JsonSchema) -> None:
    """Given `default`, generators make the property required, or send the default explicitly."""
    if (default := property_schema.pop("default", None)) not in (None, {}, []):
        property_schema["x-default"] = default
        sentence = f"Default: `{json.dumps(default)}`."
        property_schema["description"] = (
            f"{property_schema.get('description', '')} {sentence}".lstrip()
        )


def _build_flat_schemas(options: type[BaseModel]) -> dict[str, JsonSchema]:
    """Return the schema of each flat option. A parameter of several methods gets their union."""
    register_schema(options)
    schemas = {
        name: _flatten_schema(field.schema)
        for name, field in list_flat_fields(options, None).items()
    }
    if "params" in options.model_fields:
        schemas["method"] |= {"enum": list(METHODS)}
        schemas_by_parameter: dict[str, dict[str, JsonSchema]] = {}
        for method, estimator in METHODS.items():
            for name, field in list_flat_fields(options, estimator.Params).items():
                if field.parent == "params":
                    schemas_by_parameter.setdefault(name, {})[method] = _flatten_schema(
                        field.schema
                    )
        for name, by_method in schemas_by_parameter.items():
            description = f"A parameter of {', '.join(by_method)}."
            schemas[name] = {"anyOf": list(by_method.values()), "description": description}
    return schemas


def _flatten_schema(schema: JsonSchema) -> JsonSchema:
    """Remove null, which text cannot encode, and the default, which a form would submit."""
    flat = {key: value for key, value in schema.items() if key not in ("default", "title")}
    choices = [choice for choice in flat.pop("anyOf", []) if choice.get("type") != "null"]
    return flat | ({"anyOf": choices} if len(choices) > 1 else choices[0] if choices else {})
