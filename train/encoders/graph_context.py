"""The graph context of each history position, aggregated from one or two hops of aligned neighbor lists."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hopline.schema.columns import get_second_hop_column, get_sequence_column
from hopline.schema.keys import NodeType
from hopline.schema.relations import Relation
from hopline.train.encoders.aggregators import AGGREGATORS, NeighborContext, NeighborLists
from hopline.train.encoders.base import EncoderInput
from hopline.train.gather import gather_rows
from hopline.train.model_spec import ModelSpec


@dataclass(frozen=True)
class ContextSpec:
    """One output of `GraphContext`: `size` vectors for each position of the history of `node_type`."""

    name: str
    node_type: NodeType
    size: int


class GraphContext(nn.Module):
    def __init__(self, model_spec: ModelSpec) -> None:
        super().__init__()
        settings, relations = model_spec.model, model_spec.history_relations
        self.max_width = settings.width
        self.neighbor_columns = model_spec.samples.get_neighbor_columns()
        self.aggregator = AGGREGATORS[settings.aggregator](relations, settings.dim)
        self.node_types = sorted({node_type for relation in relations for node_type in (relation.src, relation.dst)})

        self.relations_by_source: dict[NodeType, list[Relation]] = {}
        for relation in relations:
            self.relations_by_source.setdefault(relation.src, []).append(relation)

        self.node_columns = [relation.name for relation in relations]
        self.second_hop_columns: dict[Relation, list[str]] = {}
        if settings.depth == 2:
            for first_hop in relations:
                second_hops = self.relations_by_source.get(first_hop.dst, [])
                columns = [get_second_hop_column(first_hop.name, second_hop.name) for second_hop in second_hops]
                self.second_hop_columns[first_hop] = columns
                self.node_columns += columns

        self.context_specs: list[ContextSpec] = []
        for node_type, outgoing_relations in self.relations_by_source.items():
            list_widths = {
                relation.name: min(relation.top_n, self.max_width or relation.top_n) for relation in outgoing_relations
            }
            sizes = self.aggregator.get_context_sizes(node_type, list_widths)
            self.context_specs += [ContextSpec(name, node_type, size) for name, size in sizes.items()]

    def forward(self, inputs: EncoderInput) -> list[NeighborContext]:
        """Return one context for each element of `context_specs`."""
        tables = {node_type: self.aggregator.project_nodes(inputs.nodes, node_type) for node_type in self.node_types}
        contexts = []
        for node_type, relations in self.relations_by_source.items():
            source_nodes = gather_rows(tables[node_type], inputs.batch.nodes[get_sequence_column(node_type)])
            neighbor_lists = [self._build_neighbor_lists(inputs, relation, tables) for relation in relations]
            contexts += self.aggregator(source_nodes, neighbor_lists, inputs.attention)
        return contexts

    def _build_neighbor_lists(
        self, inputs: EncoderInput, relation: Relation, tables: dict[NodeType, Tensor]
    ) -> NeighborLists:
        """Return the first-hop lists of `relation`. With a second hop, each neighbor includes its mean context."""
        nodes, table = inputs.batch.nodes, tables[relation.dst]
        indices = nodes[relation.name].unflatten(1, (-1, relation.top_n))[..., : self.max_width]
        if not self.second_hop_columns.get(relation):
            return NeighborLists(relation.name, table, indices)

        # The non-padding neighbors of the whole batch become the source nodes of a single request.
        mask = indices > 0
        second_hop_lists = []
        for name in self.second_hop_columns[relation]:
            column = self.neighbor_columns[name]
            second_hop = nodes[name].unflatten(1, (-1, relation.top_n, column.width))
            second_hop = second_hop[:, :, : self.max_width, : self.max_width][mask][None]
            second_hop_lists.append(NeighborLists(column.relation.name, tables[column.relation.dst], second_hop))
        neighbors = gather_rows(table, indices[mask][None])
        contexts = self.aggregator(neighbors, second_hop_lists, None)
        vector_counts = torch.as_tensor(sum(context.mask.sum(2, keepdim=True) for context in contexts))
        fused = neighbors + sum(context.vectors.sum(2) for context in contexts) / vector_counts.clamp(min=1)

        # The fused vectors form a new table, with a row of zeros prepended for padding.
        fused_indices = mask.flatten().cumsum(0).view_as(indices) * mask
        return NeighborLists(relation.name, F.pad(fused[0], (0, 0, 1, 0)), fused_indices)
