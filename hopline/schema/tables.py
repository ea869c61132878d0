"""The names of the lake's tables and internal directories."""

from hopline.schema.keys import NodeType

LAKE_FORMAT = 2
TABLE_DESCRIPTION = "Written by hopline"  # stored in each table's metadata, to identify the tables that hopline owns

# Everything in these directories of the lake can be rebuilt.
PRIVATE_DIRECTORY = "_hopline"
INDEX_DIRECTORY = f"{PRIVATE_DIRECTORY}/index"  # the source indexes
ISOLATED_DIRECTORY = f"{PRIVATE_DIRECTORY}/compare"  # tables built with overridden settings
TRAINING_CHECKPOINT_DIRECTORY = f"{PRIVATE_DIRECTORY}/training"
SPARK_CHECKPOINT_DIRECTORY = f"{PRIVATE_DIRECTORY}/spark"  # the temporary files of Spark's tasks

EVENTS = "events"
IMPRESSIONS = "impressions"
CLICKS = "clicks"
TICKETS = "tickets"
TABLE = "table"
LOG_TABLES = (EVENTS, IMPRESSIONS, CLICKS, TICKETS, TABLE)
ATTRIBUTE_TABLES: dict[str, NodeType] = {"users": "user", "items": "item", "queries": "query"}
ATTRIBUTE_TABLE_BY_TYPE = {node_type: table for table, node_type in ATTRIBUTE_TABLES.items()}
TITLE_TABLES = {"items": "item_titles", "queries": "query_titles"}  # by attribute source
REJECTS = "rejects"
EDGES = "edges"
NEIGHBORS = "neighbors"
NODES = "nodes"
HABITS = "habits"  # the table of user affinities, and the column of `samples` that is derived from it
AGGREGATES = "aggregates"
COUNTERS = "counters"
PAIR_COUNTERS = "pair_counters"  # of users and nodes, for the days that a model serves
EMBEDDINGS = "embeddings"
COUNTER_TABLES = (COUNTERS, PAIR_COUNTERS, EMBEDDINGS)
NEGATIVE_POOLS = "negative_pools"
SAMPLES = "samples"
SCORES = "scores"


def get_links_table(name: str) -> str:
    return f"links_{name}"
