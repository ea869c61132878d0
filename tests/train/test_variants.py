"""Properties that every variant of the model must have."""

from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import log_loss

from hopline.train.serving.scorer import Scorer
from hopline.train.tracking.export import save_bundle
from hopline.train.training.run import TrainingRun
from tests.support import signals
from tests.support.rankers import (
    UNKNOWN_KEYS,
    USER_RELATIONS,
    generate_empty_rows,
    generate_rows,
    make_ranker,
    run_encoder,
    score_rows,
)
from tests.support.training import score_validation_day, train_and_get_auc
from tests.support.variants import DENSE_ONLY_HEADS, VARIANT_MODELS, VARIANTS, format_model_id, format_variant_id

for_every_model = pytest.mark.parametrize("model", VARIANT_MODELS, ids=format_model_id)


@pytest.fixture(scope="module", params=VARIANTS, ids=format_variant_id)
def trained_variant(request, tmp_path_factory):
    """A variant after two epochs on its signal. Its blinded control gets twice as many."""
    model, plant_signal, _ = request.param
    spec = signals.make_training_spec(tmp_path_factory.mktemp("lake"), plant_signal, model=model, train={"epochs": 2})
    run = TrainingRun(spec)
    metrics = run.run().valid.metrics
    return SimpleNamespace(plant_signal=plant_signal, spec=spec, ranker=run.ranker, metrics=metrics)


@pytest.fixture(scope="module")
def blinded_aucs():
    """A cache of AUCs by signal and resolved settings, since many variants are the same model once blinded."""
    return {}


def test_variant_learns_planted_signal(trained_variant):
    assert trained_variant.metrics["auc"] > 0.93


def test_variant_scores_the_same_from_saved_bundle(trained_variant, tmp_path):
    ranker, spec = trained_variant.ranker, trained_variant.spec
    save_bundle(tmp_path, ranker, spec.snapshots, signals.SERVING_DAY)
    requests, labels = signals.get_validation_requests(trained_variant.plant_signal)
    scores = np.concatenate(Scorer(tmp_path).predict(requests)["scores"].tolist())
    assert log_loss(labels, scores) == pytest.approx(trained_variant.metrics["logloss"], abs=1e-6)
    assert scores == pytest.approx(score_validation_day(ranker, spec), abs=1e-5)


@pytest.mark.parametrize("variant", VARIANTS, ids=format_variant_id)
def test_blinded_variant_misses_planted_signal(variant, blinded_aucs, tmp_path):
    sections = variant.blinding | {"model": variant.model | variant.blinding.get("model", {})}
    config = signals.make_config(tmp_path, **sections)
    key = (variant.plant_signal, repr(config.model.apply_preset()), config.samples)
    if key not in blinded_aucs:
        blinded_aucs[key] = train_and_get_auc(signals.make_training_spec(tmp_path, variant.plant_signal, **sections))
    assert blinded_aucs[key] < (0.8 if variant.plant_signal is signals.plant_pair_signal else 0.57)


@for_every_model
def test_score_is_independent_of_batch_and_padding(model):
    ranker, rows = make_ranker(**model), generate_rows(4)
    expected = score_rows(ranker, rows)
    assert expected.std() > 5e-4

    single_rows = [{name: column[[row]] for name, column in rows.items()} for row in range(len(rows["date"]))]
    assert np.concatenate([score_rows(ranker, row) for row in single_rows]) == pytest.approx(expected, abs=1e-5)

    fixed_width_prefixes = ("date", "context", "user_", *USER_RELATIONS)
    padded_rows = {
        name: column
        if name.startswith(fixed_width_prefixes) and "_pair_" not in name
        else np.hstack([column, np.zeros_like(column)])
        for name, column in rows.items()
    }
    assert score_rows(ranker, padded_rows) == pytest.approx(expected, abs=1e-5)


@for_every_model
def test_empty_history_gives_finite_scores_and_gradients(model):
    ranker, rows = make_ranker(**model), generate_empty_rows(2)
    assert score_rows(ranker, rows).shape == (0,)

    rows["candidate"][1, 0] = UNKNOWN_KEYS[0]
    for name in ranker.network.encoders.keys() - {"request", "codes"}:
        output = run_encoder(ranker, rows, name)
        assert not any(tensor.any() for tensor in (*output.embeddings, *output.dense_features))
    assert 0 < score_rows(ranker, rows).item() < 1

    prediction = ranker.network.train()(ranker.collate_rows(rows))
    (prediction.logits.sum() + prediction.loss).backward()
    module = ranker.network.head if ranker.model_spec.model.head in DENSE_ONLY_HEADS else ranker.network
    assert all(parameter.grad.to_dense().isfinite().all() for parameter in module.parameters() if parameter.numel())
