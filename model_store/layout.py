"""The storage keys of models and names.

    models/{id}.joblib            the model, which never changes
    names/{sha256 of the name}    the id that the name points to, a space, and the name

`listing.py`, `cluster_ids.py` and `datasets.py` define the other keys.
"""

import hashlib
import secrets
import time
from typing import NamedTuple

from model_store.storage import Storage
from schemas.requests import MODEL_ID


class NamePointer(NamedTuple):
    model_id: str
    name: str

    @classmethod
    def read(cls, storage: Storage, key: str) -> "NamePointer":
        """Return a pointer with empty fields if the object is absent or damaged."""
        return cls.decode(storage.get(key) or b"")

    @classmethod
    def decode(cls, data: bytes) -> "NamePointer":
        model_id, _, name = data.decode(errors="replace").partition(" ")
        return cls(model_id, name) if MODEL_ID.fullmatch(model_id) else cls("", "")

    def encode(self) -> bytes:
        return f"{self.model_id} {self.name}".encode()


def generate_id() -> str:
    """Return a job or dataset id. Its prefix is an inverted timestamp, so newer ids sort first."""
    return f"{2**63 - time.time_ns() // 1000:016x}{secrets.token_hex(8)}"


def make_model_key(model_id: str) -> str:
    return f"models/{model_id}.joblib"


def make_name_key(name: str) -> str:
    return f"names/{hash_name(name)}"


def hash_name(name: str) -> str:
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()
