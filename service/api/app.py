"""The web application."""

from functools import cache, partial
from importlib.metadata import version

from fastapi import Response
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from schemas.errors import LatentiaError
from service.api.access import AuthMiddleware
from service.api.fast_path import FastPathApp
from service.api.lifespan import lifespan
from service.api.openapi import build_document
from service.api.query import add_query_validation
from service.api.request_log import RequestLogMiddleware
from service.api.responses import handle_error
from service.api.routes import (
    apply,
    datasets,
    diagnose,
    drift,
    export,
    fit,
    health,
    images,
    inference,
    jobs,
    models,
    names,
    page,
    plots,
)
from service.logs import configure_logs
from service.settings import Settings

ROUTE_MODULES = [
    fit,
    apply,
    diagnose,
    drift,
    images,
    datasets,
    models,
    names,
    plots,
    export,
    jobs,
    health,
    inference,
    page,
]
DESCRIPTION = """Fit an unsupervised model on a table, store it, and apply it to new rows.

Send a table as JSON, as the whole body with the options in the query string, or as the part
`file` of a form. Every error is a problem document whose `detail` names the cause."""


def create_app() -> ASGIApp:
    settings = Settings()
    configure_logs(settings.log_level)
    app = FastPathApp(
        title="Latentia",
        version=version("latentia"),
        description=DESCRIPTION,
        lifespan=lifespan,
        docs_url=None,  # The default page loads from a CDN. See routes/page.py.
        redoc_url=None,
        redirect_slashes=False,  # That redirect is absolute. `handle_error` sends a relative one.
        # Otherwise FastAPI looks for OpenTelemetry on every request. Our middleware replaces it.
        telemetry={"tracing": False, "metrics": False, "logs": False},
        default_response_class=Response,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys((LatentiaError, HTTPException, Exception), handle_error),
    )
    app.state.settings = settings
    for routes in ROUTE_MODULES:
        add_query_validation(routes.router)
        app.include_router(routes.router)
    app.openapi = cache(partial(build_document, app))  # type: ignore[method-assign]
    app.fast_path_routes = [*apply.router.routes, *fit.router.routes]
    return RequestLogMiddleware(AuthMiddleware(app, settings))
