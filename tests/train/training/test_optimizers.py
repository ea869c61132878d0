"""Each optimizer, penalty and learning-rate schedule is compared with its update rule."""

import math

import pytest
import torch
from torch import nn

from hopline.config.settings import TrainSettings
from hopline.train.training.optimizers import Optimizers, RowWiseAdagrad

BATCH_ROWS = torch.tensor([1, 3, 1])
LEARNING_RATE = 0.1


class TinyNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table = nn.Embedding(5, 2, sparse=True)
        self.layer = nn.Linear(2, 1)
        self.embedding_tables = [self.table.weight]


def compute_loss(table, weight, bias):
    return ((table[BATCH_ROWS] @ weight.T + bias - 3) ** 2).sum()


def run_step(network, optimizers, progress=0.5):
    ((network.layer(network.table(BATCH_ROWS)) - 3) ** 2).sum().backward()
    optimizers.step(progress)


def clone_parameters(network):
    return [parameter.detach().clone().requires_grad_() for parameter in network.parameters()]


def compute_update(optimizer, gradient, state, step):
    """Return the update before scaling by the learning rate. `state` holds the `mean` and `square` and is modified."""
    match optimizer:
        case "sgd":
            return gradient
        case "momentum":
            state["mean"] = 0.9 * state["mean"] + gradient
            return state["mean"]
        case "adagrad":
            state["square"] = state["square"] + gradient**2
            return gradient / (state["square"].sqrt() + 1e-10)
        case "rmsprop":
            state["square"] = 0.9 * state["square"] + 0.1 * gradient**2
            return gradient / (state["square"].sqrt() + 1e-8)
        case "adam":
            state["mean"] = 0.9 * state["mean"] + 0.1 * gradient
            state["square"] = 0.999 * state["square"] + 0.001 * gradient**2
            return state["mean"] / (1 - 0.9**step) / ((state["square"] / (1 - 0.999**step)).sqrt() + 1e-8)


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adagrad", "rmsprop", "adam"])
def test_optimizer_with_clipping_and_l2_follows_rule(optimizer):
    network = TinyNetwork()
    settings = TrainSettings(
        optimizer=optimizer,
        embedding_optimizer="same",
        l2=0.2,
        embedding_l2=0.5,
        clip_norm=2,
        learning_rate=LEARNING_RATE,
    )
    optimizers = Optimizers(network, settings)
    expected = clone_parameters(network)
    penalties = [0.5, 0.2, 0]  # for the embedding table, the weight and the bias
    states = [{"mean": 0, "square": 0} for _ in expected]
    for step in (1, 2, 3):
        run_step(network, optimizers)
        gradients = torch.autograd.grad(compute_loss(*expected), expected)
        clip_factor = min(1, 2 / math.hypot(*(gradient.norm() for gradient in gradients)))
        for index, penalty in enumerate(penalties):
            gradient = clip_factor * gradients[index] + penalty * expected[index]
            update = compute_update(optimizer, gradient, states[index], step)
            expected[index] = (expected[index] - LEARNING_RATE * update).detach().requires_grad_()
    torch.testing.assert_close(list(network.parameters()), expected, atol=1e-5, rtol=1e-4)


def test_row_wise_adagrad_penalizes_batch_rows_once():
    network = TinyNetwork()
    initial_parameters = clone_parameters(network)
    initial_table = initial_parameters[0]
    run_step(network, Optimizers(network, TrainSettings(embedding_l2=5, embedding_learning_rate=0.1)))
    gradient = torch.autograd.grad(compute_loss(*initial_parameters), initial_table)[0] + 5 * initial_table
    update = 0.1 * gradient / gradient.square().mean(1, keepdim=True).sqrt()
    batch_mask = torch.tensor([0, 1, 0, 1, 0])[:, None]
    torch.testing.assert_close(network.table.weight, initial_table - update * batch_mask)


def test_row_wise_adagrad_with_width_one_equals_adagrad():
    def train_table(optimizer_class, sparse):
        table = nn.Embedding.from_pretrained(torch.arange(5.0)[:, None], freeze=False, sparse=sparse)
        optimizer = optimizer_class(table.parameters(), 0.1)
        for rows in ([1, 2], [2, 4], [2]):
            optimizer.zero_grad()
            table(torch.tensor(rows)).square().sum().backward()
            optimizer.step()
        return table.weight

    torch.testing.assert_close(train_table(RowWiseAdagrad, sparse=True), train_table(torch.optim.Adagrad, sparse=False))


@pytest.mark.parametrize(
    ("schedule", "progress", "factor"),
    [("constant", 0.9, 1), ("plateau", 0.9, 0.25), ("cosine", 0.01, 0.2), ("cosine", 0.5, 0.5), ("cosine", 1, 0)],
)
def test_schedule_scales_dense_and_embedding_rates(schedule, progress, factor):
    def measure_update(schedule_name):
        network = TinyNetwork()
        initial_vector = nn.utils.parameters_to_vector(network.parameters())
        optimizers = Optimizers(network, TrainSettings(schedule=schedule_name, plateau_factor=0.5))
        optimizers.record_plateau()
        optimizers.record_plateau()
        run_step(network, optimizers, progress)
        return nn.utils.parameters_to_vector(network.parameters()) - initial_vector

    torch.testing.assert_close(measure_update(schedule), factor * measure_update("constant"), atol=1e-6, rtol=0)
