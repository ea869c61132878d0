"""The context that every stage reads: the configuration, the lake, the source indexes and the build plan."""

import logging
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hopline.config.settings import Config
from hopline.etl.delta.lake import Lake
from hopline.etl.ingestion.attribution_plan import plan_attribution
from hopline.etl.ingestion.indexer import index_new_files
from hopline.etl.ingestion.planning import plan_source
from hopline.etl.ingestion.rejects import validate_timestamps
from hopline.etl.ingestion.source_index import SourceIndex
from hopline.etl.ingestion.staging import open_shared_directory
from hopline.etl.sources.catalog import list_any_source
from hopline.etl.sources.listing import SourceListing
from hopline.etl.sources.tables import SourceTable, list_source_tables
from hopline.fingerprint import compute_fingerprint
from hopline.jobs.pipeline.scheduler import Step, run_steps
from hopline.jobs.planning.plan import BuildPlan
from hopline.jobs.planning.tabular_plan import TabularPlan
from hopline.jobs.synthetic_logs.generate import write_logs
from hopline.schema.splits import Partition
from hopline.schema.tables import ATTRIBUTE_TABLES, CLICKS, COUNTER_TABLES, HABITS, IMPRESSIONS, NEGATIVE_POOLS, SAMPLES
from hopline.storage.filesystem import is_s3, validate_store_access

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PipelineContext:
    """One listing of the sources, and the plan that follows from it. `open_context` creates it."""

    config: Config
    lake: Lake
    source_indexes: Mapping[str, SourceIndex]  # by table
    plan: BuildPlan

    def get_source_table_versions(self) -> dict[str, int | None]:
        return {table: self.lake.get_snapshot(table).version for table in self.source_indexes}


@contextmanager
def open_context(
    config: Config, lock: bool = True, dropped_days: Mapping[str, Collection[Partition]] | None = None
) -> Iterator[PipelineContext]:
    """List and index the sources, with the lake locked against other jobs. A read-only command needs no `lock`.

    `dropped_days` has, by source name, the days that must not retain the rows of vanished files.
    """
    if config.demo_logs and not Path(config.demo_logs).exists():
        write_logs(config.demo_scenario, Path(config.demo_logs))
        log.info("generated the demo's logs in %s", config.demo_logs)
    validate_store_access(config.lake, "lake")
    lake = Lake(config.lake, config.timezone, any(map(is_s3, [config.lake, *config.sources.paths])))
    with (
        lake.acquire_write_lock() if lock else nullcontext(),
        open_shared_directory(lake.root) if lock else nullcontext() as staging_directory,
    ):
        yield _create_context(config, lake, lock, dropped_days or {}, staging_directory)


@contextmanager
def reopen_context(context: PipelineContext, source_versions: Mapping[str, int | None]) -> Iterator[PipelineContext]:
    """Lock the lake again for a context whose lock was released when its tables had `source_versions`.

    The sources are listed again only if another job has since ingested some, because the old listing would undo that.
    """
    with context.lake.acquire_write_lock():
        is_current = context.get_source_table_versions() == source_versions
        yield context if is_current else _create_context(context.config, context.lake, True, {})


def fork_context(context: PipelineContext, config: Config) -> PipelineContext:
    """Return a context for the same source files under other settings.

    The tables that those settings change are written to private directories, so the public ones are left unchanged.
    """
    # Unlike ==, `serialize` depends on the order of the features, which determines the layout of the rows.
    if config.sources.serialize() != context.config.sources.serialize():
        return _create_isolated_context(context, config)
    plan = type(context.plan)(config, context.source_indexes)
    # No setting outside its source changes the samples of a `table`.
    directories = _choose_private_directories(context, config, plan) if plan.has_graph else {}
    return PipelineContext(config, context.lake.redirect_tables(directories), context.source_indexes, plan)


def _create_context(
    config: Config,
    lake: Lake,
    is_locked: bool,
    dropped_days: Mapping[str, Collection[Partition]],
    staging_directory: str | None = None,
) -> PipelineContext:
    indexes = _index_sources(config, lake, list_source_tables(config.sources), {}, staging_directory)
    logged_days = _list_logged_days(indexes)
    for table, index in indexes.items():
        source_dropped_days = dropped_days.get(index.source_table.name)
        indexes[table] = plan_source(index, lake.get_snapshot(table), logged_days, source_dropped_days, is_locked)
    indexes |= {table: plan_attribution(indexes[table], indexes, lake.get_snapshot(table)) for table in indexes}
    return _assemble_context(config, lake, indexes)


