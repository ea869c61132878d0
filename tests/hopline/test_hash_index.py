"""`find_indices` calls pandas' private `Index._engine`, so these tests compare it with the public method."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

from hopline.lookup import HashIndex, find_indices

INT64 = np.iinfo(np.int64)


@pytest.mark.parametrize("key_count", [0, 1, 10_000])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_find_indices_matches_public_get_indexer(key_count, is_sorted):
    rng = np.random.default_rng(0)
    keys = rng.integers(INT64.min, INT64.max, key_count)
    if is_sorted:
        keys.sort()
    query_keys = rng.permutation(np.concatenate([keys, keys, keys + 1, [0, INT64.min, INT64.max]]))

    actual = find_indices(HashIndex(keys), query_keys)

    np.testing.assert_array_equal(actual, pd.Index(keys).get_indexer(query_keys), strict=True)


@pytest.mark.parametrize(
    "query_keys",
    [np.array([], np.int64), np.array([3, 4], np.int32), np.arange(10)[::-3], np.broadcast_to(np.int64(9), 2)],
    ids=["empty", "int32", "strided", "read_only"],
)
def test_find_indices_matches_public_get_indexer_for_any_array_layout(query_keys):
    keys = np.array([9, -1, 3])

    actual = find_indices(HashIndex(keys), query_keys)

    np.testing.assert_array_equal(actual, pd.Index(keys).get_indexer(query_keys), strict=True)


@pytest.mark.parametrize("copy_index", [lambda index: pickle.loads(pickle.dumps(index)), copy.deepcopy])
def test_copy_fills_its_hash_table_before_threads_share_it(copy_index):
    index = copy_index(HashIndex(np.array([9, -1, 3])))

    assert index._index._engine.is_mapping_populated
    assert find_indices(index, np.array([3, 4, 9])).tolist() == [2, -1, 0]
