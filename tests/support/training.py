"""Helpers for tests that train, interrupt, resume or warm-start a model on a planted signal."""

from dataclasses import replace

import numpy as np

from hopline.config.loader import override_settings
from hopline.schema.tables import SAMPLES
from hopline.train.evaluation.evaluate import score_batches
from hopline.train.model.serialization import load_saved_model
from hopline.train.training.checkpoint import Checkpoint
from hopline.train.training.run import TrainingRun
from hopline.train.training_spec import DataSplit
from tests.support.signals import SERVING_DAY, TRAIN_DAY, VALID_DAY, make_training_spec, plant_older_query_signal

# These models have more state to restore than dense weights and one embedding table.
STATEFUL_MODELS = [
    {"dropout": 0.2, "batch_norm": True},  # the random generator and running statistics
    {"name": "can", "wide": "crosses", "trees": True},  # further embedding tables, and blended trees
    {"name": "gbdt_lr"},  # trees
    {"name": "fnn"},  # a pretraining stage
]


class InterruptingCheckpoint(Checkpoint):
    """A checkpoint that raises `KeyboardInterrupt` after its 17th save."""

    save_count = 0

    def save(self, state):
        super().save(state)
        self.save_count += 1
        if self.save_count == 17:
            raise KeyboardInterrupt


def make_query_signal_spec(directory, model, **train):
    """Make a `TrainingSpec` on the older-query signal, which a model can learn without the graph."""
    return make_training_spec(directory, plant_older_query_signal, model=model, train=train)


def make_next_day_spec(spec, **train):
    """Move `spec` a day on: its validation day joins the training days, and the same rows validate the next day."""
    samples = spec.snapshots[SAMPLES]
    samples = replace(
        samples,
        files_by_day=samples.files_by_day | {SERVING_DAY: samples.list_files([VALID_DAY])},
        fingerprints=samples.fingerprints | {str(SERVING_DAY): "x"},
    )
    return replace(
        spec,
        config=override_settings(spec.config, {f"train.{name}": value for name, value in train.items()}),
        snapshots={**spec.snapshots, SAMPLES: samples},
        split=DataSplit([TRAIN_DAY, VALID_DAY], [SERVING_DAY]),
    )


def create_warm_start_run(spec, model_directory):
    """Create a `TrainingRun` that starts from the model saved in `model_directory`, if that model is compatible."""
    return TrainingRun(spec, load_saved_model(model_directory))


def train_and_get_auc(spec):
    """Train a model and return its final validation AUC."""
    return TrainingRun(spec).run().valid.metrics["auc"]


def score_validation_day(ranker, spec):
    return np.concatenate([batch["score"] for batch in score_batches(ranker, spec.open_dataset([VALID_DAY]))])
