"""The graph attention of Wide&Deep-GR: a GAT layer, with edge weights, over the user's and candidate's neighbors."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hopline.schema.columns import get_weight_column
from hopline.train.encoders.base import Encoder, EncoderInput, EncoderOutput, masked_softmax
from hopline.train.gather import gather_rows
from hopline.train.model_spec import ModelSpec

LEAKY_RELU_SLOPE = 0.2
EDGE_WEIGHT_RANGE = (1e-30, 1e30)  # keeps the logarithm finite, including for padding


class GraphAttentionEncoder(Encoder):
    """Outputs one embedding for each relation."""

    def __init__(self, model_spec: ModelSpec) -> None:
        super().__init__()
        self.neighbor_columns = {
            name: column
            for name, column in model_spec.samples.get_weighted_columns().items()
            if column.relation in model_spec.relations
        }
        self.layers = nn.ModuleList(GraphAttentionLayer(model_spec.model.dim) for _ in self.neighbor_columns)
        source_columns = [column.source_column for column in self.neighbor_columns.values()]
        self.node_columns = [*self.neighbor_columns, *source_columns]
        self.count_columns = [get_weight_column(name) for name in self.neighbor_columns]
        self.embedding_count = len(self.neighbor_columns)

    def forward(self, inputs: EncoderInput) -> EncoderOutput:
        batch = inputs.batch
        embeddings = []
        for (name, column), layer in zip(self.neighbor_columns.items(), self.layers, strict=True):
            source_nodes = batch.nodes[column.source_column]
            neighbors = batch.nodes[name].view(*source_nodes.shape, column.width)
            pooled, weights = layer(inputs.nodes, source_nodes, neighbors, batch.counts[get_weight_column(name)])
            if column.source_column == "candidate":
                embeddings.append(batch.select_candidates(pooled)[:, None])
            else:
                embeddings.append(batch.expand_to_candidates(pooled))
            if inputs.attention is not None:
                inputs.attention["rank", column.relation.name] = weights
        return EncoderOutput(embeddings)


class GraphAttentionLayer(nn.Module):
    """Computes hᵢ = ELU(Σⱼ mᵢⱼ W xⱼ), where mᵢⱼ = softmaxⱼ(LeakyReLU(a · [W xᵢ ‖ W xⱼ]) + log wᵢⱼ)."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        # With these initial values, the attention is a mean weighted by the edge weights.
        self.projection = nn.Parameter(torch.eye(dim))  # W
        self.scoring = nn.Parameter(torch.zeros(2, dim))  # the source's half and the neighbor's half of a

    def forward(
        self, nodes: Tensor, source_nodes: Tensor, neighbors: Tensor, edge_weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return h (requests, sources, dim) and the attention weights m (requests, sources, neighbors).

        `source_nodes` (requests, sources) and `neighbors` (requests, sources, neighbors) are indices into `nodes`.
        """
        # a · [W xᵢ ‖ W xⱼ] is a sum of two scalars, and W commutes with the weighted sum, so no neighbor is projected.
        source_scoring, neighbor_scoring = self.scoring @ self.projection
        neighbor_vectors = gather_rows(nodes, neighbors)
        source_scores = gather_rows(nodes, source_nodes) @ source_scoring
        scores = F.leaky_relu(source_scores[..., None] + neighbor_vectors @ neighbor_scoring, LEAKY_RELU_SLOPE)
        # The edge weights need no normalization: it would shift a list's logarithms equally, which softmax ignores.
        log_edge_weights = edge_weights.view_as(scores).clamp(*EDGE_WEIGHT_RANGE).log()
        weights = masked_softmax(scores + log_edge_weights, neighbors > 0, 2)
        return F.elu((weights[..., None] * neighbor_vectors).sum(2) @ self.projection.T), weights
