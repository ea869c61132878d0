"""The steps that write the daily aggregates and their rollups, and from those the counters and the embeddings."""

from collections.abc import Iterable, Sequence
from functools import partial

from hopline.etl.counters.daily import aggregate_days, sum_aggregates
from hopline.etl.counters.spec import CounterWindow
from hopline.etl.counters.user_item_graph import build_embeddings
from hopline.etl.counters.windows import build_counters
from hopline.etl.delta.lake import Lake
from hopline.features.counter_files import KEYED_SUBJECTS
from hopline.features.counter_spec import CounterSpec, Subject
from hopline.fingerprint import Fingerprints
from hopline.graph.rollups import EdgePartition
from hopline.jobs.pipeline.build_report import BuildReport, write_table
from hopline.jobs.pipeline.event_types import read_coded_table
from hopline.jobs.pipeline.scheduler import Step
from hopline.jobs.planning.counter_plan import CounterPlan
from hopline.jobs.planning.windowed_table import RollupPartitions
from hopline.schema.tables import AGGREGATES, COUNTERS, EMBEDDINGS, PAIR_COUNTERS
from hopline.storage.data_files import DataFile


def plan_aggregate_steps(lake: Lake, plan: CounterPlan, days: Sequence[int]) -> list[Step[BuildReport]]:
    """Return the steps for the stale aggregates and rollups in the windows of `days`."""
    steps = []
    if stale := lake.find_stale_partitions(AGGREGATES, plan.compute_aggregate_fingerprints(days)):
        steps.append(Step(AGGREGATES, plan.source_tables, partial(_write_aggregates, lake, plan, stale)))
    for rollup in plan.plan_rollups(days):
        if stale := lake.find_stale_partitions(rollup.table, rollup.fingerprints):
            input_tables = {partition.table for day in stale for partition in rollup.inputs[day]}
            steps.append(Step(rollup.table, input_tables, partial(_write_rollup, lake, plan, rollup, stale)))
    return steps


def plan_counter_steps(
    lake: Lake, plan: CounterPlan, spec: CounterSpec, days: Sequence[int], serving_days: Sequence[int]
) -> list[Step[BuildReport]]:
    """Return the steps for what the samples of `days` read, and for what a model serves on `serving_days`."""
    steps, all_days = [], sorted({*days, *serving_days})
    subjects_and_days = {COUNTERS: (KEYED_SUBJECTS, all_days), PAIR_COUNTERS: ((Subject.USER_PAIR,), serving_days)}
    for table, (subjects, table_days) in subjects_and_days.items():
        used_subjects = list(filter(spec.list_counters, subjects))
        stale = lake.find_stale_partitions(table, plan.compute_counter_fingerprints(table_days, spec))
        if used_subjects and stale:
            steps.append(
                Step(table, plan.tables, partial(_write_counters, lake, plan, table, spec, used_subjects, stale))
            )
    stale = lake.find_stale_partitions(EMBEDDINGS, plan.compute_embedding_fingerprints(all_days, spec))
    if spec.embedding_size and stale:
        steps.append(Step(EMBEDDINGS, plan.tables, partial(_write_embeddings, lake, plan, spec, stale)))
    return steps


def list_windows(lake: Lake, plan: CounterPlan, days: Iterable[int]) -> dict[int, CounterWindow]:
    """Return the files of each day's window, whose aggregates must be up to date."""
    return {day: CounterWindow(day, _list_files(lake, plan.list_partitions(day)), plan.settings) for day in days}


def _list_files(lake: Lake, partitions: Iterable[EdgePartition]) -> list[DataFile]:
    return [file for partition in partitions for file in lake.get_snapshot(partition.table).list_files([partition.day])]


def _write_aggregates(lake: Lake, plan: CounterPlan, stale: Fingerprints) -> BuildReport:
    event_types = plan.settings.event_types
    sources = {table: read_coded_table(lake, table, list(stale), event_types) for table in plan.source_tables}
    return write_table(lake, AGGREGATES, aggregate_days(sources, plan.settings), stale)


def _write_rollup(lake: Lake, plan: CounterPlan, rollup: RollupPartitions, stale: Fingerprints) -> BuildReport:
    files_by_day = {day: _list_files(lake, rollup.inputs[day]) for day in stale}
    rows = sum_aggregates(lake.spark, files_by_day, bool(plan.settings.event_types))
    return write_table(lake, rollup.table, rows, stale)


def _write_counters(
    lake: Lake, plan: CounterPlan, table: str, spec: CounterSpec, subjects: Sequence[Subject], stale: Fingerprints
) -> BuildReport:
    return write_table(lake, table, build_counters(lake.spark, spec, subjects, list_windows(lake, plan, stale)), stale)


def _write_embeddings(lake: Lake, plan: CounterPlan, spec: CounterSpec, stale: Fingerprints) -> BuildReport:
    windows = list_windows(lake, plan, stale)
    rows = build_embeddings(lake.spark, plan.settings.candidate, spec.embedding_size, plan.window_days, windows)
    return write_table(lake, EMBEDDINGS, rows, stale)
