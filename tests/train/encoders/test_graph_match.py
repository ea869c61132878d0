"""The features that count equal keys are compared with their definitions, written as loops."""

import numpy as np
import pytest
import torch

from hopline.schema.relations import RELATIONS
from tests.support.rankers import (
    CANDIDATE_COUNT,
    HISTORY_LENGTH,
    KNOWN_KEYS,
    TOP_N,
    UNKNOWN_KEYS,
    generate_empty_rows,
    generate_rows,
    list_candidates,
    make_ranker,
    run_encoder,
    score_rows,
)

AFFINITY_FEATURE_COUNT = 2 * 4 + 2 * 5  # for two in-edge and two out-edge relations


def sum_discounted_matches(match_matrix, ages):
    """Sum the matches, a boolean matrix of history position by neighbor rank, under each recency and rank discount."""
    total = np.zeros((4, 2))
    for position, rank in np.argwhere(match_matrix):
        age = ages[position]
        recency_discounts = [1, 1 / (1 + position / 4), 1 / (1 + age / 3600), 1 / (1 + age / 604_800)]
        total += np.outer(recency_discounts, [1, 1 / (1 + rank)])
    return total.ravel().tolist()


def sum_rank_matches(neighbors, key):
    """Return the number of times that `key` occurs in `neighbors`, and the sum of its reciprocal ranks."""
    ranks = np.flatnonzero((neighbors == key) & (neighbors != 0))
    return [len(ranks), (1 / (1 + ranks)).sum()]


@pytest.mark.parametrize(
    ("candidate_type", "in_edge_relations", "out_edge_relations", "context_relation"),
    [("item", ["q2i", "i2i"], ["i2i", "i2q"], "i2q"), ("query", ["q2q", "i2q"], ["q2q", "q2i"], "q2i")],
)
@pytest.mark.parametrize("seed", range(3))
def test_graph_match_counts_equal_keys(seed, candidate_type, in_edge_relations, out_edge_relations, context_relation):
    rows = generate_rows(seed)
    output = run_encoder(make_ranker(candidate=candidate_type), rows, "graph_match")
    actual = output.dense_features[0][:, :-AFFINITY_FEATURE_COUNT].expm1()
    for index, (row, slot) in enumerate(np.argwhere(rows["candidate"])):
        candidate_neighbors = {
            name: rows[f"candidate_{name}"][row].reshape(CANDIDATE_COUNT, TOP_N)[slot] for name in out_edge_relations
        }
        expected = []
        for name in in_edge_relations:
            match_matrix = rows[name][row].reshape(HISTORY_LENGTH, TOP_N) == rows["candidate"][row, slot]
            expected += sum_discounted_matches(match_matrix, rows[f"{RELATIONS[name].src}_age"][row])
        for name, neighbors in candidate_neighbors.items():
            node_type = RELATIONS[name].dst
            match_matrix = (rows[f"{node_type}_seq"][row][:, None] == neighbors) & (neighbors != 0)
            expected += sum_discounted_matches(match_matrix, rows[f"{node_type}_age"][row])
        expected += sum_rank_matches(candidate_neighbors[context_relation], rows["context"][row])
        assert actual[index].tolist() == pytest.approx(expected, rel=1e-4, abs=1e-6)


def test_social_match_ranks_candidate_in_user_items():
    rows = generate_rows(2)
    actual = run_encoder(make_ranker(name="wide_deep_gr"), rows, "social_match").dense_features[0]
    expected = [sum_rank_matches(rows["u2i"][row], candidate) for _, row, candidate in list_candidates(rows)]
    assert actual.any()
    assert actual.numpy() == pytest.approx(np.array(expected))


@pytest.mark.parametrize("keys", [KNOWN_KEYS[1:3], UNKNOWN_KEYS[1:3]], ids=["known", "unknown"])
def test_keys_differing_in_lowest_bit_do_not_match(keys):
    assert keys[0] ^ keys[1] == 1
    ranker, rows = make_ranker(), generate_empty_rows(1)
    rows["candidate"][0, :2] = keys
    rows["item_seq"][0, 0] = rows["i2i"][0, 0] = keys[0]
    for encoder_name, match_columns in {"repeats": slice(2, 6), "graph_match": slice(8, 16)}.items():
        match_features = torch.cat(run_encoder(ranker, rows, encoder_name).dense_features, 1)[:, match_columns]
        assert match_features[0].all()
        assert not match_features[1].any()

    # Without a match, only the embeddings differ, and unknown keys share one embedding.
    rows["item_seq"][0, 0] = rows["i2i"][0, 0] = 0
    first_score, second_score = score_rows(ranker, rows)
    assert (abs(first_score - second_score) < 1e-7) == (keys[0] in UNKNOWN_KEYS)
