"""Test that the service still has each message that the page's scripts match by text."""

import ast
import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
MATCHED_TEXT_PATTERNS = {
    "messages.js": r'^  \[\s*(".*?"),',  # The first item of each entry of REPLACEMENTS.
    "scoring.js": r'^const TRUNCATED_WARNING_MESSAGE = (".*");',
}


@pytest.fixture(scope="module")
def server_strings():
    """The server's string literals and docstrings, with whitespace collapsed as on the page."""
    return [
        re.sub(r"\s+", " ", node.value)
        for package in ("methods", "model_store", "schemas", "service")
        for path in (ROOT / package).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]


@pytest.mark.parametrize("script", MATCHED_TEXT_PATTERNS)
def test_text_matched_by_the_page_exists_in_the_server(script, server_strings):
    source = (ROOT / "service" / "page" / script).read_text(encoding="utf-8")
    literals = re.findall(MATCHED_TEXT_PATTERNS[script], source, re.MULTILINE)
    texts = list(map(json.loads, literals))
    assert texts
    assert [text for text in texts if not any(text in string for string in server_strings)] == []
