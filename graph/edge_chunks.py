"""The format in which adjacency lists are stored and shuffled: chunks of Parquet bytes that are opaque to Spark.

Each row of an edge table holds one chunk of thousands of lists. The stored column names are:

- `place`: the hash bucket of a list's source node, which is a 32-bit hash of its id.
- `bundle`: the chunk's bytes. Its lists are sorted by hash bucket, from `first_place` to `last_place` inclusive.
- `seen`: the last day on which each edge occurred.

Each task that reads chunks handles one contiguous range of hash buckets, so it gets all the lists of its sources.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import ceil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hopline.arrays import mark_run_starts

CHUNK_LAYOUT = "parquet bundles"  # hashed into the fingerprints of the edge tables
SCHEMA = "date int, relation string, first_place bigint, last_place bigint, bundle binary"
ADJACENCY_SCHEMA = pa.schema(
    {
        "place": pa.int64(),
        "src": pa.string(),
        "dst": pa.list_(pa.string()),
        "weight": pa.list_(pa.float64()),
        "seen": pa.list_(pa.int32()),  # null except in a rollup of several days
    }
)
HASH_BUCKET_BITS = 32
LISTS_PER_CHUNK = 4096
PAIRS_PER_BLOCK = 200_000
BYTES_PER_PASS = 384 << 20
BYTES_PER_PAIR = 24  # besides the ids
# The hash bucket is stored, so it uses MD5, which is the same in every version of DuckDB.
HASH_BUCKET_SQL = f"md5_number_lower(src) >> {64 - HASH_BUCKET_BITS} AS place"


def pack_chunks(table: pa.Table, relation: str) -> Iterator[pa.Table]:
    """Pack rows of `date` and the columns of `ADJACENCY_SCHEMA`, of which `seen` is optional, into chunks."""
    if "seen" not in table.column_names:
        table = table.append_column("seen", pa.nulls(len(table), ADJACENCY_SCHEMA.field("seen").type))
    # A chunk holds the lists of one date, sorted by hash bucket.
    group_ids, _ = pd.factorize(table["date"].to_numpy())
    order = np.argsort(group_ids << HASH_BUCKET_BITS | table["place"].cast("int64").to_numpy())
    # It ends after `LISTS_PER_CHUNK` lists, or sooner if they are long.
    list_sizes = np.maximum(_count_pairs(table)[order], PAIRS_PER_BLOCK / LISTS_PER_CHUNK)
    group_offsets = [*np.flatnonzero(mark_run_starts(group_ids[order])), len(table)]
    chunk_starts = np.concatenate(
        [start + _find_block_starts(list_sizes[start:end]) for start, end in pairwise(group_offsets)]
    )
    sorted_lists = table.select(ADJACENCY_SCHEMA.names).cast(ADJACENCY_SCHEMA).combine_chunks().take(order)
    chunks = [sorted_lists[start:end] for start, end in pairwise([*chunk_starts, len(table)])]
    yield pa.table(
        {
            "date": table["date"].take(order[chunk_starts]),
            "relation": [relation] * len(chunks),
            "first_place": [chunk["place"][0].as_py() for chunk in chunks],
            "last_place": [chunk["place"][-1].as_py() for chunk in chunks],
            "bundle": [_serialize_chunk(chunk) for chunk in chunks],
        }
    )


def repartition_by_source(chunks: DataFrame, task_count: int) -> DataFrame:
    """Send all the lists of each source node to one task.

    The hash buckets are divided into `task_count` equal ranges. A chunk is copied once for each range that it
    overlaps, with the range's index in the new column `hash_range`.
    """
    first_range = F.shiftright(F.col("first_place") * task_count, HASH_BUCKET_BITS)
    last_range = F.shiftright(F.col("last_place") * task_count, HASH_BUCKET_BITS)
    copies = chunks.withColumn("hash_range", F.explode(F.sequence(first_range, last_range)))
    return copies.repartitionByRange(task_count, "hash_range")


def split_into_passes(chunks: pa.Table, task_count: int) -> Iterator[tuple[pa.Table, int]]:
    """Divide the hash ranges of one task into subranges of about `BYTES_PER_PASS`, to unpack one at a time.

    A task is sized by compressed bytes, which do not bound its edges. Yield the arguments of `unpack_chunks`.
    """
    bucket_bounds = np.stack([chunks["first_place"].to_numpy(), chunks["last_place"].to_numpy()])
    first_ranges, last_ranges = bucket_bounds * task_count >> HASH_BUCKET_BITS
    byte_counts = np.array([_estimate_unpacked_bytes(chunk) for chunk in chunks["bundle"]])
    pass_count = ceil((byte_counts / (last_ranges - first_ranges + 1)).sum() / BYTES_PER_PASS)
    range_count = task_count * pass_count
    first_ranges, last_ranges = bucket_bounds * range_count >> HASH_BUCKET_BITS
    for pass_index in range(pass_count):
        hash_ranges = chunks["hash_range"].to_numpy().astype(np.int64) * pass_count + pass_index
        overlaps = (first_ranges <= hash_ranges) & (hash_ranges <= last_ranges)
        if overlaps.any():
            renumbered = chunks.drop_columns("hash_range").append_column("hash_range", pa.array(hash_ranges))
            yield renumbered if overlaps.all() else renumbered.filter(overlaps), range_count


def unpack_chunks(chunks: pa.Table, group_by: Sequence[str], task_count: int) -> Iterator[tuple[tuple, pa.Table]]:
    """Unpack one partition from `repartition_by_source`, grouping its chunks by `date` and the columns `group_by`.

    Yield each group's values of `group_by`, and its adjacency lists with the grouping columns appended.
    """
    key_columns = list(dict.fromkeys(["date", *group_by]))
    for key_values, group in chunks.select([*key_columns, "hash_range"]).to_pandas().groupby(key_columns):
        adjacency_lists = pa.concat_tables(
            _slice_hash_range(deserialize_chunk(chunks["bundle"][row_index]), hash_range, task_count)
            for row_index, hash_range in group["hash_range"].items()
        )
        group_key = dict(zip(key_columns, key_values, strict=True))
        for name, value in group_key.items():
            constant_column = pa.repeat(pa.scalar(value, chunks[name].type), len(adjacency_lists))
            adjacency_lists = adjacency_lists.append_column(name, constant_column)
        yield tuple(group_key[name] for name in group_by), adjacency_lists


def split_into_blocks(edges: pa.Table, min_source_size: int = 1) -> Iterator[pa.Table]:
    """Split lists or single pairs into blocks of about `PAIRS_PER_BLOCK` edges, so that grouping one fits in the cache.

    All the rows of one source node are in the same block. A source node counts as at least `min_source_size` edges.
    """
    if not len(edges):
        return
    buckets = edges["place"].to_numpy()
    order = np.argsort(buckets, kind="stable")
    bucket_starts = np.flatnonzero(mark_run_starts(buckets[order]))
    bucket_sizes = np.maximum(np.add.reduceat(_count_pairs(edges)[order], bucket_starts), min_source_size)
    edges = edges.combine_chunks()
    for start, end in pairwise([*bucket_starts[_find_block_starts(bucket_sizes)], len(edges)]):
        yield edges.take(order[start:end])


def deserialize_chunk(chunk: pa.BinaryScalar) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(chunk.as_buffer())).read(use_threads=False).cast(ADJACENCY_SCHEMA)


def _count_pairs(edges: pa.Table) -> np.ndarray:
    """Return the number of edges in each row, which is a list or a single pair."""
    if pa.types.is_list(edges["dst"].type):
        return pc.list_value_length(edges["dst"]).to_numpy()
    return np.ones(len(edges), np.int32)


def _estimate_unpacked_bytes(chunk: pa.BinaryScalar) -> int:
    """Estimate the size of a chunk's pairs, each with both of its ids, from the Parquet footer."""
    metadata = pq.read_metadata(pa.BufferReader(chunk.as_buffer()))
    row_group = metadata.row_group(0)  # A chunk has too few lists for a second one.
    src, dst = (row_group.column(ADJACENCY_SCHEMA.get_field_index(name)) for name in ("src", "dst"))
    return dst.total_uncompressed_size + dst.num_values * (
        BYTES_PER_PAIR + src.total_uncompressed_size // src.num_values
    )


def _find_block_starts(sizes: np.ndarray) -> np.ndarray:
    """Return the index of the first item of each block. Only its last item takes a block over `PAIRS_PER_BLOCK`."""
    return np.flatnonzero(mark_run_starts((sizes.cumsum() - sizes) // PAIRS_PER_BLOCK))


def _serialize_chunk(adjacency_lists: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(
        adjacency_lists,
        sink,
        compression="zstd",
        write_statistics=False,
        store_schema=False,
        use_dictionary=["weight.list.element"],
        column_encoding={"place": "DELTA_BINARY_PACKED"},
    )
    return sink.getvalue().to_pybytes()


def _slice_hash_range(adjacency_lists: pa.Table, hash_range: int, task_count: int) -> pa.Table:
    """Return the lists of one chunk whose hash buckets are in the range with index `hash_range`."""
    range_indices = adjacency_lists["place"].to_numpy() * task_count >> HASH_BUCKET_BITS
    start, end = np.searchsorted(range_indices, [hash_range, hash_range + 1])
    return adjacency_lists[start:end]
