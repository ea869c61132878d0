"""Fitted LightGBM trees. This module imports LightGBM, so only a model that has trees may import it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import lightgbm
import numpy as np
import torch
from torch import Tensor

from hopline.train.layers.boosting import deserialize_booster, serialize_booster
from hopline.train.model.tree_inputs import TreeInputs

COLUMN_SHIFT = 32  # A category's key is its column index, shifted by this many bits, plus its vocabulary row.


@dataclass(frozen=True)
class CategoryCodes:
    """Numbers the values of each categorical input from 0, as LightGBM requires."""

    keys: np.ndarray  # the sorted keys of the known values

    @classmethod
    def fit(cls, categories: np.ndarray, max_categories: int) -> "CategoryCodes":
        """Select the columns of `categories` (rows, inputs) that have at most `max_categories` distinct values."""
        keys = [np.unique(column) + (index << COLUMN_SHIFT) for index, column in enumerate(categories.T)]
        selected_keys = [column_keys for column_keys in keys if len(column_keys) <= max_categories]
        return cls(np.concatenate([np.zeros(0, np.int64), *selected_keys]))

    @cached_property
    def columns(self) -> np.ndarray:
        """The indices of the selected categorical inputs."""
        return np.unique(self.keys >> COLUMN_SHIFT)

    def build_matrix(self, inputs: TreeInputs) -> np.ndarray:
        """Return the numbers followed by the codes, as float32. An unknown value is NaN, which means missing."""
        column_keys = self.columns << COLUMN_SHIFT
        keys = inputs.categories[:, self.columns] + column_keys
        indices = self.keys.searchsorted(keys)
        is_known = self.keys.take(indices, mode="clip") == keys
        codes = np.where(is_known, indices - self.keys.searchsorted(column_keys), np.nan)
        return np.hstack([inputs.numbers, codes], dtype=np.float32)


@dataclass(frozen=True)
class Trees:
    booster: lightgbm.Booster
    codes: CategoryCodes

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "Trees":
        return cls(deserialize_booster(tensors["booster"]), CategoryCodes(tensors["category_keys"].numpy()))

    @property
    def count(self) -> int:
        return self.booster.num_trees()

    def to_tensors(self) -> dict[str, Tensor]:
        return {"booster": serialize_booster(self.booster), "category_keys": torch.from_numpy(self.codes.keys)}

    def predict_logits(self, inputs: TreeInputs) -> np.ndarray:
        """Return one float64 logit per row, with no correction for negative downsampling."""
        if not len(inputs.numbers):
            return np.zeros(0)
        matrix = self.codes.build_matrix(inputs)
        return np.asarray(self.booster.predict(matrix, raw_score=True, num_threads=torch.get_num_threads()))
