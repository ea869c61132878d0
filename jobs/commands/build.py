"""`hopline ingest`, `hopline graph` and `hopline samples`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from hopline.config.settings import Config
from hopline.errors import InputError, format_suggestion
from hopline.etl.ingestion.row_counts import RowCounts, count_source_rows
from hopline.etl.sources.tables import list_source_tables
from hopline.jobs.commands.date_arguments import Day, parse_day_range, warn_if_no_logs
from hopline.jobs.commands.outliers import Outliers, find_abnormal_accounts, find_large_orders
from hopline.jobs.pipeline.build import build_graph, build_samples, ingest_sources
from hopline.jobs.pipeline.build_report import BuildReport
from hopline.jobs.pipeline.context import PipelineContext, open_context
from hopline.results import FLATTEN, OMIT_DEFAULT, CommandResult
from hopline.schema.splits import Partition, Split
from hopline.schema.tables import NEIGHBORS, NODES, SAMPLES, TICKETS


@dataclass(frozen=True)
class BuildResult(CommandResult):
    days: list[Partition]
    rows: dict[str, int]  # the row count of each output table on `days`
    report: BuildReport = field(metadata=FLATTEN)
    row_counts: dict[str, RowCounts] | None = field(default=None, metadata=OMIT_DEFAULT)  # by source
    large_orders: Outliers | None = field(default=None, metadata=OMIT_DEFAULT)
    abnormal_accounts: Outliers | None = field(default=None, metadata=OMIT_DEFAULT)


def run_ingest(
    config: Config, date: Day | None = None, first: Day | None = None, drop_stored: Sequence[str] = ()
) -> BuildResult:
    requested_days = parse_day_range(first, date)
    source_names = {source_table.name for source_table in list_source_tables(config.sources).values()}
    if unknown_names := set(drop_stored) - source_names:
        name = min(unknown_names)
        raise InputError(f"--drop-stored: there is no source '{name}'; {format_suggestion(name, sorted(source_names))}")
    with open_context(config, dropped_days=dict.fromkeys(drop_stored, requested_days)) as context:
        plan = context.plan
        days = plan.resolve_partitions(requested_days)
        report = ingest_sources(context, days)
        for table in (plan.request_table, TICKETS):
            warn_if_no_logs(context, table, days)
        days = days if plan.is_dated else [Split.UNDATED]
        row_counts = {
            index.source_table.name: count_source_rows(index, context.lake.get_snapshot(table), days)
            for table, index in plan.log_indexes.items()
            if not index.source_table.is_derived
        }
        return replace(_create_result(context, plan.log_indexes, days, report), row_counts=row_counts)


def run_graph(config: Config, date: Day, first: Day | None = None) -> BuildResult:
    days = parse_day_range(first, date)
    with open_context(config) as context:
        report = build_graph(context, days)
        graph_plan = context.plan.graph
        for source in graph_plan.edge_sources.values():
            warn_if_no_logs(context, source.source_table.table, source.list_source_days(days))
        return replace(
            _create_result(context, [NEIGHBORS, NODES], days, report),
            large_orders=find_large_orders(graph_plan, context.lake, days[-1]),
            abnormal_accounts=find_abnormal_accounts(graph_plan, context.lake, days[-1]),
        )


def run_samples(config: Config, date: Day | None = None, first: Day | None = None) -> BuildResult:
    requested_days = parse_day_range(first, date)
    with open_context(config) as context:
        days = context.plan.resolve_partitions(requested_days)
        report = build_samples(context, days)
        warn_if_no_logs(context, context.plan.request_table, days)
        return _create_result(context, [SAMPLES], days, report)


def _create_result(
    context: PipelineContext, tables: Iterable[str], days: Sequence[Partition], report: BuildReport
) -> BuildResult:
    row_counts = {table: context.lake.get_snapshot(table).count_rows(days) for table in tables}
    return BuildResult(list(days), row_counts, report, generated_data=bool(context.config.demo_logs))
