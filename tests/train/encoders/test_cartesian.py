"""The Cartesian product encoder embeds each ordered pair of a history key and a candidate key."""

import pytest
import torch

from tests.support.rankers import (
    EMBEDDING_DIM,
    KNOWN_KEYS,
    UNKNOWN_KEYS,
    generate_empty_rows,
    generate_rows,
    list_candidates,
    make_ranker,
    run_encoder,
)


@pytest.fixture(scope="module")
def ranker():
    return make_ranker(name="cartesian", cartesian_buckets=100_003)


@torch.no_grad()
def encode_item_history(ranker, rows):
    """Return the output for the item history, of shape (candidates, dim)."""
    return run_encoder(ranker, rows, "cartesian").embeddings[1][:, 0]


def embed_pair(ranker, history_key, candidate_key):
    rows = generate_empty_rows(1)
    rows["item_seq"][0, 0] = history_key
    rows["candidate"][0, 0] = candidate_key
    return encode_item_history(ranker, rows)[0]


def test_cartesian_sums_pair_embeddings(ranker):
    rows = generate_rows(0)
    actual = encode_item_history(ranker, rows)
    for index, row, candidate in list_candidates(rows):
        pair_embeddings = [embed_pair(ranker, key, candidate) for key in rows["item_seq"][row] if key]
        torch.testing.assert_close(actual[index], sum(pair_embeddings, torch.zeros(EMBEDDING_DIM)))


def test_cartesian_distinguishes_ordered_pairs(ranker):
    keys = [*KNOWN_KEYS[2:5], *UNKNOWN_KEYS[:2]]
    embeddings = {tuple(embed_pair(ranker, key, candidate).tolist()) for key in keys for candidate in keys}
    assert len(embeddings) == len(keys) ** 2
