"""The trainer: the training loop of every model, with early stopping, checkpoints and data parallelism."""

import copy
import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
import torch
from pydantic import TypeAdapter
from torch import Tensor
from torch.nn import functional as F
from tqdm import tqdm

from hopline.arrays import Columns
from hopline.config.settings import TrainSettings
from hopline.errors import DivergedError
from hopline.runtime import configure_malloc
from hopline.schema.keys import PADDING
from hopline.train.data.dataset import SampleDataset
from hopline.train.evaluation.evaluate import SCORING_BATCH_SIZE, accumulate_metrics, prefetch_batches
from hopline.train.evaluation.metrics import EvaluationResult, MetricAccumulator
from hopline.train.features.batch import Batch, move_to_device
from hopline.train.model.ranker import Ranker
from hopline.train.training import distributed
from hopline.train.training.checkpoint import Checkpoint
from hopline.train.training.device import choose_device, flush_denormals, has_bfloat16
from hopline.train.training.gradient_sync import all_reduce_gradients, broadcast_buffers
from hopline.train.training.history import EpochResult, TrainingHistory
from hopline.train.training.id_dropout import drop_ids
from hopline.train.training.listwise_loss import compute_listwise_loss
from hopline.train.training.optimizers import Optimizers

log = logging.getLogger(__name__)

NUMERIC_ENCODING_CANDIDATES = 100_000  # the size of the sample that the quantiles are computed on

EpochCallback = Callable[[EpochResult], object]


@dataclass
class _EpochProgress:
    """The running totals of the current epoch, over all ranks."""

    number: int = 1
    validation_number: int = 0  # the last validation within this epoch
    batch_count: int = 0
    candidate_count: int = 0
    loss_sum: Tensor | float = 0.0  # stays on the device, so that a step does not synchronize with the GPU
    elapsed_seconds: float = 0.0


