"""Training and the registry use an explicit MLflow client, and leave the process's MLflow state unchanged."""

import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from signal import SIGKILL
from types import SimpleNamespace
from urllib.request import urlopen

import mlflow
import numpy as np
import pytest
from sklearn.metrics import log_loss

from hopline.config.loader import override_settings
from hopline.train.tracking.challenger import train_challenger
from hopline.train.tracking.download import download_model
from hopline.train.tracking.export import publish_model
from hopline.train.tracking.registry import CHAMPION, Registry
from hopline.train.tracking.runs import open_run
from tests.support import signals
from tests.support.mlflow_access import use_tracking_uri
from tests.support.ports import HOST, find_free_port

SERVER_TIMEOUT_SECONDS = 180
SCORING_SCRIPT = """
import json, sys, mlflow, pandas
model = mlflow.pyfunc.load_model("models:/hopline@champion", model_config=json.loads(sys.argv[1]))
scores = model.predict(pandas.DataFrame(json.load(sys.stdin)))["scores"].tolist()
files = [module.__file__ for name, module in sys.modules.items() if name.partition(".")[0] == "hopline"]
import hopline
try:
    project = hopline.Project.__name__
except hopline.InputError as error:
    project = str(error)
print(json.dumps({"scores": scores, "files": files, "project": project}))
"""


def create_dataset(directory, tracking_uri):
    """Return a training spec that logs to `tracking_uri`, with its validation requests and their labels."""
    signal = signals.plant_older_query_signal
    spec = signals.make_training_spec(directory, signal, model={"name": "base"}, train={"epochs": 2})
    config = override_settings(spec.config, {"mlflow.tracking_uri": tracking_uri})
    return replace(spec, config=config), *signals.get_validation_requests(signal)


def get_global_state():
    active_run = mlflow.active_run()
    return {
        "tracking_uri": mlflow.get_tracking_uri(),
        "registry_uri": mlflow.get_registry_uri(),
        "experiment_id": mlflow.tracking.fluent._active_experiment_id,  # MLflow has no public getter for it.
        "run_id": active_run.info.run_id if active_run else None,
        "environment": {name: value for name, value in os.environ.items() if name.startswith("MLFLOW")},
    }


def wait_until_healthy(server, uri):
    deadline = time.monotonic() + SERVER_TIMEOUT_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        try:
            with urlopen(f"{uri}/health", timeout=10):
                return
        except OSError:
            time.sleep(0.5)
    pytest.fail(f"the MLflow server at {uri} did not start; its exit code is {server.poll()}")


