"""Rankers with node attributes, and a lake in which only attributes predict the labels. Neither needs Spark."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from hopline.config.loader import override_settings
from hopline.features.attribute_vectors import VECTORS_FIELD
from hopline.features.attributes import SCHEMA, NodeAttributes
from hopline.schema.keys import hash_id
from hopline.schema.tables import ATTRIBUTE_TABLES
from hopline.storage.data_files import DataFile
from hopline.storage.snapshot import Snapshot
from hopline.train.model.ranker import Ranker
from tests.support import signals
from tests.support.rankers import KNOWN_KEYS, UNKNOWN_KEYS, make_ranker

SLOT_COUNTS = {"users": {"age": 1, "interests": 2}, "items": {"tags": 3, "color": 1, "brand": 1}}
NODE_KEYS = np.sort([*KNOWN_KEYS[2:], *UNKNOWN_KEYS[1:]])  # The other keys have no attributes.


def make_attribute_ranker(features, vector_sizes, **model):
    """Build a ranker with random weights and attributes, of which some are missing."""
    template, rng = make_ranker(**model), np.random.default_rng(0)
    model_spec = replace(template.model_spec, features=features, vector_sizes=vector_sizes)
    attributes = {}
    for source, slot_counts in features.items():
        categories = rng.choice([0, 0, 0, *KNOWN_KEYS[:6]], (len(NODE_KEYS), sum(slot_counts.values())))
        vectors = {}
        for name, size in model_spec.get_vector_sizes(source).items():
            matrix = rng.normal(size=(len(NODE_KEYS), size)).astype(np.float32)
            vectors[name] = matrix / np.linalg.norm(matrix, axis=1, keepdims=True) * (matrix[:, :1] > -1)
        numbers = np.zeros((len(NODE_KEYS), 0))
        attributes[source] = NodeAttributes(NODE_KEYS, np.zeros_like(NODE_KEYS), categories, numbers, vectors)
    ranker = Ranker(model_spec, template.vocabulary, attributes)
    for parameter in ranker.network.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    return ranker


def list_attribute_values(ranker, name, key):
    """Return the keys of the values that the node `key` has for the attribute `name`, which is from `SLOT_COUNTS`."""
    source, feature = name.split(".")
    slot_features = [slot_feature for slot_feature, count in SLOT_COUNTS[source].items() for _ in range(count)]
    (categories,), _ = ranker.attributes[source].gather(np.array([key]), 1)
    return [
        value
        for value, slot_feature in zip(categories, slot_features, strict=True)
        if value and slot_feature == feature
    ]


def add_attribute_table(spec, directory, source, features, ids, **columns):
    """Return `spec` with the undated attribute table `source`. `columns` has its `categories` or its `vectors`."""
    columns = {
        "key": [hash_id(ATTRIBUTE_TABLES[source], node_id) for node_id in ids],
        **dict.fromkeys(["time", "categories", "numbers", "vectors"], [None] * len(ids)),
    } | columns
    path = directory / f"{source}.parquet"
    pq.write_table(pa.table(columns, SCHEMA.append(VECTORS_FIELD)), path)
    snapshots = {**spec.snapshots, source: Snapshot(0, {"0": source}, {0: [DataFile(str(path), 0, len(ids), 0)]})}
    config = override_settings(spec.config, {f"sources.{source}": {"path": "unused", "features": features}})
    return replace(spec, config=config, snapshots=snapshots)


def plant_attribute_signal(index, topic, rng):
    """Give each request items that occur nowhere else. Each id is `<group>-<index>`, and the groups give the label."""
    group = rng.randrange(len(signals.PAIR_LABELS))
    candidate_groups = rng.sample(range(len(signals.PAIR_LABELS)), 4)
    return {
        "user": f"{group}-{index}",
        "item_history": [f"{group}-{index}-past"],
        "candidates": [f"{candidate_group}-{index}" for candidate_group in candidate_groups],
        "labels": signals.PAIR_LABELS[group, candidate_groups],
    }, {}


def list_signal_ids(plant_signal, source):
    """Return the ids of the users or the items in a signal's requests."""
    requests, _ = signals.generate_signal_dataset(plant_signal)
    return list(
        requests["user"] if source == "users" else (requests["candidates"] + requests["item_history"]).explode()
    )
