"""Read node attributes from the lake."""

from collections.abc import Mapping

from hopline.config.settings import Config
from hopline.features.attributes import NodeAttributes
from hopline.schema.splits import Partition
from hopline.schema.tables import ATTRIBUTE_TABLES
from hopline.storage.snapshot import Snapshot


def read_attributes(config: Config, snapshots: Mapping[str, Snapshot], day: Partition) -> dict[str, NodeAttributes]:
    """Read the attribute versions that precede `day`, for each attribute source that has features."""
    attributes = {}
    for table in ATTRIBUTE_TABLES:
        source = getattr(config.sources, table)
        if source and source.features:
            attributes[table] = NodeAttributes.read(snapshots[table].list_files_before(day), source)
    return attributes
