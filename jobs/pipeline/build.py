"""Bring tables up to date. Like `make`, each function also builds the stale partitions upstream of its target.

All steps are planned before any runs, since staleness depends only on the source indexes and the settings.
"""

from collections.abc import Mapping, Sequence

from hopline.errors import InputError
from hopline.features.sample_spec import SampleSpec
from hopline.jobs.pipeline.build_report import BuildReport, merge_reports
from hopline.jobs.pipeline.context import PipelineContext
from hopline.jobs.pipeline.counter_stage import plan_aggregate_steps, plan_counter_steps
from hopline.jobs.pipeline.graph_stage import plan_graph_steps
from hopline.jobs.pipeline.ingest_stage import list_attribute_days, plan_ingest_steps, validate_stored_ids
from hopline.jobs.pipeline.sample_stage import plan_sample_steps
from hopline.jobs.pipeline.scheduler import Step, run_steps
from hopline.jobs.pipeline.title_stage import plan_title_steps
from hopline.schema import dates
from hopline.schema.splits import Partition, Split


def ingest_sources(context: PipelineContext, days: Sequence[Partition]) -> BuildReport:
    """Ingest `days` of every source, its undated rows, and all attributes up to the last of `days`."""
    source_days: dict[str, Sequence[Partition]] = {
        table: [Split.UNDATED, *days] if Split.UNDATED in index.partitions else days
        for table, index in context.source_indexes.items()
    }
    return _run_build(context, plan_ingest_steps(context, source_days | list_attribute_days(context, days)))


def build_graph(context: PipelineContext, days: Sequence[int]) -> BuildReport:
    if not context.plan.has_graph:
        raise InputError("sources.table has no graph; for one, give 'events', 'impressions', 'tickets' or 'links'")
    return _run_build(context, _plan_source_and_graph_steps(context, {}, context.plan.resolve_partitions(days)))


def build_samples(
    context: PipelineContext,
    days: Sequence[Partition],
    serving_days: Sequence[int] = (),
    graph_days: Sequence[int] = (),
) -> BuildReport:
    """Build the samples of `days`, a model's serving features for `serving_days`, and the graphs of `graph_days`."""
    spec = context.plan.build_sample_spec(context.config.samples)
    input_steps = plan_sample_input_steps(context, spec, days, serving_days, graph_days)
    return _run_build(context, input_steps + plan_sample_steps(context, spec, days, serving_days))


def build_sample_inputs(context: PipelineContext, spec: SampleSpec, days: Sequence[Partition]) -> BuildReport:
    """Build the source tables, graphs and counters that the samples of `days` are computed from."""
    return _run_build(context, plan_sample_input_steps(context, spec, days))


def plan_sample_input_steps(
    context: PipelineContext,
    spec: SampleSpec,
    days: Sequence[Partition],
    serving_days: Sequence[int] = (),
    graph_days: Sequence[int] = (),
) -> list[Step[BuildReport]]:
    """Validate the sources that the samples of `days` need, and return the steps that build their inputs."""
    plan = context.plan
    source_days = plan.list_sample_source_days(days, serving_days, spec.settings)
    source_days |= list_attribute_days(context, [*days, *dates.list_preceding_days(serving_days, 1)])
    all_graph_days = sorted({*days, *serving_days, *graph_days}) if plan.has_graph else []
    if not spec.counters:
        return _plan_source_and_graph_steps(context, source_days, all_graph_days)
    steps = _plan_source_and_graph_steps(context, source_days, all_graph_days, [*days, *serving_days])
    return steps + plan_counter_steps(context.lake, plan.counters, spec.counters, days, serving_days)


def _plan_source_and_graph_steps(
    context: PipelineContext,
    source_days: Mapping[str, Sequence[Partition]],
    graph_days: Sequence[int],
    counter_days: Sequence[int] = (),
) -> list[Step[BuildReport]]:
    """Also plan the aggregates that the counters of `counter_days` and the graphs are computed from."""
    if not graph_days:
        return plan_ingest_steps(context, source_days)
    lake, plan = context.lake, context.plan
    days_by_table = {table: set(days) for table, days in source_days.items()}
    for source in plan.graph.edge_sources.values():
        days_by_table.setdefault(source.source_table.table, set()).update(source.list_source_days(graph_days))
    steps = plan_graph_steps(lake, plan.graph, plan.counters, graph_days)
    if aggregated_days := graph_days if plan.graph.similar_item_relation else counter_days:
        for table in plan.counters.source_tables:
            days_by_table.setdefault(table, set()).update(plan.counters.list_source_days(aggregated_days))
        steps += plan_aggregate_steps(lake, plan.counters, aggregated_days)
    return plan_ingest_steps(context, days_by_table) + plan_title_steps(context) + steps


def _run_build(context: PipelineContext, steps: Sequence[Step[BuildReport]]) -> BuildReport:
    report = merge_reports(run_steps(context.lake, steps).values())
    validate_stored_ids(context)
    return report
