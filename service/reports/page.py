"""Renders HTML templates. All values are escaped, except SVG, which matplotlib escapes."""

import re
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from schemas.text import sanitize_text
from service.messages import HTML, OperationResponse
from service.plots.canvas import RenderablePlot
from service.reports.tables import format_table

CONTENT_SECURITY_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "base-uri 'none'; form-action 'none'"
)

# matplotlib reuses group ids in every SVG, but ids must be unique within a page.
_GROUP_ID_PATTERN = re.compile(r'(?<=<g) id="[^"]*"')


def _render_inline_svg(plot: RenderablePlot) -> str:
    svg = plot.render("svg", with_title=False).decode()
    return _GROUP_ID_PATTERN.sub("", svg[svg.index("<svg") :])


_ENVIRONMENT = Environment(
    loader=PackageLoader("service.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: sanitize_text(value) if type(value) is str else value,
)
_ENVIRONMENT.filters["svg"] = _render_inline_svg
_ENVIRONMENT.filters["format_table"] = format_table


def render_page(template: str, **variables: Any) -> OperationResponse:
    html = _ENVIRONMENT.get_template(template).render(policy=CONTENT_SECURITY_POLICY, **variables)
    return OperationResponse(
        html.encode(), HTML, headers={"Content-Security-Policy": CONTENT_SECURITY_POLICY}
    )
