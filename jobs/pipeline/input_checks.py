"""Check a day's inputs against those that a model was trained on, before the model is published with them."""

import json
from collections.abc import Mapping, Sequence
from typing import NoReturn

from hopline.errors import InputError
from hopline.features.attributes import NodeAttributes
from hopline.features.graph_files import GraphFiles
from hopline.jobs.pipeline.build import build_samples
from hopline.jobs.pipeline.context import PipelineContext
from hopline.jobs.pipeline.model_inputs import create_model_context, get_model_snapshots
from hopline.jobs.planning.volume_checks import find_incomplete_days
from hopline.schema import dates
from hopline.schema.relations import Relation
from hopline.schema.splits import Partition, Split
from hopline.schema.tables import NEIGHBORS, NODES, SAMPLES
from hopline.train.data.attributes import read_attributes
from hopline.train.evaluation.input_baseline import InputBaseline, ShareKey, ShareKind
from hopline.train.evaluation.input_shares import ID_COLUMNS, SampleMeter, Shares, measure_log_shares
from hopline.train.features.vocabulary import Vocabulary
from hopline.train.model.serialization import load_saved_model
from hopline.train.serving.features import load_serving_features
from hopline.train.tracking.download import DownloadedModel
from hopline.train.tracking.registry import Registry

BASELINE_DAY_COUNT = 7
BASELINE_TAG = "baseline"  # on a trained version: the days that have a `baseline.<day>` tag with their shares
SHARE_DECIMALS = 4
MAX_REPORTED_FAILURES = 10
ACCEPTANCE_HINT = "If the change is intended, set daily.baseline_from to its first day"

SharesByDay = dict[int, dict[ShareKey, float]]


class InputCheckError(InputError):
    """An error raised when a day's inputs are incomplete, or much poorer than those that a model was trained on."""


def require_complete_day(context: PipelineContext, day: int) -> None:
    if reason := find_incomplete_days(context.plan, [day], context.config.daily).get(day):
        raise InputCheckError(
            f"{reason}, so nothing was trained or published; run this again when the logs are complete. "
            f"{ACCEPTANCE_HINT}"
        )


