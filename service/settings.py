"""All settings. Each is a command-line flag and a `LATENTIA_<NAME>` environment variable."""

import re
from typing import Literal, Self

from pydantic import (
    ByteSize,
    Field,
    PositiveInt,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticUseDefault
from pydantic_settings import BaseSettings, SettingsConfigDict

from schemas.limits import Limits
from service import container
from service.datasets.settings import DatasetSettings
from service.jobs.settings import JobSettings
from service.keys import AccessSettings

_SIZE = re.compile(r"([\d.]+ ?[kmgt]i?)b?", re.IGNORECASE)


class Settings(BaseSettings, AccessSettings, DatasetSettings, JobSettings, Limits):
    model_config = SettingsConfigDict(
        env_prefix="LATENTIA_", env_ignore_empty=True, use_attribute_docstrings=True
    )

    host: str = "127.0.0.1"
    """The address to listen on."""
    port: int = Field(default=8000, ge=0, le=65535)
    """The port to listen on."""
    workers: PositiveInt = 1
    """Number of HTTP server processes."""
    keep_alive_seconds: PositiveInt = 620
    """Idle timeout of a keep-alive connection. It should be longer than that of any proxy."""
    store: str = "latentia-models"
    """Storage location of models and datasets: a directory, or s3://bucket/prefix."""
    cache_bytes: PositiveInt = 512 * 2**20
    """Size of the cache of loaded models, per process."""
    portable_kernels: bool = False
    """Whether to compile kernels for any x86-64 CPU with AVX2 instead of for the host CPU."""
    log_level: Literal["info", "warning", "error"] = "info"
    """`info` logs every request."""

    @field_validator("port", mode="before")
    @classmethod
    def _ignore_service_link(cls, value: object) -> object:
        """Kubernetes sets LATENTIA_PORT=tcp://... in every pod beside a Service named latentia."""
        if isinstance(value, str) and value.startswith("tcp://"):
            raise PydanticUseDefault
        return value

    @field_validator("*", mode="before")
    @classmethod
    def _parse_byte_size(cls, value: object, info: ValidationInfo) -> object:
        """Parse a size with a unit, such as 2Gi or 500MB, in a `*_bytes` setting."""
        if str(info.field_name).endswith("_bytes") and (size := _SIZE.fullmatch(str(value))):
            return int(TypeAdapter(ByteSize).validate_python(f"{size[1]}B"))
        return value

    @model_validator(mode="after")
    def _cap_defaults_to_container(self) -> Self:
        limits = container.read_memory_limit(), container.read_cpu_limit()
        for name, max_default in container.compute_max_defaults(*limits, self.workers).items():
            if name not in self.model_fields_set:
                setattr(self, name, min(getattr(self, name), max_default))
        return self
