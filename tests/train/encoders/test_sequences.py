"""Aggregators, poolings and fusions are compared with their formulas, written as loops over one node at a time."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from hopline.train.encoders.dien import Augru
from hopline.train.encoders.pooling import AGE_BUCKET_COUNT, SequenceBatch
from hopline.train.model.ranker import Ranker
from tests.support.rankers import (
    EMBEDDING_DIM,
    HISTORY_LENGTH,
    HISTORY_RELATIONS,
    KNOWN_KEYS,
    SECOND_HOP_WIDTH,
    TOP_N,
    generate_rows,
    get_embedding,
    list_candidates,
    make_ranker,
    run_encoder,
    score_rows,
)
from tests.support.variants import AGGREGATORS

NODE_TYPES = ("query", "item")
ZERO_VECTOR = torch.zeros(EMBEDDING_DIM)


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def compute_scaled_softmax(scores):
    exponentials = [math.exp(score / math.sqrt(EMBEDDING_DIM)) for score in scores]
    return [exponential / sum(exponentials) for exponential in exponentials]


def sum_weighted_vectors(weights, vectors):
    return sum((weight * vector for weight, vector in zip(weights, vectors, strict=True)), ZERO_VECTOR)


def apply_attention(query, vectors):
    return sum_weighted_vectors(compute_scaled_softmax(query @ vector for vector in vectors), vectors)


def average_vectors(vectors):
    return sum(vectors, ZERO_VECTOR) / max(len(vectors), 1)


def apply_layer_norm(layer, vector):
    return (vector - vector.mean()) / (vector.var(correction=0) + layer.eps).sqrt() * layer.weight + layer.bias


def embed_history(ranker, rows, row, node_type):
    """Return the (embedding, age) pairs of one row's history, newest first."""
    events = zip(rows[f"{node_type}_seq"][row], rows[f"{node_type}_age"][row], strict=True)
    return [(get_embedding(ranker, key), age) for key, age in events if key]


def add_age_embeddings(pooling, sequence_index, events):
    """Turn (vector, age) pairs into vectors, adding the age bucket's embedding if `pooling` uses time."""
    if pooling.ages is None:
        return [vector for vector, _ in events]
    return [vector + pooling.ages[sequence_index * AGE_BUCKET_COUNT + int(age).bit_length()] for vector, age in events]


def aggregate_neighbors(kind, aggregator, source, neighbors_by_relation):
    """Reduce each relation's neighbor vectors to a list of contexts, each of which is a list of vectors."""
    if kind == "none":
        return list(neighbors_by_relation.values())
    pooled = {}
    for name, neighbors in neighbors_by_relation.items():
        if not neighbors:
            continue
        if kind == "attention":
            query, key, value = aggregator.matrices[name]
            weights = compute_scaled_softmax((source @ query) @ (neighbor @ key) for neighbor in neighbors)
            pooled[name] = sum_weighted_vectors(weights, [neighbor @ value for neighbor in neighbors])
        elif kind == "hierarchical":
            pooled[name] = apply_attention(source @ aggregator.forms[name], neighbors)
        else:
            pooled[name] = average_vectors(neighbors)
    if kind in ("mean", "attention"):
        return [[pooled[name]] if name in pooled else [] for name in neighbors_by_relation]

    # The remaining aggregators fuse all the relations into a single context.
    if not neighbors_by_relation:
        return []
    if not pooled:
        return [[]]
    normalized = [apply_layer_norm(aggregator.within_norm, vector) for vector in pooled.values()]
    fused = apply_attention(source, normalized) if kind == "hierarchical" else average_vectors(normalized)
    return [[apply_layer_norm(aggregator.across_norm, fused).clamp(min=0)]]


