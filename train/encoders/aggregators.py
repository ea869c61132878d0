"""Neighbor aggregators, which reduce the neighbor lists of source nodes of one type to those nodes' graph context.

In tensor shapes, `sources` is the number of source nodes per request, such as the positions of a history.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hopline.schema.keys import NodeType
from hopline.schema.relations import Relation
from hopline.train.encoders.base import AttentionWeights, masked_softmax
from hopline.train.gather import gather_rows, gather_sum


@dataclass(frozen=True)
class NeighborLists:
    """The neighbor lists of one relation, as indices into an embedding table. Padding comes last in each list."""

    relation: str
    table: Tensor  # (nodes, dim); row 0 is padding and is zero
    indices: Tensor  # (requests, sources, neighbors)

    def pool_by_mean(self) -> tuple[Tensor, Tensor]:
        """Return each list's mean (requests, sources, dim) and the equivalent weight of each neighbor."""
        mask = self.indices > 0
        lengths = mask.sum(2, keepdim=True).clamp(min=1)
        return gather_sum(self.table, self.indices) / lengths, mask / lengths

    def pool_by_attention(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Return the attention output for `queries` (requests, sources, dim) and the weight of each neighbor."""
        return apply_attention(queries, gather_rows(self.table, self.indices), self.indices > 0)


@dataclass(frozen=True)
class NeighborContext:
    """The context vectors of each source node. `size` is 1 unless `model.aggregator` is `none`."""

    vectors: Tensor  # (requests, sources, size, dim); zero where `mask` is false
    mask: Tensor  # (requests, sources, size)


def apply_attention(queries: Tensor, vectors: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return the output and weights of scaled dot-product attention of `queries` (…, dim) on `vectors` (…, n, dim)."""
    scores = (vectors * (queries * queries.shape[-1] ** -0.5)[..., None, :]).sum(-1)
    weights = masked_softmax(scores, mask, -1)
    return (weights[..., None] * vectors).sum(-2), weights


def _get_parameter_name(relation: str) -> str:
    """Return the key under which a relation's parameters are saved.

    A custom relation gets a prefix, because its name could clash with an `nn.Module` attribute such as `children`.
    So does a later built-in relation, because a saved model can have a custom relation of the same name.
    """
    return relation if relation in ("q2q", "q2i", "i2i", "i2q") else f"own {relation}"


class Aggregator(nn.Module):
    """The base class of aggregators. By default, it returns one context per relation, from `aggregate_neighbors`."""

    def __init__(self, relations: Sequence[Relation], dim: int) -> None:
        super().__init__()

    def get_context_sizes(self, node_type: NodeType, list_widths: dict[str, int]) -> dict[str, int]:
        """Return the number of vectors in each context by name, given the list width of each relation."""
        return dict.fromkeys(list_widths, 1)

    def project_nodes(self, nodes: Tensor, node_type: NodeType) -> Tensor:
        """Return the embeddings to aggregate for nodes of `node_type`."""
        return nodes

    def aggregate_neighbors(self, source_nodes: Tensor, neighbors: NeighborLists) -> tuple[Tensor, Tensor]:
        """Return one vector for each list (requests, sources, dim) and the weight of each neighbor."""
        raise NotImplementedError

    def forward(
        self, source_nodes: Tensor, neighbor_lists: Sequence[NeighborLists], attention: AttentionWeights | None
    ) -> list[NeighborContext]:
        contexts = []
        for neighbors in neighbor_lists:
            vectors, weights = self.aggregate_neighbors(source_nodes, neighbors)
            has_neighbors = neighbors.indices[..., :1] > 0
            contexts.append(NeighborContext(vectors[:, :, None], has_neighbors))
            if attention is not None:
                attention["rank", neighbors.relation] = weights
        return contexts


class MeanAggregator(Aggregator):
    """Averages the neighbors in each relation."""

    def aggregate_neighbors(self, source_nodes: Tensor, neighbors: NeighborLists) -> tuple[Tensor, Tensor]:
        return neighbors.pool_by_mean()


class IdentityAggregator(Aggregator):
    """Returns every neighbor's embedding without aggregation."""

    def get_context_sizes(self, node_type: NodeType, list_widths: dict[str, int]) -> dict[str, int]:
        return list_widths

    def forward(
        self, source_nodes: Tensor, neighbor_lists: Sequence[NeighborLists], attention: AttentionWeights | None
    ) -> list[NeighborContext]:
        return [
            NeighborContext(gather_rows(neighbors.table, neighbors.indices), neighbors.indices > 0)
            for neighbors in neighbor_lists
        ]


class AttentionAggregator(Aggregator):
    """Attends from the source node to its neighbors, with query, key and value matrices for each relation."""

    def __init__(self, relations: Sequence[Relation], dim: int) -> None:
        super().__init__(relations, dim)
        # A zero query matrix makes the attention start as a mean. With an identity matrix, unknown nodes would
        # immediately attend only to each other.
        initial_matrices = torch.stack([torch.zeros(dim, dim), torch.eye(dim), torch.eye(dim)])
        self.matrices = nn.ParameterDict(
            {_get_parameter_name(relation.name): initial_matrices.clone() for relation in relations}
        )

    def aggregate_neighbors(self, source_nodes: Tensor, neighbors: NeighborLists) -> tuple[Tensor, Tensor]:
        query, key, value = self.matrices[_get_parameter_name(neighbors.relation)]
        # The key matrix is applied to the query and the value matrix to the sum, so no neighbor is projected.
        vectors, weights = neighbors.pool_by_attention(source_nodes @ (query @ key.T))
        return vectors @ value, weights


class HgcnAggregator(Aggregator):
    """A heterogeneous graph convolution, which returns a single context for all relations.

    It projects embeddings by node type, averages the neighbors within each relation, and then averages the relations.
    """

    def __init__(self, relations: Sequence[Relation], dim: int) -> None:
        super().__init__(relations, dim)
        node_types = sorted({node_type for relation in relations for node_type in (relation.src, relation.dst)})
        self.projections = nn.ParameterDict({node_type: torch.eye(dim) for node_type in node_types})
        self.within_norm = nn.LayerNorm(dim)  # follows the aggregation within a relation
        self.across_norm = nn.LayerNorm(dim)  # follows the aggregation across relations

    def get_context_sizes(self, node_type: NodeType, list_widths: dict[str, int]) -> dict[str, int]:
        return {f"{node_type} context": 1}

    def project_nodes(self, nodes: Tensor, node_type: NodeType) -> Tensor:
        return nodes @ self.projections[node_type]

    def aggregate_neighbors(self, source_nodes: Tensor, neighbors: NeighborLists) -> tuple[Tensor, Tensor]:
        return neighbors.pool_by_mean()

    def aggregate_relations(self, source_nodes: Tensor, vectors: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Reduce `vectors` (requests, sources, relations, dim) over the relations. Return the result and weights."""
        weights = mask / mask.sum(2, keepdim=True).clamp(min=1)
        return (weights[..., None] * vectors).sum(2), weights

    def forward(
        self, source_nodes: Tensor, neighbor_lists: Sequence[NeighborLists], attention: AttentionWeights | None
    ) -> list[NeighborContext]:
        contexts = super().forward(source_nodes, neighbor_lists, attention)
        mask = torch.cat([context.mask for context in contexts], 2)
        normalized = self.within_norm(torch.cat([context.vectors for context in contexts], 2))
        fused, weights = self.aggregate_relations(source_nodes, normalized, mask)
        if attention is not None and len(neighbor_lists) > 1:
            attention["sequence", tuple(neighbors.relation for neighbors in neighbor_lists)] = weights
        has_neighbors = mask.any(2, keepdim=True)
        return [NeighborContext((F.relu(self.across_norm(fused)) * has_neighbors)[:, :, None], has_neighbors)]


class HierarchicalAggregator(HgcnAggregator):
    """Replaces both means of `HgcnAggregator` with attention from the source node."""

    def __init__(self, relations: Sequence[Relation], dim: int) -> None:
        super().__init__(relations, dim)
        self.forms = nn.ParameterDict(  # the bilinear attention matrix of each relation
            {_get_parameter_name(relation.name): torch.zeros(dim, dim) for relation in relations}
        )

    def aggregate_neighbors(self, source_nodes: Tensor, neighbors: NeighborLists) -> tuple[Tensor, Tensor]:
        return neighbors.pool_by_attention(source_nodes @ self.forms[_get_parameter_name(neighbors.relation)])

    def aggregate_relations(self, source_nodes: Tensor, vectors: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        return apply_attention(source_nodes, vectors, mask)


AGGREGATORS: dict[str, type[Aggregator]] = {
    "mean": MeanAggregator,
    "none": IdentityAggregator,
    "attention": AttentionAggregator,
    "hgcn": HgcnAggregator,
    "hierarchical": HierarchicalAggregator,
}
