"""Count each day's edges from that day's source rows.

Edges are stored as adjacency lists: a source node, its neighbors and their weights. Shuffling lists instead of pairs
makes the window aggregation cheap. A source node can have several lists on one day, and their weights add up.

Two other kinds of data are stored as self-loops, so that they pass through the same window aggregation:

- The nodes. `relation` is the node type, and the weight is the node's event count.
- The orders that are too large to produce `companion` edges. The weight is the order's passenger count.
"""

from collections.abc import Iterator
from math import ceil

import duckdb
import pyarrow as pa
from pyspark.sql import DataFrame

from hopline.duckdb_session import collect_lists, open_task_database
from hopline.graph import edge_chunks
from hopline.graph.edge_queries import split_self_join
from hopline.spark import ArrowFrame, compute_task_count, map_partitions

SCHEMA = "date int, relation string, src string, dst array<string>, weight array<double>"
ROWS_PER_TASK = 400_000
PAIRS_PER_PASS = 3_000_000
PAIR_WEIGHTS_SQL = "SELECT date, src, dst, sum(weight::DOUBLE) AS weight FROM ({pairs}) GROUP BY ALL"
MEMBER_PAIR_COUNT_SQL = """
    SELECT coalesce(sum(size * (size - 1)), 0) FROM (SELECT count(*) AS size FROM stored_members GROUP BY meeting)
"""


def count_daily_edges(source: DataFrame, queries: dict[str, str], row_count: int) -> ArrowFrame:
    """Return the edge chunks of each day in `source`, which comes from `cooccurrence` and has about `row_count` rows.

    `queries` is the result of `build_pair_queries`.
    """

    def count_partition_edges(partition: pa.Table) -> Iterator[pa.Table]:
        with open_task_database(source=partition) as database:
            for relation_name, pairs_sql in queries.items():
                for pass_sql in _split_into_passes(database, pairs_sql):
                    pairs = database.sql(PAIR_WEIGHTS_SQL.format(pairs=pass_sql))
                    for lists in collect_lists(pairs, f"date, src, {edge_chunks.HASH_BUCKET_SQL}", ["dst", "weight"]):
                        yield from edge_chunks.pack_chunks(lists, relation_name)

    # Range partitioning sends each day to few tasks, so each source node has few lists per day.
    task_count = compute_task_count(source.sparkSession, row_count / ROWS_PER_TASK)
    partitioned = source.repartitionByRange(task_count, "date", "shuffle_key").drop("shuffle_key")
    return map_partitions(partitioned, count_partition_edges, edge_chunks.SCHEMA)


def _split_into_passes(database: duckdb.DuckDBPyConnection, pairs_sql: str) -> list[str]:
    """Divide a self-join, which has up to `max_group` pairs per row, by source node into queries of bounded size."""
    if not (parts := split_self_join(pairs_sql)):
        return [pairs_sql]
    template, members_sql = parts
    database.execute(f"CREATE OR REPLACE TABLE stored_members AS {members_sql}")
    [(pair_count,)] = database.execute(MEMBER_PAIR_COUNT_SQL).fetchall()
    pass_count = ceil(pair_count / PAIRS_PER_PASS)
    self_join = template.format(members="FROM stored_members")
    # DuckDB would apply an outer filter only after the whole join.
    return [
        self_join.replace("members one", f"(FROM members WHERE hash(id) % {pass_count} = {index}) one")
        for index in range(pass_count)
    ]