def compute_contexts(ranker, rows, row, node_type, position):
    """Return the graph contexts of the node at `position` in one row's history."""
    settings = ranker.model_spec.model
    aggregator = ranker.network.encoders["sequences"].graph.aggregator

    def embed_node(key, key_type):
        embedding = get_embedding(ranker, key)
        is_projected = settings.aggregator in ("hgcn", "hierarchical")
        return embedding @ aggregator.projections[key_type] if is_projected else embedding

    def list_relations(source_type):
        names = settings.relations or HISTORY_RELATIONS
        return [
            relation for name, relation in HISTORY_RELATIONS.items() if relation.src == source_type and name in names
        ]

    def embed_neighbor(relation, rank, key):
        neighbor = embed_node(key, relation.dst)
        if settings.depth == 1:
            return neighbor
        second_hop = {}
        for next_relation in list_relations(relation.dst):
            column = rows[f"{relation.name}_{next_relation.name}"]
            next_keys = column[row].reshape(HISTORY_LENGTH, TOP_N, SECOND_HOP_WIDTH)[position, rank, : settings.width]
            second_hop[next_relation.name] = [embed_node(key, next_relation.dst) for key in next_keys if key]
        contexts = aggregate_neighbors(settings.aggregator, aggregator, neighbor, second_hop)
        return neighbor + average_vectors([vector for context in contexts for vector in context])

    first_hop = {}
    for relation in list_relations(node_type):
        keys = rows[relation.name][row].reshape(HISTORY_LENGTH, TOP_N)[position, : settings.width]
        first_hop[relation.name] = [embed_neighbor(relation, rank, key) for rank, key in enumerate(keys) if key]
    source = embed_node(rows[f"{node_type}_seq"][row, position], node_type) if first_hop else None
    return aggregate_neighbors(settings.aggregator, aggregator, source, first_hop)


def build_sequences(ranker, rows, row):
    """Return one row's histories and then its context sequences, as lists of vectors with age embeddings added."""
    settings, encoder = ranker.model_spec.model, ranker.network.encoders["sequences"]
    histories, context_sequences = [], []
    for type_index, node_type in enumerate(NODE_TYPES):
        events = embed_history(ranker, rows, row, node_type)
        contexts = [compute_contexts(ranker, rows, row, node_type, position) for position in range(HISTORY_LENGTH)]
        if settings.context == "feature":
            width = (settings.width or TOP_N) if settings.aggregator == "none" else 1
            for position, (embedding, age) in enumerate(events):
                padded_contexts = [[*context, *[ZERO_VECTOR] * width][:width] for context in contexts[position]]
                inputs = torch.cat([embedding, *(vector for context in padded_contexts for vector in context)])
                events[position] = encoder.joins[type_index].weight @ inputs, age
        else:
            for context_by_position in zip(*contexts, strict=True):
                context_events = [
                    (vector, age)
                    for position, (_, age) in enumerate(events)
                    for vector in context_by_position[position]
                ]
                sequence_index = len(context_sequences)
                context_sequences.append(add_age_embeddings(encoder.context_pooling, sequence_index, context_events))
        histories.append(add_age_embeddings(encoder.history_pooling, type_index, events))
    return histories + context_sequences