def _create_isolated_context(context: PipelineContext, config: Config) -> PipelineContext:
    """Share the source tables whose settings are unchanged, and copy the retained rows of the others."""
    source_tables = list_source_tables(config.sources)
    has_same_clicks = all(
        getattr(config.sources, name) == getattr(context.config.sources, name) for name in (CLICKS, IMPRESSIONS)
    )
    indexes = {
        table: index
        for table, index in context.source_indexes.items()
        if table in source_tables
        and compute_fingerprint(index.source_table.source) == compute_fingerprint(source_tables[table].source)
        and (has_same_clicks or not (index.source_table.clicks or source_tables[table].clicks))
    }
    lake = context.lake.create_isolated_lake(compute_fingerprint(config.sources, config.graph), indexes)
    listings = {index.source_table.name: index.listing for index in context.source_indexes.values()}
    other_tables = {table: source_table for table, source_table in source_tables.items() if table not in indexes}
    for table, index in _index_sources(config, lake, other_tables, listings).items():
        # The history of an undated source is valid for one set of settings only, so an isolated table has its own.
        snapshot = (lake if index.is_versioned else context.lake).get_snapshot(table)
        indexes[table] = plan_source(index, snapshot, context.plan.logged_days, None, is_writable=False)
    indexes |= {table: plan_attribution(indexes[table], indexes, lake.get_snapshot(table)) for table in other_tables}
    return _assemble_context(config, lake, {table: indexes[table] for table in source_tables})


def _index_sources(
    config: Config,
    lake: Lake,
    source_tables: Mapping[str, SourceTable],
    known_listings: Mapping[str, SourceListing],
    staging_directory: str | None = None,
) -> dict[str, SourceIndex]:
    """List each source that is not in `known_listings` (by source name), and index its new files."""
    listings, indexes = dict(known_listings), {}
    for table, source_table in source_tables.items():
        if source_table.name not in listings:  # impressions can fill two tables
            setting = f"sources.{source_table.name}.path"
            listings[source_table.name] = list_any_source(lambda: lake.spark, source_table.source, setting)
        indexes[table] = SourceIndex.load(lake.root, source_table, listings[source_table.name], config.timezone)
    steps = [
        Step(
            table, (), partial(index_new_files, lake.spark, index, staging_directory and f"{staging_directory}/{table}")
        )
        for table, index in indexes.items()
        if index.unindexed_files
    ]
    indexes |= run_steps(lake, steps)
    for index in indexes.values():
        validate_timestamps(lake, index)
    return indexes


def _list_logged_days(indexes: Mapping[str, SourceIndex]) -> set[int]:
    return {day for table, index in indexes.items() if table not in ATTRIBUTE_TABLES for day in index.calendar_days}


def _assemble_context(config: Config, lake: Lake, indexes: Mapping[str, SourceIndex]) -> PipelineContext:
    plan_class = TabularPlan if config.sources.table else BuildPlan
    return PipelineContext(config, lake, indexes, plan_class(config, indexes))


def _choose_private_directories(context: PipelineContext, config: Config, plan: BuildPlan) -> dict[str, str]:
    """Return a directory name for each table whose content under `plan` differs from that under `context.plan`."""
    graph_fingerprint, sample_spec = plan.graph.settings_fingerprint, plan.build_sample_spec(config.samples)
    graph_differs = graph_fingerprint != context.plan.graph.settings_fingerprint
    configured_spec = context.plan.build_sample_spec(context.config.samples)
    directories = dict.fromkeys(plan.graph.tables, graph_fingerprint) if graph_differs else {}
    if graph_differs or sample_spec != configured_spec:
        sample_directory = compute_fingerprint((graph_fingerprint, sample_spec))
        directories |= dict.fromkeys((SAMPLES, HABITS, NEGATIVE_POOLS), sample_directory)
    if plan.counters.settings != context.plan.counters.settings:
        directories |= dict.fromkeys(plan.counters.tables, plan.counters.settings_fingerprint)
    if (sample_spec.counters, plan.counters.settings) != (configured_spec.counters, context.plan.counters.settings):
        counter_directory = compute_fingerprint(sample_spec.counters, plan.counters.settings_fingerprint)
        directories |= dict.fromkeys(COUNTER_TABLES, counter_directory)
    return directories
