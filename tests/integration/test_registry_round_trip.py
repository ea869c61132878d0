"""Representative variants are trained, registered in MLflow, and loaded from the registry as pyfunc models."""

import sys

import mlflow
import numpy as np
import pytest
from sklearn.metrics import log_loss

from hopline.train.tracking.challenger import train_challenger
from tests.support import signals
from tests.support.variants import CUSTOM_HEAD


@pytest.fixture
def load_registered_model(monkeypatch):
    """A function that loads a model version. The process-wide state that loading changes is restored afterward."""
    previous_uri = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
    monkeypatch.setattr(sys, "path", list(sys.path))  # MLflow prepends the model's copy of the code.

    def load_version(settings, version):
        mlflow.set_tracking_uri(settings.tracking_uri)
        return mlflow.pyfunc.load_model(f"models:/{settings.model}/{version}")

    yield load_version
    mlflow.set_tracking_uri(previous_uri)


@pytest.fixture(scope="module")
def lake_directory(tmp_path_factory):
    """One directory for all the tests, so that MLflow creates its database once."""
    return tmp_path_factory.mktemp("lake")


@pytest.mark.parametrize(
    ("model", "plant_signal"),
    [
        pytest.param({"aggregator": "attention", "depth": 2}, signals.plant_second_hop_signal, id="graph_context"),
        pytest.param({"name": "wide_deep_gr", "trees": True}, signals.plant_companion_click_signal, id="wide_deep_gr"),
        pytest.param({"head": "gbdt_lr"}, signals.plant_unseen_neighbor_signal, id="gbdt_lr"),
        pytest.param({"head": CUSTOM_HEAD, "graph_match": False}, signals.plant_request_level_signal, id="custom_head"),
    ],
)
def test_registered_model_reproduces_validation_loss(model, plant_signal, lake_directory, load_registered_model):
    spec = signals.make_training_spec(lake_directory, plant_signal, model=model, train={"epochs": 2})
    result = train_challenger(spec)
    assert result.metrics["auc"] > 0.93

    requests, labels = signals.get_validation_requests(plant_signal)
    predictions = load_registered_model(spec.config.mlflow, result.version).predict(requests)
    scores = np.concatenate(predictions["scores"].tolist())
    assert log_loss(labels, scores) == pytest.approx(result.metrics["logloss"], abs=1e-6)
