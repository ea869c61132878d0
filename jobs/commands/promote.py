"""`hopline promote` and `hopline rollback`."""

import logging
from dataclasses import dataclass, replace

from hopline.config.settings import Config
from hopline.errors import InputError
from hopline.etl.delta.lake import Lake
from hopline.jobs.commands.champion import REPLACED_TAG, ROLLED_BACK_TAG, ChampionManager, PromoteResult
from hopline.jobs.commands.date_arguments import Day, parse_day_range
from hopline.jobs.pipeline.context import open_context
from hopline.results import CommandResult
from hopline.schema import dates
from hopline.schema.splits import Split
from hopline.train.tracking.registry import (
    CHALLENGER,
    CHAMPION,
    TRAINED_VERSION_TAG,
    ModelVersion,
    Registry,
    VersionSummary,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RollbackResult(CommandResult):
    rolled_back: int
    model: str
    champion: VersionSummary


def run_promote(
    config: Config,
    date: Day | None = None,
    first: Day | None = None,
    model: str | int | None = None,
    alone: bool = False,
) -> PromoteResult:
    """Evaluate the challenger, or the version `model`, on the given days or on the test rows of an undated table."""
    requested_days = parse_day_range(first, date)
    with open_context(config) as context, ChampionManager(context) as manager:
        plan = context.plan
        days = plan.resolve_partitions(requested_days)
        if not plan.is_dated:
            days = [Split.TEST]
        if not plan.filter_days_with_requests(days):
            raise InputError(f"there are no {plan.request_table} for {dates.format_days(days)} to evaluate on")
        trained_version = manager.registry.get_version(model or CHALLENGER).trained_version
        result = manager.promote(trained_version, days, alone, allow_rolled_back=model is not None)
    return replace(result, generated_data=bool(config.demo_logs))


def run_rollback(config: Config) -> RollbackResult:
    """Restore the previous champion, with the current serving features if they can be built and pass the checks."""
    registry = Registry(config.mlflow)
    champion, current, restored = _find_rollback_versions(registry)
    if champion.graph_date and restored.graph_date != champion.graph_date:
        try:
            with open_context(config) as context, ChampionManager(context) as manager:
                restored = manager.publish_version(restored.trained_version, champion.graph_date)
        except Exception as error:  # A damaged source can also raise an error of Spark or of a file system.
            log.warning("the restored version keeps the graph of %s, because %s", restored.graph_date, error)
    with Lake(config.lake, config.timezone).acquire_write_lock():
        if registry.get_version(CHAMPION).trained_version != current.number:
            raise InputError("another job replaced the champion, so nothing was rolled back; check 'hopline status'")
        registry.set_tags(current, {ROLLED_BACK_TAG: "true"})
        registry.set_alias(CHAMPION, restored)
    return RollbackResult(current.number, registry.name, restored.build_summary())


def _find_rollback_versions(registry: Registry) -> tuple[ModelVersion, ModelVersion, ModelVersion]:
    """Return the champion, its trained version, and the last published version of the champion that it replaced."""
    if not (champion := registry.get_version_by_alias(CHAMPION)):
        raise InputError(f"the registered model '{registry.name}' has no champion to roll back")
    current = registry.get_version(champion.trained_version)
    if not (replaced := current.tags.get(REPLACED_TAG)):
        raise InputError(
            f"cannot roll back '{registry.name}': version {current.number} has no '{REPLACED_TAG}' tag, "
            "so there is no previous champion"
        )
    previous = registry.get_version(replaced)
    return champion, current, registry.find_version_by_tag(TRAINED_VERSION_TAG, replaced, [previous.run_id]) or previous
