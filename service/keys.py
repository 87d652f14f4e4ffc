"""Access settings, and the API key that is generated when one is required and none is set."""

import fcntl
import ipaddress
import os
import secrets
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SecretStr
from pydantic_settings import NoDecode


def _split_commas(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


CommaSeparated = BeforeValidator(_split_commas)
Keys = Annotated[list[SecretStr], NoDecode, CommaSeparated, Field(repr=False)]


class AccessSettings(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    api_keys: Keys = []
    """API keys with full access, comma-separated."""
    apply_keys: Keys = []
    """API keys that may only apply models and read /metrics, comma-separated."""
    key_file: Path = Path("~/.config/latentia/api-key")
    """File for the API key that is generated when `host` is not a loopback address and `api_keys`
    is empty."""
    auth: Literal["auto", "off"] = "auto"
    """`off` disables key generation, for use behind a gateway. Configured keys are still
    required."""
    allowed_hosts: Annotated[list[str], NoDecode, CommaSeparated] = []
    """Host names, in addition to loopback, that a service without keys accepts, comma-separated. If
    any is set, proxied requests are also accepted."""


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def read_or_create_key(path: Path) -> str:
    """Return the key in `path`. If there is none, generate one that only the owner can read."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # Replicas may share the file and start concurrently.
        if not (key := file.read().strip()):
            file.write(key := secrets.token_urlsafe(32))
    return key
