"""Small lakes, built without Spark, in which exactly one input predicts the label.

Each request has one of four topics, and by default the clicked candidate is that topic. A `plant_*` function takes the
request's index, its topic and a `random.Random`. It returns the request fields to override, and the neighbor lists to
add, keyed by `(relation, source id)`. An id that contains the request's index occurs once, so it gets no embedding.
"""

import random
from collections import defaultdict
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from hopline.arrays import to_lists
from hopline.config.model import ModelSettings
from hopline.config.settings import Config
from hopline.features.affinity import UserAffinities, count_affinities
from hopline.features.graph_features import GraphFeatureLookup
from hopline.features.sample_spec import SampleSpec
from hopline.schema.dates import get_day_start_micros
from hopline.schema.keys import hash_id
from hopline.schema.relations import DEFAULT_RELATIONS
from hopline.storage.data_files import DataFile
from hopline.storage.snapshot import Snapshot
from hopline.train.serving.request_parser import parse_requests
from hopline.train.training_spec import DataSplit, TrainingSpec
from tests.support.rankers import make_model_spec

TRAIN_DAY, VALID_DAY, SERVING_DAY = 20210601, 20210602, 20210603
REQUEST_COUNTS = {TRAIN_DAY: 1500, VALID_DAY: 200}
TOPICS = list("abcd")
PAIR_LABELS = np.random.default_rng(0).random((16, 16)) < 0.5  # indexed by query and item
TRAIN_SETTINGS = {
    "epochs": 4,
    "patience": 4,
    "batch_size": 128,
    "learning_rate": 0.01,
    "embedding_learning_rate": 0.1,
    "reader": "arrow",
}


def plant_older_query_signal(index, topic, rng):
    return {"query_history": [f"q{index}", topic]}, {}


def plant_query_order_signal(index, topic, rng):
    """Give the queries distinct ages within one age bucket, so that only their order reveals the topic."""
    return {"query_history": _shuffle_topics(topic, rng), "query_age": [40, 45, 50, 55]}, {}


def plant_pair_signal(index, topic, rng):
    query = rng.randrange(len(PAIR_LABELS))
    items = rng.sample(range(len(PAIR_LABELS)), 4)
    return {"query_history": [str(query)], "candidates": list(map(str, items)), "labels": PAIR_LABELS[query, items]}, {}


def plant_user_id_signal(index, topic, rng):
    return {"user": topic}, {}


def plant_second_neighbor_signal(index, topic, rng):
    return {}, {("i2i", f"i{index}"): [f"j{index}", topic], ("q2i", f"q{index}"): [f"k{index}"]}


def plant_request_level_signal(index, topic, rng):
    """Give all of a request's candidates one label, which the second neighbor determines.

    The label ignores the candidate because the steps that a head needs to find a pure product of two fields vary widely
    with the seed.
    """
    _, neighbor_lists = plant_second_neighbor_signal(index, topic, rng)
    return {"labels": [topic in "ab"] * len(TOPICS)}, neighbor_lists


def plant_second_hop_signal(index, topic, rng):
    return {}, {("i2q", f"i{index}"): [f"r{index}"], ("q2i", f"r{index}"): [topic]}


def plant_newest_neighbor_signal(index, topic, rng):
    items = [f"i{index}-{position}" for position in range(4)]
    neighbors = _shuffle_topics(topic, rng)
    neighbor_lists = {("i2i", item): [neighbor] for item, neighbor in zip(items, neighbors, strict=True)}
    return {"item_history": items, "item_age": [10, 5000, 5000, 5000]}, neighbor_lists


def plant_unseen_neighbor_signal(index, topic, rng):
    return {"candidates": _list_unseen_candidates(index)}, {("i2i", f"i{index}"): [f"{topic}{index}"]}


def plant_affinity_signal(index, topic, rng):
    return {"affinity_item": topic}, {}


def plant_affinity_neighbor_signal(index, topic, rng):
    return {"affinity_item": f"near {topic}"}, {("i2i", topic): [f"near {topic}"]}


def plant_companion_click_signal(index, topic, rng):
    neighbor_lists = {
        ("companion", f"u{index}"): [f"v{index}", f"w{index}"],
        ("u2i", f"w{index}"): [f"{topic}{index}"],
    }
    return {"candidates": _list_unseen_candidates(index)}, neighbor_lists


def plant_edge_weight_signal(index, topic, rng):
    return {}, {("u2i", f"u{index}"): {item: 31 if item == topic else 1 for item in TOPICS}}


def plant_candidate_users_signal(index, topic, rng):
    return {"candidates": _list_unseen_candidates(index)}, {("i2u", f"{topic}{index}"): [f"v{index}"]}


def plant_candidate_degree_signal(index, topic, rng):
    return {"candidates": _list_unseen_candidates(index)}, {("i2q", f"{topic}{index}"): ["r"]}


def _shuffle_topics(first_topic, rng):
    return [first_topic, *rng.sample([topic for topic in TOPICS if topic != first_topic], 3)]


def _list_unseen_candidates(index):
    return [f"{topic}{index}" for topic in TOPICS]


@cache
def generate_signal_dataset(plant_signal):
    """Generate the requests, in raw ids, and the neighbor lists. The result is cached, so callers must not modify it.

    Each request also has its `date`, its `labels` and `affinity_item`, the one item that its user has clicked before.
    """
    rng, requests, neighbor_lists = random.Random(0), [], {}
    for index, day in enumerate(np.repeat(list(REQUEST_COUNTS), list(REQUEST_COUNTS.values()))):
        topic = rng.choice(TOPICS)
        overrides, added_lists = plant_signal(index, topic, rng)
        request = {
            "date": day,
            "user": f"u{index}",
            "affinity_item": f"h{index}",
            "query_history": [f"q{index}"],
            "item_history": [f"i{index}"],
            "candidates": TOPICS,
            "labels": [candidate == topic for candidate in TOPICS],
        } | overrides
        for node_type in ("query", "item"):
            request.setdefault(f"{node_type}_age", [60] * len(request[f"{node_type}_history"]))
        requests.append(request)
        neighbor_lists |= added_lists
    return pd.DataFrame(requests), neighbor_lists


