"""Validates the query string of a route that has no options.

A route that declares query parameters parses them with `add_flat_members`, which rejects unknown
members. Every other route gets a dependency that does the same with an empty schema.
"""

from fastapi import APIRouter, Depends, Request
from fastapi.routing import APIRoute

from schemas.base import Schema
from service.codecs.envelope import parse_query


def add_query_validation(router: APIRouter) -> None:
    """Call this before `router` is included. Routes outside the OpenAPI document are exempt."""
    for route in router.routes:
        if isinstance(route, APIRoute) and route.include_in_schema and not _declares_query(route):
            route.dependencies.append(Depends(_require_empty_query))


def _declares_query(route: APIRoute) -> bool:
    parameters = (route.openapi_extra or {}).get("parameters", [])
    return any(parameter["in"] == "query" for parameter in parameters)


async def _require_empty_query(request: Request) -> None:
    if query := request.scope["query_string"]:
        parse_query(query.decode(errors="replace"), Schema)
