"""`hopline clean`: expire old days, compact small files and delete unused ones."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from hopline.config.settings import Config
from hopline.etl.delta.maintenance import TableMaintenance
from hopline.etl.ingestion.rejects import group_rejects_by_day
from hopline.jobs.commands.date_arguments import Day, parse_day_range
from hopline.jobs.commands.leftovers import delete_leftovers
from hopline.jobs.pipeline.context import PipelineContext, open_context
from hopline.results import CommandResult
from hopline.schema import dates
from hopline.schema.splits import Partition, Split, filter_calendar_days
from hopline.schema.tables import (
    ATTRIBUTE_TABLES,
    CLICKS,
    EVENTS,
    IMPRESSIONS,
    NEIGHBORS,
    REJECTS,
    SAMPLES,
    TITLE_TABLES,
)
from hopline.storage.filesystem import resolve_filesystem
from hopline.storage.snapshot import is_hopline_table
from hopline.train.tracking.registry import Registry

# Target sizes on disk. The trainer shuffles whole files of samples, which are many times as large in memory.
COMPACTED_FILE_BYTES = 32 << 20
COMPACTED_SAMPLE_FILE_BYTES = 2 << 20


@dataclass(frozen=True)
class TableCleanup:
    expired: list[int]
    compacted: list[Partition]
    deleted_files: int


@dataclass(frozen=True)
class CleanResult(CommandResult):
    kept_from: int | None
    tables: dict[str, TableCleanup]
    pinned: dict[str, int]  # by table, the oldest Delta version that an aliased model was trained on
    leftovers: int  # the number of deleted temporary files, checkpoints and private tables
    dry_run: bool


def run_clean(config: Config, date: Day | None = None, dry_run: bool = False) -> CleanResult:
    last_day = max(parse_day_range(None, date), default=None)
    with open_context(config) as context:
        registry = Registry.open_if_exists(config.mlflow)
        pinned_versions = registry.get_oldest_table_versions(config.lake) if registry else {}
        first_retained_day = _find_first_retained_day(context, last_day)
        cutoffs = _compute_retention_cutoffs(context, first_retained_day)
        # This comes first, because the commits below need free disk space.
        leftover_count = delete_leftovers(context, registry, dry_run)
        tables = {}
        for table in _list_tables(config.lake):
            maintenance = TableMaintenance(config.lake, table, dry_run)
            expired = _list_expired_days(context, table, maintenance.days, cutoffs)
            maintenance.expire_days(expired)
            compacted = maintenance.compact_files(
                COMPACTED_SAMPLE_FILE_BYTES if table == SAMPLES else COMPACTED_FILE_BYTES
            )
            deleted_count = maintenance.vacuum_files(pinned_versions.get(table), config.clean.grace_hours)
            tables[table] = TableCleanup(expired, compacted, deleted_count)
    return CleanResult(first_retained_day, tables, pinned_versions, leftover_count, dry_run)


def _find_first_retained_day(context: PipelineContext, requested_day: int | None) -> int | None:
    """Count back from the last built day, not from today, so that a pipeline that has stopped loses nothing."""
    plan, config = context.plan, context.config
    built_days = filter_calendar_days(
        context.lake.get_snapshot(SAMPLES if plan.has_samples else NEIGHBORS).files_by_day
    )
    last_day = min(max(built_days, default=0), max(plan.logged_days, default=0))
    if requested_day:
        last_day = min(last_day, *plan.resolve_partitions([requested_day]))  # raises for a table with no time
    if not last_day:
        return None
    training_day_count = config.train.days + config.train.valid_days + 1 if plan.has_samples else 0
    return dates.add_days(last_day, 1 - max(config.clean.keep_days, training_day_count))


def _list_expired_days(
    context: PipelineContext, table: str, days: Iterable[Partition], cutoffs: Mapping[str, Partition]
) -> list[int]:
    expired = {day for day in filter_calendar_days(days) if day < cutoffs[table]}
    if table == REJECTS:  # it keeps the rejects of each source's retained days
        for source_table, index in context.source_indexes.items():
            retained_days = {day for day in index.partitions if day >= cutoffs[source_table]}
            expired -= group_rejects_by_day(index, retained_days).keys()
    return sorted(expired)


def _compute_retention_cutoffs(context: PipelineContext, first_day: int | None) -> Mapping[str, Partition]:
    """Return, for any table, the earliest partition that the days from `first_day` on are built from."""
    cutoffs: dict[str, Partition] = defaultdict(lambda: first_day or Split.UNDATED)
    cutoffs.update(dict.fromkeys([*ATTRIBUTE_TABLES, *TITLE_TABLES.values()], Split.UNDATED))
    if not (first_day and context.plan.has_graph):
        return cutoffs

    def retain(table: str, days: Iterable[Partition]) -> None:
        cutoffs[table] = min([cutoffs[table], *filter_calendar_days(days)])

    retain(EVENTS, [dates.add_days(first_day, -context.config.samples.history_days)])
    if context.plan.has_samples:
        for table, first_needed_day in context.plan.counters.list_first_days(first_day).items():
            retain(table, [first_needed_day])
    for source in context.plan.graph.edge_sources.values():
        retain(source.source_table.table, source.list_source_days([first_day]))
        for table in source.tables:
            retain(table, source.compute_edge_fingerprints([first_day]))
    retain(CLICKS, [cutoffs[IMPRESSIONS], cutoffs[EVENTS]])
    return cutoffs


def _list_tables(lake_root: str) -> list[str]:
    filesystem, path = resolve_filesystem(lake_root)
    names = (PurePosixPath(entry).name for entry in filesystem.ls(path, detail=False))
    return sorted(name for name in names if is_hopline_table(f"{lake_root}/{name}"))
