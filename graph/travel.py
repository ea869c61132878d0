"""User statistics from the untruncated travel graphs: partner counts, abnormal accounts and travel groups."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import pyarrow as pa
from duckdb import DuckDBPyConnection
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from hopline.graph.nodes import build_vertex_graph, build_vertex_id, join_node_statistics
from hopline.graph.rollups import EdgePartition
from hopline.graph.windows import EdgeWindow, WindowQuery, query_blocks
from hopline.schema.relations import COMPANION
from hopline.spark import build_key_column, checkpoint_frame, is_local

# `src < dst` lists each companion edge in one direction only, which is sufficient for connected components.
# An abnormal user joins no group, so its companions, whose number has no limit, are not listed.
PARTNERS_SQL = f"""
    WITH pairs AS MATERIALIZED (
        SELECT src, dst, bool_or(relation = '{COMPANION}') AS is_companion
        FROM (SELECT relation, src, unnest(dst) AS dst FROM edges) GROUP BY src, dst
    )
    SELECT src, count(*) AS partners, list(dst) FILTER (is_companion AND src < dst AND NOT is_abnormal) AS companions
    FROM (
        SELECT *, src IN (SELECT src FROM pairs GROUP BY src HAVING count(*) > {{max_partners}}) AS is_abnormal
        FROM pairs
    ) GROUP BY src
"""
PARTNERS_SCHEMA = "date int, src string, partners bigint, companions array<string>"


def add_travel_statistics(nodes: DataFrame, window: EdgeWindow, max_partners: int, include_groups: bool) -> DataFrame:
    """Add `partners` and `abnormal` to `nodes`, and also `group` and `group_size` if `include_groups`.

    `window` has the relations from tickets, in both directions. A user with more than `max_partners` is abnormal.
    """
    users = checkpoint_frame(_count_partners(window, max_partners))
    nodes = join_node_statistics(nodes, users.select("vertex", "partners"))
    nodes = nodes.withColumn("partners", F.when(F.col("type") == "user", F.coalesce("partners", F.lit(0))))
    nodes = nodes.withColumn("abnormal", F.col("partners") > max_partners)
    if not include_groups:
        return nodes
    # A user with no partners is a group of one. Abnormal users and other node types have no group.
    is_normal_user = ~F.col("abnormal")
    group_columns = {
        "group": F.when(is_normal_user, F.coalesce("group", F.col("id"))),
        "group_size": F.when(is_normal_user, F.coalesce("group_size", F.lit(1))),
    }
    return join_node_statistics(nodes, _find_travel_groups(users, max_partners)).withColumns(group_columns)


def _count_partners(window: EdgeWindow, max_partners: int) -> DataFrame:
    """Return `vertex`, `id`, `partners` and the vertex ids in `companions`, for each day and user with a partner."""
    inputs_by_day: dict[int, dict[str, Sequence[EdgePartition]]] = defaultdict(dict)
    for (day, relation), partitions in window.partitions.items():
        inputs_by_day[day][relation.name] = partitions
    sql = PARTNERS_SQL.format(max_partners=max_partners)

    def run_query(database: DuckDBPyConnection, lists: pa.Table) -> Iterator[pa.Table]:
        return (block.to_arrow_table() for block in query_blocks(database, sql, lists))

    queries = [WindowQuery(day, run_query, inputs) for day, inputs in inputs_by_day.items()]
    return window.run_queries(queries, PARTNERS_SCHEMA).select(
        _build_user_vertex_id(F.col("src")).alias("vertex"),
        F.col("src").alias("id"),
        "partners",
        F.transform("companions", _build_user_vertex_id).alias("companions"),
    )


def _build_user_vertex_id(user_id: Column) -> Column:
    return build_vertex_id(build_key_column("user", user_id))


def _find_travel_groups(users: DataFrame, max_partners: int) -> DataFrame:
    """Return `vertex`, `group` and `group_size` for the `users` who are not abnormal.

    A group is a connected component of the companion graph, and it is named after its smallest user id.
    """
    normal_users = users.where(F.col("partners") <= max_partners)
    abnormal_users = users.where(F.col("partners") > max_partners)
    edges = normal_users.select(F.col("vertex").alias("src"), F.explode("companions").alias("dst"))
    edges = checkpoint_frame(edges.join(abnormal_users.select(F.col("vertex").alias("dst")), "dst", "left_anti"))
    # The GraphX algorithm needs one iteration per hop of the longest path. The default algorithm keeps every edge
    # until its last iteration, and took twice as long as randomized contraction.
    components = build_vertex_graph(normal_users, edges).connectedComponents(
        "randomized_contraction", use_local_checkpoints=is_local(users.sparkSession)
    )
    members = checkpoint_frame(
        join_node_statistics(normal_users.select("vertex", "id"), components.withColumnRenamed("id", "vertex"))
    )
    components.unpersist()
    groups = members.groupBy("component").agg(F.min("id").alias("group"), F.count("*").alias("group_size"))
    return members.join(groups.hint("shuffle_hash"), "component").select("vertex", "group", "group_size")
