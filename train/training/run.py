"""One training run: check the data, fit the vocabulary, train and calibrate a ranker, and ablate its inputs."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from hopline.config.crosses import resolve_cross_attributes
from hopline.config.settings import TrainSettings
from hopline.errors import InputError
from hopline.features.attributes import NodeAttributes
from hopline.schema import dates
from hopline.schema.keys import PADDING
from hopline.schema.relations import Relation
from hopline.schema.splits import Partition
from hopline.train.data.attributes import read_attributes
from hopline.train.data.dataset import SampleDataset
from hopline.train.evaluation.ablation import AblationReport, run_input_ablation
from hopline.train.evaluation.metrics import EvaluationResult
from hopline.train.features.vocabulary import Vocabulary
from hopline.train.heads.registry import resolve_head_options
from hopline.train.model.ranker import Ranker
from hopline.train.model.serialization import SavedModel
from hopline.train.model_spec import ModelSpec
from hopline.train.training import distributed, warm_start
from hopline.train.training.attribute_leaks import reject_leaking_attributes
from hopline.train.training.blending import BlendReport, CountedDataset, add_trees, finish_blend
from hopline.train.training.checkpoint import Checkpoint
from hopline.train.training.fit_vocabulary import fit_vocabulary
from hopline.train.training.history import TrainingHistory
from hopline.train.training.trainer import EpochCallback, Trainer
from hopline.train.training_spec import TrainingSpec

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingResult:
    history: TrainingHistory  # of the network alone; for the head `lightgbm`, one epoch that describes the trees
    ablation: AblationReport
    valid: EvaluationResult  # of the final model, which is blended and calibrated
    blend: BlendReport


class TrainingRun:
    """Prepares a ranker in its constructor, and trains it in `run`.

    The constructor checks the data, so that invalid input raises `InputError` before the caller opens an MLflow run.
    If `start` is a compatible model, the ranker starts from its weights and trains only on new or changed days.
    Its trees are always fitted from scratch, on all the training days.

    Attributes:
        ranker: The ranker, which is the final model after `run`.
        candidate_count: The number of labeled candidates in one epoch.
        is_warm_start: Whether the ranker was initialized from `start`.
    """

    def __init__(self, training_spec: TrainingSpec, start: SavedModel | None = None) -> None:
        config, split = training_spec.config, training_spec.split
        self._training_spec = training_spec
        self._settings = config.train
        self._train_dataset = training_spec.open_dataset(split.train)
        self._valid_dataset = training_spec.open_dataset(split.valid)
        self._valid_candidate_count = require_both_classes(training_spec, "validation", split.valid, "train.valid_days")
        self.candidate_count = require_both_classes(training_spec, "training", split.train, "train.days")
        self._training_window = CountedDataset(self._train_dataset, self.candidate_count)

        attributes = _read_run_attributes(training_spec)
        reject_leaking_attributes(training_spec, attributes)
        model_spec = _build_model_spec(training_spec, attributes)
        fit_result = fit_vocabulary(self._train_dataset, model_spec, attributes, config.train)
        if not model_spec.model.has_network:
            start = None
        if start and (reason := warm_start.find_incompatibility(start, model_spec, fit_result, training_spec)):
            log.warning("training from scratch, because the champion %s", reason)
            start = None
        self.is_warm_start = start is not None

        torch.manual_seed(config.train.seed)
        if start:
            new_days = warm_start.list_new_days(start.model_spec, model_spec)
            log.info("warm start from the champion, training on %s", dates.format_days(new_days))
            self._train_dataset = training_spec.open_dataset(new_days)
            self.candidate_count = require_both_classes(training_spec, "new", new_days, "train.warm_start")
            self._settings = warm_start.derive_warm_start_settings(config.train)
            self.ranker = warm_start.extend_embeddings(start, model_spec, fit_result, attributes)
        else:
            self.ranker = Ranker(model_spec, fit_result.vocabulary, attributes)

    def run(self, on_epoch: EpochCallback | None = None, checkpoint: Checkpoint | None = None) -> TrainingResult:
        """Train `ranker`, resuming from `checkpoint` if its file exists, and pass each epoch's result to `on_epoch`."""
        ranker, model_settings = self.ranker, self.ranker.model_spec.model
        valid = CountedDataset(self._valid_dataset, self._valid_candidate_count)
        history, network_valid, trees_valid = TrainingHistory(), None, None
        if model_settings.has_network:
            history = self._train_network(on_epoch, checkpoint)
            network_valid = history.best_epoch.valid
        if model_settings.trees:
            trees_epoch = add_trees(ranker, self._training_window, valid, self._settings.seed)
            trees_valid = trees_epoch.valid
            if not model_settings.has_network:
                history.record_validation(trees_epoch)
                if on_epoch:
                    on_epoch(trees_epoch)
        evaluation, blend_report = finish_blend(ranker, valid, self._settings, network_valid, trees_valid)
        return TrainingResult(history, run_input_ablation(ranker, *valid), evaluation, blend_report)

    def _train_network(self, on_epoch: EpochCallback | None, checkpoint: Checkpoint | None) -> TrainingHistory:
        trainer = self._create_trainer(self.ranker, checkpoint)
        if not (self.is_warm_start or trainer.is_resumed):
            if pretraining_head := self.ranker.network.head.starts_from:
                self._pretrain_encoders(pretraining_head)
            trainer.prepare_network()
        self._start_workers(self.ranker)
        return trainer.fit(on_epoch)

    def _create_trainer(self, ranker: Ranker, checkpoint: Checkpoint | None = None) -> Trainer:
        return Trainer(
            ranker, self._train_dataset, self._valid_dataset, self._settings, self.candidate_count, checkpoint
        )

    def _start_workers(self, ranker: Ranker) -> None:
        """Make every worker rank train a replica of `ranker`. The caller must then call `Trainer.fit`."""
        task = partial(
            _train_replica,
            self._training_spec,
            ranker.model_spec,
            ranker.vocabulary,
            self._train_dataset,
            self._settings,
            self.candidate_count,
        )
        distributed.broadcast_task(task)

    def _pretrain_encoders(self, head_name: str) -> None:
        """Train a temporary ranker with the head `head_name`, and copy its embeddings and encoders into `ranker`."""
        model_spec = self.ranker.model_spec
        model_settings = model_spec.model.model_copy(update={"head": head_name, "wide": None, "options": {}})
        pretraining_spec = replace(model_spec, model=resolve_head_options(model_settings))
        pretraining_ranker = Ranker(pretraining_spec, self.ranker.vocabulary, self.ranker.attributes)
        trainer = self._create_trainer(pretraining_ranker)
        trainer.prepare_network()
        self._start_workers(pretraining_ranker)
        trainer.fit()
        weights = pretraining_ranker.network.state_dict()
        encoder_weights = {name: tensor for name, tensor in weights.items() if not name.startswith("head.")}
        self.ranker.network.load_state_dict(encoder_weights, strict=False)