class InputChecker:
    """Checks inputs under one listing of the sources, and measures each model and day at most once."""

    def __init__(self, context: PipelineContext, registry: Registry) -> None:
        self._context = context
        self._registry = registry
        self._settings = context.config.daily
        self._training_shares: dict[int, SharesByDay] = {}  # by trained version
        self._passed_checks: dict[tuple[int, int], tuple[InputBaseline, Shares]] = {}  # by version and serving day
        self._log_shares: dict[tuple[str, int], Shares] = {}  # by lake root and day

    def check_inputs(self, model: DownloadedModel, serving_day: Partition) -> None:
        """Check the features of `serving_day` against the last earlier day that has requests.

        Raises:
            InputCheckError: That day is incomplete, the graph is empty, or a share is far below the model's baseline.
        """
        number = model.version.number
        if isinstance(serving_day, Split) or (number, serving_day) in self._passed_checks:
            return
        context = create_model_context(self._context, model.model_spec, number)
        request_days = [
            day for day in context.plan.filter_days_with_requests(context.plan.logged_days) if day < serving_day
        ]
        day = max(request_days, default=dates.add_days(serving_day, -1))
        require_complete_day(context, day)
        build_samples(context, [day], [serving_day] if context.plan.has_graph else [])

        attributes = read_attributes(context.config, get_model_snapshots(context), serving_day)
        vocabulary = load_saved_model(model.bundle_directory).vocabulary
        baseline = self._get_baseline(context, model, vocabulary, attributes, request_days[:-1])
        shares = self._measure_day(
            context, SampleMeter(model.model_spec, vocabulary, attributes, False), day, serving_day
        )
        window_fill = _compute_window_fill(request_days, serving_day, model.model_spec.relations)
        if failures := baseline.list_failures(shares, day, self._settings.min_coverage, window_fill):
            self._raise_failure(
                model,
                f"the inputs of {day} differ from those that version {number} was trained on, so nothing was "
                f"published: {_join_failures(failures)}. Correct the sources and run this again. {ACCEPTANCE_HINT}",
            )
        if model.model_spec.relations and self._has_lost_graph(context, number, serving_day):
            self._raise_failure(
                model,
                f"the graph of {serving_day} has no neighbor lists, so nothing was published; correct the sources, "
                "or use 'hopline train' and 'hopline promote --alone' with a model that reads no graph",
            )
        self._passed_checks[number, serving_day] = baseline, shares

    def check_challenger(
        self, challenger: DownloadedModel, champion: DownloadedModel | None, serving_day: Partition
    ) -> str | None:
        """Check both models, and return a refusal reason if the challenger was trained on much poorer inputs.

        Such a challenger would otherwise make those inputs the baseline.
        """
        for model in filter(None, (champion, challenger)):
            self.check_inputs(model, serving_day)
        if not champion or isinstance(serving_day, Split):
            return None
        champion_baseline, shares = self._passed_checks[champion.version.number, serving_day]
        challenger_baseline, _ = self._passed_checks[challenger.version.number, serving_day]
        failures = champion_baseline.list_degradations(challenger_baseline, shares, self._settings.min_coverage)
        return f"on most of its training days, {_join_failures(failures)}" if failures else None

    def save_baseline(self, model: DownloadedModel) -> None:
        """Store the measured shares of the model's training days, so that they outlive those days in the lake."""
        shares_by_day = self._training_shares.get(model.version.number)
        if shares_by_day and BASELINE_TAG not in model.version.tags:
            tags = {f"{BASELINE_TAG}.{day}": _serialize_shares(shares) for day, shares in shares_by_day.items()}
            # The list of days is written last, so that a partly written baseline is never read.
            self._registry.set_tags(model.version, tags | {BASELINE_TAG: json.dumps(list(shares_by_day))})

    def _raise_failure(self, model: DownloadedModel, message: str) -> NoReturn:
        self.save_baseline(model)
        raise InputCheckError(message)

    def _get_baseline(
        self,
        context: PipelineContext,
        model: DownloadedModel,
        vocabulary: Vocabulary,
        current_attributes: Mapping[str, NodeAttributes],
        earlier_days: Sequence[int],
    ) -> InputBaseline:
        """Return the shares of the model's last training days, or of the first of `earlier_days` that can replace them.

        They are replaced if they precede `daily.baseline_from`, or if they expired before they were measured.
        """
        model_spec, version = model.model_spec, model.version
        expired_days = self._context.lake.get_snapshot(SAMPLES).expired_days
        retained_days = [day for day in earlier_days if day not in expired_days]
        if BASELINE_TAG in version.tags:
            self._training_shares[version.number] = {
                day: _parse_shares(version.tags[f"{BASELINE_TAG}.{day}"])
                for day in json.loads(version.tags[BASELINE_TAG])
            }
        else:
            days = [day for day in retained_days if min(model_spec.learnt, default=0) <= day <= model_spec.last_day]
            # An attribute source may have been overwritten since training. The model has a copy from that time.
            attributes = (
                load_serving_features(model.bundle_directory, model_spec).attributes if current_attributes else {}
            )
            meter = SampleMeter(model_spec, vocabulary, attributes, is_baseline=True)
            self._training_shares[version.number] = self._measure_baseline(context, meter, days[-BASELINE_DAY_COUNT:])

        is_usable = self._settings.is_baseline_day
        if shares_by_day := {
            day: shares for day, shares in self._training_shares[version.number].items() if is_usable(day)
        }:
            return InputBaseline(shares_by_day)
        days = [day for day in retained_days if day > model_spec.last_day and is_usable(day)]
        meter = SampleMeter(model_spec, vocabulary, current_attributes, is_baseline=True)
        return InputBaseline(self._measure_baseline(context, meter, days[:BASELINE_DAY_COUNT]))

    def _measure_baseline(self, context: PipelineContext, meter: SampleMeter, days: Sequence[int]) -> SharesByDay:
        next_days = [dates.add_days(day, 1) for day in days]
        if days:
            build_samples(context, days, graph_days=next_days)
        return {
            day: {key: share.value for key, share in self._measure_day(context, meter, day, next_day).items()}
            for day, next_day in zip(days, next_days, strict=True)
        }

    def _measure_day(self, context: PipelineContext, meter: SampleMeter, day: int, serving_day: int) -> Shares:
        lake = context.lake
        if (lake.root, day) not in self._log_shares:
            # Events that are derived from the impressions need no shares of their own.
            logs = [table for table in ID_COLUMNS if getattr(context.config.sources, table)]
            files = {table: lake.get_snapshot(table).list_files([day]) for table in logs}
            self._log_shares[lake.root, day] = measure_log_shares(files, context.plan.request_table)
        graph = GraphFiles.from_snapshots(lake.get_snapshot(NEIGHBORS), lake.get_snapshot(NODES), serving_day)
        sample_files = lake.get_snapshot(SAMPLES).list_files([day])
        return self._log_shares[lake.root, day] | meter.measure_shares(sample_files, graph, serving_day)

    def _has_lost_graph(self, context: PipelineContext, trained_version: int, serving_day: int) -> bool:
        """Return whether the graph of `serving_day` is empty, although the lake or the model has had another."""
        neighbors = context.lake.get_snapshot(NEIGHBORS)
        had_lists = any(
            share
            for shares in self._training_shares[trained_version].values()
            for (kind, _), share in shares.items()
            if kind == ShareKind.LISTED
        )
        return not neighbors.count_rows([serving_day]) and (
            had_lists or neighbors.count_rows(neighbors.files_by_day) > 0
        )


def _compute_window_fill(request_days: Sequence[int], serving_day: int, relations: Sequence[Relation]) -> float:
    """Return the fraction of the days in the shortest window of `relations` that have requests."""
    window_days = min((relation.window_days for relation in relations), default=Relation.window_days)
    window = [day for day in dates.list_preceding_days([serving_day], window_days) if day >= request_days[0]]
    return len(set(window).intersection(request_days)) / len(window)


def _join_failures(failures: Sequence[str]) -> str:
    omitted_count = len(failures) - MAX_REPORTED_FAILURES
    return "; ".join(failures[:MAX_REPORTED_FAILURES]) + (f"; and {omitted_count} more" if omitted_count > 0 else "")


def _serialize_shares(shares: Mapping[ShareKey, float]) -> str:
    by_kind: dict[str, dict[str, float]] = {}
    for (kind, subject), share in shares.items():
        by_kind.setdefault(kind, {})[subject] = round(share, SHARE_DECIMALS)
    return json.dumps(by_kind, ensure_ascii=False)


def _parse_shares(text: str) -> dict[ShareKey, float]:
    return {
        (ShareKind(kind), subject): share
        for kind, shares in json.loads(text).items()
        for subject, share in shares.items()
    }
