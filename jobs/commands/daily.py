"""`hopline daily`: all that is due once a day's logs are complete. Each step skips what an earlier run has done."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from hopline.config.settings import Config
from hopline.errors import DivergedError, InputError
from hopline.jobs.commands.champion import LISTS_TAG, ChampionManager, PromoteResult, compute_lists_fingerprint
from hopline.jobs.commands.date_arguments import Day, parse_day_range
from hopline.jobs.pipeline.build import build_graph, build_samples
from hopline.jobs.pipeline.build_report import BuildReport
from hopline.jobs.pipeline.context import PipelineContext, open_context, reopen_context
from hopline.jobs.pipeline.input_checks import InputChecker, InputCheckError, require_complete_day
from hopline.jobs.pipeline.model_inputs import create_training_spec, list_training_partitions
from hopline.jobs.planning.volume_checks import find_incomplete_days
from hopline.results import FLATTEN, OMIT_DEFAULT, Caveats, CommandResult
from hopline.schema import dates
from hopline.schema.tables import NEIGHBORS, SAMPLES
from hopline.train.evaluation.gate import GateDecision
from hopline.train.heads.registry import resolve_head_options
from hopline.train.tracking.challenger import TrainResult, ensure_challenger
from hopline.train.training_spec import DataSplit, TrainingSpec

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelUpdate:
    trained: TrainResult | None  # None if an earlier run trained the challenger, or if training diverged
    promotion: PromoteResult = field(metadata=FLATTEN)
    caveats: Caveats = field(metadata=FLATTEN)


@dataclass(frozen=True)
class DailyResult(CommandResult):
    date: int
    report: BuildReport = field(metadata=FLATTEN)
    skipped: str | None = field(default=None, metadata=OMIT_DEFAULT)  # the reason that there is no `update`
    update: ModelUpdate | None = field(default=None, metadata=FLATTEN)


def run_daily(config: Config, date: Day | None = None, first: Day | None = None) -> DailyResult:
    """Build the tables, refresh the champion, train a challenger on the days before `date`, and run the gate on `date`.

    `date` defaults to yesterday. The refresh precedes the training, so that it survives any failure of the training,
    including SIGKILL. The lake is not locked while the model trains.
    """
    days = parse_day_range(first, date) or [dates.get_yesterday(config.timezone)]
    day = days[-1]
    resolve_head_options(config.model)  # reports invalid options before any Spark job starts
    with open_context(config) as context:
        if not context.plan.is_dated:
            raise InputError("sources.table is not split by time, so it has no days; use 'hopline train' and 'promote'")
        require_complete_day(context, day)
        split = _choose_split(context, day)
        report = _build_tables(context, days, split)
        result = DailyResult(day, report, generated_data=bool(config.demo_logs))
        if not context.plan.has_samples:
            return replace(result, skipped="these sources make only a graph")
        with ChampionManager(context) as manager:
            if _has_newer_champion(manager, day):
                return replace(result, skipped="the champion is from a later day")
            is_refreshed = _refresh_champion(manager, day, can_train=bool(split))
        if not split:
            return replace(result, skipped="there are too few earlier days of logs to train on")
        training_spec = create_training_spec(context, split)
        if is_refreshed:
            # These features have passed the checks. A challenger that is exported with them is promoted without a copy.
            training_spec = replace(training_spec, later_serving_day=dates.add_days(day, 1))
        source_versions = context.get_source_table_versions()
    return replace(result, update=_train_and_promote(context, source_versions, manager.checker, training_spec, day))


def _choose_split(context: PipelineContext, day: int) -> DataSplit | None:
    """Return the split whose validation ends with the last complete day before `day`, if it has training rows."""
    config, plan = context.config, context.plan
    if not plan.has_samples:
        return None
    earlier_days = [earlier_day for earlier_day in plan.logged_days if earlier_day < day]
    complete_days = set(earlier_days).difference(find_incomplete_days(plan, earlier_days, config.daily))
    if not complete_days:
        return None
    split = DataSplit.from_last_day(max(complete_days), config)
    return split if plan.filter_days_with_requests(split.train) else None


def _build_tables(context: PipelineContext, days: Sequence[int], split: DataSplit | None) -> BuildReport:
    """Bring the lake up to date in one plan, up to the graph of the day after `days`."""
    plan, next_day = context.plan, dates.add_days(days[-1], 1)
    required_days = [*days, *(day for day in split.days if day >= plan.logged_days[0])] if split else days
    graph_days = _list_days_to_build(context, NEIGHBORS, [*required_days, next_day]) if plan.has_graph else []
    if not plan.has_samples:
        return build_graph(context, graph_days)
    sample_days, serving_days = set(_list_days_to_build(context, SAMPLES, required_days)), [next_day]
    if split:
        sample_days.update(list_training_partitions(context, split))
        serving_days.insert(0, split.serving_day)
    return build_samples(context, sorted(sample_days), serving_days if plan.has_graph else [], graph_days)


def _list_days_to_build(context: PipelineContext, table: str, required_days: Sequence[int]) -> list[int]:
    """Return `required_days`, the earlier days of `table` that `clean` would keep, and any days missed between them."""
    snapshot, last_day = context.lake.get_snapshot(table), max(required_days)
    retained_days = snapshot.built_days.intersection(
        dates.list_preceding_days([last_day], context.config.clean.keep_days)
    )
    expired_days = {day for day in snapshot.expired_days if day < min(required_days)}
    first_day = min([*required_days, *retained_days])
    return [day for day in dates.list_days_between(first_day, last_day) if day not in expired_days]


def _has_newer_champion(manager: ChampionManager, day: int) -> bool:
    if not (champion := manager.champion):
        return False
    # Versions of early model formats have no such tag.
    last_day = champion.tags.get("trained_to") or manager.download(champion.trained_version).model_spec.last_day
    return int(last_day) >= day or (champion.graph_date or 0) > dates.add_days(day, 1)


def _refresh_champion(manager: ChampionManager, day: int, can_train: bool) -> bool:
    """Publish the champion with the features of the day after `day`, and return whether that was possible."""
    if not manager.champion:
        return False
    try:
        manager.set_champion(manager.champion.trained_version, dates.add_days(day, 1))
    except InputError as error:
        if isinstance(error, InputCheckError) or not can_train:
            raise
        # The gate raises this error again, after training has registered a challenger for `promote --alone`.
        log.warning("the champion was not refreshed: %s", error)
        return False
    return True


def _train_and_promote(
    context: PipelineContext,
    source_versions: dict[str, int | None],
    checker: InputChecker,
    training_spec: TrainingSpec,
    day: int,
) -> ModelUpdate:
    version = trained = None
    try:
        version, trained = ensure_challenger(training_spec)
    except DivergedError as error:
        refusal = GateDecision.from_refusal(str(error))
    with (
        reopen_context(context, source_versions) as locked_context,
        ChampionManager(locked_context, checker if locked_context is context else None) as manager,
    ):
        if not version:
            return ModelUpdate(None, manager.apply_decision(None, refusal, [day]), training_spec.caveats)
        if trained and (graph_date := trained.graph_date) and graph_date == training_spec.later_serving_day:
            fingerprint = compute_lists_fingerprint(context.plan, training_spec.sample_spec, version.number, graph_date)
            manager.registry.set_tags(version, {LISTS_TAG: fingerprint})
        return ModelUpdate(trained, manager.promote(version.trained_version, [day]), training_spec.caveats)
