from collections import Counter

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyspark.sql import functions as F

from hopline.graph import edge_chunks

ADJACENCY_SQL = """
    SELECT 20210601 + n % 2 AS date, 'i2i' AS relation, 'é' || n // 4 AS src,
        ['x' || n, ''] AS dst, [n, 0.5]::DOUBLE[] AS weight, if(n % 3 = 0, [1, 2], NULL) AS seen
    FROM range(30000) numbers(n)
"""


@pytest.fixture(scope="module")
def chunks():
    lists = duckdb.sql(ADJACENCY_SQL).project(f"*, {edge_chunks.HASH_BUCKET_SQL}").to_arrow_table()
    (table,) = edge_chunks.pack_chunks(lists, "i2i")
    return table


@pytest.fixture(scope="module")
def adjacency_lists(chunks):
    return pa.concat_tables(map(edge_chunks.deserialize_chunk, chunks["bundle"]))


@pytest.mark.parametrize("task_count", [1, 7])
def test_repartition_sends_each_source_to_one_pass(spark, chunks, task_count, monkeypatch):
    monkeypatch.setattr(edge_chunks, "BYTES_PER_PASS", 200_000)
    assert len(chunks) == 8
    frame = edge_chunks.repartition_by_source(spark.createDataFrame(chunks.to_pylist(), edge_chunks.SCHEMA), task_count)
    task_chunks = frame.withColumn("task", F.spark_partition_id()).toArrow()

    rows = []
    pass_counts_by_source = Counter()
    for task in task_chunks["task"].unique():
        partition = task_chunks.filter(pc.field("task") == task)
        for pass_chunks, range_count in edge_chunks.split_into_passes(partition, task_count):
            groups = edge_chunks.unpack_chunks(pass_chunks, ["relation"], range_count)
            pass_rows = pa.concat_tables(table for _, table in groups).drop_columns("place").to_pylist()
            assert 2 * len(pass_rows) < 6000
            pass_counts_by_source.update({row["src"] for row in pass_rows})
            rows += pass_rows
    assert set(pass_counts_by_source.values()) == {1}
    assert sorted(rows, key=lambda row: row["weight"]) == duckdb.sql(ADJACENCY_SQL).to_arrow_table().to_pylist()


def test_split_into_blocks_keeps_each_source_in_one_block(adjacency_lists, monkeypatch):
    monkeypatch.setattr(edge_chunks, "PAIRS_PER_BLOCK", 1001)
    blocks = list(edge_chunks.split_into_blocks(adjacency_lists))
    assert len(blocks) == 60
    assert sum(len(block["src"].unique()) for block in blocks) == len(adjacency_lists["src"].unique())
    assert sorted(pa.concat_tables(blocks)["weight"].to_pylist()) == sorted(adjacency_lists["weight"].to_pylist())


def test_split_into_blocks_of_empty_table_yields_nothing(adjacency_lists):
    assert not list(edge_chunks.split_into_blocks(adjacency_lists[:0]))
