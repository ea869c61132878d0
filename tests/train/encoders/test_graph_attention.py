"""Graph attention over weighted neighbor lists is compared with its formula."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from tests.support.rankers import (
    CANDIDATE_COUNT,
    TOP_N,
    USER_RELATIONS,
    generate_rows,
    get_embedding,
    make_ranker,
    run_encoder,
)


def attend_to_neighbors(ranker, layer, source_key, neighbor_keys, edge_weights):
    mask = neighbor_keys != 0
    source = layer.projection @ get_embedding(ranker, source_key)
    neighbors = [layer.projection @ get_embedding(ranker, key) for key in neighbor_keys[mask]]
    normalized_weights = edge_weights[mask] / (edge_weights.sum() or 1)
    scores = [
        math.exp(F.leaky_relu(layer.scoring.flatten() @ torch.cat([source, neighbor]), 0.2).item()) * weight
        for neighbor, weight in zip(neighbors, normalized_weights, strict=True)
    ]
    terms = [score / sum(scores) * neighbor for score, neighbor in zip(scores, neighbors, strict=True)]
    return F.elu(sum(terms, torch.zeros_like(source)))


@pytest.mark.parametrize("seed", range(3))
def test_graph_attention_matches_formula(seed):
    ranker, rows = make_ranker(name="wide_deep_gr"), generate_rows(seed)
    layers = ranker.network.encoders["graph_attention"].layers
    outputs = run_encoder(ranker, rows, "graph_attention").embeddings
    for column, layer, actual in zip([*USER_RELATIONS, "candidate_i2u"], layers, outputs, strict=True):
        for index, (row, slot) in enumerate(np.argwhere(rows["candidate"])):
            source_key = rows["user_key"][row]
            neighbor_keys, edge_weights = rows[column][row], rows[f"{column}_weight"][row]
            if column == "candidate_i2u":
                source_key = rows["candidate"][row, slot]
                neighbor_keys = neighbor_keys.reshape(CANDIDATE_COUNT, TOP_N)[slot]
                edge_weights = edge_weights.reshape(CANDIDATE_COUNT, TOP_N)[slot]
            expected = attend_to_neighbors(ranker, layer, source_key, neighbor_keys, edge_weights)
            assert actual[index, 0].tolist() == pytest.approx(expected.tolist(), abs=1e-5)
