"""Graph match: explicit counts of the edges between a candidate and the user's history, which embeddings learn slowly.

An in-edge leads from a history node to the candidate, and an out-edge leads from the candidate to a history node.
"""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor, nn

from hopline.schema.columns import (
    get_age_column,
    get_candidate_column,
    get_in_edge_affinity_column,
    get_out_edge_affinity_column,
    get_sequence_column,
)
from hopline.schema.relations import Relation
from hopline.train.encoders.base import Encoder, EncoderInput, EncoderOutput
from hopline.train.encoders.matching import (
    RANK_WEIGHT_COUNT,
    RECENCY_WEIGHT_COUNT,
    compute_rank_weights,
    compute_recency_weights,
    sum_match_weights,
)
from hopline.train.features.batch import Batch
from hopline.train.model_spec import ModelSpec

# These scale the logarithms of the affinity features: count, recency, edge strength, and recency times strength.
IN_EDGE_SCALES = (1.0, 1.0, 4.0, 4.0)
OUT_EDGE_SCALES = (*IN_EDGE_SCALES, 0.25)  # the last feature is the total weight of the candidate's neighbor list


class GraphMatchEncoder(Encoder):
    """Outputs the logarithms of the edge counts for the histories, the request's context and the user's affinities."""

    needs_embeddings = False

    def __init__(self, model_spec: ModelSpec) -> None:
        super().__init__()
        sample_spec, relations = model_spec.samples, model_spec.relations
        self.ignores_tie_order = model_spec.ignores_tie_order
        self.in_relations = [relation for relation in sample_spec.in_edge_relations if relation in relations]
        self.out_relations = [relation for relation in sample_spec.candidate_relations if relation in relations]
        self.context_relations = [relation for relation in self.out_relations if relation.dst == sample_spec.context]

        node_columns, age_columns = [], []
        self.affinity_scales: dict[str, Sequence[float]] = {}
        for relation in self.in_relations:
            node_columns.append(relation.name)
            age_columns.append(get_age_column(relation.src))
            if sample_spec.settings.habits:
                self.affinity_scales[get_in_edge_affinity_column(relation.name)] = IN_EDGE_SCALES
        for relation in self.out_relations:
            node_columns += [get_candidate_column(relation.name), get_sequence_column(relation.dst)]
            age_columns.append(get_age_column(relation.dst))
            if sample_spec.settings.habits:
                self.affinity_scales[get_out_edge_affinity_column(relation.name)] = OUT_EDGE_SCALES
        self.node_columns = node_columns
        self.count_columns = [*age_columns, *self.affinity_scales]

        history_match_count = RECENCY_WEIGHT_COUNT * (len(self.in_relations) + len(self.out_relations))
        scales = [1.0] * (RANK_WEIGHT_COUNT * (history_match_count + len(self.context_relations)))
        for column_scales in self.affinity_scales.values():
            scales += column_scales
        self.scales = nn.Buffer(torch.tensor(scales), persistent=False)
        self.dense_feature_count = len(scales)

    def forward(self, inputs: EncoderInput) -> EncoderOutput:
        batch = inputs.batch
        counts = [_count_in_edges(batch, relation, self.ignores_tie_order) for relation in self.in_relations]
        for relation in self.out_relations:
            history = batch.nodes[get_sequence_column(relation.dst)]
            recency_weights = compute_recency_weights(batch, relation.dst, self.ignores_tie_order)
            counts.append(_count_out_edges(batch, relation, history, recency_weights))
        for relation in self.context_relations:
            context = batch.nodes["context"]
            counts.append(_count_out_edges(batch, relation, context, torch.ones_like(context[..., None]).float()))
        for column, scales in self.affinity_scales.items():
            counts.append(batch.counts[column].unflatten(1, (-1, len(scales))))
        if not counts:
            return EncoderOutput()
        return EncoderOutput(dense_features=[torch.log1p(batch.select_candidates(torch.cat(counts, 2))) * self.scales])


def _count_in_edges(batch: Batch, relation: Relation, ignores_tie_order: bool) -> Tensor:
    """Count the history positions that have the candidate as a neighbor.

    The result is (requests, candidates, counts), with one count for each pair of a recency weight and a rank weight.
    """
    recency_weights = compute_recency_weights(batch, relation.src, ignores_tie_order)
    rank_matrices = _build_rank_matrices(relation.top_n, RECENCY_WEIGHT_COUNT, recency_weights.device)
    weights = recency_weights @ rank_matrices.transpose(0, 1).flatten(1)
    neighbors = batch.nodes[relation.name]
    return sum_match_weights(batch.nodes["candidate"], neighbors, weights.view(*neighbors.shape, -1))


def _count_out_edges(batch: Batch, relation: Relation, targets: Tensor, target_weights: Tensor) -> Tensor:
    """Count the candidate's neighbors that are among `targets` (requests, targets).

    The result is (requests, candidates, counts), with one count for each pair of a target weight and a rank weight.
    """
    matches = sum_match_weights(batch.nodes[get_candidate_column(relation.name)], targets, target_weights)
    rank_matrices = _build_rank_matrices(relation.top_n, target_weights.shape[-1], target_weights.device)
    return matches.view(*batch.nodes["candidate"].shape, -1) @ rank_matrices.flatten(0, 1)


@cache
def _build_rank_matrices(top_n: int, weight_count: int, device: torch.device) -> Tensor:
    """Return one matrix per rank that expands each of `weight_count` weights w into (w, w / rank).

    The shape is (top_n, weight_count, weight_count · RANK_WEIGHT_COUNT). One matrix product is several times faster
    than broadcasting over such short axes.
    """
    rank_weights = compute_rank_weights(top_n, device)
    return (torch.eye(weight_count, device=device)[:, :, None] * rank_weights[:, None, None]).flatten(2)
