"""Move the `champion` alias: to a challenger that passes the gate, back on request, and daily to newer features.

A *trained version* is one that training registered. The champion is one, or a copy with later serving features.
The alias always moves last and atomically, so a killed job leaves the old champion in place, and a rerun completes.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from hopline.errors import InputError
from hopline.features.sample_spec import SampleSpec
from hopline.fingerprint import compute_fingerprint
from hopline.jobs.pipeline.build import build_samples
from hopline.jobs.pipeline.context import PipelineContext
from hopline.jobs.pipeline.input_checks import InputChecker
from hopline.jobs.pipeline.model_inputs import create_model_context, get_model_snapshots, prepare_training_data
from hopline.jobs.planning.plan import BuildPlan
from hopline.results import FLATTEN, CommandResult
from hopline.schema import dates
from hopline.schema.splits import Partition, Split
from hopline.train.data.attributes import read_attributes
from hopline.train.evaluation.baselines import compute_baseline_scores
from hopline.train.evaluation.evaluate import score_holdout
from hopline.train.evaluation.gate import GATE_RULES_VERSION, GATE_TAG_PREFIX, GateDecision, evaluate_gate
from hopline.train.evaluation.metrics import ScoredCandidates
from hopline.train.tracking.download import DownloadedModel, download_model
from hopline.train.tracking.export import publish_model
from hopline.train.tracking.registry import CHAMPION, ModelVersion, Registry, VersionSummary
from hopline.train.training.run import count_classes
from hopline.train.training_spec import DataSplit, TrainingSpec

# Tags of trained versions.
REPLACED_TAG = "replaced"  # the trained version that was the champion before this one
ROLLED_BACK_TAG = "rolled_back"
GATE_INPUTS_TAG = f"{GATE_TAG_PREFIX}inputs"  # the fingerprint of all that the gate's decision depends on
LISTS_TAG = "lists"  # on any version: the result of `compute_lists_fingerprint`
# They select the candidates, so both models must share them.
CANDIDATE_SETTINGS = ("negatives", "keep_unclicked", "positive_types")


@dataclass(frozen=True)
class PromoteResult(CommandResult):
    challenger: int | None  # its trained version; None if training diverged
    decision: GateDecision = field(metadata=FLATTEN)
    model: str
    champion: VersionSummary | None


class ChampionManager(ExitStack):
    """A context manager, which downloads each model at most once and deletes the downloads on exit."""

    def __init__(self, context: PipelineContext, checker: InputChecker | None = None) -> None:
        """`checker` must belong to `context`. Passing that of an earlier manager avoids repeating its checks."""
        super().__init__()
        self._context = context
        self._downloads: dict[int, DownloadedModel] = {}
        self.registry = Registry(context.config.mlflow)
        self.champion = self.registry.get_version_by_alias(CHAMPION)
        self.checker = checker or InputChecker(context, self.registry)

    def download(self, trained_version: int) -> DownloadedModel:
        if trained_version not in self._downloads:
            version = self.registry.get_version(trained_version)
            self._downloads[trained_version] = self.enter_context(download_model(self.registry, version))
        return self._downloads[trained_version]

    def promote(
        self, trained_version: int, days: Sequence[Partition], alone: bool = False, allow_rolled_back: bool = False
    ) -> PromoteResult:
        """Evaluate a challenger on `days`, and publish the winner. With `alone`, ignore the current champion."""
        challenger = self.download(trained_version)
        champion_version = self.champion.trained_version if self.champion else None
        tags = challenger.version.tags
        if champion_version == trained_version:
            decision = GateDecision(verdict="promoted", reason="it is the champion")
            if tags.get(f"{GATE_TAG_PREFIX}verdict") == "promoted":
                decision = GateDecision.from_tags(tags)
        elif ROLLED_BACK_TAG in tags and not allow_rolled_back:
            reason = f"it was rolled back; 'hopline promote --model {trained_version}' evaluates it again"
            decision = GateDecision.from_refusal(reason)
        else:
            champion = self.download(champion_version) if champion_version and not alone else None
            decision = self._get_gate_decision(challenger, champion, days)
            if decision.verdict == "promoted":
                self.registry.set_tags(challenger.version, {REPLACED_TAG: champion_version, ROLLED_BACK_TAG: None})
        return self.apply_decision(trained_version, decision, days)

    def apply_decision(
        self, challenger: int | None, decision: GateDecision, days: Sequence[Partition]
    ) -> PromoteResult:
        """Publish the promoted challenger, or else the current champion, with the features of the day after `days`."""
        champion_version = self.champion.trained_version if self.champion else None
        if winner := challenger if decision.verdict == "promoted" else champion_version:
            self.set_champion(winner, dates.get_next_day(days[-1]))
        champion = self.champion.build_summary() if self.champion else None
        return PromoteResult(challenger, decision, self.registry.name, champion)

    def set_champion(self, trained_version: int, day: Partition) -> None:
        version = self.publish_version(trained_version, day)
        if not self.champion or self.champion.number != version.number:
            self.checker.save_baseline(self.download(trained_version))
        self.registry.set_alias(CHAMPION, version)
        self.champion = version

    def publish_version(self, trained_version: int, day: Partition) -> ModelVersion:
        """Return `trained_version` with the serving features of `day`, or of the champion's day if that is later.

        Raises:
            InputCheckError: The inputs of those features fail a check, so nothing was registered.
        """
        model, serving_day = self.download(trained_version), self._get_serving_day(day)
        self.checker.check_inputs(model, serving_day)
        return model.version if model.model_spec.samples.is_table else self._publish_with_features(model, serving_day)

    def _get_serving_day(self, day: Partition) -> Partition:
        return max(day, (self.champion.graph_date if self.champion else None) or day)

    def _get_gate_decision(
        self, challenger: DownloadedModel, champion: DownloadedModel | None, days: Sequence[Partition]
    ) -> GateDecision:
        """Reuse the decision in the challenger's tags if it came from the same rows, champion and settings."""
        sample_spec = challenger.model_spec.samples
        specs = [self._prepare_holdout(challenger, days, sample_spec)]
        try:
            specs += [self._prepare_holdout(champion, days, sample_spec)] if champion else []
        except InputError as error:
            raise InputError(
                f"the champion cannot be evaluated: {error}. 'hopline promote --alone' evaluates the challenger "
                "as a first model"
            ) from None
        champion_number = champion.version.number if champion else None
        serving_day = self._get_serving_day(dates.get_next_day(days[-1]))
        degradation = self.checker.check_challenger(challenger, champion, serving_day)
        data = [(spec.get_sample_fingerprints(days), spec.compute_attribute_fingerprint(max(days))) for spec in specs]
        settings = self._context.config.promote
        inputs = compute_fingerprint(GATE_RULES_VERSION, days, data, champion_number, settings, degradation)
        if challenger.version.tags.get(GATE_INPUTS_TAG) == inputs:
            return GateDecision.from_tags(challenger.version.tags)

        decision = (
            GateDecision.from_refusal(degradation) if degradation else self._run_gate(challenger, champion, specs)
        )
        decision = replace(
            decision, judged_on=dates.format_days(days), keep_unclicked=sample_spec.settings.keep_unclicked
        )
        # Delete the fingerprint first and write it last, so that a rerun never reuses a partly written set of tags.
        self.registry.set_tags(challenger.version, {GATE_INPUTS_TAG: None})
        gate_tags = decision.to_tags() | {f"{GATE_TAG_PREFIX}champion": champion_number, GATE_INPUTS_TAG: inputs}
        self.registry.set_tags(challenger.version, gate_tags)
        return decision

    def _run_gate(
        self, challenger: DownloadedModel, champion: DownloadedModel | None, specs: Sequence[TrainingSpec]
    ) -> GateDecision:
        """Score both models. `specs` has the challenger's holdout data, and then the champion's."""
        if not count_classes(specs[0], specs[0].split.holdout).all():
            return GateDecision.from_refusal("the evaluation rows need both clicked and unclicked candidates")
        if not (challenger_scores := _score_if_finite(challenger, specs[0])):
            return GateDecision.from_refusal("its scores are not finite")
        champion_scores = _score_if_finite(champion, specs[1]) if champion else None
        baseline_scores = {} if champion_scores else compute_baseline_scores(specs[0], challenger_scores.candidates)
        decision = evaluate_gate(challenger_scores, champion_scores, baseline_scores, self._context.config.promote)
        if champion and not champion_scores:
            reason = f"{decision.reason}; it was evaluated alone, since the champion's scores are not finite"
            return replace(decision, reason=reason)
        return decision

    def _prepare_holdout(
        self, model: DownloadedModel, days: Sequence[Partition], challenger_spec: SampleSpec
    ) -> TrainingSpec:
        """Build the model's samples for `days`, with the challenger's candidates. It must not have seen those days."""
        model_spec, version = model.model_spec, model.version.number
        shared_settings = {key: getattr(challenger_spec.settings, key) for key in CANDIDATE_SETTINGS}
        settings = model_spec.samples.settings.model_copy(update=shared_settings)
        split = DataSplit([], list(days))
        if settings.candidate != challenger_spec.settings.candidate:
            raise InputError(f"version {version} ranks another type of candidate")
        if not model_spec.samples.can_select_positives_of(challenger_spec):
            raise InputError(f"version {version} has other event types as its positives")
        if split.is_dated and days[0] <= model_spec.last_day:
            raise InputError(
                f"version {version} was trained or stopped on days up to {model_spec.last_day}, so give a later date"
            )
        model_context = create_model_context(self._context, model_spec, version, settings)
        spec = prepare_training_data(model_context, split, with_serving_features=False)
        if not split.is_dated and model_spec.learnt != spec.get_sample_fingerprints([Split.TRAIN]):
            raise InputError(
                f"version {version} was trained on other rows or another split, so it may have seen the test rows"
            )
        return spec

    def _publish_with_features(self, model: DownloadedModel, day: int) -> ModelVersion:
        """Return the version that has the model's parameters and the features of `day`, registering it if needed."""
        trained = model.version
        context = create_model_context(self._context, model.model_spec, trained.number)
        build_samples(context, [], serving_days=[day])
        fingerprint = compute_lists_fingerprint(context.plan, model.model_spec.samples, trained.number, day)
        if version := self.registry.find_version_by_tag(LISTS_TAG, fingerprint, [trained.run_id]):
            return version
        snapshots = get_model_snapshots(context)
        ranker = model.load_ranker(read_attributes(context.config, snapshots, day))
        return publish_model(
            self.registry, ranker, snapshots, day, trained.run_id, weights=trained.number, lists=fingerprint
        )


def compute_lists_fingerprint(plan: BuildPlan, sample_spec: SampleSpec, trained_version: int, day: int) -> str:
    """Return the fingerprint of the parameters of `trained_version` together with the serving features of `day`."""
    features = (
        plan.graph.compute_fingerprints([day]),
        plan.compute_affinity_fingerprint(day, sample_spec),
        *plan.list_counter_fingerprints(day, sample_spec),
    )
    return compute_fingerprint(trained_version, features, plan.compute_attribute_fingerprint(day))


def _score_if_finite(model: DownloadedModel, spec: TrainingSpec) -> ScoredCandidates | None:
    try:
        attributes = read_attributes(spec.config, spec.snapshots, max(spec.split.holdout))
        return score_holdout(model.load_ranker(attributes), spec)
    except FloatingPointError:
        return None
