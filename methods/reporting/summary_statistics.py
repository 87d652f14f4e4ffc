"""Builds the table of a summary's scalar statistics, with descriptions from its schema."""

import re
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from methods.reporting.tables import Column, ReportTable, Style, make_text_column

# The conventional labels and formats. Other fields are labelled by their name or `title`.
_CONVENTIONAL_FORMATS: dict[str, tuple[str, Style]] = {
    "bic": ("BIC", "0.0"),
    "chi2": ("χ²", "0.0"),
    "df": ("df", "figure"),
    "ess_bulk": ("Bulk ESS", "figure"),
    "ess_tail": ("Tail ESS", "figure"),
    "icl": ("ICL", "0.0"),
    "inverse_r2": ("Inverse R²", "figure"),
    "kl_divergence": ("KL divergence", "figure"),
    "kmo": ("KMO", "0.00"),
    "log_likelihood": ("Log likelihood", "0.0"),
    "n_core": ("Core points", "figure"),
    "n_iter": ("Iterations", "figure"),
    "n_samples": ("Sample size", "figure"),
    "p_value": ("p", "p"),
    "r_hat": ("R-hat", "0.000"),
    "rmsea": ("RMSEA", "0.000"),
    "rmsea_interval": ("RMSEA interval", "0.000"),
    "rmsr": ("RMSR", "0.000"),
    "stress": ("Stress", "0.000"),
    "tli": ("TLI", "0.000"),
}


def iter_statistics_table(
    fields: dict[str, Any], schema: type[BaseModel], extra_fields: tuple[str, ...] = ()
) -> Iterator[ReportTable]:
    """Yield a table of the scalars in `fields`.

    `extra_fields` names non-scalar fields to include: short lists, or nested sets of statistics.
    """
    if rows := list(_iter_statistics(fields, schema, extra_fields)):
        names, values, styles, descriptions = zip(*rows, strict=True)
        columns = [
            make_text_column("Figure", names),
            Column("Value", values, styles),
            make_text_column("", descriptions),
        ]
        yield ReportTable("Key figures", columns)


def _iter_statistics(
    fields: dict[str, Any], schema: Any, extra_fields: tuple[str, ...]
) -> Iterator[tuple[str, Any, Style, str]]:
    """Yield the label, value, style and description of each statistic."""
    for name, field in schema.model_fields.items():
        value = fields.get(name)  # An older model may lack it.
        if name in extra_fields and isinstance(value, dict):
            yield from _iter_statistics(value, field.annotation, extra_fields)
        elif isinstance(value, int | float | str) or (name in extra_fields and value):
            title, style = _CONVENTIONAL_FORMATS.get(name) or _get_default_format(name)
            yield (
                field.title or title,
                value,
                style,
                _format_description(field.description or "", value),
            )


def _get_default_format(name: str) -> tuple[str, Style]:
    return name.removeprefix("n_").replace("_", " ").capitalize(), "figure"


def _format_description(description: str, value: Any) -> str:
    """Strip backticks and sentences about null. From "`a`: ... `b`: ...", keep `value`'s part."""
    text = " ".join(description.split())
    if match := re.search(rf"`{re.escape(str(value))}`: (.*?)(?= `\w+`: |$)", text):
        text = match[1]
    sentences = text.replace("`", "").removesuffix(".").split(". ")
    return " ".join(
        f"{sentence}." for sentence in sentences if sentence and not sentence.startswith("Null")
    )
