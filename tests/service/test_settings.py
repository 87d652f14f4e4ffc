"""Parsing of settings from environment variables."""

import pytest
from pydantic import ValidationError

from service.settings import Settings

SIZE_SETTINGS = [name for name in Settings.model_fields if name.endswith("_bytes")]


def test_a_kubernetes_service_link_is_ignored_as_port(monkeypatch):
    monkeypatch.setenv("LATENTIA_PORT", "tcp://10.96.0.7:80")
    assert Settings().port == 8000


@pytest.mark.parametrize(
    ("text", "size"),
    [("2Gi", 2**31), ("1.5 GiB", 3 * 2**29), ("500M", 5 * 10**8), ("64kB", 64_000), ("123", 123)],
)
def test_every_size_setting_accepts_a_unit(monkeypatch, text, size):
    for name in SIZE_SETTINGS:
        monkeypatch.setenv(f"LATENTIA_{name.upper()}", text)
    assert {getattr(Settings(), name) for name in SIZE_SETTINGS} == {size}


@pytest.mark.parametrize("text", ["2,5Gi", "2 gigs", "-1Gi", "0Mi"])
def test_an_invalid_size_is_rejected(text):
    with pytest.raises(ValidationError, match="cache_bytes"):
        Settings(cache_bytes=text)
