"""Training and scoring on a GPU, compared with the CPU.

These tests are skipped without a GPU; training/test_trainer.py checks what it can of device handling on any machine.
This module and the support modules that it imports need neither Spark nor MLflow.
"""

import numpy as np
import pytest
import torch
from torch import distributed as dist

from hopline.config.settings import TrainSettings
from hopline.train.model.serialization import save_ranker
from hopline.train.training.gradient_sync import all_reduce_gradients, broadcast_buffers
from hopline.train.training.run import TrainingRun
from hopline.train.training.trainer import Trainer
from tests.support.ports import HOST, find_free_port
from tests.support.rankers import generate_rows, load_ranker, make_ranker, score_rows
from tests.support.training import (
    STATEFUL_MODELS,
    InterruptingCheckpoint,
    create_warm_start_run,
    make_next_day_spec,
    make_query_signal_spec,
    score_validation_day,
    train_and_get_auc,
)
from tests.support.variants import VARIANT_MODELS, format_model_id

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU")

OPTIMIZER_SETTINGS = [
    *({"optimizer": name} for name in ("adam", "rmsprop", "adagrad", "momentum")),
    {"embedding_optimizer": "same", "l2": 1e-4},
    {"clip_norm": 1.0, "embedding_l2": 1e-4},
    {"precision": "bfloat16"},
]


def score_before_and_after_step(model, device):
    """Return the scores, of shape (2, candidates), before and after one SGD step on `device`."""
    ranker, rows = make_ranker(**model | {"dropout": 0}), generate_rows(4, 64)
    settings = TrainSettings(device=device, optimizer="sgd", learning_rate=0.05, embedding_optimizer="same")
    trainer = Trainer(ranker, None, None, settings, 1)
    initial_scores = score_rows(ranker, rows)
    labels = (torch.arange(len(initial_scores), device=device) % 3 == 0).float()
    ranker.network.train()
    trainer.train_step(ranker.collate_rows(rows), labels, 0.5)
    return np.stack([initial_scores, score_rows(ranker, rows)])


@pytest.mark.parametrize("model", VARIANT_MODELS, ids=format_model_id)
def test_gpu_scores_and_step_match_cpu(model):
    expected = score_before_and_after_step(model, "cpu")
    assert np.ptp(expected, 0).max() > 1e-3
    assert score_before_and_after_step(model, "cuda") == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("model", "train"),
    [*((model, {}) for model in STATEFUL_MODELS), *(({}, train) for train in OPTIMIZER_SETTINGS)],
    ids=str,
)
def test_gpu_run_resumes_loads_on_cpu_and_warm_starts(tmp_path, model, train):
    spec = make_query_signal_spec(tmp_path, model, device="cuda", **train)
    checkpoint_path = str(tmp_path / "state.pt")
    with pytest.raises(KeyboardInterrupt):
        TrainingRun(spec).run(checkpoint=InterruptingCheckpoint(checkpoint_path, 0))
    resumed_run = TrainingRun(spec)
    resumed_run.run(checkpoint=InterruptingCheckpoint(checkpoint_path, 60))
    assert resumed_run.ranker.network.embeddings.table.weight.is_cuda

    save_ranker(resumed_run.ranker, tmp_path)
    cpu_scores = score_validation_day(load_ranker(tmp_path), spec)
    assert cpu_scores == pytest.approx(score_validation_day(resumed_run.ranker, spec), abs=1e-4)

    warm_run = create_warm_start_run(make_next_day_spec(spec), tmp_path)
    warm_run.run()
    assert warm_run.is_warm_start


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_gpu_run_learns_planted_signal(tmp_path, precision):
    assert train_and_get_auc(make_query_signal_spec(tmp_path, {}, device="cuda", precision=precision)) > 0.93


def test_all_reduce_over_nccl_scales_gradients():
    ranker = make_ranker(batch_norm=True)
    network = ranker.network.cuda()
    loss = network(ranker.collate_rows(generate_rows(4))).logits.mean()
    loss.backward()
    parameters = [parameter for parameter in network.parameters() if parameter.numel()]
    expected = [parameter.grad.to_dense() / 4 for parameter in parameters]
    dist.init_process_group("cpu:gloo,cuda:nccl", f"tcp://{HOST}:{find_free_port()}", rank=0, world_size=1)
    try:
        assert all_reduce_gradients(network, loss, 0.25).item() == pytest.approx(loss.item() / 4)
        broadcast_buffers(network)
    finally:
        dist.destroy_process_group()
    torch.testing.assert_close([parameter.grad.to_dense() for parameter in parameters], expected)
