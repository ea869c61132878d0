"""Point-in-time lookups of user and item attributes."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hopline import lookup
from hopline.config.sources import ItemsSource
from hopline.features import attributes as attributes_module
from hopline.features.attribute_vectors import VECTORS_FIELD
from hopline.features.attributes import NodeAttributes
from hopline.storage.data_files import DataFile

ATTRIBUTES = NodeAttributes(
    keys=np.array([-5, 8, 8, 8]),
    days=np.array([0, 20210601, 20210601, 20210607]),
    categories=np.array([[1], [2], [3], [4]]),
    numbers=np.array([[1.0], [2.0], [3.0], [4.0]]),
)
LOOKUP_KEYS = np.array([-5, 8, 8, 8, 9, 0])


def test_gather_returns_latest_version_before_day():
    days = np.array([20210601, 20210601, 20210607, 20210608, 20210608, 20210608])
    categories, numbers = ATTRIBUTES.gather(LOOKUP_KEYS, days)
    assert categories.ravel().tolist() == [1, 0, 3, 4, 0, 0]
    np.testing.assert_equal(numbers.ravel(), [1, np.nan, 3, 4, np.nan, np.nan])


def test_save_keeps_only_versions_before_day(tmp_path):
    ATTRIBUTES.save(tmp_path / "items", 20210607)
    categories, _ = NodeAttributes.load(tmp_path / "items").gather(LOOKUP_KEYS, 20300101)
    assert categories.ravel().tolist() == [1, 3, 3, 3, 0, 0]


def test_vectors_have_unit_length_and_the_latest_size(tmp_path):
    vectors_by_day = {1: [[1, 2, 3], [3e38, -3e38]], 2: [[0, 5], [0, 0]], 3: [None, None]}
    files = []
    for day, vectors in vectors_by_day.items():
        columns = {"key": [1, 2], "vectors": [[vector, None] for vector in vectors]}
        pq.write_table(pa.table(columns, pa.schema([("key", pa.int64()), VECTORS_FIELD])), tmp_path / str(day))
        files.append(DataFile(str(tmp_path / str(day)), day, 2, 0))
    attributes = NodeAttributes.read(files, ItemsSource(path="unused", features={"text": "vector", "image": "vector"}))
    assert attributes.vector_sizes == {"text": 2}

    keys, days = np.array([1, 2, 1, 2, 1]), np.array([2, 2, 3, 3, 4])
    actual = attributes.select_vectors("items", {"text": 2, "image": 3}).gather_vectors(keys, days)
    np.testing.assert_allclose(actual["text"], [[0, 0], [0.5**0.5, -(0.5**0.5)], [0, 1], [0, 0], [0, 0]], atol=1e-6)
    np.testing.assert_array_equal(actual["image"], np.zeros((5, 3), np.float32), strict=True)


@pytest.mark.parametrize("seed", range(6))
def test_gather_with_either_index_matches_linear_search(tmp_path, monkeypatch, seed):
    # Odd seeds use the hash index and even seeds the sorted index. Seeds 0 and 1 have only undated versions.
    monkeypatch.setattr(lookup, "MAX_HASHED_KEYS", 1000 if seed % 2 else 0)
    monkeypatch.setattr(attributes_module, "ROW_CHUNK_SIZE", 7)
    rng = np.random.default_rng(seed)
    keys = rng.integers(1, 15, 60)
    days = rng.integers(0, 9, 60) if seed > 1 else np.zeros(60, int)
    versions = sorted(zip(keys, days, strict=True))
    keys, days = np.array(versions).T
    attributes = NodeAttributes(keys, days, (100 * keys + days)[:, None], np.zeros((60, 0)))
    lookup_keys = np.arange(17)
    for lookup_day in (1, 5, 9):
        expected = [
            max((100 * key + day for key, day in versions if key == lookup_key and day < lookup_day), default=0)
            for lookup_key in lookup_keys
        ]
        directory = tmp_path / str(lookup_day)
        attributes.save(directory, lookup_day)
        for source in (attributes, NodeAttributes.load(directory)):
            assert source.gather(lookup_keys, lookup_day)[0].ravel().tolist() == expected
