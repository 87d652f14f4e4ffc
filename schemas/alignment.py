"""How a refit's clusters or axes correspond to those of the previous model."""

from typing import Literal

from schemas.base import Schema


class Match(Schema):
    part: int | str
    """A cluster's label, or a column of `/transform`."""
    previous: int | str | None
    """The matching cluster or axis of the previous model. Null if there is none."""
    similarity: float | None
    """The similarity to `previous` or, if that is null, to the previous axis with the same
    name. Null if there is neither."""


class Alignment(Schema):
    measure: Literal["overlap", "congruence"]
    """`overlap`, for clusters, is the Jaccard index of their rows: above 0.5 they match.
    `congruence`, for axes, is Tucker's congruence of their loadings, or else the correlation of
    their scores: above 0.85 they match."""
    matches: list[Match]
    lost: list[int | str]
    """The previous model's clusters or axes that have no match."""
