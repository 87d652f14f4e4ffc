"""Sanitises and truncates user-supplied text, for messages and plots."""

import re
from collections.abc import Sequence
from itertools import takewhile
from unicodedata import east_asian_width

# Characters that are invalid in XML, line breaks, and bidirectional overrides.
_UNPRINTABLE_PATTERN = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
# In scripts without word separators, each character is a token.
_TOKEN_PATTERN = re.compile(r"[^\W_\u0e00-\u0eff\u2e80-\U0010ffff]+|.", re.DOTALL)


def sanitize_text(text: str) -> str:
    """Replace unprintable characters with a space or U+FFFD."""
    return _UNPRINTABLE_PATTERN.sub(lambda match: " " if match[0].isspace() else "\ufffd", text)


def truncate_text(text: str, max_length: int = 26) -> str:
    """Truncate `text` to about `max_length` Latin characters' width.

    The middle is elided, because long names often differ only at the end.
    """
    text = sanitize_text(text)
    if any(east_asian_width(character) == "W" for character in text[:max_length]):
        max_length = max_length * 2 // 3
    if len(text) <= max_length:
        return text
    suffix_length = (max_length - 1) // 2
    return f"{text[: max_length - 1 - suffix_length]}…{text[-suffix_length:]}"


def truncate_labels(names: Sequence[str], max_length: int = 26) -> list[str]:
    """Truncate each name. Long names with a common prefix keep the part in which they differ."""
    truncated = [truncate_text(name, max_length) for name in names]
    indices_by_prefix: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        if truncated[index] != sanitize_text(name):
            indices_by_prefix.setdefault(truncated[index].partition("…")[0], []).append(index)
    for indices in indices_by_prefix.values():
        token_lists = [_TOKEN_PATTERN.findall(names[index]) for index in indices]
        n_prefix_tokens = _count_common_prefix(token_lists)
        n_suffix_tokens = _count_common_prefix(
            [tokens[n_prefix_tokens:][::-1] for tokens in token_lists]
        )
        infixes = [
            "".join(tokens[n_prefix_tokens : len(tokens) - n_suffix_tokens]).strip()
            for tokens in token_lists
        ]
        if not (n_prefix_tokens and any(infixes)):
            continue
        infixes = truncate_labels(infixes, max_length - 2)
        # Use the remaining length for the common prefix, which distinguishes blocks of questions.
        prefix = sanitize_text(names[indices[0]])[: max(0, max_length - 2 - max(map(len, infixes)))]
        common_length = len("".join(token_lists[0][:n_prefix_tokens]))
        prefix = prefix[: min(max_length // 3, common_length)].rstrip()
        for index, infix in zip(indices, infixes, strict=True):
            truncated[index] = f"{prefix}…{infix}{'…' if infix and n_suffix_tokens else ''}"
    return truncated


def _count_common_prefix(token_lists: list[list[str]]) -> int:
    return len([*takewhile(lambda tokens: len(set(tokens)) == 1, zip(*token_lists, strict=False))])
