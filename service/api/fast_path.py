"""Call the most frequent routes directly, bypassing FastAPI's routing where that is equivalent.

For one row, FastAPI's layers take longer than the prediction, and they have no effect on a route
that reads its body itself. A route with middleware or a dependency uses the normal stack.
"""

from collections.abc import Sequence
from inspect import signature
from typing import Any

from fastapi import FastAPI, Request
from fastapi.routing import APIRoute, iter_route_contexts
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Receive, Scope, Send


class FastPathApp(FastAPI):
    fast_path_routes: Sequence[BaseRoute] = ()
    """Candidates for the fast path. Their endpoints must be async and return a `Response`."""

    def build_middleware_stack(self) -> ASGIApp:
        """Starlette calls this at startup, and rejects new middleware afterwards."""
        default_stack = super().build_middleware_stack()
        if self.user_middleware:
            return default_stack
        direct_routes = {
            (method, route.path): route.original_route
            for route in iter_route_contexts(self.routes)
            if route.original_route in self.fast_path_routes and _is_fast_path_eligible(route)
            for method in route.methods or ()
        }

        async def route_request(scope: Scope, receive: Receive, send: Send) -> None:
            route: Any = direct_routes.get((scope.get("method", ""), scope.get("path")))
            if route is None:
                await default_stack(scope, receive, send)
                return
            scope["route"], request = route, Request(scope, receive)
            try:
                response = await route.endpoint(request)
            except Exception as error:
                response = await self._find_exception_handler(error)(request, error)
            await response(scope, receive, send)

        return route_request

    def _find_exception_handler(self, error: Exception) -> Any:
        return next(filter(None, map(self.exception_handlers.get, type(error).__mro__)))


def _is_fast_path_eligible(route: Any) -> bool:
    """`route` is a route context, which includes the dependencies of the app and its routers."""
    has_no_hooks = type(route.original_route) is APIRoute and not route.dependant.dependencies
    return has_no_hooks and list(signature(route.endpoint).parameters) == ["request"]
