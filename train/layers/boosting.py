"""Deterministic training of LightGBM trees, for `model.trees` and for the head `gbdt_lr`."""

from collections.abc import Mapping
from typing import Any

import lightgbm
import numpy as np
import torch
from torch import Tensor


def train_booster(
    dataset: lightgbm.Dataset, round_count: int, seed: int, parameters: Mapping[str, Any], **options: Any
) -> lightgbm.Booster:
    """Fit up to `round_count` trees to the log loss, and release `dataset`. `options` go to `lightgbm.train`."""
    fixed_parameters = {
        "objective": "binary",
        "seed": seed % 2**31,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": torch.get_num_threads(),
        "verbosity": -1,
    }
    return lightgbm.train({**fixed_parameters, **parameters}, dataset, round_count, **options).free_dataset()


def serialize_booster(booster: lightgbm.Booster | None) -> Tensor:
    """Return the trees in LightGBM's text format as a byte tensor, which can be saved with a network's weights."""
    model_text = booster.model_to_string() if booster else ""
    return torch.tensor(np.frombuffer(model_text.encode(), np.uint8))


def deserialize_booster(model_bytes: Tensor) -> lightgbm.Booster:
    return lightgbm.Booster(model_str=model_bytes.numpy().tobytes().decode())
