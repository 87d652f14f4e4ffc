"""Formats counts for plots and reports."""


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_truncation_label(label: str, n_shown: int, n_total: int) -> str:
    """Return the axis `label`, with a note if only `n_shown` of `n_total` items are shown."""
    return f"{label} (the first {n_shown:,} of {n_total:,})" if n_shown < n_total else label
