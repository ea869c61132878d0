"""Synchronize gradients and buffers between ranks. Without a process group, these functions change nothing.

DistributedDataParallel is not used, because NCCL has no all_reduce for sparse tensors, and because a rank may run out
of rows before the epoch ends.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch import distributed as dist
from torch.nn import functional as F

from hopline.train.model.network import Network

NO_GRADIENT = -1


@torch.no_grad()
def all_reduce_gradients(network: Network, loss: Tensor, batch_fraction: float) -> Tensor:
    """Replace each gradient by that of the global batch, and return the mean loss of the global batch.

    Args:
        network: The network, after the backward pass on this rank's batch, if it has one.
        loss: The mean loss of this rank's batch, as a scalar.
        batch_fraction: This rank's fraction of the candidates in the global batch.
    """
    if not dist.is_initialized():
        return loss
    parameters, tables = list(network.parameters()), set(network.embedding_tables)
    # The counts stay on the CPU, so that no rank has to synchronize with its GPU.
    local_row_counts = torch.tensor([_count_gradient_rows(parameter, parameter in tables) for parameter in parameters])
    row_counts_by_parameter = torch.stack(_all_gather(local_row_counts)).T.tolist()
    dense_parameters = []
    for parameter, row_counts in zip(parameters, row_counts_by_parameter, strict=True):
        if max(row_counts) == NO_GRADIENT:
            continue
        if parameter in tables:
            row_counts = [max(row_count, 0) for row_count in row_counts]
            parameter.grad = _all_gather_sparse_gradient(parameter, batch_fraction, row_counts)
        else:
            dense_parameters.append(parameter)
    return _all_reduce_dense_gradients(dense_parameters, loss, batch_fraction)


def broadcast_buffers(network: Network) -> None:
    """Copy the persistent buffers, such as batch normalization statistics, from rank 0, whose model is saved."""
    if not dist.is_initialized():
        return
    persistent_names = network.state_dict().keys()
    for name, buffer in network.named_buffers():
        if name in persistent_names:
            dist.broadcast(buffer, 0)


def _count_gradient_rows(parameter: Tensor, is_sparse: bool) -> int:
    """Return the number of rows in a sparse gradient, 0 for a dense gradient, or `NO_GRADIENT`."""
    if parameter.grad is None:
        return NO_GRADIENT
    return parameter.grad._nnz() if is_sparse else 0


def _all_reduce_dense_gradients(parameters: Sequence[Tensor], loss: Tensor, batch_fraction: float) -> Tensor:
    """Average `loss` and the gradients of `parameters` in a single all_reduce, and return the loss."""
    gradients = [torch.zeros_like(parameter) if parameter.grad is None else parameter.grad for parameter in parameters]
    tensors = [loss, *gradients]
    flattened = torch.cat([tensor.flatten() for tensor in tensors]) * batch_fraction
    dist.all_reduce(flattened)
    mean_loss, *mean_gradients = flattened.split([tensor.numel() for tensor in tensors])
    for parameter, gradient in zip(parameters, mean_gradients, strict=True):
        # A fused optimizer requires a gradient with the same strides as its parameter.
        parameter.grad = torch.empty_like(parameter).copy_(gradient.view(parameter.shape))
    return mean_loss[0]


def _all_gather_sparse_gradient(table: Tensor, batch_fraction: float, row_counts: Sequence[int]) -> Tensor:
    """Return an uncoalesced sparse tensor that holds the weighted gradient rows of every rank."""
    if table.grad is None:
        indices, values = table.new_zeros(0, 1, dtype=torch.int64), table[:0]
    else:
        indices, values = table.grad._indices().T, table.grad._values() * batch_fraction
    all_indices = _all_gather_rows(indices, row_counts)
    all_values = _all_gather_rows(values, row_counts)
    return torch.sparse_coo_tensor(all_indices.T, all_values, table.shape, check_invariants=False)


def _all_gather_rows(matrix: Tensor, row_counts: Sequence[int]) -> Tensor:
    """Concatenate the `matrix` of every rank, where rank r has `row_counts[r]` rows."""
    padded_matrices = _all_gather(F.pad(matrix, (0, 0, 0, max(row_counts) - len(matrix))).contiguous())
    return torch.cat([padded[:row_count] for padded, row_count in zip(padded_matrices, row_counts, strict=True)])


def _all_gather(tensor: Tensor) -> list[Tensor]:
    tensors = [torch.empty_like(tensor) for _ in range(dist.get_world_size())]
    dist.all_gather(tensors, tensor)
    return tensors
