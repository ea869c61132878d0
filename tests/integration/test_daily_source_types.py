"""`hopline daily` and `hopline promote` on a dated table, on an undated table and on tickets alone."""

import shutil
from types import SimpleNamespace

import pytest
import torch

from hopline.errors import InputError
from tests.support import shop
from tests.support.project import ProjectDirectory
from tests.support.shop import DAYS

FEATURES = {"item": "category", "position": "category"}


@pytest.fixture(scope="module")
def dated_table(spark, tmp_path_factory):
    """Record a first run and a warm-started run on a table with a time column."""
    project = ProjectDirectory(tmp_path_factory.mktemp("dated table"))
    shop.create_shop_project(project, DAYS[:6])
    project.configure(
        sources={"table": {"path": "logs", "columns": {"time": "time", "id": "request"}, "features": FEATURES}},
        model={"name": "lr"},
        train=shop.SETTINGS["train"],
        promote=shop.SETTINGS["promote"],
    )
    first_result = project.open().daily(DAYS[3])
    warm_result = project.open("train.warm_start=true").daily(DAYS[4])
    return SimpleNamespace(project=project, first_result=first_result, warm_result=warm_result)


@pytest.fixture(scope="module")
def undated_table(spark, tmp_path_factory):
    """Return a project on a table with no time column. A test that registers models uses its own model name."""
    project = ProjectDirectory(tmp_path_factory.mktemp("undated table"))
    shop.write_day(project, DAYS[0], shop.generate_day_log(DAYS[0], requests=1000).drop(columns="time"))
    project.configure(
        sources={"table": {"path": "logs", "features": FEATURES}},
        train=shop.SETTINGS["train"],
        promote={"calibration": [0, 9]},
    )
    return project


@pytest.fixture
def tickets_api(project):
    project.write_file("tickets.csv", "time,order,buyer,passenger\n2021-06-01,1,a,a\n2021-06-01,1,a,b\n")
    return project.open(sources={"tickets": {"path": "tickets.csv"}}, graph={"relations": {"bought_for": {}}})


def test_daily_dated_table_promotes_the_trained_version(dated_table):
    assert dated_table.first_result["champion"] == {"version": 1, "weights": 1, "graph_date": None, "preset": "lr"}


def test_daily_warm_start_trains_on_the_new_day_only(dated_table):
    result = dated_table.warm_result
    assert (result["trained"]["warm_start"], result["trained"]["rows"], result["verdict"]) == (1, 2400, "promoted")


def test_daily_after_a_feature_is_removed_requires_alone(dated_table):
    project = dated_table.project
    shutil.rmtree(project.directory / "logs")
    for day in DAYS[:6]:
        shop.write_day(project, day, shop.generate_day_log(day).drop(columns="position"))
    api = project.open("sources.table.features={item: category}")
    with pytest.raises(InputError, match=r"(?s)the champion cannot be evaluated.*position.*--alone"):
        api.daily(DAYS[5])
    assert api.promote(DAYS[5], alone=True)["champion"]["version"] == 3


def test_daily_undated_table_raises(undated_table):
    with pytest.raises(InputError, match="has no days"):
        undated_table.open().daily(DAYS[0])


def test_promote_undated_table_uses_the_test_split(undated_table):
    api = undated_table.open("mlflow.model=test_split")
    trained = api.train()
    assert api.promote()["auc"] == pytest.approx(trained["test"]["auc"], abs=1e-6)


def test_undated_table_splits_are_built_and_never_expire(undated_table):
    api = undated_table.open()
    api.samples()
    assert api.status()["tables"]["samples"]["built"] == [1, 2, 3]
    assert not any(table["expired"] for table in api.clean()["tables"].values())


def test_promote_after_the_split_changes_raises(undated_table):
    api = undated_table.open("mlflow.model=new_split")
    api.train()
    api.promote()
    api = undated_table.open("mlflow.model=new_split", "sources.table.split_seed=2")
    api.train()
    with pytest.raises(InputError, match="may have seen the test rows"):
        api.promote()


def test_promote_replaces_a_champion_with_nan_scores(undated_table):
    api = undated_table.open("mlflow.model=nan_scores")
    earlier_files = set(undated_table.directory.glob("**/weights.pt"))
    api.train()
    assert api.promote()["reason"] == "it beats chance on AUC"
    (weights_file,) = set(undated_table.directory.glob("**/weights.pt")) - earlier_files
    torch.save({name: tensor * torch.nan for name, tensor in torch.load(weights_file).items()}, weights_file)

    api.train()
    result = api.promote()
    assert result["champion"]["version"] == 2
    assert result["reason"].endswith("AUC; it was evaluated alone, since the champion's scores are not finite")


def test_daily_tickets_alone_builds_only_the_graph(project, tickets_api):
    assert "only a graph" in tickets_api.daily(DAYS[0])["skipped"]
    assert [(row["src"], row["dst"]) for row in project.read_table("neighbors", DAYS[1])] == [("a", ["b"])]
    assert tickets_api.status()["tables"]["neighbors"]["built"] == DAYS[:2]
    assert tickets_api.clean()["tables"]["tickets"]["expired"] == []
