"""The registry follows its project to a new directory, and ignores MLflow's process-wide settings."""

import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from mlflow.artifacts import download_artifacts
from mlflow.entities import Param

from hopline.config.settings import MlflowSettings
from hopline.errors import InputError
from hopline.train.tracking.registry import CHAMPION, MODEL_TAG, Registry
from tests.support.mlflow_access import use_tracking_uri


def open_registry(directory, model="hopline", experiment=None):
    return Registry(MlflowSettings(tracking_uri=f"sqlite:///{directory}/mlflow.db", model=model, experiment=experiment))


def register_champion(registry, lake, table_version, **tags):
    """Register a model whose only file has the text `table_version`, as release 0.6.1 stores one."""
    client, experiment_id = registry.client, registry.get_or_create_experiment()
    run_id = client.create_run(experiment_id, tags=tags).info.run_id
    client.log_batch(run_id, params=[Param("lake", str(lake)), Param("table_version.samples", str(table_version))])
    client.log_text(run_id, "report", "report.html")
    model = client.create_logged_model(experiment_id, "model", run_id)
    lake.mkdir(exist_ok=True)
    (lake / "MLmodel").write_text(str(table_version))
    client.log_model_artifact(model.model_id, str(lake / "MLmodel"))
    client.finalize_logged_model(model.model_id, "READY")
    registry.set_alias(CHAMPION, registry.register_version(model, run_id, tags))


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A project whose lake has two registered models, and a third model that was trained on another lake."""
    directory = tmp_path_factory.mktemp("registry") / "it's é shop"
    directory.mkdir()
    register_champion(open_registry(directory), directory / "lake", 7)
    register_champion(open_registry(directory, "second"), directory / "lake", 5)
    register_champion(open_registry(directory, "unrelated"), directory / "lake2", 1)
    return directory


@pytest.fixture
def copy(original, tmp_path):
    return shutil.copytree(original, tmp_path / "new shöp")


def test_copied_project_uses_only_its_own_files(original, copy, tmp_path):
    files_before = read_files(original)
    registry = open_registry(copy)
    (champion_file,) = (file for file in copy.glob("mlruns/**/MLmodel") if file.read_text() == "7")
    champion_file.write_text("the copy")
    assert (
        registry.download_artifact(registry.get_version(CHAMPION), "MLmodel", tmp_path / "a")
    ).read_text() == "the copy"
    with use_tracking_uri(SimpleNamespace(mlflow=SimpleNamespace(tracking_uri=registry.client.tracking_uri))):
        assert Path(download_artifacts("models:/hopline@champion/MLmodel")).samefile(champion_file)
    run = registry.client.get_run(registry.get_version(CHAMPION).run_id)
    assert run.info.artifact_uri.startswith(copy.as_uri())
    register_champion(registry, copy / "lake", 8)
    assert read_files(original) == files_before


@pytest.mark.parametrize("model", ["hopline", "new"])
def test_copied_project_keeps_the_pins_of_other_models(copy, model):
    assert open_registry(copy, model).get_oldest_table_versions(str(copy / "lake")) == {"samples": 5}


def test_lake_that_moved_without_the_registry_keeps_its_pins(original, tmp_path):
    assert open_registry(original).get_oldest_table_versions(str(tmp_path)) == {"samples": 5}


def test_copy_without_artifacts_is_refused_by_name(copy, tmp_path):
    shutil.rmtree(copy / "mlruns")
    registry = open_registry(copy)
    with pytest.raises(InputError, match="move 'mlruns' together"):
        registry.download_artifact(registry.get_version(CHAMPION), "MLmodel", tmp_path / "download")


def test_registry_ignores_uris_in_the_environment(original, tmp_path, monkeypatch):
    for name in ("MLFLOW_REGISTRY_URI", "MLFLOW_TRACKING_URI", "MLFLOW_WORKSPACE_STORE_URI"):
        monkeypatch.setenv(name, f"sqlite:///{tmp_path}/other.db")
    assert open_registry(original).get_oldest_table_versions(str(original / "lake")) == {"samples": 5}
    assert not (tmp_path / "other.db").exists()


def test_only_unfinished_uploads_are_abandoned(copy):
    registry = open_registry(copy)
    model = registry.client.create_logged_model(registry.get_or_create_experiment(), "model")
    assert registry.list_abandoned_uploads(time.time() - 60) == []
    assert [path.as_uri() for path in registry.list_abandoned_uploads(time.time() + 60)] == [model.artifact_location]


def test_models_in_one_experiment_keep_their_own_versions_and_pins(copy):
    first, second = (open_registry(copy, name, "/Shared/ranking") for name in ("main.shop.first", "it's second"))
    for registry, lake_name, table_version in ((first, "lake3", 9), (second, "lake4", 2), (second, "lake4", 3)):
        register_champion(registry, copy / lake_name, table_version, inputs="same", **{MODEL_TAG: registry.name})
    assert first.get_or_create_experiment() == second.client.get_experiment_by_name("/Shared/ranking").experiment_id
    assert not first.client.get_experiment_by_name(first.name)
    assert [registry.find_trained_version("same").number for registry in (first, second)] == [1, 2]
    assert not first.find_trained_version("other")
    assert first.get_oldest_table_versions(str(copy / "lake3")) == {"samples": 9}


def test_unity_catalog_stores_tags_with_periods_on_the_run(copy):
    registry = open_registry(copy)
    registry.is_unity_catalog = True
    tags = {"gate.auc": "0.7", "gate.reason": "long " * 400, "replaced": "3"}
    registry.set_tags(registry.get_version(1), tags)
    assert registry.get_version(1).tags == tags | {"weights": "1"}
    assert registry.client.get_model_version("hopline", "1").tags == {"weights": "1", "replaced": "3"}
    registry.set_tags(registry.get_version(1), {"gate.reason": None, "gate.lift": None, "replaced": None})
    assert registry.get_version(1).tags == {"weights": "1", "gate.auc": "0.7"}
