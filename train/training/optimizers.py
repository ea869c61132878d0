"""The optimizers, with their L2 penalties, gradient clipping and learning rate schedules."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, optim
from torch.nn.utils import get_total_norm

from hopline.config.settings import TrainSettings
from hopline.train.model.network import Network

OPTIMIZERS: dict[str, Callable[..., optim.Optimizer]] = {
    "adam": partial(optim.Adam, fused=True),
    "rmsprop": partial(optim.RMSprop, alpha=0.9, foreach=True),
    "adagrad": partial(optim.Adagrad, foreach=True),
    "momentum": partial(optim.SGD, momentum=0.9, fused=True),
    "sgd": partial(optim.SGD, fused=True),
}
WARMUP_FRACTION = 0.05  # the fraction of a cosine schedule during which the learning rates rise linearly


class RowWiseAdagrad(optim.Optimizer):
    """Adagrad for sparse gradients, with one accumulator per row. The cost of a step is independent of table size."""

    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for table in group["params"]:
                if table.grad is None:
                    continue
                if not self.state[table]:
                    self.state[table]["accumulators"] = table.new_zeros(len(table))
                accumulators = self.state[table]["accumulators"]
                # The gradient stays uncoalesced to avoid a sort. `index_add_` applies each entry of a repeated row.
                row_indices, gradients = table.grad._indices()[0], table.grad._values()
                mean_squares = torch.linalg.vector_norm(gradients, dim=1).square() / table.shape[1]
                accumulators.index_add_(0, row_indices, mean_squares)
                step_sizes = -group["lr"] / (accumulators.index_select(0, row_indices).sqrt() + 1e-10)
                table.index_add_(0, row_indices, gradients.mul_(step_sizes[:, None]))


class Optimizers:
    """The optimizer of the dense parameters and, unless `train.embedding_optimizer` is 'same', row-wise Adagrad."""

    def __init__(
        self, network: Network, settings: TrainSettings, adagrad_accumulators: Mapping[str, Tensor] | None = None
    ) -> None:
        """Create the optimizers for `network`.

        `adagrad_accumulators` restores Adagrad's per-row state for a warm start. Without it, trained embeddings would
        get the full initial step size.
        """
        self._settings = settings
        self._tables = network.embedding_tables
        self._parameters = list(network.parameters())
        self._parameter_names: dict[Tensor, str] = {parameter: name for name, parameter in network.named_parameters()}
        self._has_dense_embedding_updates = settings.embedding_optimizer == "same"
        self._optimizers = [self._create_dense_optimizer()]
        if not self._has_dense_embedding_updates:
            self._optimizers.append(self._create_embedding_optimizer(adagrad_accumulators or {}))
        self._base_learning_rates = [group["lr"] for group in self._list_parameter_groups()]
        self._plateau_count = 0

    @property
    def adagrad_accumulators(self) -> dict[str, Tensor]:
        """The accumulators of `RowWiseAdagrad` by parameter name, which are empty if that optimizer is not used."""
        return {
            self._parameter_names[table]: state["accumulators"]
            for table, state in self._optimizers[-1].state.items()
            if "accumulators" in state
        }

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimizers": [optimizer.state_dict() for optimizer in self._optimizers],
            "plateau_count": self._plateau_count,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for optimizer, optimizer_state in zip(self._optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(optimizer_state)
        self._plateau_count = state["plateau_count"]

    def step(self, progress: float) -> None:
        """Update the parameters and clear their gradients. `progress` is the completed fraction of all epochs."""
        self._prepare_embedding_gradients()
        if self._settings.clip_norm:
            self._clip_gradients(self._settings.clip_norm)
        factor = self.compute_learning_rate_factor(progress)
        for group, base_learning_rate in zip(self._list_parameter_groups(), self._base_learning_rates, strict=True):
            group["lr"] = base_learning_rate * factor
        for optimizer in self._optimizers:
            optimizer.step()
            optimizer.zero_grad()

    def record_plateau(self) -> None:
        """Record an epoch that did not improve the selection metric."""
        self._plateau_count += 1

    def compute_learning_rate_factor(self, progress: float) -> float:
        """Return the factor by which `train.schedule` scales every learning rate.

        The schedulers in `torch.optim.lr_scheduler` count steps, but the number of batches in an epoch is not known in
        advance. The cosine schedule therefore follows `progress`, the fraction of all candidates that are done.
        """
        if self._settings.schedule == "cosine":
            return min(progress / WARMUP_FRACTION, (1 + math.cos(math.pi * progress)) / 2)
        if self._settings.schedule == "plateau":
            return self._settings.plateau_factor**self._plateau_count
        return 1.0

    def _create_dense_optimizer(self) -> optim.Optimizer:
        settings, tables = self._settings, set(self._tables)
        dense_parameters = [parameter for parameter in self._parameters if parameter not in tables]
        groups = [
            {
                "params": [parameter for parameter in dense_parameters if parameter.ndim > 1],
                "weight_decay": settings.l2,
            },
            {"params": [parameter for parameter in dense_parameters if parameter.ndim <= 1]},
            {
                "params": self._tables if self._has_dense_embedding_updates else [],
                "weight_decay": settings.embedding_l2,
            },
        ]
        return OPTIMIZERS[settings.optimizer](groups, lr=settings.learning_rate)

    def _create_embedding_optimizer(self, accumulators: Mapping[str, Tensor]) -> RowWiseAdagrad:
        optimizer = RowWiseAdagrad(self._tables, self._settings.embedding_learning_rate)
        for table in self._tables:
            name = self._parameter_names[table]
            if name in accumulators:
                optimizer.state[table]["accumulators"] = accumulators[name].to(table.device, copy=True)
        return optimizer

    def _list_parameter_groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self._optimizers for group in optimizer.param_groups]

    @torch.no_grad()
    def _prepare_embedding_gradients(self) -> None:
        """Convert the sparse gradients for the dense optimizer, or else add the L2 penalty of the batch's rows."""
        settings = self._settings
        for table in self._tables:
            if table.grad is None:
                continue
            if self._has_dense_embedding_updates:
                table.grad = torch.zeros_like(table).index_add_(0, table.grad._indices()[0], table.grad._values())
            elif settings.embedding_l2 or settings.clip_norm:
                # Both the penalty and the gradient norm need one entry per row.
                table.grad = table.grad.coalesce()
                table.grad._values().add_(table[table.grad._indices()[0]], alpha=settings.embedding_l2)

    @torch.no_grad()
    def _clip_gradients(self, max_norm: float) -> None:
        # `clip_grad_norm_` does not accept sparse gradients, so their dense values are scaled in place.
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        dense_values = [gradient._values() if gradient.is_sparse else gradient for gradient in gradients]
        scale = (max_norm / (get_total_norm(dense_values) + 1e-6)).clamp(max=1)
        for values in dense_values:
            values.mul_(scale)
