"""Projects that `make.py` wrote at a release must open with only their samples stale, and give the same scores."""

import json
import shutil
from pathlib import Path

import mlflow
import pandas as pd
import pytest
from deltalake import DeltaTable

import hopline
from hopline.train.tracking.registry import Registry
from tests.released.make import ROOT_PLACEHOLDER
from tests.support.project import ProjectDirectory

PROJECTS = sorted(file.parent for file in Path(__file__).parent.glob("projects/*/*/expected.json"))
PROJECTS_WITH_MODELS = [directory for directory in PROJECTS if (directory / "models").exists()]
MODEL_FORMAT_WITH_COUNTERS = 7


def get_project_id(directory):
    return f"{directory.parent.name}-{directory.name}"


def restore_project(fixture_directory, directory):
    """Copy a released project and register its models with their tags. Return it with its expected results."""
    shutil.copytree(fixture_directory, directory, dirs_exist_ok=True)
    for file in directory.rglob("*.json"):
        file.write_text(file.read_text().replace(ROOT_PLACEHOLDER, str(directory)))
    project = hopline.Project(directory / "hopline.yaml")
    expected = json.loads((directory / "expected.json").read_text())

    Registry(project.config.mlflow)  # creates the database
    client = mlflow.MlflowClient(*[project.config.mlflow.tracking_uri] * 2)
    client.create_registered_model("hopline")
    for version, tags in sorted(expected.get("tags", {}).items()):
        client.create_model_version("hopline", str(directory / "models" / version), tags=tags)
    for alias, version in expected.get("aliases", {}).items():
        client.set_registered_model_alias("hopline", alias, version)
    return project, expected


def read_scores(directory):
    scores = pd.concat(map(pd.read_parquet, DeltaTable(directory / "lake/scores").file_uris()))
    return scores.sort_values(["request", "candidate", "score"]).reset_index(drop=True)


def test_fixture_has_all_projects():
    assert {"baskets", "search", "table"} <= {directory.name for directory in PROJECTS}


@pytest.mark.usefixtures("spark")
@pytest.mark.parametrize("fixture_directory", PROJECTS, ids=get_project_id)
def test_released_project_is_stale_only_where_samples_changed(tmp_path, fixture_directory):
    project, _ = restore_project(fixture_directory, tmp_path)
    has_old_samples = (
        int(fixture_directory.parent.name.rpartition("_")[2]) < MODEL_FORMAT_WITH_COUNTERS
        and not project.config.sources.table
    )
    stale_tables = [table for table, states in project.status()["tables"].items() if states["stale"]]
    assert stale_tables == (["samples"] if has_old_samples else [])


@pytest.mark.usefixtures("spark")
def test_format_1_lake_keeps_the_rows_that_its_source_loses(tmp_path):
    project, _ = restore_project(Path(__file__).parent / "projects/lake_1_model_5/baskets", tmp_path)
    events = ProjectDirectory(tmp_path)
    expected = sorted((row["time"], row["user"], row["item"]) for row in events.read_table("events"))
    DeltaTable(tmp_path / "impressions").delete("time < '2021-06-02T12:00:00Z'")

    assert project.ingest(20210604, first=20210601)["rows"] == {"events": len(expected)}
    assert sorted((row["time"], row["user"], row["item"]) for row in events.read_table("events")) == expected
    assert not project.ingest(20210604, first=20210601)["built"]


@pytest.mark.parametrize("fixture_directory", PROJECTS_WITH_MODELS, ids=get_project_id)
def test_released_entry_script_gives_same_scores(tmp_path, fixture_directory):
    project, expected = restore_project(fixture_directory, tmp_path)
    served = mlflow.pyfunc.load_model(str(tmp_path / "models" / str(expected["aliases"]["champion"])))
    for model in (served, project.model("champion")):
        scores = model.predict(pd.DataFrame([expected["request"]])).iloc[0, 0]
        assert scores == pytest.approx(expected["scores"], abs=1e-6)


@pytest.mark.usefixtures("spark")
@pytest.mark.parametrize("fixture_directory", PROJECTS_WITH_MODELS, ids=get_project_id)
def test_released_model_recomputes_same_scores_table(tmp_path, fixture_directory):
    project, expected = restore_project(fixture_directory, tmp_path)
    expected_scores = read_scores(tmp_path)
    shutil.rmtree(tmp_path / "lake/scores")
    project.score(*next(arguments for command, *arguments in expected["commands"] if command == "score"))
    pd.testing.assert_frame_equal(read_scores(tmp_path)[expected_scores.columns], expected_scores, atol=1e-6)


@pytest.mark.usefixtures("spark")
def test_released_negative_pools_are_rebuilt(tmp_path):
    project, _ = restore_project(Path(__file__).parent / "projects/lake_1_model_5/baskets", tmp_path)
    assert project.samples(20210603)["built"]["samples"] == [20210603]
    pool = ProjectDirectory(tmp_path).read_table("negative_pools", 20210603)
    assert min(row["weight"] for row in pool) > 0
