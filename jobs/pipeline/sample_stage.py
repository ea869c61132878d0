"""The steps that write `samples`, the distributions of sampled negatives, and the affinities that a model serves."""

import logging
from collections.abc import Collection, Iterable, Sequence
from functools import partial

from pyspark.sql import DataFrame

from hopline.errors import InputError
from hopline.etl.delta.lake import Lake
from hopline.etl.samples.build import (
    build_affinities,
    build_negative_distribution,
    build_sample_rows,
    estimate_clocks,
    select_positive_events,
)
from hopline.etl.samples.clocks import MAX_SKEW, DayClock
from hopline.etl.samples.counters import CounterSources
from hopline.etl.samples.flatten import Flattener
from hopline.etl.samples.tabular import build_table_samples
from hopline.features.attributes import NodeAttributes
from hopline.features.counter_files import CounterFiles
from hopline.features.graph_files import GraphFiles
from hopline.features.sample_spec import SampleSpec
from hopline.fingerprint import Fingerprints
from hopline.jobs.pipeline.build_report import BuildReport, write_table
from hopline.jobs.pipeline.context import PipelineContext
from hopline.jobs.pipeline.counter_stage import list_windows
from hopline.jobs.pipeline.event_types import read_coded_table, warn_about_unmatched_types
from hopline.jobs.pipeline.graph_stage import GRAPH_STEP
from hopline.jobs.pipeline.ingest_stage import read_source_table
from hopline.jobs.pipeline.scheduler import Step
from hopline.jobs.planning.plan import list_history_days
from hopline.jobs.planning.tabular_plan import TabularPlan
from hopline.schema import dates
from hopline.schema.splits import Partition
from hopline.schema.tables import (
    ATTRIBUTE_TABLE_BY_TYPE,
    ATTRIBUTE_TABLES,
    COUNTER_TABLES,
    COUNTERS,
    EMBEDDINGS,
    EVENTS,
    HABITS,
    NEGATIVE_POOLS,
    NEIGHBORS,
    NODES,
    SAMPLES,
    TABLE,
)
from hopline.spark import ArrowFrame

log = logging.getLogger(__name__)

PAIRS_PER_ROW = 4  # roughly the number of aggregated pairs that take as much memory as one candidate
SAMPLE_FILE_BYTES = 16 << 20  # in memory; the trainer shuffles whole files, so each must be small


def plan_sample_steps(
    context: PipelineContext, spec: SampleSpec, days: Sequence[Partition], serving_days: Sequence[int]
) -> list[Step[BuildReport]]:
    """Return the steps for the stale samples of `days` and the stale affinities of `serving_days`."""
    lake, plan, steps = context.lake, context.plan, []
    if stale := lake.find_stale_partitions(SAMPLES, plan.compute_sample_fingerprints(days, spec)):
        steps += plan_negative_pool_steps(context, spec, list(stale))
        dependencies = [plan.request_table, EVENTS, GRAPH_STEP, NEGATIVE_POOLS]
        if spec.counters:
            dependencies += [*plan.counters.tables, COUNTERS, EMBEDDINGS, *ATTRIBUTE_TABLES]
        steps.append(Step(SAMPLES, dependencies, partial(_write_samples, context, spec, stale)))
    if spec.settings.habits:
        expected = {day: plan.compute_affinity_fingerprint(day, spec) for day in serving_days}
        if stale := lake.find_stale_partitions(HABITS, expected):
            steps.append(Step(HABITS, [EVENTS], partial(_write_affinities, context, spec, stale)))
    return steps


def plan_negative_pool_steps(
    context: PipelineContext, spec: SampleSpec, days: Sequence[int]
) -> list[Step[BuildReport]]:
    """Return the step, if one is needed, that writes the distributions from which `days` sample their negatives."""
    if not spec.sampled_negatives:
        return []
    expected = context.plan.compute_negative_pool_fingerprints(days, spec)
    stale = context.lake.find_stale_partitions(NEGATIVE_POOLS, expected)
    return [Step(NEGATIVE_POOLS, [EVENTS], partial(_write_negative_pools, context.lake, spec, stale))] if stale else []


