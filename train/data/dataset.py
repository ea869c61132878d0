"""Shard, shuffle and batch the rows of `samples`. A shuffle buffer of fixed size bounds the memory use."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from hopline.arrays import Columns, Item, batch_by_size
from hopline.schema.columns import UNLABELED
from hopline.schema.keys import PADDING
from hopline.storage.data_files import DataFile
from hopline.train.data.counters import NodeCounterReader
from hopline.train.data.readers import read_chunks

SHUFFLE_BUFFER_BYTES = 192 << 20
MAX_CORES_WITHOUT_PREFETCH = 2  # on so few cores, a prefetch thread only slows down PyTorch's threads


@dataclass(frozen=True)
class SampleDataset:
    """The labeled candidates in a list of files from one pinned version of `samples`."""

    reader: str  # the result of `choose_reader`
    files: Sequence[DataFile]
    counters: NodeCounterReader | None = None

    @property
    def row_count(self) -> int:
        return sum(file.row_count for file in self.files)

    def get_shard(self, rank: int, world_size: int) -> "SampleDataset":
        """Return the files of `rank` in their original order. A shard may be empty.

        Whole files are assigned in descending order of row count, each to the rank with the fewest rows so far.
        """
        row_count_by_rank = [0] * world_size
        shard_indices = []
        for index, file in sorted(enumerate(self.files), key=lambda pair: -pair[1].row_count):
            assigned_rank = row_count_by_rank.index(min(row_count_by_rank))
            row_count_by_rank[assigned_rank] += file.row_count
            if assigned_rank == rank:
                shard_indices.append(index)
        return replace(self, files=[self.files[index] for index in sorted(shard_indices)])

    def iter_chunks(self, columns: Sequence[str]) -> Iterator[Columns]:
        """Yield `columns`, `candidate`, `label` and `date` in storage order. Unlabeled candidates become padding."""
        stored_columns = self.counters.replace_with_key_columns(columns) if self.counters else columns
        for chunk in read_chunks(self.reader, self.files, sorted({"candidate", "label", *stored_columns})):
            if self.counters:
                chunk |= self.counters.gather_counters(chunk, columns)
            yield chunk | {"candidate": np.where(chunk["label"] == UNLABELED, PADDING, chunk["candidate"])}

    def iter_batches(
        self, columns: Sequence[str], batch_size: int, rng: np.random.Generator | None = None
    ) -> Iterator[Columns]:
        """Yield each row once, in batches of about `batch_size` candidates.

        With `rng`, the files of all days are read in random order, and the rows are shuffled within a shuffle buffer
        that spans several files.
        """
        if rng is None:
            chunks = self.iter_chunks(columns)
        else:
            shuffled_files = [self.files[index] for index in rng.permutation(len(self.files))]
            chunks = _fill_shuffle_buffers(replace(self, files=shuffled_files).iter_chunks(columns))
        for chunk in prefetch(chunks):
            yield from split_into_batches(chunk, batch_size, rng)

    def iter_sampled_batches(self, columns: Sequence[str], batch_size: int, fraction: float) -> Iterator[Columns]:
        """Yield about `fraction` of the rows, the same on every call, in batches of about `batch_size` candidates."""
        rng = np.random.default_rng(0)

        def sample_rows(chunk: Columns) -> Columns:
            mask = rng.random(len(chunk["label"])) < fraction
            return {name: column[mask] for name, column in chunk.items()}

        for buffer in _fill_shuffle_buffers(map(sample_rows, self.iter_chunks(columns))):
            yield from split_into_batches(buffer, batch_size)


def split_into_batches(rows: Columns, batch_size: int, rng: np.random.Generator | None = None) -> Iterator[Columns]:
    """Yield the rows that have a candidate, in even batches of about `batch_size` candidates. `rng` shuffles them."""
    candidate_counts = (rows["candidate"] != PADDING).sum(1)
    row_indices = np.flatnonzero(candidate_counts)
    if rng is not None:
        row_indices = rng.permutation(row_indices)
    total_count = candidate_counts.sum()
    batch_count = (total_count + batch_size - 1) // batch_size
    candidate_boundaries = np.linspace(0, total_count, batch_count + 1)[1:-1]
    row_boundaries = np.searchsorted(np.cumsum(candidate_counts[row_indices]), candidate_boundaries, side="right")
    for batch_indices in np.split(row_indices, row_boundaries):
        if len(batch_indices):
            yield {name: column.take(batch_indices, 0) for name, column in rows.items()}


def prefetch(items: Iterator[Item]) -> Iterator[Item]:
    """Yield `items`, and compute the next item on a background thread while the caller uses the current one."""
    if (os.cpu_count() or 1) <= MAX_CORES_WITHOUT_PREFETCH:
        yield from items
        return
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, items, None)
        while (item := future.result()) is not None:
            future = executor.submit(next, items, None)
            yield item


def count_bytes(chunk: Columns) -> int:
    return sum(column.nbytes for column in chunk.values())


def _fill_shuffle_buffers(chunks: Iterable[Columns]) -> Iterator[Columns]:
    """Concatenate consecutive chunks into buffers of about `SHUFFLE_BUFFER_BYTES`."""
    return map(_concatenate_and_clear, batch_by_size(chunks, SHUFFLE_BUFFER_BYTES, count_bytes))


def _concatenate_and_clear(chunks: list[Columns]) -> Columns:
    """Concatenate `chunks` and empty the list. Each column is freed as soon as it is copied, to limit peak memory."""
    buffer = {name: np.concatenate([chunk.pop(name) for chunk in chunks]) for name in list(chunks[0])}
    chunks.clear()
    return buffer