def count_classes(training_spec: TrainingSpec, days: Sequence[Partition]) -> np.ndarray:
    """Return the numbers of unclicked and clicked candidates in `days`, with shape (2,)."""
    class_counts = np.zeros(2, np.int64)
    for chunk in training_spec.open_dataset(days).iter_chunks([]):
        class_counts += np.bincount(chunk["label"][chunk["candidate"] != PADDING], minlength=2)
    return class_counts


def require_both_classes(training_spec: TrainingSpec, purpose: str, days: Sequence[Partition], setting: str) -> int:
    """Return the number of labeled candidates in `days`.

    Raises:
        InputError: `days` do not contain both classes. The message describes them with `purpose`, such as
            "validation", and suggests a change to `setting`.
    """
    unclicked_count, clicked_count = count_classes(training_spec, days).tolist()
    if unclicked_count and clicked_count:
        return unclicked_count + clicked_count
    if unclicked_count or clicked_count:
        problem = f"only one class ({clicked_count:,} clicked, {unclicked_count:,} not)"
    else:
        problem = "no labeled rows"
    if training_spec.split.is_dated:
        subject = f"days ({dates.format_days(days)})"
        remedy = f"check the logs, or change --date or {setting}"
    else:
        subject = "rows of the table"
        remedy = "check its labels and its split"
    raise InputError(f"the {purpose} {subject} have {problem}, so nothing was trained or registered; {remedy}")


def _train_replica(
    training_spec: TrainingSpec,
    model_spec: ModelSpec,
    vocabulary: Vocabulary,
    train_dataset: SampleDataset,
    settings: TrainSettings,
    candidate_count: int,
) -> None:
    """Train on a worker rank. `Trainer.fit` replaces the replica's initial state with that of rank 0."""
    ranker = Ranker(model_spec, vocabulary, _read_run_attributes(training_spec))
    valid_dataset = training_spec.open_dataset(training_spec.split.valid)
    Trainer(ranker, train_dataset, valid_dataset, settings, candidate_count).fit()


def _read_run_attributes(training_spec: TrainingSpec) -> dict[str, NodeAttributes]:
    """Read the attribute versions that the split or the exported model needs. A row sees only earlier versions."""
    next_day = max(dates.get_next_day(training_spec.split.days[-1]), training_spec.serving_day)
    return read_attributes(training_spec.config, training_spec.snapshots, next_day)


def _build_model_spec(training_spec: TrainingSpec, attributes: dict[str, NodeAttributes]) -> ModelSpec:
    config, split = training_spec.config, training_spec.split
    row_source = config.sources.table or config.sources.impressions
    features = config.sources.get_feature_layout()
    cross_attributes = resolve_cross_attributes(config.model, config.sources, config.samples.candidate)
    return ModelSpec(
        model=resolve_head_options(config.model).model_copy(update={"cross_attributes": cross_attributes}),
        samples=training_spec.sample_spec,
        max_group=config.graph.max_group,
        features=features,
        last_day=int(split.valid[-1]),
        max_partners=config.graph.max_partners,
        category_separator=row_source.category_separator if row_source else ModelSpec.category_separator,
        window_days=config.graph.window_days or Relation.window_days,
        learnt=training_spec.get_sample_fingerprints(split.train),
        list_features=[
            f"{source}.{feature}"
            for source, slot_counts in features.items()
            for feature in slot_counts
            if getattr(config.sources, source).features[feature] == "categories"
        ],
        timezone=config.timezone,
        vector_sizes={
            f"{source}.{name}": size
            for source, versions in attributes.items()
            for name, size in versions.vector_sizes.items()
        },
    )
