"""Shuffling, batching and prefetching of `samples`, with either reader."""

import sys
import threading
import tracemalloc
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hopline.arrays import to_lists
from hopline.storage.data_files import DataFile
from hopline.train.data import dataset
from hopline.train.data.dataset import SampleDataset, prefetch

TIMEOUT_SECONDS = 30

for_every_reader = pytest.mark.parametrize("reader", ["petastorm", "arrow"])


@pytest.fixture
def threaded_prefetch(monkeypatch):
    """Make `prefetch` use its thread on any number of cores."""
    monkeypatch.setattr(dataset, "MAX_CORES_WITHOUT_PREFETCH", 0)


@pytest.fixture
def frequent_thread_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


def write_files(directory, row_counts, width=4):
    """Write one file for each row count. Row n has candidate n, repeated n % 4 + 1 times. File i has the day i % 3."""
    files, first_row = [], 1
    for index, row_count in enumerate(row_counts):
        row_numbers = np.arange(first_row, first_row + row_count)[:, None]
        first_row += row_count
        candidates = row_numbers * (np.arange(width) <= row_numbers % 4)
        table = pa.table({"candidate": to_lists(candidates), "label": to_lists(candidates % 2)})
        path = directory / f"a file {index}%20.parquet"
        pq.write_table(table, path, row_group_size=max(7, row_count // 2))
        files.append(DataFile(str(path), index % 3, row_count, path.stat().st_size))
    return files


def read_epoch(reader, files, seed):
    return list(SampleDataset(reader, files).iter_batches([], 32, np.random.default_rng(seed)))


def read_row_order(reader, files, seed):
    return [batch["candidate"][:, 0].tolist() for batch in read_epoch(reader, files, seed)]


@for_every_reader
@pytest.mark.parametrize("max_cores_without_prefetch", [0, sys.maxsize], ids=["threaded", "unthreaded"])
@pytest.mark.usefixtures("frequent_thread_switches")
def test_epoch_yields_each_row_once_with_its_day(tmp_path, monkeypatch, reader, max_cores_without_prefetch):
    monkeypatch.setattr(dataset, "MAX_CORES_WITHOUT_PREFETCH", max_cores_without_prefetch)
    monkeypatch.setattr(dataset, "SHUFFLE_BUFFER_BYTES", 4000)
    row_counts = [20, 1, 0, 35, 10, 9, 30, 2, 1]
    files = write_files(tmp_path, row_counts)
    expected = list(enumerate(np.repeat([file.day for file in files], row_counts), 1))
    for seed in range(15):
        batches = read_epoch(reader, files, seed)
        rows = [row for batch in batches for row in zip(batch["candidate"][:, 0], batch["date"], strict=True)]
        assert sorted(rows) == expected
        assert max((batch["candidate"] != 0).sum() for batch in batches) < 32 + 4


def test_row_order_depends_only_on_seed(tmp_path):
    files = write_files(tmp_path, [40] * 6)
    expected = read_row_order("petastorm", files, 0)
    assert read_row_order("petastorm", files, 0) == expected
    assert read_row_order("arrow", files, 0) == expected
    assert read_row_order("arrow", files, 1) != expected


def test_shuffled_batches_mix_days(tmp_path):
    batches = read_epoch("arrow", write_files(tmp_path, [40] * 6), 0)
    assert np.mean([len(set(batch["date"])) for batch in batches]) > 2.8


@for_every_reader
def test_peak_memory_does_not_grow_with_row_count(tmp_path, reader, monkeypatch):
    monkeypatch.setattr(dataset, "SHUFFLE_BUFFER_BYTES", 2 << 20)
    files = write_files(tmp_path, [1000] * 80, width=40)
    read_epoch(reader, files[:1], 0)  # This imports the reader before memory is traced.

    def measure_peak_bytes(file_count):
        tracemalloc.start()
        try:
            batches = SampleDataset(reader, files[:file_count]).iter_batches([], 512, np.random.default_rng(0))
            assert sum(len(batch["date"]) for batch in batches) == file_count * 1000
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    baseline_bytes = measure_peak_bytes(16)
    assert measure_peak_bytes(80) < 1.5 * baseline_bytes


def test_prefetch_on_few_cores_uses_calling_thread(monkeypatch):
    monkeypatch.setattr(dataset, "MAX_CORES_WITHOUT_PREFETCH", sys.maxsize)
    assert list(prefetch(threading.current_thread() for _ in range(3))) == [threading.current_thread()] * 3


@pytest.mark.parametrize("item_count", [0, 1, 200])
@pytest.mark.usefixtures("threaded_prefetch", "frequent_thread_switches")
def test_prefetch_preserves_order(item_count):
    assert list(prefetch(iter(range(item_count)))) == list(range(item_count))


@pytest.mark.usefixtures("threaded_prefetch")
def test_prefetch_produces_next_item_in_background():
    second_item_requested = threading.Event()

    def yield_threads():
        yield threading.current_thread()
        second_item_requested.set()
        yield threading.current_thread()

    threads = prefetch(yield_threads())
    first_thread = next(threads)
    assert second_item_requested.wait(TIMEOUT_SECONDS)
    (second_thread,) = threads
    assert threading.current_thread() not in (first_thread, second_thread)


@pytest.mark.usefixtures("threaded_prefetch")
def test_prefetch_raises_error_after_earlier_items():
    def yield_then_fail():
        yield from (1, 2)
        raise OSError("read failed")

    items = prefetch(yield_then_fail())
    assert [next(items), next(items)] == [1, 2]
    with pytest.raises(OSError, match="read failed"):
        next(items)


@pytest.mark.usefixtures("threaded_prefetch")
def test_prefetch_closed_early_stops_its_thread():
    counter = count()
    items = prefetch((index, threading.current_thread()) for index in counter)
    _, producer_thread = next(items)
    items.close()
    assert not producer_thread.is_alive()
    assert next(counter) <= 2  # At most one item was read ahead.
