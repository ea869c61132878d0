"""The trees of `model.trees`: their inputs, their fitting, and their blend with the network."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

from hopline.config.model import BoostingSettings
from hopline.errors import InputError
from hopline.features.attributes import NodeAttributes
from hopline.train.features.vocabulary import compute_signed_log
from hopline.train.model.ranker import Ranker
from hopline.train.model.serialization import SavedModel
from hopline.train.model.tree_inputs import TreeInputs, round_mantissas
from hopline.train.model.trees import CategoryCodes
from hopline.train.training.fit_trees import TreeRows, fit_trees, read_tree_rows
from hopline.train.training.run import TrainingRun
from tests.support import signals
from tests.support.rankers import KNOWN_KEYS, generate_rows, get_table_row, list_candidates, make_ranker, score_rows
from tests.support.training import make_next_day_spec, score_validation_day
from tests.support.variants import VARIANT_MODELS


def test_tree_inputs_do_not_depend_on_weights():
    rows, checked_encoders = generate_rows(2), set()
    for model in VARIANT_MODELS:
        if "head" in model:
            continue
        ranker = make_ranker(**model)
        checked_encoders |= ranker.network.encoders.keys()
        expected = ranker.compute_tree_inputs(ranker.collate_rows(rows))
        for parameter in ranker.network.parameters():
            parameter.data.normal_()
        np.testing.assert_equal(ranker.compute_tree_inputs(ranker.collate_rows(rows)), expected)
    assert {"co_action", "graph_match", "statistics"} <= checked_encoders


def test_tree_inputs_hold_attributes_of_candidate_and_user():
    template, rng = make_ranker(name="base"), np.random.default_rng(0)
    layout = {"tags": 2, "kind": 1, "price": 0}
    sample_spec = replace(template.model_spec.samples, category_slots={"tags": 2, "kind": 1})
    model_spec = replace(template.model_spec, samples=sample_spec, features={"users": layout, "items": layout})
    attributes = {
        source: NodeAttributes(keys, np.zeros_like(keys), rng.choice(KNOWN_KEYS, (6, 3)), rng.uniform(0, 9, (6, 1)))
        for source, keys in {"users": KNOWN_KEYS[:6], "items": KNOWN_KEYS[6:]}.items()
    }
    ranker = Ranker(model_spec, replace(template.vocabulary, centres=np.zeros(2), spreads=np.ones(2)), attributes)
    row_categories = rng.choice(KNOWN_KEYS, (7, 4, 3))
    rows = generate_rows(1) | {"categories": row_categories.reshape(7, -1)}

    def get_kind_and_price(source, key):
        if key not in attributes[source].keys:
            return 0, np.nan
        index = list(attributes[source].keys).index(key)
        return get_table_row(attributes[source].categories[index, 2]), attributes[source].numbers[index, 0]

    inputs = ranker.compute_tree_inputs(ranker.collate_rows(rows))
    feature_kinds = row_categories[rows["candidate"] != 0][:, 2]
    for index, row, key in list_candidates(rows):
        kinds, prices = zip(
            get_kind_and_price("items", key), get_kind_and_price("users", rows["user_key"][row]), strict=True
        )
        assert inputs.categories[index].tolist() == [get_table_row(feature_kinds[index]), *kinds]
        assert inputs.numbers[index, -2:] == pytest.approx(compute_signed_log(np.array(prices)), rel=1e-4, nan_ok=True)
    assert 0 < np.isnan(inputs.numbers[:, -2:]).mean() < 1


def test_rounding_merges_values_that_differ_by_rounding_errors():
    values = np.array([1, -0.5, np.log(3), 0, np.nan], np.float32)
    for direction in (-np.inf, np.inf):
        perturbed = np.where(values == 0, values, np.nextafter(values, np.float32(direction)))
        np.testing.assert_equal(round_mantissas(perturbed), round_mantissas(values))
    assert round_mantissas(values) == pytest.approx(values, rel=2e-5, nan_ok=True)


def test_codes_omit_large_categories_and_unknown_values():
    codes = CategoryCodes.fit(np.array([[9, 1, 4], [5, 2, 9], [9, 3, 4]]), max_categories=2)
    inputs = TreeInputs(np.array([[0.5], [1.5], [2.5]]), np.array([[5, 1, 9], [9, 2, 5], [4, 3, 10]]))
    np.testing.assert_equal(codes.build_matrix(inputs), [[0.5, 0, 1], [1.5, 1, np.nan], [2.5, np.nan, np.nan]])


def generate_tree_rows(seed):
    """Generate noisy labels that depend on an interval of a number and on a set of categories."""
    rng = np.random.default_rng(seed)
    inputs = TreeInputs(rng.normal(size=(2000, 2)).astype(np.float32), rng.integers(2, 12, (2000, 1)))
    logits = 3.0 * (abs(inputs.numbers[:, 0]) < 0.7) + 3 * (inputs.categories[:, 0] % 2) - 3
    return TreeRows([inputs], (rng.random(2000) < expit(logits)).astype(np.int8))


def test_trees_stop_at_the_best_round_and_are_deterministic():
    settings = BoostingSettings(learning_rate=0.3, early_stopping_rounds=5, min_leaf_rows=5, feature_fraction=0.7)
    (trees, train_loss), (repeated_trees, _) = (
        fit_trees(generate_tree_rows(0), generate_tree_rows(1), settings, seed=1) for _ in range(2)
    )
    torch.testing.assert_close(trees.to_tensors(), repeated_trees.to_tensors(), rtol=0, atol=0)
    assert 1 < trees.count < 50
    (inputs,), labels = generate_tree_rows(0)
    assert train_loss == pytest.approx(log_loss(labels, expit(trees.predict_logits(inputs))))
    (inputs,), labels = generate_tree_rows(2)
    assert roc_auc_score(labels, trees.predict_logits(inputs)) > 0.82
    assert "==" in str(trees.booster.dump_model()["tree_info"])  # a categorical split


def test_trees_without_inputs_are_rejected():
    rows = TreeRows([TreeInputs(np.zeros((3, 0)), np.array([[2], [3], [4]]))], np.array([0, 1, 0]))
    with pytest.raises(InputError, match=r"model\.boosting\.max_categories"):
        fit_trees(rows, rows, BoostingSettings(max_categories=2), seed=1)


def test_score_blends_both_logits_and_survives_pickling():
    ranker, rows = make_ranker(trees=True), generate_rows(3)
    batch = ranker.collate_rows(rows)
    tree_logits = ranker.blend.trees.predict_logits(ranker.compute_tree_inputs(batch))
    assert tree_logits.std() > 0.01
    expected = expit(0.4 * ranker.network.eval()(batch).logits.detach().numpy() + 0.7 * tree_logits + 0.1)
    unpickled_ranker = pickle.loads(pickle.dumps(SavedModel.from_ranker(ranker))).build_ranker({})
    assert score_rows(unpickled_ranker, rows) == pytest.approx(expected, abs=1e-6)
    assert (unpickled_ranker.packages, make_ranker(name="base").packages) == (["lightgbm"], [])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run whose network has barely trained, so that only its trees have learned the signal, and its result."""
    spec = signals.make_training_spec(
        tmp_path_factory.mktemp("lake"),
        signals.plant_affinity_signal,
        model={"name": "base", "trees": True, "boosting": {"rounds": 20}},
        train={"epochs": 1, "batch_size": 8192, "learning_rate": 1e-6, "embedding_learning_rate": 1e-6},
    )
    run = TrainingRun(spec)
    return spec, run.ranker, run.run()


