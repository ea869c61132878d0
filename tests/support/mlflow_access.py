"""Access to a project's MLflow store that does not depend on the process-wide tracking URI."""

import sys
from contextlib import contextmanager
from unittest import mock

import mlflow


def create_client(config):
    return mlflow.MlflowClient(config.mlflow.tracking_uri, config.mlflow.tracking_uri)


@contextmanager
def use_tracking_uri(config):
    """Point MLflow's module-level functions at the tracking URI of `config`, and restore the previous URI on exit."""
    previous_uri = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
    mlflow.set_tracking_uri(config.mlflow.tracking_uri)
    try:
        yield
    finally:
        mlflow.set_tracking_uri(previous_uri)


def load_pyfunc_model(config, model_uri):
    """Load a model, and restore `sys.path`, to which MLflow prepends the model's code."""
    with use_tracking_uri(config), mock.patch.object(sys, "path", list(sys.path)):
        return mlflow.pyfunc.load_model(model_uri)