@pytest.fixture(scope="module")
def server_uri(tmp_path_factory):
    """The URI of a local tracking server that proxies artifacts."""
    directory, port = tmp_path_factory.mktemp("server"), find_free_port()
    command = [sys.executable, "-m", "mlflow", "server", f"--host={HOST}", f"--port={port}", "--workers=1"]
    command += [f"--backend-store-uri=sqlite:///{directory}/server.db", f"--artifacts-destination={directory}/files"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with subprocess.Popen(command, cwd=directory, env=environment, start_new_session=True) as server:
        try:
            wait_until_healthy(server, f"http://{HOST}:{port}")
            yield f"http://{HOST}:{port}"
        finally:
            if server.poll() is None:
                os.killpg(server.pid, SIGKILL)


@pytest.fixture(scope="module")
def stores(tmp_path_factory, server_uri):
    """Two stores in one process. Each has a trained version 1, and a copy of it as the champion."""
    tracking_uris = {"sqlite": f"sqlite:///{tmp_path_factory.mktemp('sqlite')}/mlflow.db", "server": server_uri}
    stores = {}
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(working_directory := tmp_path_factory.mktemp("working"))
        monkeypatch.setenv("MLFLOW_RUN_ID", "0" * 32)  # `mlflow run` sets this to a run in another experiment.
        initial_state = get_global_state()
        for name, tracking_uri in tracking_uris.items():
            spec, requests, labels = create_dataset(tmp_path_factory.mktemp("lake"), tracking_uri)
            stores[name] = SimpleNamespace(
                spec=spec, requests=requests, labels=labels, registry=Registry(spec.config.mlflow)
            )
        for store in stores.values():
            registry = store.registry
            store.result = train_challenger(store.spec)
            with download_model(registry, registry.get_version(1)) as model:
                ranker = model.load_ranker({})
            day, run_id = store.result.graph_date, store.result.run_id
            registry.set_alias(CHAMPION, publish_model(registry, ranker, store.spec.snapshots, day, run_id, weights=1))
            store.initial_state, store.final_state = initial_state, get_global_state()
            store.working_files = list(working_directory.iterdir())
    return stores


@pytest.fixture(params=["sqlite", "server"])
def store(request, stores):
    return stores[request.param]


def test_training_leaves_global_state_unchanged(store):
    assert store.final_state == store.initial_state
    assert store.working_files == []


def test_each_store_has_only_its_own_runs_and_versions(store):
    registry = store.registry
    runs = registry.client.search_runs([registry.get_or_create_experiment()], "attributes.run_name LIKE 'base%'")
    assert [run.info.run_id for run in runs] == [store.result.run_id]
    assert registry.get_aliases() == {"challenger": 1, "champion": 2}
    assert {registry.get_version(number).run_id for number in (1, 2)} == {store.result.run_id}


def test_server_proxies_artifacts(stores):
    assert stores["server"].result.report.startswith("mlflow-artifacts:")


def test_run_has_status_tags_parameters_and_metric_steps(store):
    client = store.registry.client
    run = client.get_run(store.result.run_id)
    assert run.info.status == "FINISHED"
    assert run.data.tags.keys() >= {"mlflow.user", "mlflow.source.name", "mlflow.source.type", "inputs"}
    assert run.data.params["train.epochs"] == "2"
    assert run.data.metrics["auc"] == store.result.metrics["auc"]
    assert [metric.step for metric in client.get_metric_history(run.info.run_id, "valid_auc")] == [1, 2]
    assert [artifact.path for artifact in client.list_artifacts(run.info.run_id)] == ["report.html"]


def test_only_trained_model_is_output_of_run(store):
    client = store.registry.client
    run = client.get_run(store.result.run_id)
    (output,) = run.outputs.model_outputs
    model = client.get_logged_model(output.model_id)
    assert (model.status, model.source_run_id, model.params) == ("READY", run.info.run_id, run.data.params)
    assert {metric.key: metric.value for metric in model.metrics}["auc"] == store.result.metrics["auc"]


def test_training_with_autologging_leaves_the_active_run_empty(stores):
    spec = stores["sqlite"].spec
    spec = replace(spec, config=override_settings(spec.config, {"mlflow.model": "notebook", "model.trees": True}))
    with use_tracking_uri(spec.config), mlflow.start_run(experiment_id="0") as user_run:
        mlflow.lightgbm.autolog(log_models=False)
        try:
            result = train_challenger(spec)
        finally:
            mlflow.lightgbm.autolog(disable=True)
        assert mlflow.active_run() is user_run
        user_data = mlflow.get_run(user_run.info.run_id).data
        assert (user_data.params, user_data.metrics) == ({}, {})
        assert mlflow.get_run(result.run_id).data.metrics["tree_count"] > 0


def test_open_run_nests_and_fails_without_touching_active_run(stores):
    spec, registry = stores["sqlite"].spec, stores["sqlite"].registry
    with use_tracking_uri(stores["server"].spec.config), mlflow.start_run(experiment_id="0") as user_run:
        with open_run(registry, "parent", spec) as parent:
            with pytest.raises(KeyboardInterrupt), open_run(registry, "child", spec, parent) as child:
                raise KeyboardInterrupt
            assert registry.client.get_run(parent.run_id).info.status == "RUNNING"
        assert mlflow.active_run() is user_run
        assert not mlflow.get_run(user_run.info.run_id).data.params
    child_run = registry.client.get_run(child.run_id)
    assert (child_run.info.status, child_run.data.tags["mlflow.parentRunId"]) == ("FAILED", parent.run_id)
    assert "mlflow.parentRunId" not in registry.client.get_run(parent.run_id).data.tags


def score_in_new_process(store, directory, model_config):
    """Load the champion before hopline is imported, check its scores, and return what the process reports."""
    process = subprocess.run(
        [sys.executable, "-c", SCORING_SCRIPT, json.dumps(model_config)],
        input=store.requests.to_json(orient="records"),
        env=os.environ | {"MLFLOW_TRACKING_URI": store.spec.config.mlflow.tracking_uri},
        cwd=directory,
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stderr
    output = json.loads(process.stdout)
    assert output["files"]
    loss = log_loss(store.labels, np.concatenate(output["scores"]))
    assert loss == pytest.approx(store.result.metrics["logloss"], abs=1e-6)
    return output


def test_model_of_a_later_version_scores_with_its_stored_code_alone(stores, tmp_path):
    output = score_in_new_process(stores["server"], tmp_path, {"hopline_version": "999"})
    assert all("/code/hopline/" in file for file in output["files"])
    assert "install the version of hopline that registered the model" in output["project"]


def test_installed_package_is_importable_after_load_model(stores, tmp_path):
    output = score_in_new_process(stores["sqlite"], tmp_path, {})
    assert not any("/code/hopline/" in file for file in output["files"])
    assert output["project"] == "Project"
