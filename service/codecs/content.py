"""The payload of a request: uploaded files, JSON `data` or `image`."""

from dataclasses import dataclass, field
from typing import Any

from service.messages import Buffer


@dataclass(slots=True)
class Upload:
    """An uploaded file: the entire request body, or one part of a multipart form."""

    data: Buffer
    media_type: str
    """In lower case, without parameters. May be empty."""
    filename: str = ""
    charset: str = ""


@dataclass(slots=True)
class Content:
    uploads: list[Upload] = field(default_factory=list)
    data: Any = None
    """The JSON member `data`. A large numeric table is already a matrix or `Records`."""
    image: Any = None
    """The JSON member `image`."""

    @property
    def is_empty(self) -> bool:
        return not self.uploads and self.data is None and self.image is None
