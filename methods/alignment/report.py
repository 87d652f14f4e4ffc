"""Builds the `alignment` member and the alignment warnings of a refit's document."""

from collections.abc import Iterator, Sequence

from methods.alignment.matching import CONGRUENCE_THRESHOLD, JACCARD_THRESHOLD
from methods.numerics.arrays import Matrix
from schemas.alignment import Alignment, Match
from schemas.base import Notice

OutputIds = Sequence[int | str]
MAX_LISTED_NAMES = 10
WARNING_CODES = ("size_changed", "no_counterpart", "renumbered", "units_changed", "not_aligned")
"""The warnings that compare a model with the previous one."""


def describe_alignment(similarities: Matrix, new: OutputIds, old: OutputIds) -> Alignment:
    """Match each output in `new` to one in `old`. Outputs are cluster labels or axis names."""
    is_clustering = isinstance(new[0], int)
    match_mask = abs(similarities) > (JACCARD_THRESHOLD if is_clustering else CONGRUENCE_THRESHOLD)
    old_indices = {output: index for index, output in enumerate(old)}
    matches = []
    for output, row, is_match in zip(new, similarities, match_mask, strict=True):
        index = old_indices.get(output)
        if is_match.any() and (index is None or not is_match[index]):
            index = int(abs(row).argmax())
        previous = old[index] if index is not None and is_match[index] else None
        similarity = None if index is None else round(float(row[index]), 6)
        matches.append(Match(part=output, previous=previous, similarity=similarity))
    matched = {match.previous for match in matches}
    return Alignment(
        measure="overlap" if is_clustering else "congruence",
        matches=matches,
        lost=[output for output in old if output not in matched],
    )


def describe_unchanged_outputs(outputs: OutputIds) -> Alignment:
    """Return the alignment of a model with a copy of itself."""
    return Alignment(
        measure="overlap" if isinstance(outputs[0], int) else "congruence",
        matches=[Match(part=output, previous=output, similarity=1) for output in outputs],
        lost=[],
    )


def iter_alignment_warnings(alignment: Alignment, old: OutputIds) -> Iterator[Notice]:
    matches, n_previous = alignment.matches, len(old)
    kind = "clusters" if alignment.measure == "overlap" else "axes"
    if len(matches) != n_previous:
        message = f"The number of {kind} went from {n_previous:,} to {len(matches):,}."
        yield Notice(code="size_changed", message=message)
    sentences = []
    if unmatched := [_format_output(match.part) for match in matches if match.previous is None]:
        sentences.append(f"The previous model has no counterpart of {_format_list(unmatched)}.")
    if lost := [_format_output(output) for output in alignment.lost]:
        sentences.append(f"This model has no counterpart of the previous {_format_list(lost)}.")
    if sentences:
        sentences.append(
            "A new cluster gets a new number, and the number of a lost cluster is retired."
            if kind == "clusters"
            else "Callers must not rely on the previous meaning of these numbers."
        )
        yield Notice(code="no_counterpart", message=" ".join(sentences))
    if kind == "clusters":  # A cluster with a counterpart has its id.
        return
    moves = [
        f"{match.previous} is now {match.part}" + (" reversed" if is_reversed else "")
        for match in matches
        if match.previous is not None
        and ((is_reversed := (match.similarity or 0) < 0) or match.previous != match.part)
    ]
    # Callers read result columns by index, and a cfa model's specification fixes their order.
    moves += [
        f"{match.part} is now column {index + 1}"
        for index, match in enumerate(matches)
        if match.part in old and old.index(match.part) != index
    ]
    if moves:
        message = f"Not all axes could keep their numbers: {_format_list(moves)}."
        yield Notice(code="renumbered", message=message)


def _format_output(output: int | str) -> str:
    return f"cluster {output}" if isinstance(output, int) else output


def _format_list(items: list[str]) -> str:
    suffix = f" and {len(items) - MAX_LISTED_NAMES:,} more" if len(items) > MAX_LISTED_NAMES else ""
    return ", ".join(items[:MAX_LISTED_NAMES]) + suffix
