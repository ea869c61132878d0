"""`hopline status`: which days are built, stale or missing, and which model versions the aliases name."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial

from hopline.config.settings import Config
from hopline.etl.delta.lake import Lake
from hopline.fingerprint import Fingerprints
from hopline.jobs.commands.date_arguments import Day, parse_day_range
from hopline.jobs.pipeline.context import PipelineContext, open_context
from hopline.jobs.planning.volume_checks import find_incomplete_days
from hopline.results import FLATTEN, CommandResult
from hopline.schema import dates
from hopline.schema.splits import Partition, Split, filter_calendar_days
from hopline.schema.tables import NEIGHBORS, NODES, SAMPLES
from hopline.train.evaluation.gate import GATE_TAG_PREFIX
from hopline.train.tracking.registry import Registry, VersionSummary


@dataclass(frozen=True)
class TableStatus:
    built: list[Partition]
    stale: list[Partition]
    missing: list[Partition]
    expired: list[Partition]


@dataclass(frozen=True)
class AliasStatus:
    version: VersionSummary = field(metadata=FLATTEN)
    verdict: str | None  # the gate's, on the trained version
    reason: str | None
    selection_metric: str | None  # the metric that the gate's checks used


@dataclass(frozen=True)
class StatusResult(CommandResult):
    days: list[Partition]
    tables: dict[str, TableStatus]
    holes: list[int]  # the incomplete days
    model: str
    aliases: dict[str, AliasStatus]


def run_status(config: Config, date: Day | None = None, first: Day | None = None) -> StatusResult:
    """Report on a range of days; or on the days up to `date`; or on all days that have logs or rows."""
    requested_days = parse_day_range(first, date)
    with open_context(config, lock=False) as context:
        days, logged_days = _list_reported_days(context, requested_days), context.plan.logged_days
        due_days = [day for day in days if logged_days and logged_days[0] <= day <= max(requested_days or logged_days)]
        incomplete_days = list(find_incomplete_days(context.plan, due_days, config.daily))
        tables = _get_table_statuses(context, days)
    return StatusResult(days, tables, incomplete_days, config.mlflow.model, _get_alias_statuses(config))


def _list_reported_days(context: PipelineContext, requested_days: Sequence[int]) -> list[Partition]:
    if not context.plan.is_dated:
        return [Split.UNDATED, *context.plan.resolve_partitions(requested_days)]
    if len(requested_days) > 1:
        return list(requested_days)
    written = (day for table in (NEIGHBORS, SAMPLES) for day in context.lake.get_snapshot(table).files_by_day)
    known_days = [*context.plan.logged_days, *filter_calendar_days(written), *requested_days]
    if not known_days:
        return [Split.UNDATED]
    return [
        Split.UNDATED,
        *dates.list_days_between(min(known_days), max(requested_days or known_days))[-dates.MAX_DAYS :],
    ]


def _get_table_statuses(context: PipelineContext, days: Sequence[Partition]) -> dict[str, TableStatus]:
    plan, get_status = context.plan, partial(_get_table_status, context.lake)
    statuses = {
        table: get_status(table, days, index.partitions, index.compute_day_fingerprints)
        for table, index in context.source_indexes.items()
    }
    if plan.has_graph:
        for table in (NEIGHBORS, NODES):
            statuses[table] = get_status(table, filter_calendar_days(days), days, plan.graph.compute_fingerprints)
    if plan.has_samples:
        spec = plan.build_sample_spec(context.config.samples)
        # The undated partition of a table with no time has no samples: they are in its splits.
        request_days = plan.filter_days_with_requests([day for day in days if day != Split.UNDATED])
        statuses[SAMPLES] = get_status(
            SAMPLES, days, request_days, partial(plan.compute_sample_fingerprints, spec=spec)
        )
    return statuses


def _get_table_status(
    lake: Lake,
    table: str,
    days: Sequence[Partition],
    expected_days: Collection[Partition],
    compute_fingerprints: Callable[[list[Partition]], Fingerprints],
) -> TableStatus:
    """Classify `days`. One that is neither built nor among `expected_days`, which would have rows, is left out."""
    snapshot = lake.get_snapshot(table)
    expired = snapshot.expired_days.intersection(days)
    built = snapshot.built_days.intersection(days) - expired
    stale = lake.find_stale_partitions(table, compute_fingerprints(sorted(built))).keys() if built else set()
    missing = set(expected_days).intersection(days) - built - expired
    return TableStatus(sorted(built - stale), sorted(stale), sorted(missing), sorted(expired))


def _get_alias_statuses(config: Config) -> dict[str, AliasStatus]:
    if not (registry := Registry.open_if_exists(config.mlflow)):
        return {}
    statuses = {}
    for alias in sorted(registry.get_aliases()):
        version = registry.get_version(alias)
        tags = registry.get_version(version.trained_version).tags
        verdict, reason, metric = (tags.get(GATE_TAG_PREFIX + key) for key in ("verdict", "reason", "selection_metric"))
        statuses[alias] = AliasStatus(version.build_summary(), verdict, reason, metric)
    return statuses
