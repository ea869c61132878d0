"""The limits on each query's rows must not change its result, and must keep it within DuckDB's memory limit."""

from dataclasses import replace
from datetime import UTC
from types import SimpleNamespace

import duckdb
import pyarrow as pa
import pytest

from hopline import duckdb_session
from hopline.etl.sources.tables import TABLE_SCHEMAS
from hopline.graph import edge_chunks, edges, windows
from hopline.graph.cooccurrence import group_by_session
from hopline.graph.edge_queries import build_pair_queries
from hopline.graph.neighbors import rank_neighbors, select_top_neighbors
from hopline.graph.rollups import EdgePartition
from hopline.schema.relations import RELATIONS
from hopline.spark import ArrowFrame
from tests.reference import naive
from tests.support.random_logs import DAYS, generate_logs

SOURCE_COUNT = 20_000
SINGLE_EDGES_SQL = f"""
    SELECT *, {edge_chunks.HASH_BUCKET_SQL} FROM (
        SELECT 20210601 AS date, 'a' || n AS src, ['b' || n] AS dst, [1.0::DOUBLE] AS weight, NULL::INT[] AS seen
        FROM range({SOURCE_COUNT}) numbers(n)
    )
"""


@pytest.mark.parametrize("rank_by", ["count", "cosine"])
def test_rank_neighbors_of_many_sources_fits_in_memory(rank_by):
    relation = replace(RELATIONS["i2i"], top_n=1000, rank_by=rank_by)
    with duckdb_session.open_task_database() as database:
        database.execute("SET memory_limit = '300MB'")  # One query over all the sources needs more than twice this.
        blocks = list(rank_neighbors(relation, database, duckdb.sql(SINGLE_EDGES_SQL).to_arrow_table()))
    pairs = [
        (row["src"], *(entry["dst"] for entry in row["neighbors"])) for block in blocks for row in block.to_pylist()
    ]
    expected = [(f"a{index}", f"b{index}") for index in range(SOURCE_COUNT)]
    assert sorted(pairs) == sorted(expected if rank_by == "count" else [pair[::-1] for pair in expected])


def test_collect_lists_splits_a_large_source(monkeypatch):
    monkeypatch.setattr(duckdb_session, "MAX_LISTED_ROWS", 4000)
    tables = duckdb_session.collect_lists(
        duckdb.sql("SELECT 'hub' AS src, range AS dst FROM range(10000)"), "src", ["dst"]
    )
    lists = [row["dst"] for table in tables for row in table.to_pylist()]
    assert list(map(len, lists)) == [4000, 4000, 2000]
    assert sorted(value for values in lists for value in values) == list(range(10000))


def run_in_driver(spark, monkeypatch):
    """Run each task function in this process, where the limits can be lowered."""

    def map_partitions(frame, function, ddl):
        output = ArrowFrame.from_spark(frame).add_transform(lambda _: function(frame.toArrow()), ddl)
        rows = pa.concat_tables(output.transform([]))
        return SimpleNamespace(to_spark=lambda: spark.createDataFrame(rows))

    for module in (edges, windows):
        monkeypatch.setattr(module, "map_partitions", map_partitions)
        monkeypatch.setattr(module, "compute_task_count", lambda *_: 1)


def test_top_neighbors_of_rollup_match_reference_with_small_limits(spark, monkeypatch):
    run_in_driver(spark, monkeypatch)
    monkeypatch.setattr(edges, "PAIRS_PER_PASS", 600)
    monkeypatch.setattr(edge_chunks, "BYTES_PER_PASS", 10_000)
    monkeypatch.setattr(edge_chunks, "PAIRS_PER_BLOCK", 150)
    monkeypatch.setattr(duckdb_session, "MAX_LISTED_ROWS", 100)
    spark.conf.set("spark.sql.session.timeZone", "UTC")
    log_rows = naive.clean_rows(generate_logs(10, UTC)[0], UTC)
    rows = [row | {"date": row["day"], "weight": float(row.get("weight") or 1)} for row in log_rows]
    groups = group_by_session(spark.createDataFrame(rows, TABLE_SCHEMAS["events"]), ["query", "item", "user"])
    settings = {"i2i": {"rank_by": "cosine"}, "q2q": {"rank_by": "count"}, "u2i": {"rank_by": "cosine"}}
    settings["i2i_next"] = {"rank_by": "cosine"}
    relations = [replace(RELATIONS[name], top_n=3, **values) for name, values in settings.items()]
    queries = build_pair_queries(relations, {}, "events", 7)

    daily = windows.EdgeTables({"edges": edges.count_daily_edges(groups, queries, 1).to_spark()}, 1)
    inputs = {DAYS[6]: [EdgePartition("edges", day) for day in DAYS[:6]]}
    totals = windows.EdgeTables({"totals": windows.aggregate_edges(daily, inputs, queries).to_spark()}, 1)
    partitions = {(DAYS[6], relation): [EdgePartition("totals", DAYS[6])] for relation in relations}
    ranked = select_top_neighbors(windows.EdgeWindow(partitions, totals)).collect()

    assert sorted((row.relation, row.src, list(zip(row.dst, row.weight, strict=True))) for row in ranked) == sorted(
        (name, src, neighbors)
        for name, values in settings.items()
        for src, neighbors in naive.compute_neighbors(
            log_rows, DAYS[6], name, max_group=7, top_n=3, window_days=6, **values
        ).items()
    )
