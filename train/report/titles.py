"""Look up the titles of the few nodes that a page shows."""

from collections.abc import Iterable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from hopline.config.sources import Sources
from hopline.schema.keys import hash_id
from hopline.schema.tables import TITLE_TABLES
from hopline.storage.data_files import read_files
from hopline.storage.snapshot import Snapshot

TITLE_SCHEMA = pa.schema({"key": pa.int64(), "time": pa.timestamp("us", "UTC"), "title": pa.string()})


def read_titles(
    sources: Sources, snapshots: Mapping[str, Snapshot], nodes: Iterable[tuple[str, str]]
) -> dict[tuple[str, str], str]:
    """Return the latest title of each (type, id) pair in `nodes` that has one."""
    nodes_by_key = {hash_id(*node): node for node in nodes}
    row_filter = pc.field("key").isin(pa.array(nodes_by_key, pa.int64()))
    titles: dict[tuple[str, str], str] = {}
    for source_name, table in TITLE_TABLES.items():
        if getattr(sources, source_name):
            files = snapshots[table].list_files(sorted(snapshots[table].files_by_day))
            rows = read_files(files, TITLE_SCHEMA, row_filter).sort_by([("time", "ascending"), ("title", "ascending")])
            titles |= {nodes_by_key[row["key"]]: row["title"] for row in rows.to_pylist()}
    return titles


def format_node_label(node_id: str, title: str | None) -> str:
    return f"{title} ({node_id})" if title else node_id