def compute_sample_rows(
    context: PipelineContext, spec: SampleSpec, days: Sequence[Partition], gathers_counters: bool = False
) -> ArrowFrame:
    """Return the samples of `days`. Their sources, graphs, counters and negative pools must be up to date.

    With `gathers_counters`, the rows also have the columns that are otherwise gathered by key when they are read.
    """
    lake, plan = context.lake, context.plan
    if isinstance(plan, TabularPlan):
        rows, row_count = read_source_table(lake, TABLE, plan.list_source_days(days))
        samples = build_table_samples(rows, plan.source, spec, row_count)
        return ArrowFrame.from_spark(samples.where(samples["date"].isin(list(days))))

    if spec.event_types:
        warn_about_unmatched_types(lake, days, spec.event_types, spec.settings.positive_types)
    requests, candidate_count = read_coded_table(lake, plan.request_table, days, spec.event_types)
    events, event_count = read_coded_table(lake, EVENTS, list_history_days(days, spec.settings), spec.event_types)
    graphs = {
        day: GraphFiles.from_snapshots(lake.get_snapshot(NEIGHBORS), lake.get_snapshot(NODES), day) for day in days
    }
    negative_pools = {}
    if spec.sampled_negatives:
        candidate_count *= 1 + spec.settings.negatives
        negative_pools = {day: lake.get_snapshot(NEGATIVE_POOLS).list_files([day]) for day in days}
    row_count = candidate_count + event_count
    if spec.counters and spec.counters.has_users:  # A task also merges the pairs of its users over the window.
        row_count += lake.get_snapshot(EVENTS).count_rows(plan.counters.list_source_days([max(days)])) // PAIRS_PER_ROW
    clocks = _estimate_and_validate_clocks(context, spec, days, requests, events)
    counters = _list_counter_sources(context, spec, days, gathers_counters)
    flattener = Flattener(spec, graphs, clocks, negative_pools, context.config.timezone, counters)
    return build_sample_rows(requests, events, flattener, row_count)


def _list_counter_sources(
    context: PipelineContext, spec: SampleSpec, days: Sequence[int], gathers_counters: bool
) -> CounterSources | None:
    if not spec.counters:
        return None
    lake, attribute_table = context.lake, ATTRIBUTE_TABLE_BY_TYPE[spec.settings.candidate]
    snapshots = {table: lake.get_snapshot(table) for table in COUNTER_TABLES}
    load_attributes = None
    if spec.counters.attribute_slots:
        source = getattr(context.config.sources, attribute_table)
        features = {name: kind for name, kind in source.features.items() if kind != "vector"}
        source = source.model_copy(update={"features": features})
        load_attributes = partial(
            NodeAttributes.read, lake.get_snapshot(attribute_table).list_files_before(max(days)), source
        )
    return CounterSources(
        {day: CounterFiles.from_snapshots(snapshots, day) for day in days},
        list_windows(lake, context.plan.counters, days),
        load_attributes,
        gathers_counters,
    )


def _estimate_and_validate_clocks(
    context: PipelineContext, spec: SampleSpec, days: Sequence[int], requests: DataFrame, events: DataFrame
) -> dict[int, DayClock]:
    """Return the clock of each day. Raise `InputError` if clicks are logged hours before their impressions."""
    sources = context.config.sources
    row_counts = _count_rows_by_day(context.lake, {context.plan.request_table, EVENTS}, days)
    impressions = requests if sources.impressions and sources.events else None
    clocks = estimate_clocks(events, impressions, spec, context.config.timezone, row_counts)
    if skews := {day: clock.skew for day, clock in clocks.items() if clock.skew > spec.settings.history_delay}:
        skew = max(skews.values())
        cause = f"sources.events logs clicks up to {skew} seconds before their impressions ({dates.format_days(skews)})"
        if skew > MAX_SKEW:
            raise InputError(
                f"{cause}, which leaks the label; check the time zones of both sources, or, if those events are not "
                f"the clicks, set samples.history_delay to {skew}"
            )
        log.warning("%s, so histories omit that period, as with samples.history_delay: %d", cause, skew)
    return clocks


def _count_rows_by_day(lake: Lake, tables: Collection[str], days: Iterable[int]) -> dict[int, int]:
    return {day: sum(lake.get_snapshot(table).count_rows([day]) for table in tables) for day in days}


def _write_samples(context: PipelineContext, spec: SampleSpec, stale: Fingerprints) -> BuildReport:
    rows = compute_sample_rows(context, spec, list(stale))
    return write_table(context.lake, SAMPLES, rows, stale, file_bytes=SAMPLE_FILE_BYTES)


def _write_negative_pools(lake: Lake, spec: SampleSpec, stale: Fingerprints) -> BuildReport:
    events, _ = read_coded_table(lake, EVENTS, list(stale), spec.event_types)
    row_counts = _count_rows_by_day(lake, [EVENTS], stale)
    if spec.positive_codes:  # The positives can be a small share of the events.
        row_counts |= dict(select_positive_events(events, spec).groupBy("date").count().collect())
    pools = build_negative_distribution(events, spec, row_counts)
    lake.overwrite_partitions(NEGATIVE_POOLS, pools, stale)
    return BuildReport()  # results do not list this table


def _write_affinities(context: PipelineContext, spec: SampleSpec, stale: Fingerprints) -> BuildReport:
    history_days = dates.list_preceding_days(stale, spec.settings.history_days)
    events, row_count = read_coded_table(context.lake, EVENTS, history_days, spec.event_types)
    rows = build_affinities(events, list(stale), spec, context.config.timezone, row_count)
    return write_table(context.lake, HABITS, rows, stale)
