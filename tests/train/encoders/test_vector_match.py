"""Pretrained vectors: their projection, their cosines, and a model that ranks unseen items by them."""

import numpy as np
import pytest
import torch

from hopline.errors import InputError
from hopline.train.model.ranker import Ranker
from hopline.train.serving.scorer import Scorer
from hopline.train.tracking.export import save_bundle
from hopline.train.training.run import TrainingRun
from tests.support import signals
from tests.support.attributes import add_attribute_table, list_signal_ids, make_attribute_ranker
from tests.support.rankers import generate_rows, get_embedding, list_candidates, run_encoder
from tests.support.training import score_validation_day

FEATURES = {"users": {}, "items": {}, "queries": {}}
# The two `image` vectors differ in size, so they are not compared with each other.
VECTOR_SIZES = {"items.text": 5, "queries.text": 5, "users.text": 5, "items.image": 3, "queries.image": 4}


@pytest.fixture(scope="module")
def ranker():
    return make_attribute_ranker(FEATURES, VECTOR_SIZES, name="base")


def list_vectors(ranker, name, keys):
    """Return the vectors of the `keys` that have one."""
    source, feature = name.split(".")
    attributes = ranker.attributes[source]
    vector_by_key = dict(zip(attributes.keys, attributes.vectors[feature], strict=True))
    return [vector_by_key[key] for key in keys if key in vector_by_key and vector_by_key[key].any()]


def compute_cosine(first, second):
    return first @ second / np.linalg.norm(first) / np.linalg.norm(second)


def test_cosines_match_formula(ranker):
    rows = generate_rows(0, 20)
    comparisons = [("item_seq", "items.image"), ("query_seq", "queries.text"), ("item_seq", "items.text")]
    comparisons += [("context", "queries.text"), ("user_key", "users.text")]
    outputs = run_encoder(ranker, rows, "vector_match").dense_features
    for actual, (column, name) in zip(outputs, comparisons, strict=True):
        assert actual[:, 0].unique().tolist() == [0, 1]
        for index, row, key in list_candidates(rows):
            others = list_vectors(ranker, name, rows[column][row].ravel())
            expected = [0, 0, 0]
            if others and (own := list_vectors(ranker, f"items.{name.partition('.')[2]}", [key])):
                cosines = [compute_cosine(own[0], other) for other in others]
                expected = [1, compute_cosine(own[0], np.mean(others, 0)), max(cosines)]
            assert actual[index].tolist() == pytest.approx(expected[: 3 if "seq" in column else 2], abs=1e-5)


@torch.no_grad()
def test_node_embedding_adds_projected_vectors(ranker):
    batch, embeddings = ranker.collate_rows(generate_rows(0)), ranker.network.embeddings
    actual = embeddings(batch)
    assert not actual[0].any()
    for index, key in enumerate(batch.keys.tolist()[1:], 1):
        expected = get_embedding(ranker, key).clone()
        for name, weights in zip(sorted(VECTOR_SIZES), embeddings.vector_weights, strict=True):
            for vector in list_vectors(ranker, name, [key]):
                expected += torch.tensor([*vector, 1]) @ weights
        torch.testing.assert_close(actual[index], expected)


def test_ranker_refuses_vectors_of_another_size(ranker):
    attributes = make_attribute_ranker(FEATURES, VECTOR_SIZES | {"items.text": 6}, name="base").attributes
    with pytest.raises(InputError, match=r"sources\.items\.features: .* 5 values from 'text', but the latest have 6"):
        Ranker(ranker.model_spec, ranker.vocabulary, attributes)


def plant_similar_item_signal(index, topic, rng):
    """Click the candidate whose vector is near that of the history's item. No item occurs in two requests."""
    candidates = [f"{candidate}-{index}" for candidate in signals.TOPICS]
    return {"item_history": [f"{topic}-{index}-past"], "candidates": candidates}, {}


def plant_item_topic_signal(index, topic, rng):
    """Click the candidate of one fixed topic, which no cosine reveals."""
    return plant_similar_item_signal(index, topic, rng)[0] | {"labels": [1, 0, 0, 0], "item_history": []}, {}


@pytest.mark.parametrize(
    ("plant_signal", "head"), [(plant_similar_item_signal, "gbdt_lr"), (plant_item_topic_signal, "mlp")]
)
def test_model_ranks_unseen_items_by_their_vectors(tmp_path, plant_signal, head):
    rng, ids = np.random.default_rng(0), list_signal_ids(plant_signal, "items")
    centers = dict(zip(signals.TOPICS, rng.normal(size=(4, 24)), strict=True))
    vectors = [[centers[item[0]] + rng.normal(0, 0.5, 24)] for item in ids]
    spec = signals.make_training_spec(tmp_path, plant_signal, model={"name": "base", "head": head}, train={"epochs": 1})
    spec = add_attribute_table(spec, tmp_path, "items", {"text/v1": "vector"}, ids, vectors=vectors)
    run = TrainingRun(spec)
    result = run.run()
    assert result.history.best_epoch.valid.metrics["auc"] > 0.95
    assert result.ablation.losses["items.text/v1"].value > 0.4

    (bundle_directory := tmp_path / "bundle").mkdir()
    save_bundle(bundle_directory, run.ranker, spec.snapshots, signals.SERVING_DAY)
    requests, _ = signals.get_validation_requests(plant_signal)
    served_scores = np.concatenate(Scorer(bundle_directory).predict(requests)["scores"].tolist())
    assert served_scores == pytest.approx(score_validation_day(run.ranker, spec), abs=1e-5)
