"""Build a day's graph as a GraphFrame, and compute node statistics from it.

For the statistics, a node has a separate vertex on each day, whose id is in the column `vertex`. A range of days is
therefore a single GraphFrame with no edges between days.
"""

from typing import get_args

from graphframes import GraphFrame
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from hopline.schema.keys import NodeType
from hopline.schema.relations import Relation
from hopline.spark import checkpoint_frame

COLUMN_TYPES = {
    "date": "int",
    "type": "string",
    "id": "string",
    "degree": "bigint",
    "key": "bigint",
    "popularity": "bigint",
    "partners": "bigint",
    "abnormal": "boolean",
    "group": "string",
    "group_size": "bigint",
    "pagerank": "double",
}
SCHEMA = ", ".join(f"{name} {data_type}" for name, data_type in COLUMN_TYPES.items())
PAGERANK_ITERATIONS = 20


def split_neighbors_and_nodes(neighbor_lists: DataFrame) -> tuple[DataFrame, DataFrame]:
    """Split the result of `select_top_neighbors` into the rows of `neighbors`, and the nodes with their popularity."""
    is_self_loop = F.col("relation").isin(list(get_args(NodeType)))
    nodes = _select_source_nodes(neighbor_lists.where(is_self_loop), F.col("relation"), F.col("weight")[0])
    return neighbor_lists.where(~is_self_loop), nodes


def add_missing_nodes(nodes: DataFrame, neighbor_lists: DataFrame, relation: Relation) -> DataFrame:
    """Add, with no popularity, the nodes of the symmetric `relation` that are not among `nodes`."""
    lists = neighbor_lists.where(F.col("relation") == relation.name)
    sources = _select_source_nodes(lists, F.lit(relation.src), F.lit(0))
    return nodes.union(sources.join(nodes, "vertex", "left_anti").select(nodes.columns))


def explode_edges(neighbor_lists: DataFrame) -> DataFrame:
    """Return one row per edge, with `src` and `dst` as keys, `weight`, `date` and `relation`."""
    dst_and_weight = F.inline(F.arrays_zip(F.col("dst_key").alias("dst"), "weight"))
    return neighbor_lists.select(F.col("src_key").alias("src"), dst_and_weight, "date", "relation")


def build_graph_frame(nodes: DataFrame, edges: DataFrame) -> GraphFrame:
    """Build one day's graph. A vertex has its node's key as `id`, and its node's original id as `name`."""
    return GraphFrame(nodes.withColumnRenamed("id", "name").withColumnRenamed("key", "id"), edges)


def add_degrees(nodes: DataFrame, top_neighbors: DataFrame) -> DataFrame:
    """Add `degree`: the number of a node's incoming and outgoing edges in its day's top-N graph."""
    degrees = build_vertex_graph(nodes, _build_vertex_edges(top_neighbors)).degrees.withColumnRenamed("id", "vertex")
    return join_node_statistics(nodes, degrees).fillna({"degree": 0})


def add_pagerank(nodes: DataFrame, all_neighbors: DataFrame) -> DataFrame:
    """Add `pagerank`: the unweighted PageRank over the lists `all_neighbors`, scaled to a mean of 1 on each day."""
    vertices = nodes.select(F.col("vertex").alias("id"), "date")
    graph = GraphFrame(vertices, checkpoint_frame(_build_vertex_edges(all_neighbors)))
    ranks = checkpoint_frame(graph.pageRank(maxIter=PAGERANK_ITERATIONS).vertices)
    # GraphFrames normalizes over all the days together, which would let a later day change an earlier day's values.
    daily_means = ranks.groupBy("date").agg(F.avg("pagerank").alias("mean"))
    scaled_ranks = ranks.join(F.broadcast(daily_means), "date").select(
        F.col("id").alias("vertex"), F.round(F.col("pagerank") / F.col("mean"), 9).alias("pagerank")
    )
    return join_node_statistics(nodes, scaled_ranks)


def select_node_columns(nodes: DataFrame) -> DataFrame:
    """Return the rows of the `nodes` table, with null for each statistic that was not computed."""
    columns = {name: F.col(name) if name in nodes.columns else F.lit(None) for name in COLUMN_TYPES}
    return nodes.select(*(columns[name].cast(data_type).alias(name) for name, data_type in COLUMN_TYPES.items()))


def build_vertex_id(key: Column | str) -> Column:
    return F.xxhash64("date", key)


def build_vertex_graph(nodes: DataFrame, edges: DataFrame) -> GraphFrame:
    return GraphFrame(nodes.select(F.col("vertex").alias("id")), edges)


def join_node_statistics(nodes: DataFrame, statistics: DataFrame) -> DataFrame:
    return nodes.join(statistics.hint("shuffle_hash"), "vertex", "left")


def _select_source_nodes(neighbor_lists: DataFrame, node_type: Column, popularity: Column) -> DataFrame:
    return neighbor_lists.select(
        "date",
        node_type.alias("type"),
        F.col("src").alias("id"),
        F.col("src_key").alias("key"),
        popularity.cast("long").alias("popularity"),
        build_vertex_id("src_key").alias("vertex"),
    )


def _build_vertex_edges(neighbor_lists: DataFrame) -> DataFrame:
    edges = explode_edges(neighbor_lists)
    return edges.select(build_vertex_id("src").alias("src"), build_vertex_id("dst").alias("dst"))
