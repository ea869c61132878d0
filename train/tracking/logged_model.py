"""Log a pyfunc model with an explicit client. `mlflow.pyfunc.log_model` can only use the process's tracking URI."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import mlflow
from mlflow import MlflowClient
from mlflow.entities import LoggedModel, LoggedModelOutput, Metric
from mlflow.models import Model
from mlflow.tracking.context.registry import resolve_tags

from hopline.storage.temporary_files import create_temporary_directory, lock_directory
from hopline.train.tracking.database import to_local_path
from hopline.train.tracking.registry import Registry

LOGGED_MODEL_NAME = "model"


def log_pyfunc_model(registry: Registry, run_id: str, is_run_output: bool, **save_arguments: Any) -> LoggedModel:
    """Save a model with `mlflow.pyfunc.save_model(**save_arguments)`, and upload it as a logged model.

    `run_id` becomes its source run, because a tracking server rejects a model version whose run is any other. With
    `is_run_output`, the model is also recorded as an output of that run, and gets its parameters and final metrics.
    """
    client = registry.client
    parameters = client.get_run(run_id).data.params if is_run_output else {}
    experiment_id = registry.get_or_create_experiment()
    model = client.create_logged_model(experiment_id, LOGGED_MODEL_NAME, run_id, resolve_tags(), parameters)
    with _finalize_on_exit(client, model), create_temporary_directory() as temporary_directory:
        if is_run_output:
            _link_model_to_run(client, model.model_id, run_id)
        metadata = Model(
            artifact_path=model.artifact_location,
            run_id=run_id,
            model_uuid=model.model_id,
            model_id=model.model_id,
        )
        model_directory = str(Path(temporary_directory, LOGGED_MODEL_NAME))
        mlflow.pyfunc.save_model(model_directory, mlflow_model=metadata, **save_arguments)
        client.log_model_artifacts(model.model_id, model_directory)
    return model


@contextmanager
def _finalize_on_exit(client: MlflowClient, model: LoggedModel) -> Iterator[None]:
    """Set the model's final status. Its local directory is locked meanwhile, and is deleted after a failure."""
    local_directory = to_local_path(model.artifact_location)
    with lock_directory(local_directory) if local_directory else nullcontext():
        try:
            yield
        except BaseException:
            if local_directory:
                shutil.rmtree(local_directory, ignore_errors=True)
            client.finalize_logged_model(model.model_id, "FAILED")
            raise
        client.finalize_logged_model(model.model_id, "READY")


def _link_model_to_run(client: MlflowClient, model_id: str, run_id: str) -> None:
    """Record the model as an output of the run at step 0, and attach the run's metrics of that step to it."""
    client.log_outputs(run_id, [LoggedModelOutput(model_id, step=0)])
    metrics = [
        Metric(metric.key, metric.value, metric.timestamp, metric.step, model_id=model_id, run_id=run_id)
        for key in client.get_run(run_id).data.metrics
        for metric in client.get_metric_history(run_id, key)
        if metric.step == 0
    ]
    client.log_batch(run_id, metrics, synchronous=True)
