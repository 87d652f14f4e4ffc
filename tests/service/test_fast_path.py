"""The fast path skips no dependency, validation, middleware or exception handler."""

import asyncio

import httpx
import pytest
from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.routing import APIRoute

from service.api.fast_path import FastPathApp


def raise_forbidden():
    raise HTTPException(403)


class ForbiddenRoute(APIRoute):
    def get_route_handler(self):
        async def handle_request(request):
            raise_forbidden()

        return handle_request


def post_predict(app, router, **include_options):
    app.include_router(router, **include_options)
    app.fast_path_routes = router.routes

    async def send_request():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            return await client.post("http://app/predict")

    return asyncio.run(send_request())


def make_router(endpoint=None, router=None, **route_options):
    async def report_dispatch_path(request: Request):
        return Response("router" if "router" in request.scope else "direct")

    router = APIRouter(**router or {})
    router.post("/predict", **route_options)(endpoint or report_dispatch_path)
    return router


def test_a_route_without_dependencies_is_called_directly():
    assert post_predict(FastPathApp(), make_router()).text == "direct"


@pytest.mark.parametrize("level", ["app", "included", "router", "route"])
def test_a_dependency_runs_wherever_it_is_declared(level):
    options = {"app": {}, "included": {}, "router": {}, "route": {}}
    options[level] = {"dependencies": [Depends(raise_forbidden)]}
    router = make_router(router=options["router"], **options["route"])
    assert (
        post_predict(FastPathApp(**options["app"]), router, **options["included"]).status_code
        == 403
    )


def test_parameter_validation_and_custom_route_classes_apply():
    async def require_count(request: Request, count: int):
        return Response()

    assert post_predict(FastPathApp(), make_router(require_count)).status_code == 422
    router = make_router(router={"route_class": ForbiddenRoute})
    assert post_predict(FastPathApp(), router).status_code == 403


def test_middleware_runs():
    app = FastPathApp()

    @app.middleware("http")
    async def add_header(request, call_next):
        response = await call_next(request)
        response.headers["seen"] = "yes"
        return response

    assert post_predict(app, make_router()).headers["seen"] == "yes"


def test_an_exception_uses_its_registered_handler():
    async def raise_key_error(request: Request):
        raise KeyError

    async def handle_error(request, error):
        return Response(status_code=418)

    app = FastPathApp(exception_handlers={LookupError: handle_error})
    assert post_predict(app, make_router(raise_key_error)).status_code == 418
