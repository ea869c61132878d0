"""Every later version of hopline must open the lakes and models that `make.py` has written."""

import json
import shutil
from pathlib import Path

import mlflow
import pandas as pd
import pytest

from hopline.errors import InputError
from hopline.storage.snapshot import Snapshot
from hopline.train import served
from hopline.train.model.serialization import load_model_spec
from tests.support.mlflow_access import create_client, load_pyfunc_model, use_tracking_uri

RELEASE_DIRECTORIES = sorted(Path(__file__).parent.glob("lake_*"))
LAST_DAY = 20210604


@pytest.fixture(params=RELEASE_DIRECTORIES, ids=lambda directory: directory.name)
def released_project(project, request):
    shutil.copytree(request.param, project.directory, dirs_exist_ok=True)
    return project


def register_challenger(project):
    """Register the project's `bundle` directory as version 1 of the model, with the current entry script."""
    config = project.configure()
    client = create_client(config)
    experiment_id = client.create_experiment("hopline", (project.directory / "mlruns").as_uri())
    with use_tracking_uri(config), mlflow.start_run(experiment_id=experiment_id):
        mlflow.pyfunc.log_model(
            name="model",
            python_model=str(Path(served.__file__).with_name("pyfunc_entry.py")),
            model_config={"hopline_version": "0"},
            artifacts={"bundle": str(project.directory / "bundle")},
            pip_requirements=[],
            registered_model_name="hopline",
        )
    client.set_registered_model_alias("hopline", "challenger", "1")


def read_sorted_scores(project):
    return sorted(row["score"] for row in project.read_table("scores"))


def test_released_lake_opens(released_project):
    api = released_project.open()
    assert Snapshot.load_latest(api.config.lake, "impressions").count_rows(range(20210601, LAST_DAY + 1)) == 135
    assert len(released_project.read_table("samples")) == 30
    assert api.status()["tables"]["neighbors"]["missing"] == [20210601]


def test_released_model_scores_the_same_and_is_gated(released_project):
    project, api = released_project, released_project.open()
    register_challenger(project)
    expected = json.loads((project.directory / "served.json").read_text())
    served_scores = load_pyfunc_model(api.config, "models:/hopline/1").predict(pd.DataFrame([expected["request"]]))
    assert served_scores["scores"][0] == pytest.approx(expected["scores"], abs=1e-6)

    expected_scores = read_sorted_scores(project)
    shutil.rmtree(project.directory / "lake/scores")
    score_result = api.score(LAST_DAY)
    assert read_sorted_scores(project) == pytest.approx(expected_scores, abs=1e-6)
    assert api.promote(LAST_DAY)["auc"] == pytest.approx(score_result["auc"], abs=1e-6)


def test_load_model_spec_later_format_raises(tmp_path):
    bundle_directory = shutil.copytree(RELEASE_DIRECTORIES[-1] / "bundle", tmp_path / "bundle")
    spec_file = bundle_directory / "blueprint.json"
    spec_file.write_text(json.dumps(json.loads(spec_file.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match="later hopline"):
        load_model_spec(bundle_directory)


def test_snapshot_later_format_raises(tmp_path):
    lake_directory = shutil.copytree(RELEASE_DIRECTORIES[-1] / "lake", tmp_path / "lake")
    commit_file = max((lake_directory / "samples/_delta_log").iterdir())
    commit_file.write_text(commit_file.read_text().replace(r"hopline_format\": ", r"hopline_format\": 9"))
    with pytest.raises(InputError, match="later hopline"):
        Snapshot.load_latest(str(lake_directory), "samples")
