"""The encoder of user behavior sequences: the histories and their graph context, pooled for each candidate."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hopline.schema.columns import get_age_column, get_event_type_column, get_sequence_column
from hopline.train.encoders.aggregators import NeighborContext, apply_attention
from hopline.train.encoders.base import Encoder, EncoderInput, EncoderOutput
from hopline.train.encoders.dien import Dien
from hopline.train.encoders.din import Din
from hopline.train.encoders.graph_context import GraphContext
from hopline.train.encoders.multi_head import MultiHeadAttention
from hopline.train.encoders.pooling import Pooling, PoolingOutput, SequenceBatch, TargetAttention
from hopline.train.gather import gather_rows
from hopline.train.layers.embedding import INITIAL_STD
from hopline.train.model_spec import ModelSpec

POOLINGS: dict[str | None, type[Pooling]] = {
    "attention": TargetAttention,
    "multi_head": MultiHeadAttention,
    "din": Din,
    "dien": Dien,
}


class SequenceEncoder(Encoder):
    """Outputs one embedding for each pooled sequence, except that `model.fusion` can merge the trailing ones.

    With `model.context: sequence`, each graph context is an additional sequence. With `feature`, the contexts are
    merged into the history positions before pooling.
    """

    def __init__(self, model_spec: ModelSpec) -> None:
        super().__init__()
        settings = model_spec.model
        self.history_types = model_spec.samples.history_types
        self.node_columns = [get_sequence_column(node_type) for node_type in self.history_types]
        self.count_columns = [get_age_column(node_type) for node_type in self.history_types]
        self.field_names = [f"{node_type} history" for node_type in self.history_types]
        self.history_pooling = POOLINGS[settings.pooling](len(self.history_types), settings)

        self.type_embeddings: nn.Parameter | None = None  # by the code of the event type
        if event_types := model_spec.samples.event_types:
            self.count_columns += map(get_event_type_column, self.history_types)
            self.type_embeddings = nn.Parameter(torch.randn(event_types.code_count, settings.dim) * INITIAL_STD)

        self.sorts_ties = settings.pooling == "dien" and model_spec.ignores_tie_order  # Only a GRU reads the order.

        self.context_mode = settings.context if model_spec.history_relations else "none"
        if self.context_mode != "none":
            self.graph = GraphContext(model_spec)
            self.node_columns += self.graph.node_columns
        if self.context_mode == "sequence":
            self.field_names += [spec.name for spec in self.graph.context_specs]
            pooling_class = MultiHeadAttention if settings.pooling == "multi_head" else TargetAttention
            self.context_pooling = pooling_class(len(self.graph.context_specs), settings, settings.time)
        if self.context_mode == "feature":
            self.joins = nn.ModuleList()  # for each history, the projection of a node and its contexts to `dim`
            for node_type in self.history_types:
                context_size = sum(spec.size for spec in self.graph.context_specs if spec.node_type == node_type)
                self.joins.append(_build_context_projection(context_size, settings.dim))

        # The first `unfused_count` sequences reach the head separately, and the rest are fused into one embedding.
        sequence_count = len(self.field_names)
        self.unfused_count = {"concat": sequence_count, "neighbors": len(self.history_types), "all": 0}[settings.fusion]
        self.embedding_count = min(sequence_count, self.unfused_count + 1)

    def forward(self, inputs: EncoderInput) -> EncoderOutput:
        batch = inputs.batch
        nodes = torch.stack([batch.nodes[get_sequence_column(node_type)] for node_type in self.history_types], 1)
        ages = torch.stack([batch.counts[get_age_column(node_type)] for node_type in self.history_types], 1)
        histories = SequenceBatch(gather_rows(inputs.nodes, nodes), ages, nodes > 0)
        if self.context_mode == "feature":
            histories = self._merge_contexts(histories, self.graph(inputs))
        type_codes: Tensor | int = 0
        if self.type_embeddings is not None:
            columns = map(get_event_type_column, self.history_types)
            type_codes = torch.stack([batch.counts[column] for column in columns], 1).long()
            histories = replace(histories, vectors=histories.vectors + gather_rows(self.type_embeddings, type_codes))
        if self.sorts_ties:
            histories = _sort_ties(histories, batch.keys[nodes] + type_codes)
        masks = [histories.mask]
        outputs = [self.history_pooling(inputs.candidates, histories)]
        if self.context_mode == "sequence":
            context_sequences = self._build_context_sequences(inputs, self.graph(inputs))
            masks.append(context_sequences.mask)
            outputs.append(self.context_pooling(inputs.candidates, context_sequences))
        self._record_attention(inputs, outputs)

        embeddings = batch.select_candidates(torch.cat([output.vectors.transpose(1, 2) for output in outputs], 2))
        if self.unfused_count < len(self.field_names):
            is_nonempty = batch.expand_to_candidates(torch.cat([mask.any(2) for mask in masks], 1).float()) > 0
            embeddings = self._fuse_sequences(inputs, embeddings, is_nonempty)
        return EncoderOutput([embeddings], loss=outputs[0].loss)

    def _merge_contexts(self, histories: SequenceBatch, contexts: Sequence[NeighborContext]) -> SequenceBatch:
        """Concatenate each history position with its contexts, and project the result back to `dim`."""
        merged = []
        for node_type, history, join in zip(self.history_types, histories.vectors.unbind(1), self.joins, strict=True):
            context_vectors = [
                context.vectors.flatten(2)
                for context, spec in zip(contexts, self.graph.context_specs, strict=True)
                if spec.node_type == node_type
            ]
            merged.append(join(torch.cat([history, *context_vectors], 2)))
        return replace(histories, vectors=torch.stack(merged, 1))

    def _build_context_sequences(self, inputs: EncoderInput, contexts: Sequence[NeighborContext]) -> SequenceBatch:
        """Flatten each context into a sequence in which every vector has the age of its history position.

        All contexts are padded to the largest context size, so a sequence has history length times that size positions.
        """
        specs = self.graph.context_specs
        max_size = max(spec.size for spec in specs)
        ages = torch.stack([inputs.batch.counts[get_age_column(spec.node_type)] for spec in specs], 1)
        if max_size > 1:
            ages = ages.repeat_interleave(max_size, 2)
            contexts = [_pad_context(context, max_size) for context in contexts]
        vectors = torch.stack([context.vectors for context in contexts], 1).flatten(2, 3)
        mask = torch.stack([context.mask for context in contexts], 1).flatten(2)
        return SequenceBatch(vectors, ages, mask)

    def _fuse_sequences(self, inputs: EncoderInput, embeddings: Tensor, is_nonempty: Tensor) -> Tensor:
        """Merge the `embeddings` after the first `unfused_count` into one, by attention from the candidate."""
        start = self.unfused_count
        candidates = inputs.batch.select_candidates(inputs.candidates)
        fused, weights = apply_attention(candidates, embeddings[:, start:], is_nonempty[:, start:])
        if inputs.attention is not None:
            inputs.attention["sequence", tuple(self.field_names[start:])] = weights
        return torch.cat([embeddings[:, :start], fused[:, None]], 1)

    def _record_attention(self, inputs: EncoderInput, outputs: Sequence[PoolingOutput]) -> None:
        """Record each sequence's weights by history position and, for unaggregated neighbors, by rank."""
        if inputs.attention is None:
            return
        history_length = outputs[0].weights.shape[2]
        weights_by_sequence = [weights for output in outputs for weights in output.weights.unbind(1)]
        for name, sequence_weights in zip(self.field_names, weights_by_sequence, strict=True):
            weights = inputs.batch.select_candidates(sequence_weights.mT).unflatten(1, (history_length, -1))
            inputs.attention["position", name] = weights.sum(2)
            if weights.shape[2] > 1:
                inputs.attention["rank", name] = weights.sum(1)


def _sort_ties(histories: SequenceBatch, keys: Tensor) -> SequenceBatch:
    """Order the positions that have equal ages by their `keys`. Padding stays last."""
    order = keys.argsort(dim=2, stable=True)
    ages = histories.ages.masked_fill(~histories.mask, torch.inf)
    order = order.gather(2, ages.gather(2, order).argsort(dim=2, stable=True))
    vectors = histories.vectors.take_along_dim(order[..., None], 2)
    return SequenceBatch(vectors, histories.ages.gather(2, order), histories.mask)


def _pad_context(context: NeighborContext, size: int) -> NeighborContext:
    padding = size - context.mask.shape[2]
    return NeighborContext(F.pad(context.vectors, (0, 0, 0, padding)), F.pad(context.mask, (0, padding)))


def _build_context_projection(context_size: int, dim: int) -> nn.Linear:
    """Build a projection of a node and its `context_size` vectors to `dim`. It starts as the node plus their mean."""
    layer = nn.Linear((1 + context_size) * dim, dim, bias=False)
    layer.weight.data = torch.cat([torch.eye(dim), torch.eye(dim).repeat(1, context_size) / max(context_size, 1)], 1)
    return layer