def get_validation_requests(plant_signal):
    """Return the validation day's requests, with only the fields that a client sends, and their flattened labels."""
    requests, _ = generate_signal_dataset(plant_signal)
    requests = requests[requests["date"] == VALID_DAY]
    return requests.drop(columns=["date", "labels", "affinity_item"]), np.concatenate(requests["labels"].tolist())


def make_config(directory, model=None, samples=None, train=None):
    """Build the configuration of a lake in `directory`. The other arguments override the sections of the same name.

    The model has no trees unless it asks for them, because they would hide a network that cannot learn its signal.
    """
    return Config(
        sources={"impressions": {"path": "unused"}},
        lake=str(directory),
        samples={"history": 4, "candidates_per_row": 4} | (samples or {}),
        model={"hidden": [32], "cartesian_buckets": 10_007, "trees": False} | (model or {}),
        train=TRAIN_SETTINGS | (train or {}),
        mlflow={"tracking_uri": f"sqlite:///{directory}/mlflow.db"},
    )


def make_training_spec(directory, plant_signal, **sections):
    """Write the signal's tables to `directory` and return a spec that reads them. `sections` go to `make_config`."""
    config = make_config(directory, **sections)
    sample_spec, tables = _build_tables(plant_signal, config.samples, config.model.depth)
    files_by_table = defaultdict(dict)
    for (name, days), table in tables.items():
        path = directory / f"{name}-{days[0]}-{hash(repr(config))}.parquet"
        pq.write_table(table, path)
        files_by_table[name] |= {day: [DataFile(str(path), day, len(table), 0)] for day in days}
    snapshots = {
        name: Snapshot(0, dict.fromkeys(map(str, files_by_day), name), files_by_day)
        for name, files_by_day in files_by_table.items()
    }
    return TrainingSpec(config, sample_spec, snapshots, DataSplit([TRAIN_DAY], [VALID_DAY]))


@cache
def _build_tables(plant_signal, sample_settings, depth):
    """Return the `SampleSpec`, and the Arrow tables by (table name, the days that have those rows)."""
    requests, neighbor_lists = generate_signal_dataset(plant_signal)
    has_users = any(DEFAULT_RELATIONS[name].has_users for name, _ in neighbor_lists)
    relations = [relation for relation in DEFAULT_RELATIONS.values() if has_users or not relation.has_users]
    sample_spec = SampleSpec(sample_settings, relations, ["query", "item"], depth=depth, statistics=["degree"])
    model_spec = make_model_spec(ModelSettings().apply_preset(), sample_spec)
    neighbors, nodes = _build_graph_tables(neighbor_lists or {("i2i", "x"): ["y"]})
    affinities = _build_affinity_table(requests, sample_settings)
    graph = GraphFeatureLookup.from_arrow(sample_spec, neighbors, nodes)
    tables = {}
    for day, day_requests in requests.groupby("date"):
        rows = parse_requests(day_requests.to_dict("list"), model_spec)
        rows["time"] = np.arange(len(day_requests))
        rows["label"] = np.array(day_requests["labels"].tolist(), int)
        rows["user_key"] = np.array([hash_id("user", user) for user in day_requests["user"]])
        rows["request"] = day_requests.index.astype(str).to_numpy()
        rows["context"] = np.zeros(len(day_requests), int)
        user_affinities = UserAffinities.from_arrow(affinities) if sample_settings.habits else None
        rows |= graph.compute_graph_features(rows, user_affinities)
        columns = {name: to_lists(column) if column.ndim == 2 else column for name, column in rows.items()}
        tables["samples", (day,)] = pa.table(columns)
    for name, table in {"neighbors": neighbors, "nodes": nodes, "habits": affinities}.items():
        tables[name, (TRAIN_DAY, VALID_DAY, SERVING_DAY)] = table
    return sample_spec, tables


def _build_graph_tables(neighbor_lists):
    """Build `neighbors` and `nodes`. A neighbor list is a list of ids, each of weight 1, or a dictionary of weights."""
    rows = []
    for (relation_name, source_id), target_ids in neighbor_lists.items():
        relation = DEFAULT_RELATIONS[relation_name]
        weights = target_ids if isinstance(target_ids, dict) else dict.fromkeys(target_ids, 1)
        rows.append(
            {
                "relation": relation_name,
                "src": source_id,
                "dst": list(target_ids),
                "weight": [float(weight) for weight in weights.values()],
                "src_key": hash_id(relation.src, source_id),
                "dst_key": [hash_id(relation.dst, target_id) for target_id in target_ids],
            }
        )
    neighbors = pa.Table.from_pylist(rows)
    source_keys = neighbors["src_key"].unique()
    ones = np.ones(len(source_keys), int)
    nodes = pa.table({"type": ["item"] * len(source_keys), "key": source_keys, "popularity": 0 * ones, "degree": ones})
    return neighbors, nodes


def _build_affinity_table(requests, sample_settings):
    events = {
        "user_key": [hash_id("user", user) for user in requests["user"]],
        "item": [hash_id("item", item) for item in requests["affinity_item"]],
        "time": [get_day_start_micros(TRAIN_DAY, "UTC") - 1] * len(requests),
    }
    return count_affinities(pa.table(events), ["item"], VALID_DAY, sample_settings, "UTC")
