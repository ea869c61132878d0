"""FF-GNN: a graph of a row's feature embeddings and a graph of learned field embeddings.

Each graph computes its edge weights from the other's embeddings. Attention pooling reduces each of four node sets to a
vector Hₖ, and the logit is Σₖ MLP₁(Hₖ) · MLP₂(Hₖ).
"""

from typing import Literal

import torch
from pydantic import field_validator
from torch import Tensor, nn

from hopline.config.base import Depth, LayerSize
from hopline.config.model import ModelSettings
from hopline.train.heads import FieldHead, Section, Shape
from hopline.train.layers.field_graph import FieldGraph
from hopline.train.layers.mlp import build_mlp
from hopline.train.layers.pooling import AttentionPooling

Component = Literal["features", "feature_graph", "field_graph", "fields", "crossing"]
NODE_SETS: tuple[Component, ...] = ("features", "feature_graph", "field_graph", "fields")  # the paper's H0 to H3


class FfGnn(FieldHead):
    class Options(Section):
        steps: Depth = 3
        hidden: list[LayerSize] = [64]
        without: list[Component] = []

        @field_validator("without")
        @classmethod
        def _require_row_input(cls, removed: list[Component]) -> list[Component]:
            # The field graph depends on the row only through the crossing, which gives it the features as guides.
            has_no_features = "features" in removed and "feature_graph" in removed
            if has_no_features and ("field_graph" in removed or "crossing" in removed):
                raise ValueError(
                    f"removing {', '.join(removed)} leaves no part that reads the row; "
                    "keep features, feature_graph, or both field_graph and crossing"
                )
            return removed

    def __init__(self, settings: ModelSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        dim = settings.dim
        node_sets = [name for name in NODE_SETS if name not in self.options.without]
        self.field_vectors = nn.Parameter(torch.randn(shape.fields, 1, dim) * dim**-0.5)
        self.graphs = nn.ModuleDict(
            {name: FieldGraph(shape.fields, dim, self.options.steps) for name in node_sets if name.endswith("graph")}
        )
        self.poolings = nn.ModuleDict({name: AttentionPooling(dim, dim, bias=False) for name in node_sets})
        # The four pooled vectors share these MLPs, and their distributions differ too much to share a batch norm.
        mlp_settings = settings.model_copy(update={"hidden": self.options.hidden, "batch_norm": False})
        self.score = build_mlp(mlp_settings, dim)  # MLP₁: a pooled vector's score
        self.weigh = build_mlp(mlp_settings, dim)  # MLP₂: the weight of that score

    def logits(self, fields: Tensor) -> Tensor:
        features = fields.transpose(0, 1).contiguous()
        field_vectors: Tensor = self.field_vectors
        terms = []
        for name, pooling in self.poolings.items():
            if name.startswith("feature"):
                nodes, guides = features, field_vectors
            else:
                nodes, guides = field_vectors, features
            if name in self.graphs:
                nodes = self.graphs[name](nodes, nodes if "crossing" in self.options.without else guides)
            pooled = pooling(nodes)
            terms.append(self.score(pooled) * self.weigh(pooled))
        return torch.stack(torch.broadcast_tensors(*terms)).sum(0)