class Trainer:
    """Trains a ranker's network with early stopping, and leaves the weights of the best validation in it.

    A trainer that resumes from a checkpoint produces the same model as an uninterrupted one. Under `torchrun`, each
    rank reads a separate shard of the files, and contributes a fraction of every global batch.
    """

    def __init__(
        self,
        ranker: Ranker,
        train_dataset: SampleDataset,
        valid_dataset: SampleDataset,
        settings: TrainSettings,
        candidate_count: int,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        """Restore `checkpoint` if its file exists. `candidate_count` counts the labeled candidates of an epoch."""
        self._ranker = ranker
        self._train_dataset = train_dataset
        self._valid_dataset = valid_dataset
        self._settings = settings
        self._candidate_count = candidate_count
        self._checkpoint = checkpoint
        self._device = choose_device(settings.device)
        self._network = ranker.network.to(self._device)
        self._optimizers = Optimizers(self._network, settings, ranker.adagrad_accumulators)
        self._uses_bfloat16 = settings.precision == "bfloat16" and has_bfloat16(self._device)
        self._history = TrainingHistory()
        self._epoch_progress = _EpochProgress()
        self._best_state: dict[str, dict[str, Tensor]] = {}

        state = checkpoint.load() if checkpoint else None
        self.is_resumed = state is not None
        if state is not None:
            self._restore_state(state)
            progress = self._epoch_progress
            log.info("resuming after %d epochs and %d batches", progress.number - 1, progress.batch_count)

    def prepare_network(self) -> None:
        """Fit what gradient descent does not: the knots of the numeric encoding, and anything in `Head.prepare`."""
        network = self._network
        if network.numeric_encoding:
            batches = islice(self._iter_shuffled_batches(), NUMERIC_ENCODING_CANDIDATES // SCORING_BATCH_SIZE)
            features = [torch.cat(network.compute_static_features(batch), 1) for batch, _ in batches]
            network.numeric_encoding.fit(torch.cat(features))
        head_inputs = ((network.encode(batch)[1].detach(), labels) for batch, labels in self._iter_shuffled_batches())
        network.head.prepare(head_inputs, self._settings.seed)

    @flush_denormals()
    def fit(self, on_epoch: EpochCallback | None = None) -> TrainingHistory:
        """Train until `TrainingHistory.should_stop`. `on_epoch` receives every epoch, including restored ones.

        Raises:
            DivergedError: The training loss or a validation score is not finite.
        """
        configure_malloc()
        self._broadcast_initial_state()
        history = self._history
        if on_epoch:
            for epoch in history.epochs[: self._epoch_progress.number - 1]:
                on_epoch(epoch)
        # A checkpoint from within an epoch may have the epoch in `history` already.
        while self._epoch_progress.batch_count or not history.should_stop(self._settings):
            self._run_epoch()
            epoch = history.epochs[-1]
            if history.best_epoch is not epoch:
                self._optimizers.record_plateau()
            self._epoch_progress = _EpochProgress(epoch.number + 1)
            self._save_checkpoint()
            if on_epoch:
                on_epoch(epoch)
        self._network.load_state_dict(self._best_state["weights"])
        self._ranker.adagrad_accumulators = self._best_state["accumulators"]
        return history

    def train_step(self, batch: Batch | None, labels: Tensor, progress: float, batch_fraction: float = 1.0) -> Tensor:
        """Run one optimizer step and return the mean log loss as a scalar, without synchronizing with the GPU.

        Args:
            batch: This rank's batch, or None if the rank has no rows left and only joins the all_reduce.
            labels: The float labels, with shape (candidates,).
            progress: The completed fraction of all epochs, for the learning rate schedule.
            batch_fraction: This rank's fraction of the candidates in the global batch.
        """
        if batch is None:
            loss = labels.new_zeros(())
        else:
            settings, epoch_progress = self._settings, self._epoch_progress
            if settings.id_dropout and not self._network.head.reads_codes:  # Such a head has fitted itself to the ids.
                step_seed = hash((settings.seed, epoch_progress.number, epoch_progress.batch_count))
                batch = drop_ids(batch, settings.id_dropout, step_seed)
            prediction = self._network(batch, bfloat16=self._uses_bfloat16)
            loss = F.binary_cross_entropy_with_logits(prediction.logits, labels)
            objective = loss + prediction.loss
            if settings.listwise_weight:
                listwise_loss = compute_listwise_loss(batch, prediction.logits, labels)
                objective = objective + settings.listwise_weight * listwise_loss
            objective.backward()
        loss = all_reduce_gradients(self._network, loss, batch_fraction)
        self._optimizers.step(progress)
        return loss.detach()

    def _run_epoch(self) -> None:
        """Train on the remaining batches of the epoch, with its validations, unless early stopping ends it sooner."""
        settings, epoch_progress, rank = self._settings, self._epoch_progress, distributed.get_rank()
        epoch_number, validation_count = epoch_progress.number, settings.validations_per_epoch
        start_time = time.monotonic() - epoch_progress.elapsed_seconds
        # A rank that has run out of rows contributes empty batches until every rank has.
        batches = chain(self._iter_remaining_batches(epoch_number), repeat((None, torch.zeros(0))))
        self._network.train()
        with _create_progress_bar(epoch_number, self._candidate_count) as progress_bar:
            progress_bar.update(epoch_progress.candidate_count)
            for batch, labels in batches:
                global_batch_size = distributed.all_reduce_sum(len(labels))
                if global_batch_size == 0:
                    break
                if rank > 0:
                    # Seeding each step gives a worker distinct dropout masks, with no random state to checkpoint.
                    torch.manual_seed(hash((settings.seed, rank, epoch_number, epoch_progress.batch_count)))
                epoch_fraction = (epoch_progress.candidate_count + global_batch_size / 2) / self._candidate_count
                progress = (epoch_number - 1 + epoch_fraction) / settings.epochs
                batch_fraction = len(labels) / global_batch_size
                loss = self.train_step(batch, move_to_device(labels, self._device), progress, batch_fraction)

                epoch_progress.batch_count += 1
                epoch_progress.candidate_count += global_batch_size
                # A sum that was restored from a checkpoint is on the CPU, so it cannot be updated in place.
                epoch_progress.loss_sum = epoch_progress.loss_sum + loss.double() * global_batch_size
                progress_bar.update(global_batch_size)
                validation_number = epoch_progress.candidate_count * validation_count // self._candidate_count
                if epoch_progress.validation_number < validation_number < validation_count:
                    self._validate(validation_number, start_time)
                    if self._history.has_stalled(settings, validation_number):
                        return
                    self._network.train()
                epoch_progress.elapsed_seconds = time.monotonic() - start_time
                if self._checkpoint and self._checkpoint.is_due:
                    self._save_checkpoint()
        self._validate(validation_count, start_time)

    def _validate(self, validation_number: int, start_time: float) -> None:
        """Record a validation in the history, and keep a copy of the weights if it is the best so far."""
        progress = self._epoch_progress
        loss = float(progress.loss_sum) / progress.candidate_count
        evaluation = self._evaluate_validation_set() if math.isfinite(loss) else None
        if evaluation is None:
            raise DivergedError(f"training diverged in epoch {progress.number}; lower train.learning_rate")
        progress.validation_number = validation_number
        rows_per_second = progress.candidate_count / (time.monotonic() - start_time)
        result = EpochResult(progress.number, loss, rows_per_second, evaluation, validation_number)
        if self._history.record_validation(result):
            self._best_state = copy.deepcopy(
                {"weights": self._network.state_dict(), "accumulators": self._optimizers.adagrad_accumulators}
            )

    def _iter_remaining_batches(self, epoch_number: int) -> Iterator[tuple[Batch | None, Tensor]]:
        """Yield this rank's batches and labels, without those that a restored checkpoint has already trained on.

        The batch size is proportional to the size of the shard, so that all ranks finish at about the same step.
        """
        shard = _get_local_shard(self._train_dataset)
        batch_size = math.ceil(self._settings.batch_size * shard.row_count / self._train_dataset.row_count)
        rng = np.random.default_rng([self._settings.seed, epoch_number])
        row_batches = shard.iter_batches(self._ranker.columns, batch_size, rng)
        for rows, batch in prefetch_batches(self._ranker, islice(row_batches, self._epoch_progress.batch_count, None)):
            yield batch, select_labels(rows).float()

    def _iter_shuffled_batches(self) -> Iterator[tuple[Batch, Tensor]]:
        """Yield the batches and labels of all shards. No data is read until the caller iterates."""
        rng = np.random.default_rng(self._settings.seed)
        for rows in self._train_dataset.iter_batches(self._ranker.columns, SCORING_BATCH_SIZE, rng):
            yield self._ranker.collate_rows(rows), select_labels(rows)

    def _evaluate_validation_set(self) -> EvaluationResult | None:
        """Return the metrics over the shards of all ranks, or None if any score is not finite."""
        broadcast_buffers(self._network)
        self._ranker.update_mean_embeddings()
        try:
            local_metrics = accumulate_metrics(self._ranker, _get_local_shard(self._valid_dataset))
        except FloatingPointError:
            local_metrics = None
        shard_metrics = [metrics for metrics in distributed.all_gather_objects(local_metrics) if metrics is not None]
        if len(shard_metrics) < distributed.get_world_size():
            return None
        return reduce(MetricAccumulator.merge, shard_metrics).compute_result()

    def _broadcast_initial_state(self) -> None:
        state = distributed.broadcast_state(self._collect_state())
        if distributed.get_rank() > 0:
            self._restore_state(state)

    def _save_checkpoint(self) -> None:
        if self._checkpoint:
            self._checkpoint.save(self._collect_state())

    def _collect_state(self) -> dict[str, Any]:
        """Return the trainer's state, in types that `torch.load` accepts with `weights_only=True`."""
        return {
            "weights": self._network.state_dict(),
            "optimizers": self._optimizers.state_dict(),
            "best_state": self._best_state,
            "history": TypeAdapter(TrainingHistory).dump_json(self._history).decode(),
            "epoch_progress": vars(self._epoch_progress),
            "rng_state": torch.get_rng_state(),
        }

    def _restore_state(self, state: dict[str, Any]) -> None:
        self._network.load_state_dict(state["weights"])
        self._optimizers.load_state_dict(state["optimizers"])
        self._best_state = state["best_state"]
        self._history = TypeAdapter(TrainingHistory).validate_json(state["history"])
        self._epoch_progress = _EpochProgress(**state["epoch_progress"])
        torch.set_rng_state(state["rng_state"])


def select_labels(rows: Columns) -> Tensor:
    """Return the labels of the candidates that are not padding, in row order, with shape (candidates,)."""
    return torch.from_numpy(rows["label"][rows["candidate"] != PADDING])


def _get_local_shard(dataset: SampleDataset) -> SampleDataset:
    return dataset.get_shard(distributed.get_rank(), distributed.get_world_size())


def _create_progress_bar(epoch_number: int, candidate_count: int) -> tqdm:
    return tqdm(
        desc=f"epoch {epoch_number}",
        total=candidate_count,
        leave=False,
        disable=None if log.isEnabledFor(logging.INFO) else True,  # None shows the bar only on a terminal
        unit=" rows",
        unit_scale=True,
    )
