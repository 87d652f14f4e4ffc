"""The `encode` step of an exported pipeline: categories and ordinal text responses as numbers.

The pickle must load without Latentia or pandas, so cells are normalised by a sequence of the
standard library's string functions.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import groupby

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.utils.extmath import safe_sparse_dot

from methods.preprocessing import encoders
from methods.preprocessing.categories import encode_one_hot
from methods.preprocessing.cells import Codes, format_codes
from methods.preprocessing.feature_schema import FeatureSchema
from methods.preprocessing.ordinal_encoding import (
    NUMBERED_RESPONSE_PATTERN,
    ResponseScale,
    normalize_response,
)
from methods.preprocessing.placeholders import (
    NONRESPONSE_PATTERN,
    PLACEHOLDER_PATTERN,
    SYMBOL_PATTERN,
)
from methods.preprocessing.table import (
    MISSING_TOKENS,
    ColumnMetadata,
    Table,
    casefold_text,
    convert_to_label,
)
from schemas.errors import InvalidInputError

TextFunction = Callable[[str], str]


def _make_substitution(pattern: str, replacement: str) -> TextFunction:
    """Return a function that replaces a string which matches `pattern` in full."""
    return partial(re.compile(rf"\A(?:{pattern})\Z", re.DOTALL).sub, replacement)


# A null becomes "", and 3.0 becomes "3". The type name distinguishes None from "None".
_TO_TEXT: list[TextFunction] = [
    "{0.__class__.__name__}:{0}".format,
    _make_substitution(
        r"(?:NoneType|NAType|NaTType):.*|float\d*:nan|float\d*:(-?\d+)\.0|\w+:(.*)", r"\1\2"
    ),
]
# These equal `normalize_text`, `casefold_text` and `normalize_response`.
_NORMALIZE_TEXT: list[TextFunction] = [str.strip, partial(unicodedata.normalize, "NFC")]
_CASEFOLD_TEXT: list[TextFunction] = [
    partial(unicodedata.normalize, "NFKC"),
    str.strip,
    str.casefold,
]
_NORMALIZE_RESPONSE: list[TextFunction] = [
    *_CASEFOLD_TEXT,
    partial(re.sub, "\u2019", "'"),
    partial(re.sub, r"\s+", " "),
]


def build_encoder(schema: FeatureSchema, inputs: list[str]) -> ColumnTransformer | None:
    """Return a fitted transformer of the columns `inputs`, or None if they are all numeric."""
    if schema.is_sparse:
        raise InvalidInputError(
            "A model of a sparse matrix cannot be exported. Use /predict or /transform."
        )
    if all(_is_numeric(schema, name) for name in inputs):
        return None
    transformers = []
    for is_numeric, group in groupby(range(len(inputs)), lambda i: _is_numeric(schema, inputs[i])):
        indices = list(group)
        if is_numeric:
            # Unlike "passthrough", this converts pandas' nullable dtypes to float64.
            to_float = make_pipeline(StandardScaler(with_mean=False, with_std=False))
            transformers.append((f"from_{indices[0]}", to_float, indices))
        else:
            transformers += [
                (f"from_{i}", _build_text_encoder(schema, inputs[i]), [i]) for i in indices
            ]
    example = [0.0 if _is_numeric(schema, name) else None for name in inputs]
    encoder = ColumnTransformer(transformers).fit(np.array([example], dtype=object))
    if schema.has_names:
        for _, transformer, indices in encoder.transformers_:
            transformer[0].feature_names_in_ = np.array(inputs, dtype=object)[indices]
    return encoder


def _is_numeric(schema: FeatureSchema, name: str) -> bool:
    encoder = schema.encoders.get(name, encoders.DEFAULT_ENCODER)  # Or a vector's dimension.
    has_text_code = any(isinstance(code, str) for code in encoder.missing_codes)
    return not (encoder.accepts_text or has_text_code)


def _build_text_encoder(schema: FeatureSchema, name: str) -> Pipeline:
    encoder = schema.encoders[name]
    codes = encoder.missing_codes
    if isinstance(encoder, encoders.OneHotEncoder):
        return _build_category_encoder(encoder.categories, codes, encoder.fitted_on_typed_table)
    if isinstance(encoder, encoders.OrdinalEncoder):
        functions = _list_response_substitutions(encoder.scale, codes, encoder.skips_nonresponses)
    else:
        functions = _list_response_substitutions(None, codes, False)
    return make_pipeline(
        *_vectorize_functions([*_TO_TEXT, *_NORMALIZE_RESPONSE, *functions, float])
    )


def _build_category_encoder(categories: list[str], codes: Codes, is_typed: bool) -> Pipeline:
    """Look each cell up in a table of the service's encodings. An unknown category raises."""
    values = dict.fromkeys([*sorted(MISSING_TOKENS | format_codes(codes)), *categories], np.nan)
    for category in categories:
        with suppress(ValueError):
            number = float(category)
            values = {str(convert_to_label(number)): number, str(number): number} | values
    spellings, numbers = list(values), np.array(list(values.values()))
    metadata = ColumnMetadata(np.isnan(numbers), read_labels=lambda count: [*spellings[:count]])
    table = Table(numbers[:, None], metadata={0: metadata})
    encoded = np.zeros((len(spellings), len(categories)))
    encode_one_hot(table, 0, categories, codes, encoded, is_typed)

    ignores_case = len(set(map(casefold_text, categories))) == len(categories)
    row_indices = {
        casefold_text(spelling) if ignores_case else spelling: index
        for index, spelling in enumerate(spellings)
        if encoded[index].any()
    }
    keys = sorted(row_indices)
    lookup = csr_array(encoded[[row_indices[key] for key in keys]])
    return make_pipeline(
        *_vectorize_functions([*_TO_TEXT, *(_CASEFOLD_TEXT if ignores_case else _NORMALIZE_TEXT)]),
        OneHotEncoder(categories=[keys]),
        FunctionTransformer(safe_sparse_dot, kw_args={"b": lookup, "dense_output": True}),
    )


def _list_response_substitutions(
    scale: ResponseScale | None, codes: Codes, skips_nonresponses: bool
) -> list[TextFunction]:
    """Return substitutions that equal `encode_responses`, or without `scale`, only missing values.

    Each result starts with a space, so that no later substitution matches it.
    """
    missing_tokens = set(map(normalize_response, format_codes(codes))) | (
        set(map(normalize_response, MISSING_TOKENS)) - set(scale or ())
    )
    replace_missing = _make_substitution(_join_alternatives(missing_tokens), " nan")
    if scale is None:
        return [replace_missing, _make_substitution(PLACEHOLDER_PATTERN.pattern, " nan")]
    rules = [replace_missing]
    for score in sorted(set(scale.values())):
        words = [word for word in scale if scale[word] == score]
        rules.append(_make_substitution(_join_alternatives(words), f" {score}"))
    if skips_nonresponses:
        pattern = f"{NONRESPONSE_PATTERN.pattern}|{SYMBOL_PATTERN.pattern}"
        rules.append(_make_substitution(pattern, " nan"))
    if any(map(str.isdigit, scale)):
        return [*rules, _make_substitution(r"(\S.*)", r"unknown answer \1")]
    return [*rules, _make_substitution(NUMBERED_RESPONSE_PATTERN.pattern, r"\1\4"), replace_missing]


def _join_alternatives(words: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(words)))


def _vectorize_functions(functions: list[Callable[[str], object]]) -> list[BaseEstimator]:
    # With `otypes`, `vectorize` would cache a ufunc, which cannot be pickled.
    return [FunctionTransformer(np.vectorize(function)) for function in functions]