@pytest.mark.parametrize(
    "model",
    [
        {},
        {"context": "feature"},
        {"depth": 2, "fusion": "neighbors"},
        {"depth": 2, "width": 2, "context": "feature", "relations": ["q2q", "i2q"]},
        {"depth": 2, "relations": ["i2q"], "time": False, "fusion": "all"},
    ],
    ids=str,
)
@pytest.mark.parametrize("aggregator", AGGREGATORS)
def test_graph_context_matches_formula(aggregator, model):
    ranker, rows = make_ranker(aggregator=aggregator, **model), generate_rows(seed=len(str(model)))
    actual = run_encoder(ranker, rows, "sequences").embeddings[0]
    sequences_by_row = [build_sequences(ranker, rows, row) for row in range(len(rows["date"]))]
    assert any(sequences[-1] for sequences in sequences_by_row)
    first_fused = {"neighbors": len(NODE_TYPES), "all": 0}.get(model.get("fusion"))
    for index, row, key in list_candidates(rows):
        candidate, sequences = get_embedding(ranker, key), sequences_by_row[row]
        expected = [apply_attention(candidate, sequence) for sequence in sequences]
        if first_fused is not None:
            fusion_inputs = [apply_attention(candidate, sequence) for sequence in sequences[first_fused:] if sequence]
            expected[first_fused:] = [apply_attention(candidate, fusion_inputs)]
        torch.testing.assert_close(actual[index], torch.stack(expected), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("aggregator", ["attention", "hierarchical"])
def test_relation_named_like_module_attribute_works(aggregator):
    template = make_ranker(aggregator=aggregator)
    sample_spec = template.model_spec.samples
    relations = [
        replace(relation, name="children") if relation.name == "i2i" else relation for relation in sample_spec.relations
    ]
    model_spec = replace(template.model_spec, samples=replace(sample_spec, relations=relations))
    rows = {name.replace("i2i", "children"): column for name, column in generate_rows(0).items()}
    assert np.isfinite(score_rows(Ranker(model_spec, template.vocabulary, {}), rows)).all()


@pytest.mark.parametrize("seed", range(3))
def test_din_matches_formula(seed):
    ranker, rows = make_ranker(name="din"), generate_rows(seed)
    din = ranker.network.encoders["sequences"].history_pooling
    actual = run_encoder(ranker, rows, "sequences").embeddings[0]
    for index, row, key in list_candidates(rows):
        candidate = get_embedding(ranker, key)
        for type_index, unit in enumerate(din.units):
            vectors = add_age_embeddings(din, type_index, embed_history(ranker, rows, row, NODE_TYPES[type_index]))
            weights = [unit.last(unit.first(torch.cat([vector, candidate, vector * candidate]))) for vector in vectors]
            torch.testing.assert_close(actual[index, type_index], sum_weighted_vectors(weights, vectors))


def apply_multi_head_attention(matrices, head_count, candidate, vectors):
    pooled = ZERO_VECTOR
    for query, key, value, output in matrices.chunk(head_count, 2):
        exponentials = [math.exp((candidate @ query) @ (vector @ key) / query.shape[1] ** 0.5) for vector in vectors]
        for exponential, vector in zip(exponentials, vectors, strict=True):
            pooled = pooled + exponential / sum(exponentials) * (output @ (vector @ value))
    return pooled


@pytest.mark.parametrize(
    "model", [{"attention_heads": 1}, {"attention_heads": 3, "time": False}, {"attention_heads": 4}], ids=str
)
def test_multi_head_attention_matches_formula(model):
    ranker, rows = make_ranker(pooling="multi_head", **model), generate_rows(model["attention_heads"])
    encoder = ranker.network.encoders["sequences"]
    matrices = torch.cat([encoder.history_pooling.matrices, encoder.context_pooling.matrices], 1).unbind(1)
    actual = run_encoder(ranker, rows, "sequences").embeddings[0]
    sequences_by_row = [build_sequences(ranker, rows, row) for row in range(len(rows["date"]))]
    assert any([] in sequences for sequences in sequences_by_row)
    for index, row, key in list_candidates(rows):
        expected = [
            apply_multi_head_attention(sequence_matrices, model["attention_heads"], get_embedding(ranker, key), vectors)
            for sequence_matrices, vectors in zip(matrices, sequences_by_row[row], strict=True)
        ]
        torch.testing.assert_close(actual[index], torch.stack(expected), atol=1e-4, rtol=1e-4)


def test_multi_head_scores_ignore_order_of_equal_ages():
    ranker, rows = make_ranker(name="base", pooling="multi_head"), generate_rows(0)
    rows["item_seq"] = np.resize(KNOWN_KEYS, rows["item_seq"].shape)
    rows["item_age"][:] = [5, 60, 60, 60, 900, 900]
    expected = score_rows(ranker, rows)
    assert score_rows(ranker, rows | {"item_seq": rows["item_seq"][:, [0, 3, 1, 2, 5, 4]]}) == pytest.approx(
        expected, abs=1e-6
    )
    assert score_rows(ranker, rows | {"item_seq": rows["item_seq"][:, ::-1]}) != pytest.approx(expected, abs=1e-6)


def test_multi_head_attention_projects_history_once_per_request():
    pooling = make_ranker(pooling="multi_head").network.encoders["sequences"].history_pooling

    def count_flops(candidate_count, length):
        shape = (1, len(NODE_TYPES), length)
        sequences = SequenceBatch(torch.ones(*shape, EMBEDDING_DIM), torch.ones(shape), torch.ones(shape) > 0)
        with FlopCounterMode(display=False) as counter:
            pooling(torch.ones(1, candidate_count, EMBEDDING_DIM), sequences)
        return counter.get_total_flops()

    # Each pair of a candidate and a position costs only one dot product and one term of a weighted sum.
    flops_per_pair = count_flops(3, 3) - count_flops(2, 3) - count_flops(3, 2) + count_flops(2, 2)
    assert flops_per_pair == len(NODE_TYPES) * 4 * EMBEDDING_DIM


def run_augru(gru, type_index, vectors, attention_weights):
    """Run a GRU whose update gate is scaled by `attention_weights`. Inputs and the returned states are newest first."""
    state, states = ZERO_VECTOR, []
    for vector, weight in reversed(list(zip(vectors, attention_weights, strict=True))):
        input_update, input_reset, input_new = (vector @ gru.of_input[type_index] + gru.bias[type_index, 0]).chunk(3)
        state_update, state_reset, state_new = (state @ gru.of_state[type_index]).chunk(3)
        update = weight * torch.sigmoid(input_update + state_update)
        reset = torch.sigmoid(input_reset + state_reset)
        state = (1 - update) * state + update * torch.tanh(input_new + reset * state_new)
        states.insert(0, state)
    return states


def extract_interests(ranker, rows, row, type_index):
    """Return the states of DIEN's first GRU over one history, newest first."""
    dien = ranker.network.encoders["sequences"].history_pooling
    vectors = add_age_embeddings(dien, type_index, embed_history(ranker, rows, row, NODE_TYPES[type_index]))
    return run_augru(dien.extract, type_index, vectors, [1] * len(vectors))


@pytest.mark.parametrize("seed", range(3))
def test_dien_matches_formula(seed):
    ranker, rows = make_ranker(name="dien", auxiliary_loss=0.5), generate_rows(seed)
    dien = ranker.network.encoders["sequences"].history_pooling
    actual = run_encoder(ranker, rows, "sequences").embeddings[0]
    for index, row, key in list_candidates(rows):
        candidate = get_embedding(ranker, key)
        for type_index in range(len(NODE_TYPES)):
            interests = extract_interests(ranker, rows, row, type_index)
            weights = compute_scaled_softmax(interest @ dien.bilinear[type_index] @ candidate for interest in interests)
            states = run_augru(dien.evolve, type_index, interests, weights)
            torch.testing.assert_close(actual[index, type_index], states[0] if states else ZERO_VECTOR)


@pytest.mark.parametrize("seed", range(3))
def test_dien_auxiliary_loss_matches_formula(seed):
    ranker, rows = make_ranker(name="dien", auxiliary_loss=0.5), generate_rows(seed)
    losses = []
    for row, type_index in np.ndindex(len(rows["date"]), len(NODE_TYPES)):
        # Each interest predicts the next event. The previous row's event at that position is the negative sample.
        interests = extract_interests(ranker, rows, row, type_index)[1:]
        positives = embed_history(ranker, rows, row, NODE_TYPES[type_index])
        negatives = embed_history(ranker, rows, row - 1, NODE_TYPES[type_index])
        for interest, (positive, _), (negative, _) in zip(interests, positives, negatives, strict=False):
            losses.append(-F.logsigmoid(interest @ positive) - F.logsigmoid(-interest @ negative))
    torch.testing.assert_close(run_encoder(ranker, rows, "sequences").loss, 0.5 * sum(losses) / len(losses))


def test_gated_update_with_unit_weights_equals_gru():
    def to_pytorch_layout(parameter):
        update, reset, new = parameter.chunk(3)
        return torch.cat([reset, -update, new])  # PyTorch's update gate is the fraction of the old state to keep.

    torch.manual_seed(0)
    gated_update = Augru(1, EMBEDDING_DIM)
    gru = torch.nn.GRU(EMBEDDING_DIM, EMBEDDING_DIM, batch_first=True)
    gru.weight_ih_l0.copy_(to_pytorch_layout(gated_update.of_input[0].T))
    gru.weight_hh_l0.copy_(to_pytorch_layout(gated_update.of_state[0].T))
    gru.bias_ih_l0.copy_(to_pytorch_layout(gated_update.bias[0, 0]))
    gru.bias_hh_l0.zero_()
    inputs = torch.randn(3, 1, HISTORY_LENGTH, EMBEDDING_DIM)
    states = torch.cat(gated_update(inputs, torch.ones(3, 1, HISTORY_LENGTH, 1)), 2)
    torch.testing.assert_close(states[:, 0], gru(inputs[:, 0].flip(1))[0].flip(1))
