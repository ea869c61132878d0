"""Input ablation and mean attention weights, on models that have learned a planted signal."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from hopline.features.attributes import NodeAttributes
from hopline.train.evaluation.ablation import build_input_ablations
from hopline.train.model.ranker import Ranker
from hopline.train.training.run import TrainingRun
from tests.support import signals
from tests.support.rankers import CANDIDATE_COUNT, KNOWN_KEYS, generate_rows, make_ranker, score_rows

# Every source has these features. The index selects a feature in the source's `categories` or `numbers` array.
FEATURES = {
    "tags": ("categories", np.s_[..., :2]),
    "kind": ("categories", np.s_[..., 2]),
    "price": ("numbers", np.s_[..., 0]),
    "age": ("numbers", np.s_[..., 1]),
}
SOURCE_SHAPES = {"impressions": (7, CANDIDATE_COUNT), "users": (6,), "items": (6,)}


def train_and_ablate(directory, plant_signal, **model):
    return TrainingRun(signals.make_training_spec(directory, plant_signal, model=model)).run().ablation


@pytest.fixture(scope="module")
def neighbor_report(tmp_path_factory):
    """The report of a model whose signal is the second `i2i` neighbor. Only `i2i` and `q2i` have edges."""
    model = {"graph_match": False, "aggregator": "none", "fusion": "all"}
    return train_and_ablate(tmp_path_factory.mktemp("lake"), signals.plant_second_neighbor_signal, **model)


def test_ablation_finds_relation_with_signal(neighbor_report):
    losses = neighbor_report.losses
    assert losses["relation i2i"].low > 0.35
    assert losses["relation q2q"].value == losses["popularity"].value == 0
    assert abs(losses["relation q2i"].value) < 0.05


def test_rank_attention_covers_only_existing_neighbors(neighbor_report):
    weights_by_relation = neighbor_report.attention["rank"]
    assert weights_by_relation["q2i"] == pytest.approx([1, 0, 0, 0, 0])
    assert sum(weights_by_relation["i2i"][:2]) == pytest.approx(1)
    assert "q2q" not in weights_by_relation


def test_sequence_attention_skips_empty_sequences(neighbor_report):
    ((names, weights),) = neighbor_report.attention["sequence"].items()
    assert [name for name, weight in zip(names, weights, strict=True) if not weight] == ["q2q", "i2q"]
    assert sum(weights) == pytest.approx(1)


def test_ablation_finds_history_with_signal(tmp_path):
    report = train_and_ablate(tmp_path, signals.plant_older_query_signal, name="base")
    assert [name for name, loss in report.losses.items() if loss.value > 0.3] == ["query history", "id embeddings"]
    assert sum(report.attention["position"]["query history"][:2]) == pytest.approx(1)


def generate_feature_values():
    rng = np.random.default_rng(0)
    return {
        source: {"categories": rng.choice(KNOWN_KEYS, (*shape, 3)), "numbers": rng.random((*shape, 2))}
        for source, shape in SOURCE_SHAPES.items()
    }


def make_ranker_and_rows(feature_values):
    """Build a ranker, with the same weights on every call, and rows whose sources have `feature_values`."""
    template = make_ranker(name="can")
    sample_spec = replace(template.model_spec.samples, category_slots={"tags": 2, "kind": 1}, numbers=["price", "age"])
    sample_spec = replace(sample_spec, counters=None)  # The ranks of a feature are an input of their own.
    layout = {"tags": 2, "kind": 1, "price": 0, "age": 0}
    model_spec = replace(template.model_spec, samples=sample_spec, features=dict.fromkeys(SOURCE_SHAPES, layout))
    vocabulary = replace(template.vocabulary, centres=np.zeros(6), spreads=np.ones(6))
    attributes = {
        source: NodeAttributes(keys, np.zeros_like(keys), **feature_values[source])
        for source, keys in {"users": KNOWN_KEYS[:6], "items": KNOWN_KEYS[6:]}.items()
    }
    rows = generate_rows(1) | {"user_key": KNOWN_KEYS[np.arange(7) % 6]}
    rows |= {column: values.reshape(len(values), -1) for column, values in feature_values["impressions"].items()}
    torch.manual_seed(0)
    return Ranker(model_spec, vocabulary, attributes), rows


@pytest.mark.parametrize("feature", FEATURES)
@pytest.mark.parametrize("source", SOURCE_SHAPES)
def test_ablated_feature_scores_like_missing_column(source, feature):
    feature_values = generate_feature_values()
    column, index = FEATURES[feature]
    feature_values[source][column][index] = np.nan if column == "numbers" else 0
    expected = score_rows(*make_ranker_and_rows(feature_values))

    ranker, rows = make_ranker_and_rows(generate_feature_values())
    batch = ranker.collate_rows(rows)
    ablate_feature = build_input_ablations(ranker)[f"{source}.{feature}"]
    assert ranker.predict_scores(ablate_feature(batch)) == pytest.approx(expected, abs=1e-7)
    assert ranker.predict_scores(batch) != pytest.approx(expected, abs=1e-6)
