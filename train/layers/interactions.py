"""Second-order feature interactions over all pairs of fields i < j, in the order (0, 1), (0, 2), …, (1, 2), …"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor


def count_pairs(field_count: int) -> int:
    return field_count * (field_count - 1) // 2


def compute_fm_interaction(fields: Tensor) -> Tensor:
    """Sum the element-wise products of all pairs, in linear time: (rows, fields, dim) to (rows, dim)."""
    return _FmInteraction.apply(fields)


def compute_pair_products(left: Tensor, right: Tensor) -> Tensor:
    """Multiply field i of `left` by field j of `right`, element-wise: (…, fields, dim) to (…, pairs, dim)."""
    return _PairProducts.apply(left, right)


def compute_inner_products(fields: Tensor) -> Tensor:
    """Return the inner product of each pair: (rows, fields, dim) to (rows, pairs)."""
    field_count = fields.shape[1]
    left_indices, right_indices = torch.triu_indices(field_count, field_count, 1, device=fields.device)
    return (fields @ fields.mT).flatten(1).index_select(1, left_indices * field_count + right_indices)


def compute_ffm_interaction(factors: Tensor) -> Tensor:
    """Sum ⟨v[i, j], v[j, i]⟩ over all pairs: (rows, fields, fields, dim) to (rows,).

    v[i, j] is the latent vector that field i uses to interact with field j.
    """
    return _FfmInteraction.apply(factors)


class _FmInteraction(torch.autograd.Function):
    """A field's gradient is the sum of the other fields, which takes a third of the passes that autograd makes."""

    @staticmethod
    def forward(context: Any, fields: Tensor) -> Tensor:
        field_sum = fields.sum(1)
        context.save_for_backward(fields, field_sum)
        return (field_sum.square() - fields.square().sum(1)) / 2

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        fields, field_sum = context.saved_tensors
        return (field_sum[:, None] - fields).mul_(gradient.contiguous()[:, None])


class _PairProducts(torch.autograd.Function):
    """Both passes handle one left field at a time, so that no intermediate tensor is as large as the result."""

    @staticmethod
    def forward(context: Any, left: Tensor, right: Tensor) -> Tensor:
        context.save_for_backward(left, right)
        products = right.new_empty(*left.shape[:-2], count_pairs(left.shape[-2]), left.shape[-1])
        for field_products, left_field, right_fields in _iter_pair_views(products, left, right):
            torch.mul(left_field, right_fields, out=field_products)
        return products

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        left, right = context.saved_tensors
        left_gradient, right_gradient = torch.zeros_like(left), torch.zeros_like(right)
        for index, (pair_gradient, left_field, right_fields) in enumerate(_iter_pair_views(gradient, left, right)):
            left_gradient[..., index : index + 1, :].copy_((pair_gradient * right_fields).sum(-2, keepdim=True))
            right_gradient[..., index + 1 :, :].addcmul_(pair_gradient, left_field)
        return left_gradient, right_gradient


class _FfmInteraction(torch.autograd.Function):
    """The gradient of v[i, j] is v[j, i], so one transposed copy serves both the forward and the backward pass."""

    @staticmethod
    def forward(context: Any, factors: Tensor) -> Tensor:
        transposed = factors.transpose(1, 2).clone(memory_format=torch.contiguous_format)
        transposed.diagonal(0, 1, 2).zero_()
        context.save_for_backward(transposed)
        return (factors.flatten(1)[:, None] @ transposed.flatten(1)[..., None]).flatten() / 2

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return context.saved_tensors[0].mul_(gradient[:, None, None, None])


def _iter_pair_views(pairs: Tensor, left: Tensor, right: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For each field i, yield views of the `pairs` (i, j), of field i of `left`, and of the fields j > i of `right`."""
    pair_counts = list(range(left.shape[-2] - 1, 0, -1))
    for index, field_pairs in enumerate(pairs.split(pair_counts, -2)):
        yield field_pairs, left[..., index : index + 1, :], right[..., index + 1 :, :]
