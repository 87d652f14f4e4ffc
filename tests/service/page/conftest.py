import re

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.backends import find_program

# These flags disable Chromium's background requests to external hosts.
CHROMIUM_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
TIMEOUT_MS = 120_000  # The first request may wait for JIT compilation.
# Playwright cannot read a request body that contains a file.
RECORD_FORMS_SCRIPT = """
window.forms = [];
const originalFetch = fetch;
window.fetch = (url, options) => {
  if (options?.body instanceof FormData) forms.push([...options.body.keys()].sort());
  return originalFetch(url, options);
};
"""


@pytest.fixture(scope="package")
def browser():
    executable = find_program("chromium", "chromium-browser", "google-chrome")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS)


@pytest.fixture
def page(browser, server):
    """A page that fails the test on a script error, a CSP violation or an external request."""
    errors = []

    def on_console(message):
        if message.type == "error" and not re.search("status of 4|net::ERR_", message.text):
            errors.append(message.text)

    def on_request(request):
        if not request.url.startswith(("http://127.0.0.1:", "blob:", "data:")):
            errors.append(request.url)

    with browser.new_context(base_url=server.url) as context:
        context.set_default_timeout(TIMEOUT_MS)
        context.add_init_script(RECORD_FORMS_SCRIPT)
        page = context.new_page()
        page.on("pageerror", errors.append)
        page.on("console", on_console)
        page.on("request", on_request)
        yield page
    assert errors == []
