"""The settings of datasets."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic_settings import NoDecode


def _split_at_commas(value: object) -> object:
    """Do not split at whitespace, which a path may contain."""
    return list(filter(None, map(str.strip, value.split(",")))) if isinstance(value, str) else value


class DatasetSettings(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    data_roots: Annotated[list[str], NoDecode, BeforeValidator(_split_at_commas)] = []
    """Directories and s3:// prefixes for sources and destinations, comma-separated."""
    cluster: str | None = Field(default=None, pattern=r"^(tcp|tls)://")
    """A Dask scheduler, as tcp://host:8786, whose workers read the sources."""
