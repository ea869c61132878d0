"""Select each node's top-N neighbors, or all its neighbors, from the edges in a window."""

from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa
from duckdb import DuckDBPyConnection
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from hopline.duckdb_session import collect_lists
from hopline.graph import edges
from hopline.graph.windows import WINDOW_EDGES_SQL, EdgeWindow, WindowQuery, query_blocks
from hopline.schema.relations import Relation
from hopline.spark import build_key_column

SCHEMA = f"{edges.SCHEMA}, src_key bigint, dst_key array<bigint>"
# DuckDB and Spark both compare structs field by field, so an ascending sort puts the best neighbor first: the highest
# score, then the most recent edge, then the smallest id.
NEIGHBOR_TYPE = "struct<negated_score: double, negated_last_day: int, dst: string, weight: double>"
RANKED_SCHEMA = f"date int, relation string, src string, neighbors array<{NEIGHBOR_TYPE}>"

# Among one node's neighbors, cosine similarity has the same order as weight^2 / (the neighbor's total weight). A task
# has the totals of only its own source nodes, so it scores the edges of the reverse relation and swaps their
# endpoints. The logarithm is rounded so that equal similarities stay equal.
COSINE_SQL = f"""
    SELECT dst AS src, src AS dst, weight, seen, round(
        ln(greatest({{numerator}} / ({{denominator}} * sum(weight) OVER (PARTITION BY src)), 1e-300)), 11
    ) AS score, (hash(dst) >> 32)::UINTEGER AS place
    FROM ({WINDOW_EDGES_SQL})
"""
# `shrunk_cosine` scales the cosine by weight / (weight + SHRINKAGE), so that a chance co-occurrence of two rare nodes
# ranks low.
SHRINKAGE = 5
SCORE_SQL_BY_RANKING = {
    "count": f"SELECT *, weight AS score FROM ({WINDOW_EDGES_SQL})",
    "cosine": COSINE_SQL.format(numerator="weight * weight", denominator=1),
    "shrunk_cosine": COSINE_SQL.format(numerator="pow(weight, 4)", denominator=f"pow(weight + {SHRINKAGE}, 2)"),
}
TOP_NEIGHBORS_SQL = """
    SELECT src, min(struct_pack(negated_score := -score, negated_last_day := -seen, dst, weight), {top_n}) AS neighbors
    FROM ({scored_edges}) GROUP BY src
"""
# `min(value, n)` allocates n slots for each source node. This many slots count as one edge of a block.
SLOTS_PER_EDGE = 10


def select_top_neighbors(window: EdgeWindow) -> DataFrame:
    """Return a row with `SCHEMA` for each day, relation and source node, with its `top_n` neighbors, best first."""
    relations = window.relations
    queries = []
    for (day, relation), partitions in window.partitions.items():
        inputs = {relation.name if relation.rank_by == "count" else relation.reverse: partitions}
        queries.append(WindowQuery(day, partial(rank_neighbors, relation), inputs, output_relation=relation.name))
    ranked = window.run_queries(queries, RANKED_SCHEMA)
    if any(relation.rank_by != "count" for relation in relations):
        # Cosine ranking returns a partial list from each pass of each task, so merge each node's lists.
        top_n = _build_relation_field_column(relations, "top_n")
        merged = F.slice(F.sort_array(F.flatten(F.collect_list("neighbors"))), 1, top_n)
        ranked = ranked.groupBy("date", "relation", "src").agg(merged.alias("neighbors"))
    return _add_key_columns(ranked.select("date", "relation", "src", "neighbors.dst", "neighbors.weight"), relations)


def select_all_neighbors(window: EdgeWindow) -> DataFrame:
    """Return rows with `SCHEMA` that list all the neighbors of each source node, in any number of lists."""
    queries = [
        WindowQuery(day, _list_neighbors, {relation.name: partitions}, output_relation=relation.name)
        for (day, relation), partitions in window.partitions.items()
    ]
    return _add_key_columns(window.run_queries(queries, edges.SCHEMA), window.relations)


def rank_neighbors(relation: Relation, database: DuckDBPyConnection, lists: pa.Table) -> Iterator[pa.Table]:
    """Yield `src` and its best `neighbors` in `lists`, which belong to the reverse relation for a cosine ranking."""
    scored_edges = SCORE_SQL_BY_RANKING[relation.rank_by]
    if relation.rank_by != "count":  # The scores have swapped endpoints, so they are split into blocks again.
        scores = [block.to_arrow_table() for block in query_blocks(database, scored_edges, lists)]
        if not scores:
            return
        lists, scored_edges = pa.concat_tables(scores), "FROM edges"
    sql = TOP_NEIGHBORS_SQL.format(scored_edges=scored_edges, top_n=relation.top_n)
    for block in query_blocks(database, sql, lists, relation.top_n // SLOTS_PER_EDGE):
        yield block.to_arrow_table()


def _list_neighbors(database: DuckDBPyConnection, lists: pa.Table) -> Iterator[pa.Table]:
    for pairs in query_blocks(database, WINDOW_EDGES_SQL, lists):
        yield from collect_lists(pairs, "src", ["dst", "weight"])


def _add_key_columns(neighbor_lists: DataFrame, relations: Sequence[Relation]) -> DataFrame:
    src_type = _build_relation_field_column(relations, "src")
    dst_type = _build_relation_field_column(relations, "dst")
    return neighbor_lists.select(
        "*",
        build_key_column(src_type, F.col("src")).alias("src_key"),
        F.transform("dst", lambda dst: build_key_column(dst_type, dst)).alias("dst_key"),
    )


def _build_relation_field_column(relations: Sequence[Relation], field_name: str) -> Column:
    """Build a column with the field `field_name` of the `Relation` that each row's `relation` names."""
    column = F.lit(None)
    for relation in relations:
        column = F.when(F.col("relation") == relation.name, getattr(relation, field_name)).otherwise(column)
    return column
