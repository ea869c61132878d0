"""Id dropout, the listwise loss, and early stopping within an epoch."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from hopline.config.settings import TrainSettings
from hopline.train.features.vocabulary import PADDING_ROW, UNKNOWN_ROW
from hopline.train.training.id_dropout import drop_ids
from hopline.train.training.listwise_loss import compute_listwise_loss
from hopline.train.training.run import TrainingRun
from hopline.train.training.trainer import Trainer
from tests.support.rankers import KNOWN_KEYS, generate_rows, get_embedding, make_ranker
from tests.support.training import make_query_signal_spec


def test_id_dropout_is_a_function_of_row_and_seed():
    rows = torch.arange(20_000)
    batch = replace(make_ranker().collate_rows(generate_rows(0)), node_rows=rows)
    first, second = (drop_ids(batch, 0.3, seed).node_rows for seed in (1, 2))
    assert ((first == rows) | (first == UNKNOWN_ROW)).all()
    assert (first != rows).float().mean().item() == pytest.approx(0.3, abs=0.01)
    assert ((first != rows) & (second != rows)).float().mean().item() == pytest.approx(0.3**2, abs=0.01)
    assert torch.equal(drop_ids(replace(batch, node_rows=rows.flip(0)), 0.3, 1).node_rows, first.flip(0))
    assert drop_ids(batch, 0.999, 1).node_rows[0] == PADDING_ROW


def train_one_step(**settings):
    """Return the embeddings of `KNOWN_KEYS` before and after one step."""
    ranker = make_ranker(name="base")
    batch = ranker.collate_rows(generate_rows(4, 30))
    labels = (torch.arange(len(batch.candidate_indices)) % 3 == 0).float()
    initial = torch.stack([get_embedding(ranker, key) for key in KNOWN_KEYS])
    Trainer(ranker, None, None, TrainSettings(device="cpu", **settings), 1).train_step(batch, labels, 0.5)
    return initial, torch.stack([get_embedding(ranker, key) for key in KNOWN_KEYS])


def test_dropped_ids_are_not_trained():
    assert torch.ne(*train_one_step(id_dropout=0)).any(1).all()
    assert 0 < torch.ne(*train_one_step(id_dropout=0.5)).any(1).sum() < len(KNOWN_KEYS)


def test_listwise_weight_changes_the_step():
    assert not torch.allclose(train_one_step(listwise_weight=1)[1], train_one_step()[1], atol=1e-3)


def test_listwise_loss_equals_naive_cross_entropy():
    rows, rng = generate_rows(3, 20), np.random.default_rng(0)
    mask = rows["candidate"] != 0
    logits, labels = rng.normal(0, 3, mask.shape), rng.random(mask.shape) < 0.4
    expected = sum(
        np.log(np.exp(logits[row, mask[row]]).sum()) - logits[row, slot] for row, slot in np.argwhere(mask & labels)
    )
    batch = make_ranker().collate_rows(rows)
    actual = compute_listwise_loss(batch, torch.tensor(logits[mask]), torch.tensor(labels[mask]).double())
    assert actual.item() == pytest.approx(expected / mask.sum())


def test_training_stops_within_an_epoch_and_restores_the_best_weights(tmp_path, monkeypatch):
    """The selection metric peaks at the sixth validation, which is the second of the four in epoch 2."""
    spec = make_query_signal_spec(tmp_path, {"name": "lr"}, validations_per_epoch=4, patience=1, batch_size=1024)
    run, biases = TrainingRun(spec), []
    bias = run.ranker.network.head.linear.bias
    evaluate = Trainer._evaluate_validation_set

    def evaluate_with_peak(trainer):
        result = evaluate(trainer)
        biases.append(bias.item())
        return replace(result, metrics=result.metrics | {result.selection_metric: -abs(len(biases) - 6)})

    monkeypatch.setattr(Trainer, "_evaluate_validation_set", evaluate_with_peak)
    reported_epochs = []
    history = run.run(reported_epochs.append).history
    assert len(biases) == 6 + 4
    assert reported_epochs == history.epochs
    assert [(epoch.number, epoch.validation_number) for epoch in history.epochs] == [(1, 4), (2, 2), (3, 1)]
    assert history.best_epoch.number == 2
    assert biases.index(bias.item()) + 1 == 6
