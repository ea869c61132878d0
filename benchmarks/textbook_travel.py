"""The travel baseline: one day's neighbor lists, degrees and groups, recomputed from a year of tickets in Spark.

Run it as `spark-submit textbook_travel.py TICKETS OUTPUT 2021-06-07`, with the same jars and memory as hopline.
"""

import sys

from graphframes import GraphFrame
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from textbook_spark import collect_sorted, create_delta_session, write_delta_table

WINDOW_DAYS = 365
TOP_N = 20
MAX_GROUP = 50
MAX_PARTNERS = 100


def count_edges(tickets: DataFrame) -> DataFrame:
    """Return the weight and the last day of each `companion`, `bought_for` and `bought_by` edge."""
    members = tickets.select("day", "order", "passenger").distinct()
    small_orders = members.groupBy("day", "order").count().where(F.col("count") <= MAX_GROUP).drop("count")
    members = members.join(small_orders, ["day", "order"])
    pairs = members.join(members.withColumnRenamed("passenger", "dst"), ["day", "order"])
    sales = tickets.select("day", "order", "buyer", "passenger").distinct()
    rows = pairs.select(F.lit("companion").alias("relation"), "day", F.col("passenger").alias("src"), "dst")
    rows = rows.union(sales.select(F.lit("bought_for"), "day", "buyer", "passenger"))
    rows = rows.union(sales.select(F.lit("bought_by"), "day", "passenger", "buyer"))
    aggregates = F.count("*").alias("weight"), F.max("day").alias("last_day")
    return rows.where("src != dst").groupBy("relation", "src", "dst").agg(*aggregates)


def main(ticket_directory: str, output_directory: str, day: str) -> None:
    spark = create_delta_session()
    tickets = spark.read.parquet(ticket_directory).withColumn("day", F.to_date("time"))
    tickets = tickets.where(F.datediff(F.lit(day), "day").between(1, WINDOW_DAYS))
    edges = count_edges(tickets).localCheckpoint()
    ranking = Window.partitionBy("relation", "src").orderBy(F.desc("weight"), F.desc("last_day"), "dst")
    top_edges = edges.withColumn("rank", F.row_number().over(ranking)).where(F.col("rank") <= TOP_N).localCheckpoint()
    list_columns = [collect_sorted(column, "rank").alias(column) for column in ("dst", "weight")]
    write_delta_table(top_edges.groupBy("relation", "src").agg(*list_columns), f"{output_directory}/neighbors")

    partners = edges.groupBy(F.col("src").alias("id")).agg(F.count_distinct("dst").alias("partners"))
    users = tickets.select(F.explode(F.array("buyer", "passenger")).alias("id")).distinct().join(partners, "id", "left")
    users = users.fillna(0).withColumn("abnormal", F.col("partners") > MAX_PARTNERS).localCheckpoint()
    companions = GraphFrame(users, edges.where("relation = 'companion'")).filterVertices("NOT abnormal")
    groups = companions.connectedComponents(broadcastThreshold=-1, use_local_checkpoints=True).select("id", "component")
    nodes = users.join(GraphFrame(users, top_edges).degrees, "id", "left").join(groups, "id", "left")
    write_delta_table(nodes, f"{output_directory}/nodes")


if __name__ == "__main__":
    main(*sys.argv[1:])
