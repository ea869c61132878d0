"""Small rankers and random rows of `samples`, built without Spark."""

from dataclasses import replace

import numpy as np
import torch

from hopline.config.model import BoostingSettings, ModelSettings
from hopline.config.settings import SampleSettings
from hopline.features.counter_spec import CounterSpec
from hopline.features.sample_spec import SampleSpec
from hopline.schema.relations import DEFAULT_RELATIONS
from hopline.train.encoders.base import EncoderInput
from hopline.train.features.vocabulary import Vocabulary
from hopline.train.heads import FieldHead
from hopline.train.model.blend import Blend
from hopline.train.model.ranker import Ranker
from hopline.train.model.serialization import load_saved_model
from hopline.train.model_spec import ModelSpec
from hopline.train.training.fit_trees import TreeRows, fit_trees

CANDIDATE_COUNT, HISTORY_LENGTH, TOP_N, SECOND_HOP_WIDTH = 4, 6, 5, 3
EMBEDDING_DIM = 8
HISTORY_RELATIONS = {name: relation for name, relation in DEFAULT_RELATIONS.items() if not relation.has_users}
USER_RELATIONS = ["companion", "bought_for", "bought_by", "u2i"]
STATISTICS = ["degree", "group_size", "pagerank"]
COUNTERS = CounterSpec(365, has_impressions=True, has_context=True, has_ranks=True, embedding_size=4)
# Consecutive keys differ only in their lowest bits, which a conversion to float would lose.
KNOWN_KEYS = np.arange(1, 13) + 2**62
UNKNOWN_KEYS = np.arange(1, 7) + np.iinfo(np.int64).min


def make_ranker(candidate="item", event_types=None, **model):
    """Build a ranker with random weights, the vocabulary `KNOWN_KEYS` and the model settings `model`."""
    sample_settings = SampleSettings(
        candidate=candidate, history=HISTORY_LENGTH, candidates_per_row=CANDIDATE_COUNT, second_hop=SECOND_HOP_WIDTH
    )
    context = "query" if candidate == "item" else "item"
    relations = [replace(relation, top_n=TOP_N) for relation in DEFAULT_RELATIONS.values()]
    sample_spec = SampleSpec(
        sample_settings,
        relations,
        ["query", "item"],
        context=context,
        depth=2,
        statistics=STATISTICS,
        counters=COUNTERS,
        event_types=event_types,
    )
    model_settings = ModelSettings(**{"dim": EMBEDDING_DIM, "cartesian_buckets": 999} | model).apply_preset()
    torch.manual_seed(0)
    ranker = Ranker(make_model_spec(model_settings, sample_spec), Vocabulary(KNOWN_KEYS, np.zeros(0), np.ones(0)), {})
    network = ranker.network
    for parameter in network.parameters():  # A parameter that starts at zero could hide an error.
        torch.nn.init.normal_(parameter, std=0.2 if parameter.ndim == 2 and parameter.shape[1] > 8 else 0.5)
    if isinstance(network.head, FieldHead):  # Products of many values of that size would saturate the scores.
        for parameter in (network.embeddings.table.weight, *network.head.parameters()):
            parameter.data *= 0.35
    batch = ranker.collate_rows(generate_rows(1, 200))
    if network.numeric_encoding:
        network.numeric_encoding.fit(torch.cat(network.compute_static_features(batch), 1))
    if model.get("trees"):
        inputs = ranker.compute_tree_inputs(batch)
        train_rows, valid_rows = (TreeRows([inputs], inputs.numbers[:, 0] > 0.4) for _ in range(2))
        trees, _ = fit_trees(train_rows, valid_rows, BoostingSettings(rounds=5, feature_fraction=1), seed=0)
        ranker.blend = Blend(0.4, 0.7, 0.1, trees)
    if network.head.reads_codes:
        dense_features = network.encode(batch)[1]
        labels = dense_features[:, 0] > dense_features[:, 0].median()
        network.head.prepare([(dense_features, labels)], seed=0)
    return ranker


def make_model_spec(model_settings, sample_spec):
    return ModelSpec(model_settings, sample_spec, max_group=50, features={}, last_day=0)


def load_ranker(directory):
    return load_saved_model(directory).build_ranker({})


