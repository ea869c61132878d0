import random
from dataclasses import replace
from datetime import UTC

import pytest

from hopline.etl.sources.tables import TABLE_SCHEMAS
from hopline.graph import cooccurrence
from hopline.graph.edge_queries import build_pair_queries
from hopline.graph.edges import ROWS_PER_TASK, count_daily_edges
from hopline.graph.neighbors import select_top_neighbors
from hopline.graph.rollups import EdgePartition
from hopline.graph.windows import EDGE_BYTES_PER_TASK, EdgeTables, EdgeWindow
from hopline.schema.relations import RELATIONS
from tests.reference import naive
from tests.support.random_logs import DAYS, generate_logs, generate_tickets

GRAPH_DAYS = [DAYS[0], DAYS[3], DAYS[5], DAYS[6]]  # No events precede the first, and an empty day precedes the second.


def compute_neighbors_with_spark(spark, table, log_rows, relations, max_group, task_count):
    """Return the neighbor rows of `GRAPH_DAYS`, overstating input sizes to get at least `task_count` tasks."""
    spark.conf.set("spark.sql.session.timeZone", "UTC")
    rows = [row | {"date": row["day"], "weight": float(row.get("weight") or 1)} for row in log_rows]
    frame = spark.createDataFrame(rows, TABLE_SCHEMAS[table])
    if table == "events":
        groups = cooccurrence.group_by_session(frame, ["query", "item", "user"])
    else:
        groups = cooccurrence.group_by_order(frame)
    queries = build_pair_queries(relations, {}, table, max_group)
    edges = count_daily_edges(groups, queries, task_count * ROWS_PER_TASK).to_spark()

    partitions = {
        (day, relation): [
            EdgePartition("edges", naive.add_days(day, -age_days)) for age_days in range(1, relation.window_days + 1)
        ]
        for day in GRAPH_DAYS
        for relation in relations
    }
    window = EdgeWindow(partitions, EdgeTables({"edges": edges}, task_count * EDGE_BYTES_PER_TASK))
    return select_top_neighbors(window).collect()


@pytest.mark.parametrize(
    ("table", "seed"), [("events", 10), ("events", 11), ("events", 12), ("tickets", 1), ("tickets", 2), ("tickets", 3)]
)
def test_top_neighbors_match_reference_with_many_tasks(spark, table, seed):
    rng = random.Random(seed)
    log_rows = naive.clean_rows(generate_logs(seed, UTC)[0] if table == "events" else generate_tickets(seed), UTC)
    max_group = rng.choice([2, 7, 50])
    task_count = rng.choice([5, 11])
    settings_by_relation = {
        name: {"top_n": rng.randint(1, 8), "window_days": rng.randint(1, 5), "rank_by": rng.choice(["count", "cosine"])}
        for name, relation in RELATIONS.items()
        if relation.table == table and relation.per != "user"
    }
    relations = [replace(RELATIONS[name], **settings) for name, settings in settings_by_relation.items()]

    rows = compute_neighbors_with_spark(spark, table, log_rows, relations, max_group, task_count)

    assert {row.relation for row in rows} == settings_by_relation.keys()
    actual = {(row.date, row.relation, row.src): list(zip(row.dst, row.weight, strict=True)) for row in rows}
    assert actual == {
        (day, name, src): neighbors
        for day in GRAPH_DAYS
        for name, settings in settings_by_relation.items()
        for src, neighbors in naive.compute_neighbors(log_rows, day, name, max_group=max_group, **settings).items()
    }
