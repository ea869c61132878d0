"""Training that starts from the weights of a saved model."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from hopline.train.model.serialization import save_ranker
from hopline.train.training.run import TrainingRun
from tests.support.signals import TRAIN_DAY, VALID_DAY
from tests.support.training import (
    STATEFUL_MODELS,
    create_warm_start_run,
    make_next_day_spec,
    make_query_signal_spec,
    score_validation_day,
)


@pytest.fixture(scope="module", params=STATEFUL_MODELS, ids=str)
def previous(request, tmp_path_factory):
    """A model that was trained for one epoch and saved in `directory`, with its validation scores."""
    directory = tmp_path_factory.mktemp("previous")
    spec = make_query_signal_spec(directory, request.param, epochs=1)
    run = TrainingRun(spec)
    run.run()
    save_ranker(run.ranker, directory)
    return SimpleNamespace(directory=directory, spec=spec, run=run, scores=score_validation_day(run.ranker, spec))


@pytest.fixture
def warm_run(previous):
    return create_warm_start_run(make_next_day_spec(previous.spec, min_count=1), previous.directory)


def test_warm_start_extends_previous_model(previous, warm_run):
    assert warm_run.is_warm_start
    old_vocabulary, new_vocabulary = previous.run.ranker.vocabulary, warm_run.ranker.vocabulary
    assert len(new_vocabulary) > len(old_vocabulary)
    assert np.array_equal(new_vocabulary.get_rows(old_vocabulary.keys), old_vocabulary.get_rows(old_vocabulary.keys))
    # gbdt_lr has no embeddings, and its trees distinguish a new vocabulary row from the unknown row.
    if previous.spec.config.model.name != "gbdt_lr":
        assert any(accumulator.any() for accumulator in previous.run.ranker.adagrad_accumulators.values())
        ranker = copy.copy(warm_run.ranker)
        ranker.blend = previous.run.ranker.blend
        assert score_validation_day(ranker, previous.spec) == pytest.approx(previous.scores, abs=1e-6)


def test_warm_start_trains_only_on_new_days(previous, warm_run):
    assert warm_run.candidate_count == len(previous.scores) < previous.run.candidate_count
    warm_run.run()
    assert not np.array_equal(score_validation_day(warm_run.ranker, previous.spec), previous.scores)
    assert warm_run.ranker.model_spec.learnt.keys() == {TRAIN_DAY, VALID_DAY}
    for name, old_accumulator in previous.run.ranker.adagrad_accumulators.items():
        assert torch.all(warm_run.ranker.adagrad_accumulators[name][: len(old_accumulator)] >= old_accumulator)


@pytest.fixture
def spec(tmp_path):
    return make_query_signal_spec(tmp_path, {})


@pytest.fixture
def assert_cold_start(tmp_path, caplog):
    """A function that asserts that `new_spec` cannot start from a model of `old_spec`, and that `reason` is logged."""

    def assert_rejected(old_spec, new_spec, reason):
        save_ranker(TrainingRun(old_spec).ranker, tmp_path)
        assert not create_warm_start_run(new_spec, tmp_path).is_warm_start
        assert reason in caplog.messages[-1]

    return assert_rejected


def test_warm_start_without_new_days_is_rejected(spec, assert_cold_start):
    assert_cold_start(spec, spec, "already trained on")


def test_warm_start_that_saw_validation_is_rejected(spec, assert_cold_start):
    assert_cold_start(make_next_day_spec(spec), spec, "has seen")


def test_warm_start_with_changed_model_is_rejected(spec, assert_cold_start, tmp_path):
    assert_cold_start(spec, make_next_day_spec(make_query_signal_spec(tmp_path, {"dim": 4})), "different model")


def test_warm_start_over_max_vocabulary_is_rejected(spec, assert_cold_start):
    assert_cold_start(spec, make_next_day_spec(spec, min_count=1, max_vocabulary=2), "train.max_vocabulary")