def generate_rows(seed, row_count=7):
    """Generate random, padded columns of `samples` with every column that a `make_ranker` model can read."""
    rng = np.random.default_rng(seed)
    one_per_row = np.ones(row_count)

    def draw_lists(source_nodes, width, min_length=0):
        """Draw a list of keys, padded to `width`, for each source node. The list of a padding node is empty."""
        lengths = rng.integers(min_length, width + 1, (*source_nodes.shape, 1))
        mask = (np.arange(width) < lengths) & (source_nodes != 0)[..., None]
        return (rng.choice(np.append(KNOWN_KEYS, UNKNOWN_KEYS), mask.shape) * mask).reshape(row_count, -1)

    def draw_counts(width):
        """Draw `width` counts for each candidate."""
        counts = rng.integers(0, 9, (row_count, CANDIDATE_COUNT, width))
        return (counts * (rows["candidate"] != 0)[..., None]).reshape(row_count, -1)

    rows = {
        "date": np.full(row_count, 20210607),
        "context": draw_lists(one_per_row, 1)[:, 0],
        "candidate": draw_lists(one_per_row, CANDIDATE_COUNT, min_length=1),
    }
    rows["popularity"] = draw_counts(1)
    rows["habits"] = draw_counts(3)
    for node_type in ("query", "item"):
        rows[f"{node_type}_seq"] = draw_lists(one_per_row, HISTORY_LENGTH)
        ages = np.sort(2 ** rng.uniform(0, 22, (row_count, HISTORY_LENGTH))).astype(np.int32)
        ages += np.arange(HISTORY_LENGTH, dtype=np.int32)  # No two events are simultaneous.
        rows[f"{node_type}_age"] = ages * (rows[f"{node_type}_seq"] != 0)
        rows[f"{node_type}_event_type"] = rows[f"{node_type}_age"] % 3  # the codes of two event types
    for name, relation in HISTORY_RELATIONS.items():
        rows[name] = draw_lists(rows[f"{relation.src}_seq"], TOP_N)
        rows[f"candidate_{name}"] = draw_lists(rows["candidate"], TOP_N)
        rows[f"habits_in_{name}"] = draw_counts(4)
        rows[f"habits_out_{name}"] = draw_counts(5)
        for second_relation in HISTORY_RELATIONS.values():
            if second_relation.src == relation.dst:
                rows[f"{name}_{second_relation.name}"] = draw_lists(rows[name], SECOND_HOP_WIDTH)
    rows["user_key"] = draw_lists(one_per_row, 1, min_length=1)[:, 0]
    rows["candidate_i2u"] = draw_lists(rows["candidate"], TOP_N)
    for name in USER_RELATIONS:
        rows[name] = draw_lists(one_per_row, TOP_N)
        rows[f"social_{name}"] = draw_counts(4)
    for name in (*USER_RELATIONS, "candidate_i2u"):
        rows[f"{name}_weight"] = rng.uniform(0.1, 9, rows[name].shape) * (rows[name] != 0)
    for name in STATISTICS:
        rows[f"user_{name}"] = rng.uniform(0, 9, (row_count, 1))
        rows[f"candidate_{name}"] = draw_counts(1)
    for name, width in COUNTERS.get_stored_columns(number_count=0).items():
        rows[name] = draw_counts(width) / 9
    for name, (key_column, _, counters) in COUNTERS.get_gathered_columns().items():
        is_per_candidate = key_column == "candidate"
        rows[name] = draw_counts(len(counters)) / 9 if is_per_candidate else rng.normal(size=(row_count, len(counters)))
    return rows


def generate_empty_rows(row_count):
    """Generate the columns of `generate_rows`, filled with padding."""
    return {name: np.zeros_like(column) for name, column in generate_rows(0, row_count).items()}


def score_rows(ranker, rows):
    return ranker.predict_scores(ranker.collate_rows(rows))


def run_encoder(ranker, rows, name):
    """Run the ranker's encoder `name` on `rows` and return its `EncoderOutput`."""
    batch, network = ranker.collate_rows(rows), ranker.network
    node_embeddings = network.embeddings(batch)
    candidate_embeddings = node_embeddings[batch.nodes["candidate"]]
    return network.encoders[name](EncoderInput(batch, network.embeddings, node_embeddings, candidate_embeddings))


def get_table_row(key):
    """Return the embedding row of `key`. Row 0 is for padding and row 1 is for unknown keys."""
    return list(KNOWN_KEYS).index(key) + 2 if key in KNOWN_KEYS else 1


def get_embedding(ranker, key):
    return ranker.network.embeddings.table.weight[get_table_row(key)]


def list_candidates(rows):
    """List the output index, the row and the key of each candidate that is not padding."""
    positions = np.argwhere(rows["candidate"])
    return [(index, row, rows["candidate"][row, slot]) for index, (row, slot) in enumerate(positions)]
