"""Content negotiation with the `Accept` header (RFC 9110, section 12.5.1)."""

from contextlib import suppress
from functools import lru_cache

from mimeparse import best_match

from schemas.errors import NotAcceptableError, quote_names, quote_text


@lru_cache(maxsize=64)  # Clients send few distinct headers.
def choose_media_type(accept: str, offered: tuple[str, ...]) -> str:
    """Select from `offered` by quality value, then specificity, then position in `accept`."""
    media_ranges = accept.lower().strip() or "*/*"
    # mimeparse breaks a tie in favour of the last candidate.
    by_position = sorted(
        offered, key=lambda offer: (offer not in media_ranges, media_ranges.find(offer))
    )
    with suppress(ValueError):
        if best := best_match(by_position[::-1], media_ranges):
            return best
    raise NotAcceptableError(
        f"The result cannot be written as {quote_text(accept)}. "
        f"Accept one of {quote_names(offered)}."
    )
