"""The web page, Swagger UI and their static files. They load nothing from other hosts."""

from importlib.resources import files
from pathlib import Path

from fastapi import APIRouter, Request, Response
from starlette.staticfiles import StaticFiles

router = APIRouter(include_in_schema=False)

_STATIC_FILES = StaticFiles(
    directory=Path(str(files("service") / "page")), packages=[("fastapi_swagger", "resources")]
)
# A report is shown from a blob, which inherits this policy and has its styles inline.
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data: blob:; frame-src blob:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'"
)
# Makes the browser reject parsing any string as markup. Swagger UI cannot run under it.
_TRUSTED_TYPES_POLICY = "; require-trusted-types-for 'script'; trusted-types 'none'"


@router.get("/")
async def get_page(request: Request) -> Response:
    return await _serve_file(
        request, "index.html", _CONTENT_SECURITY_POLICY + _TRUSTED_TYPES_POLICY
    )


@router.get("/docs")
async def get_docs(request: Request) -> Response:
    return await _serve_file(request, "docs.html")


@router.get("/static/{name}")
async def get_static_file(request: Request, name: str) -> Response:
    return await _serve_file(request, name)


async def _serve_file(
    request: Request, name: str, policy: str = _CONTENT_SECURITY_POLICY
) -> Response:
    response = await _STATIC_FILES.get_response(name, request.scope)
    # Revalidated each time, so that an upgrade never mixes old modules with new.
    response.headers.update({"Content-Security-Policy": policy, "Cache-Control": "no-cache"})
    return response
