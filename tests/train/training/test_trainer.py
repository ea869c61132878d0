"""Device handling in a training step, checked without a GPU.

PyTorch's meta device has shapes but no values. A step on it fails if a tensor is left on the CPU, and wherever a step
on a GPU would have to synchronize to read a result.
"""

from contextlib import nullcontext

import pytest
import torch

from hopline.config.settings import TrainSettings
from hopline.train.training import trainer as trainer_module
from tests.support.rankers import generate_rows, make_ranker
from tests.support.variants import VARIANT_MODELS, format_model_id


def needs_synchronization(model):
    return model.get("depth") == 2 or model.get("head") == "gbdt_lr"


def run_step_on_meta_device(model, monkeypatch):
    ranker = make_ranker(**model)
    monkeypatch.setattr(trainer_module, "choose_device", lambda name: torch.device("meta"))
    # The meta device supports neither autocast nor the fused optimizers, hence RMSprop.
    monkeypatch.setattr(torch, "autocast", lambda *args, **kwargs: nullcontext())
    trainer = trainer_module.Trainer(ranker, None, None, TrainSettings(optimizer="rmsprop"), 1)
    batch = ranker.collate_rows(generate_rows(4))
    return trainer.train_step(batch, torch.empty(len(batch.candidate_indices), device="meta"), 0.5)


@pytest.mark.parametrize(
    "model", [model for model in VARIANT_MODELS if not needs_synchronization(model)], ids=format_model_id
)
def test_train_step_stays_on_device_without_sync(model, monkeypatch):
    assert run_step_on_meta_device(model, monkeypatch).is_meta


def test_meta_device_detects_synchronization(monkeypatch):
    with pytest.raises(NotImplementedError, match="nonzero"):
        run_step_on_meta_device({"depth": 2, "hidden": [32]}, monkeypatch)
