"""Convert the cells of a categorical row feature, in a request or in the rows of a `table`, to keys."""

from collections.abc import Sequence
from itertools import compress, islice
from typing import Any

import numpy as np

from hopline.errors import InputError
from hopline.schema.keys import PADDING, hash_id
from hopline.train.features.spellings import list_spellings
from hopline.train.features.vocabulary import Vocabulary
from hopline.train.model_spec import ModelSpec
from hopline.train.serving.values import LIST_TYPES, parse_list, parse_text


def parse_categories(
    field: str, feature: str, cells: Sequence[Any], model_spec: ModelSpec, vocabulary: Vocabulary | None
) -> np.ndarray:
    """Return the first distinct keys of each cell that are not blank, padded to the shape (cells, slots).

    A cell of a `categories` feature is a list or delimited text. A value that `vocabulary` does not contain gets the
    key of an equivalent spelling that it does contain, if there is one.
    """
    namespace, timezone = model_spec.encodings.get_namespace(feature), model_spec.timezone
    slot_count = model_spec.samples.category_slots[feature]
    separator = model_spec.category_separator if namespace in model_spec.list_features else None
    value_lists = [_split_cell(field, cell, separator) for cell in cells]
    values = [value for value_list in value_lists for value in value_list]
    keys = [hash_id(namespace, parse_text(field, value, timezone)) for value in values]

    if vocabulary:
        known_keys: dict[tuple[int, type], int] = {}
        for index in np.flatnonzero(~vocabulary.contains_categories(np.array(keys, np.int64))):
            typed_key = (keys[index], type(values[index]))
            if typed_key not in known_keys:
                spelled_keys = [hash_id(namespace, text) for text in list_spellings(values[index], timezone)]
                known_keys[typed_key] = _find_known_key(spelled_keys, vocabulary) or keys[index]
            keys[index] = known_keys[typed_key]

    if separator is None:
        return np.array(keys, np.int64)[:, None]
    matrix = np.full((len(cells), slot_count), PADDING, np.int64)
    key_iterator = iter(keys)
    for row, value_list in zip(matrix, value_lists, strict=True):
        row_keys = [key for key in dict.fromkeys(islice(key_iterator, len(value_list))) if key != PADDING]
        row[: len(row_keys)] = row_keys[:slot_count]
    return matrix


def _find_known_key(keys: list[int], vocabulary: Vocabulary) -> int | None:
    return next(compress(keys, vocabulary.contains_categories(np.array(keys, np.int64))), None) if keys else None


def _split_cell(field: str, cell: Any, separator: str | None) -> Sequence[Any]:
    """Return the values of `cell`. `separator` is None for a `category` feature, which has exactly one value."""
    if isinstance(cell, LIST_TYPES):
        if separator is None and len(cell) > 1:
            raise InputError(f"{field} takes one value, and a row has {len(cell)}")
        return parse_list(field, cell) or [None]
    if separator and isinstance(cell, str | bytes | bytearray):
        return parse_text(field, cell).split(separator)
    return [cell]
