"""Input ablation: the AUC that a ranker loses without each input, and its mean attention weights."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from hopline.schema.columns import (
    SIMILAR_ITEM_MATCHES,
    get_event_type_column,
    get_in_edge_affinity_column,
    get_out_edge_affinity_column,
    get_sequence_column,
    get_social_column,
)
from hopline.schema.keys import PADDING
from hopline.schema.tables import ATTRIBUTE_TABLES, HABITS
from hopline.train.data.dataset import SampleDataset
from hopline.train.encoders.base import AttentionWeights
from hopline.train.evaluation.bootstrap import Bootstrap, Lift, compute_lift
from hopline.train.evaluation.evaluate import SCORING_BATCH_SIZE
from hopline.train.features.batch import Batch
from hopline.train.features.vocabulary import PADDING_ROW
from hopline.train.model.ranker import Ranker
from hopline.train.model_spec import FeatureLocation, ModelSpec

ABLATION_CANDIDATE_COUNT = 30_000

Ablation = Callable[[Batch], Batch]  # returns a copy of the batch in which one input is missing
MeanAttention = dict[str, dict[str | tuple[str, ...], list[float]]]  # by the axis and the name in `AttentionWeights`


@dataclass(frozen=True)
class AblationReport:
    candidate_count: int
    attention: MeanAttention
    losses: dict[str, Lift]  # the decrease in AUC, by the name of the ablated input


def run_input_ablation(ranker: Ranker, dataset: SampleDataset, candidate_count: int) -> AblationReport:
    """Ablate each input on about `ABLATION_CANDIDATE_COUNT` of the `candidate_count` candidates in `dataset`."""
    ablations = build_input_ablations(ranker)
    attention_accumulator = _AttentionAccumulator()
    user_keys, labels, scores = [], [], []
    ablated_scores = defaultdict(list)
    sample_fraction = ABLATION_CANDIDATE_COUNT / candidate_count
    for rows in dataset.iter_sampled_batches([*ranker.columns, "user_key"], SCORING_BATCH_SIZE, sample_fraction):
        batch = ranker.collate_rows(rows)
        candidate_mask = rows["candidate"] != PADDING
        user_keys.append(rows["user_key"].repeat(candidate_mask.sum(1)))
        labels.append(rows["label"][candidate_mask])
        attention: AttentionWeights = {}
        scores.append(ranker.predict_scores(batch, attention))
        attention_accumulator.add(attention)
        for input_name, ablate in ablations.items():
            ablated_scores[input_name].append(ranker.predict_scores(ablate(batch)))

    bootstrap = Bootstrap(np.concatenate(user_keys), np.concatenate(labels))
    aucs = bootstrap.compute_aucs(np.concatenate(scores))[None]
    losses = {}
    for input_name, score_chunks in ablated_scores.items():
        if loss := compute_lift(aucs, bootstrap.compute_aucs(np.concatenate(score_chunks))[None]):
            losses[input_name] = loss
    return AblationReport(sum(map(len, labels)), attention_accumulator.compute_means(), losses)


class _AttentionAccumulator:
    """The mean attention weight at each position, over the lists that are not empty."""

    def __init__(self) -> None:
        self._sums: AttentionWeights = {}  # The last element of each tensor counts the non-empty lists.

    def add(self, attention: AttentionWeights) -> None:
        for key, weights in attention.items():
            list_weights = weights.flatten(0, -2)
            is_non_empty = list_weights.any(1, keepdim=True)
            self._sums[key] = self._sums.get(key, 0) + torch.cat([list_weights, is_non_empty], 1).sum(0)

    def compute_means(self) -> MeanAttention:
        means: MeanAttention = {"rank": {}, "position": {}, "sequence": {}}
        for (axis, name), sums in self._sums.items():
            if list_count := sums[-1]:
                means[axis][name] = (sums[:-1] / list_count).tolist()
        return means


def build_input_ablations(ranker: Ranker) -> dict[str, Ablation]:
    """Return an ablation for each input that `ranker` reads, by the input's display name."""
    model_spec = ranker.model_spec
    ablations: dict[str, Ablation] = {
        input_name: partial(_ablate_columns, columns)
        for input_name, columns in _group_columns_by_input(model_spec).items()
        if not columns.isdisjoint(ranker.columns)
    }
    if not model_spec.samples.is_table:
        ablations["id embeddings"] = _ablate_id_embeddings
    for feature in model_spec.list_feature_locations():
        ablations[f"{feature.source}.{feature.name}"] = partial(_ablate_feature, feature)
    ablations |= {name: partial(_ablate_vector, name) for name in model_spec.vector_sizes}
    return ablations


def _group_columns_by_input(model_spec: ModelSpec) -> dict[str, set[str]]:
    """Return the columns of `samples` that derive from each relation, history or statistic, by its display name."""
    sample_spec = model_spec.samples
    columns = {}
    for relation in model_spec.relations:
        neighbor_columns = [
            name
            for name, neighbor_column in sample_spec.get_neighbor_columns().items()
            if relation.name in (neighbor_column.relation.name, neighbor_column.source_column)
        ]
        columns[f"relation {relation.name}"] = {
            get_in_edge_affinity_column(relation.name),
            get_out_edge_affinity_column(relation.name),
            get_social_column(relation.name),
            *neighbor_columns,
        }
        if relation == sample_spec.similar_item_relation:
            columns[f"relation {relation.name}"].add(SIMILAR_ITEM_MATCHES)
    if len(columns) > 1:
        columns["all relations"] = set().union(*columns.values())
    columns |= {f"{node_type} history": {get_sequence_column(node_type)} for node_type in sample_spec.history_types}
    columns["history event types"] = set(map(get_event_type_column, sample_spec.history_types))
    columns |= {column.replace("_", " "): {column} for column in sample_spec.get_statistic_columns()}
    counter_columns = {*sample_spec.get_counter_columns(), *sample_spec.get_gathered_columns()} - {SIMILAR_ITEM_MATCHES}
    columns |= {column.replace("_", " "): {column} for column in sorted(counter_columns)}
    return columns | {"habits": {HABITS}, "popularity": {"popularity"}, f"context {sample_spec.context}": {"context"}}


def _ablate_columns(columns: Collection[str], batch: Batch) -> Batch:
    def zero_columns(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: torch.zeros_like(tensor) if name in columns else tensor for name, tensor in tensors.items()}

    return replace(batch, nodes=zero_columns(batch.nodes), counts=zero_columns(batch.counts))


def _ablate_id_embeddings(batch: Batch) -> Batch:
    return replace(batch, node_rows=torch.full_like(batch.node_rows, PADDING_ROW))


def _ablate_vector(name: str, batch: Batch) -> Batch:
    vectors = batch.attribute_vectors
    return replace(batch, attribute_vectors=vectors | {name: torch.zeros_like(vectors[name])})


def _ablate_feature(feature: FeatureLocation, batch: Batch) -> Batch:
    if feature.source in ATTRIBUTE_TABLES:
        field_name = "attribute_numbers" if feature.is_numeric else "attribute_rows"
    else:
        field_name = "feature_numbers" if feature.is_numeric else "features"
    values = getattr(batch, field_name).clone()
    values[:, feature.indices] = 0
    return replace(batch, **{field_name: values})
