"""Vectorized lookup of values by 64-bit key."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd

from hopline.arrays import Columns

MAX_HASHED_KEYS = 1 << 20


@dataclass(frozen=True)
class SortedKeys:
    """An index that uses binary search. It is slower than a hash table, but needs no additional memory."""

    keys: np.ndarray


class HashIndex:
    """A hash table over distinct keys that threads can share."""

    def __init__(self, keys: np.ndarray) -> None:
        self._index = pd.Index(keys, np.int64)
        # pandas fills the hash table on first use, and a concurrent lookup would miss some keys. Fill it now.
        self.probe(keys[:0])

    def __reduce__(self) -> tuple[type, tuple[np.ndarray]]:
        """pandas does not pickle the hash table, so a copy must fill its own."""
        return HashIndex, (self._index.to_numpy(),)

    def probe(self, keys: np.ndarray) -> np.ndarray:
        """Return the result of `Index.get_indexer` without its argument checks.

        For 100 keys the public method takes 26 microseconds and this takes 3. A served request makes a few dozen
        lookups, so the checks would add nearly 1 ms to its 3 to 10 ms. `Index._engine` is private: this relies on the
        `pandas>=2.2,<3` bound in pyproject.toml, and tests/hopline/test_hash_index.py compares the two.
        """
        return self._index._engine.get_indexer(keys.astype(np.int64, copy=False))


KeyIndex: TypeAlias = HashIndex | SortedKeys


def build_sorted_key_index(keys: np.ndarray, is_hashed: bool = True) -> KeyIndex:
    """Index sorted, distinct `keys` with binary search, or if `is_hashed` up to `MAX_HASHED_KEYS` with a hash table."""
    return HashIndex(keys) if len(keys) <= MAX_HASHED_KEYS * is_hashed else SortedKeys(keys)


def find_indices(index: KeyIndex, keys: np.ndarray) -> np.ndarray:
    """Return the position in `index` of each of the (N,) `keys`, or -1 for a missing key."""
    if isinstance(index, SortedKeys):
        indices = index.keys.searchsorted(keys, "right") - 1
        return np.where(index.keys[indices] == keys, indices, -1)
    return index.probe(keys)


class Lookup:
    """A read-only map from distinct keys to the rows of `values`, indexed by an array of keys of any shape.

    A missing key maps to a row filled with `missing`. If `missing` is None, `values` must already end with an extra
    row for missing keys, and it is not copied.
    """

    def __init__(self, keys: np.ndarray | KeyIndex, values: np.ndarray, missing: float | None = 0) -> None:
        self._index = HashIndex(keys) if isinstance(keys, np.ndarray) else keys
        if missing is not None:  # A missing key has index -1, which selects the appended row.
            values = np.concatenate([values, np.full((1, *values.shape[1:]), missing, values.dtype)])
        self._values = values

    def __getitem__(self, keys: np.ndarray) -> np.ndarray:
        return self._values.take(find_indices(self._index, keys.ravel()).reshape(keys.shape), axis=0)

    @property
    def values(self) -> np.ndarray:
        """The values of all the keys."""
        return self._values[:-1]

    def find_matches(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the (N,) `keys` that are present, and the values of those keys."""
        value_indices = find_indices(self._index, keys)
        key_indices = np.flatnonzero(value_indices >= 0)
        return key_indices, self._values[value_indices[key_indices]]

    def contains(self, keys: np.ndarray) -> np.ndarray:
        return find_indices(self._index, keys.ravel()).reshape(keys.shape) >= 0


def build_lookups(table: Columns) -> dict[str, Lookup]:
    """Build a lookup from the `key` column to each other column. The lookups share one hash table."""
    index = HashIndex(table["key"])
    return {name: Lookup(index, values) for name, values in table.items() if name != "key"}
