"""Aggregate stored edge partitions into rollups, and query them over windows of days.

`hopline.graph.rollups` explains which partitions make up a window.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import pyarrow as pa
from duckdb import DuckDBPyConnection, DuckDBPyRelation
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hopline.duckdb_session import collect_lists, open_task_database
from hopline.graph import edge_chunks
from hopline.graph.rollups import EdgePartition, WindowPartitions
from hopline.schema.dates import DAY_UPPER_BOUND
from hopline.schema.relations import Relation
from hopline.spark import ArrowFrame, compute_task_count, map_partitions

EDGE_BYTES_PER_TASK = 32 << 20

# `seen` is the last day on which an edge occurred. It is null in a single day's edges, where it equals `date`.
PAIRS_SQL = "SELECT * REPLACE (unnest(dst) AS dst, unnest(weight) AS weight, unnest(seen) AS seen) FROM edges"
# The sum is rounded so that the order in which fractional weights are added cannot break a tie.
WINDOW_EDGES_SQL = f"""
    SELECT src, dst, round(sum(weight), 9) AS weight, max(coalesce(seen, date)) AS seen
    FROM ({PAIRS_SQL}) GROUP BY src, dst
"""
ROLLUP_SQL = f"""
    SELECT src, dst, sum(weight) AS weight, max(coalesce(seen, date)) AS seen FROM ({PAIRS_SQL}) GROUP BY src, dst
"""


@dataclass(frozen=True)
class EdgeTables:
    """The chunks of some edge partitions by table name, and their total size."""

    tables: Mapping[str, DataFrame]
    byte_count: int

    def get_partition_id(self, partition: EdgePartition) -> int:
        """Return an integer that identifies `partition` across all the tables."""
        return list(self.tables).index(partition.table) * DAY_UPPER_BOUND + partition.day

    def select_chunks(self, relations: Collection[str]) -> DataFrame:
        """Return the chunks of `relations` from all the tables, with a `partition_id` column."""
        day = F.col("date").cast("long")
        frames = (
            chunks.withColumn("partition_id", day + self.get_partition_id(EdgePartition(table, day=0)))
            for table, chunks in self.tables.items()
        )
        return reduce(DataFrame.union, frames).where(F.col("relation").isin(list(relations)))

    def estimate_task_count(self, copies_per_chunk: float = 1) -> int:
        """Return the task count that gives each task at most about `EDGE_BYTES_PER_TASK` bytes."""
        frame = next(iter(self.tables.values()))
        return compute_task_count(frame.sparkSession, self.byte_count * copies_per_chunk / EDGE_BYTES_PER_TASK)


def aggregate_edges(
    edge_tables: EdgeTables, inputs_by_day: Mapping[int, Sequence[EdgePartition]], relations: Collection[str]
) -> ArrowFrame:
    """Sum the edges of `relations` over each list of partitions in `inputs_by_day`, into chunks dated by its key."""
    output_days_by_id = defaultdict(list)
    for output_day, partitions in inputs_by_day.items():
        for partition in partitions:
            output_days_by_id[edge_tables.get_partition_id(partition)].append(output_day)
    # The map is passed as JSON text, because a literal for each entry would need its own call to the JVM.
    output_days_map = F.from_json(F.lit(json.dumps(output_days_by_id)), "map<string, array<int>>")
    output_days = output_days_map[F.col("partition_id").cast("string")]
    chunks = edge_tables.select_chunks(relations).withColumn("output_day", F.explode(output_days))
    task_count = edge_tables.estimate_task_count(sum(map(len, inputs_by_day.values())) / len(output_days_by_id))

    def aggregate_chunks(task_chunks: pa.Table) -> Iterator[pa.Table]:
        with open_task_database() as database:
            for pass_chunks, range_count in edge_chunks.split_into_passes(task_chunks, task_count):
                tables_by_output = defaultdict(list)
                for key, lists in edge_chunks.unpack_chunks(pass_chunks, ["output_day", "relation"], range_count):
                    tables_by_output[key].append(lists)
                for (output_day, relation), tables in tables_by_output.items():
                    keys = f"{output_day} AS date, src, {edge_chunks.HASH_BUCKET_SQL}"
                    for pairs in query_blocks(database, ROLLUP_SQL, pa.concat_tables(tables)):
                        for lists in collect_lists(pairs, keys, ["dst", "weight", "seen"]):
                            yield from edge_chunks.pack_chunks(lists, relation)

    return map_partitions(edge_chunks.repartition_by_source(chunks, task_count), aggregate_chunks, edge_chunks.SCHEMA)


def query_blocks(
    database: DuckDBPyConnection, sql: str, edges: pa.Table, min_source_size: int = 1
) -> Iterator[DuckDBPyRelation]:
    """Run `sql` on each block of source nodes, as the table `edges`. Read each result before the next."""
    for block in edge_chunks.split_into_blocks(edges, min_source_size):
        database.register("edges", block)
        yield database.sql(sql)


@dataclass(frozen=True)
class WindowQuery:
    """A query over one day's window. `run` is called on one range of source nodes at a time, with all their lists."""

    day: int
    run: Callable[[DuckDBPyConnection, pa.Table], Iterable[pa.Table]]
    inputs: Mapping[str, Sequence[EdgePartition]]  # the partitions in the window, by the name of the stored relation
    output_relation: str = ""


@dataclass(frozen=True)
class EdgeWindow:
    """The windows of some days and relations, with the chunks of their partitions."""

    partitions: WindowPartitions
    edge_tables: EdgeTables

    @property
    def relations(self) -> list[Relation]:
        return list(dict.fromkeys(relation for _, relation in self.partitions))

    def run_queries(self, queries: Sequence[WindowQuery], ddl: str) -> DataFrame:
        """Run `queries` in tasks that each have all the edges of their source nodes.

        The result has the schema `ddl`, which can also select each query's `date` and `relation`.
        """
        chunks = self.edge_tables.select_chunks({relation for query in queries for relation in query.inputs})
        task_count = self.edge_tables.estimate_task_count()
        input_keys_by_query = [self._list_input_keys(query) for query in queries]

        def query_pass(database: DuckDBPyConnection, pass_chunks: pa.Table, range_count: int) -> Iterator[pa.Table]:
            lists_by_key = dict(edge_chunks.unpack_chunks(pass_chunks, ["relation", "partition_id"], range_count))
            for query, input_keys in zip(queries, input_keys_by_query, strict=True):
                if input_tables := [lists_by_key[key] for key in input_keys if key in lists_by_key]:
                    for rows in query.run(database, pa.concat_tables(input_tables)):
                        rows = rows.append_column("date", pa.repeat(query.day, len(rows)))
                        yield rows.append_column("relation", pa.repeat(query.output_relation, len(rows)))

        def query_chunks(task_chunks: pa.Table) -> Iterator[pa.Table]:
            with open_task_database() as database:
                for pass_chunks, range_count in edge_chunks.split_into_passes(task_chunks, task_count):
                    yield from query_pass(database, pass_chunks, range_count)

        return map_partitions(edge_chunks.repartition_by_source(chunks, task_count), query_chunks, ddl).to_spark()

    def _list_input_keys(self, query: WindowQuery) -> list[tuple[str, int]]:
        """Return the (`relation`, `partition_id`) pairs that `query` reads."""
        return [
            (relation, self.edge_tables.get_partition_id(partition))
            for relation, partitions in query.inputs.items()
            for partition in partitions
        ]
