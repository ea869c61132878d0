"""A training run that resumes from a checkpoint gives the same model as an uninterrupted one."""

import numpy as np
import pytest

from hopline.train.training.run import TrainingRun
from tests.support.training import STATEFUL_MODELS, InterruptingCheckpoint, make_query_signal_spec, score_validation_day


def list_outcomes(history):
    return [(epoch.number, epoch.validation_number, epoch.train_loss, epoch.valid.metrics) for epoch in history.epochs]


@pytest.mark.parametrize(
    ("model", "train"),
    [
        *((model, {}) for model in STATEFUL_MODELS),
        ({}, {"schedule": "cosine", "embedding_optimizer": "same", "validations_per_epoch": 3, "listwise_weight": 1}),
    ],
    ids=str,
)
def test_repeatedly_interrupted_run_gives_same_model(tmp_path, model, train):
    spec = make_query_signal_spec(tmp_path, model, **{"epochs": 3, "batch_size": 512, "schedule": "plateau"} | train)
    uninterrupted_run = TrainingRun(spec)
    expected_history = uninterrupted_run.run().history

    interruption_count = 0
    while True:
        resumed_run = TrainingRun(spec)
        try:
            history = resumed_run.run(checkpoint=InterruptingCheckpoint(str(tmp_path / "state.pt"), 0)).history
            break
        except KeyboardInterrupt:
            interruption_count += 1

    assert interruption_count > 1
    assert list_outcomes(history) == list_outcomes(expected_history)
    expected_scores = score_validation_day(uninterrupted_run.ranker, spec)
    assert np.array_equal(score_validation_day(resumed_run.ranker, spec), expected_scores)
