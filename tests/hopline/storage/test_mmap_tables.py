import tracemalloc

import numpy as np
import pytest

from hopline import lookup
from hopline.storage import mmap_tables


def generate_chunks(chunk_sizes):
    """Yield the same sequence of random chunks on every call."""
    rng = np.random.default_rng(0)
    for size in chunk_sizes:
        keys = rng.integers(-(2**63), 2**63, size)
        yield {"key": keys, "pair": np.stack([keys % 7, keys % 11]).T, "empty": np.zeros((size, 0))}


def measure_peak_memory(directory, chunk_count):
    """Return the peak bytes allocated while a table of `chunk_count` chunks is saved and queried."""
    table_name = str(chunk_count)
    tracemalloc.start()
    try:
        mmap_tables.save_tables(directory, ({table_name: chunk} for chunk in generate_chunks([40_000] * chunk_count)))
        keys = next(generate_chunks([100]))["key"]
        assert mmap_tables.load_lookups(directory / table_name)["pair"][keys].any()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("max_hashed_keys", [0, 10_000])
@pytest.mark.parametrize("chunk_sizes", [[0], [1], [300, 0, 5, 700]])
def test_saved_chunks_are_sorted_and_found_by_key(tmp_path, monkeypatch, max_hashed_keys, chunk_sizes):
    monkeypatch.setattr(mmap_tables, "SORT_BUFFER_BYTES", 2000)
    monkeypatch.setattr(lookup, "MAX_HASHED_KEYS", max_hashed_keys)
    mmap_tables.save_tables(tmp_path, ({"table": chunk} for chunk in generate_chunks(chunk_sizes)))
    keys = np.concatenate([chunk["key"] for chunk in generate_chunks(chunk_sizes)])
    assert mmap_tables.load_table(tmp_path / "table")["key"].tolist() == sorted(keys)

    lookups = mmap_tables.load_lookups(tmp_path / "table")
    missing_keys = np.array([0, -(2**63), 2**63 - 1, *keys + 1])
    assert lookups["pair"][keys].tolist() == [[key % 7, key % 11] for key in keys]
    assert lookups["pair"][missing_keys].tolist() == [[0, 0]] * len(missing_keys)
    assert lookups["empty"][missing_keys].shape == (len(missing_keys), 0)


def test_rows_with_equal_keys_are_sorted_by_then_by(tmp_path):
    chunks = [{"key": np.array([5, 5, -3]), "day": np.array(days)} for days in ([4, 1, 9], [3, 2, 8])]
    mmap_tables.save_tables(tmp_path, ({"table": chunk} for chunk in chunks), then_by=["day"])
    assert mmap_tables.load_table(tmp_path / "table")["day"].tolist() == [8, 9, 1, 2, 3, 4]


def test_peak_memory_does_not_grow_with_row_count(tmp_path, monkeypatch):
    monkeypatch.setattr(mmap_tables, "SORT_BUFFER_BYTES", 1 << 20)
    monkeypatch.setattr(lookup, "MAX_HASHED_KEYS", 1000)
    small_table_bytes = measure_peak_memory(tmp_path, 3)
    large_table_bytes = measure_peak_memory(tmp_path, 30)
    assert large_table_bytes < 1.5 * small_table_bytes
