"""Complete a source's index with the content of each partition, including the rows that the lake retains."""

import logging
from collections.abc import Collection
from dataclasses import replace

from hopline.errors import InputError
from hopline.etl.ingestion.retention import RetentionPlanner
from hopline.etl.ingestion.source_index import SourceIndex
from hopline.etl.ingestion.undated_history import plan_history
from hopline.schema.splits import Partition
from hopline.schema.tables import ATTRIBUTE_TABLES
from hopline.storage.snapshot import Snapshot

log = logging.getLogger(__name__)


def plan_source(
    index: SourceIndex,
    snapshot: Snapshot,
    logged_days: Collection[int],
    dropped_days: Collection[Partition] | None,
    is_writable: bool,
) -> SourceIndex:
    """Return `index` with its `days`.

    Args:
        index: A complete index.
        snapshot: The table that holds the source's stored rows.
        logged_days: The days that any log has rows for. They date a change to a source with no time.
        dropped_days: The days whose stored rows the user drops. Attributes and undated links drop all days, or none.
        is_writable: Whether this job may update the table, which it must have locked.

    Raises:
        InputError: The source has no rows although the table has, or retained rows can no longer be used.
    """
    source_table = index.source_table
    stored_days = {*snapshot.files_by_day, *snapshot.manifest_ids}
    has_attributes = source_table.table in ATTRIBUTE_TABLES
    if has_attributes and dropped_days is not None:
        dropped_days = stored_days
    elif has_attributes and stored_days and not index.valid_statistics:
        raise InputError(
            f"sources.{source_table.name}: {source_table.source.path} has no usable row, although it had before"
        )

    planner = RetentionPlanner(index, snapshot)
    if index.is_versioned:
        days = plan_history(planner, index, logged_days, drop_history=dropped_days is not None)
        required_days = {*days, *stored_days}
        for day, content in days.items():
            if content.earlier_files is not None:
                log.info("sources.%s has changed, and its new values apply after %d", source_table.name, day)
    else:
        days = planner.plan_days(dropped_days or ())
        # A manifest must follow its rows to other files before those files are corrected or removed in turn.
        required_days = {
            day
            for day, content in days.items()
            if is_writable
            and content.fingerprint == snapshot.fingerprints.get(str(day))
            and content.stored.settings == planner.empty_manifest.settings
            and content.manifest_id != snapshot.manifest_ids.get(day)
        }
    if is_writable:
        planner.update_manifests(days)
    required_days.update(dropped_days or ())
    return replace(index, days=days, stored_table_uri=snapshot.uri, required_days=required_days)
