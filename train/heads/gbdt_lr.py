"""GBDT+LR: logistic regression over the leaves of LightGBM trees that split on numeric features, ids and categories."""

from collections.abc import Iterable

import lightgbm
import numpy as np
import pandas as pd
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from hopline.config.base import Depth, LayerSize
from hopline.config.model import ModelSettings
from hopline.train.gather import gather_sum
from hopline.train.heads import Head, Section, Shape
from hopline.train.layers.boosting import deserialize_booster, serialize_booster, train_booster


class GbdtLr(Head):
    reads_codes = True
    packages = ("lightgbm",)

    class Options(Section):
        trees: LayerSize = 100
        leaves: int = Field(default=31, ge=2, le=4096)
        depth: Depth = 8  # without a limit, categorical splits form long chains that are slow to traverse
        max_rows: PositiveInt = 2_000_000

    def __init__(self, settings: ModelSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.categorical_columns = range(shape.numbers - shape.codes, shape.numbers)
        self.weights = nn.Parameter(torch.zeros(self.options.trees * self.options.leaves, 1))  # one for each leaf
        self.bias = nn.Parameter(torch.zeros(()))
        self.trees: lightgbm.Booster | None = None

    def prepare(self, batches: Iterable[tuple[Tensor, Tensor]], seed: int) -> None:
        """Fit the trees on the first `max_rows` rows of `batches`, rounded up to a whole batch."""
        number_batches, label_batches = [], []
        row_count = 0
        for numbers, labels in batches:
            number_batches.append(numbers)
            label_batches.append(labels)
            row_count += len(labels)
            if row_count >= self.options.max_rows:
                break
        parameters = {"num_leaves": self.options.leaves, "max_depth": self.options.depth}
        dataset = lightgbm.Dataset(self._to_frame(torch.cat(number_batches)), torch.cat(label_batches).numpy())
        self.trees = train_booster(dataset, self.options.trees, seed, parameters)

    def forward(self, vectors: Tensor, numbers: Tensor) -> Tensor:
        assert self.trees, "prepare() must fit the trees before forward() is called"
        if not len(numbers):
            return numbers.new_zeros(0)
        leaves = self.trees.predict(self._to_frame(numbers), pred_leaf=True, num_threads=torch.get_num_threads())
        leaf_indices = torch.as_tensor(np.reshape(leaves, (len(numbers), -1)), dtype=torch.int64, device=numbers.device)
        tree_offsets = torch.arange(leaf_indices.shape[1], device=numbers.device) * self.options.leaves
        return gather_sum(self.weights, leaf_indices + tree_offsets).squeeze(1) + self.bias

    def get_extra_state(self) -> Tensor:
        return serialize_booster(self.trees)

    def set_extra_state(self, state: Tensor) -> None:
        self.trees = deserialize_booster(state)

    def _to_frame(self, numbers: Tensor) -> pd.DataFrame:
        return pd.DataFrame(numbers.detach().cpu().numpy()).astype(dict.fromkeys(self.categorical_columns, "category"))