def test_result_describes_the_final_model_and_its_components(trained):
    spec, ranker, result = trained
    _, labels = signals.get_validation_requests(signals.plant_affinity_signal)
    metrics, blend = result.valid.metrics, result.blend
    assert metrics["logloss"] == pytest.approx(log_loss(labels, score_validation_day(ranker, spec)))
    assert blend.network_metrics == result.history.best_epoch.valid.metrics
    assert metrics["logloss"] < blend.trees_metrics["logloss"] < blend.network_metrics["logloss"]
    assert blend.trees_weight > 1 > blend.network_weight
    assert abs(metrics["calibration"] - 1) < abs(blend.uncalibrated_ratio - 1) / 2
    assert blend.tree_count == 20
    assert result.ablation.losses["habits"].value > 0.3


def test_tree_rows_are_a_sample_of_the_dataset(trained):
    spec, ranker, _ = trained
    rows = read_tree_rows(ranker, spec.open_dataset(spec.split.train), fraction=0.25)
    assert len(rows.labels) == pytest.approx(signals.REQUEST_COUNTS[signals.TRAIN_DAY] * 4 * 0.25, rel=0.15)


def test_warm_start_refits_trees_on_all_training_days(trained):
    spec, ranker, _ = trained
    run = TrainingRun(make_next_day_spec(spec), SavedModel.from_ranker(ranker))
    run.run()
    first_tree = run.ranker.blend.trees.booster.dump_model()["tree_info"][0]["tree_structure"]
    assert run.is_warm_start
    assert first_tree["internal_count"] == 4 * sum(signals.REQUEST_COUNTS.values()) > run.candidate_count
