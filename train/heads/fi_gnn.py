"""Fi-GNN: a gated graph neural network over the fields. The logit is a gated sum of the nodes' scores."""

from torch import Tensor, nn

from hopline.config.base import Depth
from hopline.config.model import ModelSettings
from hopline.train.heads import FieldHead, Section, Shape
from hopline.train.layers.chunking import apply_in_chunks
from hopline.train.layers.field_graph import FieldGraph


class FiGnn(FieldHead):
    class Options(Section):
        steps: Depth = 3

    def __init__(self, settings: ModelSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.graph = FieldGraph(shape.fields, settings.dim, self.options.steps)
        self.score = nn.Linear(settings.dim, 1)  # a node's score, from its final state
        self.weigh = nn.Linear(shape.fields * settings.dim, shape.fields)  # each node's gate, from all final states

    def logits(self, fields: Tensor) -> Tensor:
        # The GRU computes three gates for each value.
        return apply_in_chunks(self._compute_logits, fields, 3 * fields.shape[1:].numel())

    def _compute_logits(self, fields: Tensor) -> Tensor:
        nodes = fields.transpose(0, 1).contiguous()
        states = self.graph(nodes, nodes).transpose(0, 1).contiguous()
        return (self.score(states).squeeze(2) * self.weigh(states.flatten(1)).sigmoid()).sum(1)
