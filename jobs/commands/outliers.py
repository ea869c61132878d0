"""The orders and accounts that a day's travel graphs exclude, read from the lake without Spark."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from hopline.etl.delta.lake import Lake
from hopline.graph.edge_chunks import ADJACENCY_SCHEMA, deserialize_chunk
from hopline.graph.edge_queries import LARGE_ORDERS
from hopline.jobs.planning.graph_plan import GraphPlan
from hopline.schema.relations import COMPANION
from hopline.schema.tables import NODES, TICKETS
from hopline.storage.data_files import read_files

MAX_LISTED_OUTLIERS = 5
CHUNK_SCHEMA = pa.schema({"relation": pa.string(), "bundle": pa.binary()})
ACCOUNT_SCHEMA = pa.schema({"id": pa.string(), "partners": pa.int64(), "abnormal": pa.bool_()})


@dataclass(frozen=True)
class Outlier:
    id: str
    size: int


@dataclass(frozen=True)
class Outliers:
    limit: int
    count: int  # of the orders or accounts whose size exceeds `limit`
    largest: list[Outlier]


def find_large_orders(plan: GraphPlan, lake: Lake, day: int) -> Outliers | None:
    """Return the orders with more than `graph.max_group` passengers, or None if `companion` is not built."""
    if not (relations := [relation for relation in plan.relations if relation.name == COMPANION]):
        return None
    (partitions,) = plan.plan_windows([day], relations).values()
    files = [
        file for partition in partitions for file in lake.get_snapshot(partition.table).list_files([partition.day])
    ]
    chunks = read_files(files, CHUNK_SCHEMA, pc.field("relation") == LARGE_ORDERS)["bundle"]
    orders = pa.concat_tables([ADJACENCY_SCHEMA.empty_table(), *map(deserialize_chunk, chunks)])
    return _summarize_outliers(orders["src"], pc.list_flatten(orders["weight"]), plan.settings.max_group)


def find_abnormal_accounts(plan: GraphPlan, lake: Lake, day: int) -> Outliers | None:
    """Return the users with more than `graph.max_partners` partners, or None if no relation is built from tickets."""
    if TICKETS not in plan.edge_sources:
        return None
    accounts = read_files(lake.get_snapshot(NODES).list_files([day]), ACCOUNT_SCHEMA, pc.field("abnormal"))
    return _summarize_outliers(accounts["id"], accounts["partners"], plan.settings.max_partners)


def _summarize_outliers(ids: pa.ChunkedArray, sizes: pa.ChunkedArray, limit: int) -> Outliers:
    ranked = pa.table({"id": ids, "size": sizes.cast("int64")}).sort_by([("size", "descending"), ("id", "ascending")])
    return Outliers(limit, len(ranked), [Outlier(**row) for row in ranked[:MAX_LISTED_OUTLIERS].to_pylist()])
