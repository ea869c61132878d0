"""Every variant of the model, with a signal that it must learn and the settings that hide that signal from it."""

from collections.abc import Callable
from typing import NamedTuple

from hopline.config.model import HEADS
from tests.support import signals


class Variant(NamedTuple):
    model: dict
    plant_signal: Callable
    blinding: dict  # overrides of the `model` and `samples` sections, under which the signal cannot be learned


AGGREGATORS = ["mean", "none", "attention", "hgcn", "hierarchical"]
DENSE_ONLY_HEADS = ["lr", "gbdt_lr", "lightgbm"]  # These heads read no embeddings.
CUSTOM_HEAD = "tests.support.custom_head:Bilinear"

NO_MATCH = {"graph_match": False}
LOW_CAPACITY = {"dim": 1, "hidden": [4]}  # An MLP of this size cannot memorize the labels of random pairs.
BASE_MODEL = {"model": {"name": "base"}}
BASE_MLP_MODEL = {"model": {"name": "base", "head": "mlp", "dim": 16}}
SHORT_HISTORY = {"samples": {"history": 1}}

SEQUENCE_VARIANTS = [
    Variant({"name": "base"}, signals.plant_older_query_signal, SHORT_HISTORY),
    Variant({"name": "base"}, signals.plant_affinity_signal, {"samples": {"habits": False}}),
    Variant({"name": "din"}, signals.plant_older_query_signal, SHORT_HISTORY),
    Variant({"name": "base", "pooling": "multi_head"}, signals.plant_older_query_signal, SHORT_HISTORY),
    Variant({"name": "fm"}, signals.plant_older_query_signal, SHORT_HISTORY),
    Variant({"name": "dien"}, signals.plant_query_order_signal, BASE_MODEL),
]
PAIR_VARIANTS = [
    Variant(model | LOW_CAPACITY, signals.plant_pair_signal, BASE_MODEL)
    for model in (
        {"name": "cartesian"},
        {"name": "wide_deep"},
        *({"name": "can", "co_action_form": form} for form in ("shared", "summed", "separate")),
    )
]
GRAPH_MATCH_VARIANTS = [
    Variant({"context": "none"}, signals.plant_unseen_neighbor_signal, {"model": {"context": "sequence"} | NO_MATCH}),
    Variant({}, signals.plant_affinity_neighbor_signal, {"model": NO_MATCH}),
    Variant({"name": "item_cf"}, signals.plant_affinity_neighbor_signal, BASE_MODEL),
]
GRAPH_CONTEXT_VARIANTS = [
    *(
        Variant(NO_MATCH | model, signals.plant_second_neighbor_signal, BASE_MODEL)
        for model in (
            *({"aggregator": aggregator, "context": "sequence"} for aggregator in AGGREGATORS),
            *({"aggregator": aggregator, "context": "feature"} for aggregator in AGGREGATORS),
            {"fusion": "neighbors"},
            {"fusion": "all"},
            {"time": False},
            {"pooling": "multi_head"},
            {"pooling": "din", "co_action": True},
            {"batch_norm": True, "activation": "prelu", "dropout": 0.1},
        )
    ),
    *(
        Variant(NO_MATCH | {"aggregator": name, "depth": 2}, signals.plant_second_hop_signal, {"model": {"depth": 1}})
        for name in AGGREGATORS
    ),
    Variant(NO_MATCH | {"time": True}, signals.plant_newest_neighbor_signal, {"model": {"time": False}}),
    Variant(NO_MATCH | {"width": 2}, signals.plant_second_neighbor_signal, {"model": {"width": 1}}),
    Variant(
        NO_MATCH | {"relations": ["i2i"]},
        signals.plant_second_neighbor_signal,
        {"model": {"relations": ["q2i", "i2q"]}},
    ),
]
USER_GRAPH_VARIANTS = [
    Variant({"name": "wide_deep_gr"}, signals.plant_companion_click_signal, {"model": NO_MATCH}),
    Variant({"relations": ["companion"]}, signals.plant_companion_click_signal, BASE_MODEL),
    Variant(NO_MATCH | {"name": "wide_deep_gr"}, signals.plant_edge_weight_signal, {"model": {"name": "wide_deep"}}),
    Variant(NO_MATCH | {"graph_attention": True, "context": "none"}, signals.plant_candidate_users_signal, BASE_MODEL),
    Variant(
        NO_MATCH | {"statistics": ["degree"], "context": "none"}, signals.plant_candidate_degree_signal, BASE_MODEL
    ),
]
HEAD_VARIANTS = [
    *(Variant({"head": head}, signals.plant_unseen_neighbor_signal, BASE_MLP_MODEL) for head in DENSE_ONLY_HEADS),
    *(
        Variant(NO_MATCH | {"head": head, "dim": 8}, signals.plant_request_level_signal, BASE_MLP_MODEL)
        for head in HEADS
        if head not in ("mlp", *DENSE_ONLY_HEADS)
    ),
    Variant(NO_MATCH | {"head": CUSTOM_HEAD}, signals.plant_request_level_signal, BASE_MLP_MODEL),
]
NUMERIC_VARIANTS = [
    Variant({"trees": True, "numeric_outputs": 2}, signals.plant_unseen_neighbor_signal, BASE_MODEL),
    Variant(
        {"name": "base", "numeric_encoding": "none"}, signals.plant_affinity_signal, {"samples": {"habits": False}}
    ),
]
VARIANTS = [
    *SEQUENCE_VARIANTS,
    *PAIR_VARIANTS,
    *GRAPH_MATCH_VARIANTS,
    *GRAPH_CONTEXT_VARIANTS,
    *USER_GRAPH_VARIANTS,
    *HEAD_VARIANTS,
    *NUMERIC_VARIANTS,
]
# The settings of every network at one size, for tests that use `make_ranker` and no signal.
VARIANT_MODELS = [
    variant.model | {"dim": 8, "hidden": [32]} for variant in VARIANTS if variant.model.get("head") != "lightgbm"
]


def format_model_id(model):
    settings = [f"{name}={value}" for name, value in model.items() if name not in ("graph_match", "dim", "hidden")]
    return ",".join(settings) or "default"


def format_variant_id(variant):
    return f"{format_model_id(variant.model)}-{variant.plant_signal.__name__.removeprefix('plant_')}"
