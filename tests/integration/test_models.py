"""From logs to a registered model, its batch scores on Spark, and the same scores from the served model."""

import json
import random
import subprocess
import sys
from datetime import UTC, timedelta
from types import SimpleNamespace

import mlflow
import numpy as np
import pandas as pd
import pytest

from hopline.errors import InputError
from tests.reference.event_types import apply_event_weights
from tests.support.mlflow_access import create_client, load_pyfunc_model, use_tracking_uri
from tests.support.project import ProjectDirectory, build_online_requests
from tests.support.random_logs import DAYS, EVENT_WEIGHTS, ITEMS, USERS, add_event_types, generate_logs

VALID_DAY, SCORING_DAY = DAYS[-2:]
SOURCES = {
    "events": {"path": "events.csv", "event_weights": EVENT_WEIGHTS},
    "impressions": {
        "path": "impressions",
        "features": {"device": "category", "position": "number", "badges": "categories"},
    },
    "items": {"path": "items.csv", "features": {"price": "number", "brand": "category", "text": "vector"}},
    "users": {"path": "users.csv", "features": {"age (years)": "number", "town": "category"}},
}
EMPTY_REQUEST = {"user": "?", "query": "?", "device": "?"} | {
    name: [] for name in ("candidates", "position", "badges", "item_history", "item_age", "query_history", "query_age")
}
UNKNOWN_IDS_REQUEST = EMPTY_REQUEST | {"candidates": ["?"], "position": [np.nan], "badges": [[]]}
SERVING_SCRIPT = """
import json, sys, mlflow, pandas
model = mlflow.pyfunc.load_model(sys.argv[1], model_config={"hopline_version": "999"})  # selects the stored code
scores = model.predict(pandas.DataFrame(json.load(sys.stdin)))["scores"].tolist()
modules = [name for name, module in sys.modules.items() if module is not None]
print(json.dumps({"scores": scores, "package_file": sys.modules["hopline"].__file__, "modules": modules}))
"""


def write_logs(project):
    """Write all four sources, and return the events and the impressions of SCORING_DAY, whose file has no labels."""
    rng = random.Random(0)
    events, impressions = generate_logs(8, UTC)
    events = add_event_types(events)
    for row in impressions:
        row["device"] = "ab"[len(row["user"]) % 2]
        row["position"] = rng.choice([1, 2, 900])
        row["badges"] = rng.choice(["", "x", "y|x"])
    scoring_rows = [row for row in impressions if row["time"].day == 16]
    unlabeled_rows = [{name: value for name, value in row.items() if name != "label"} for row in scoring_rows]
    update_times = [events[0]["time"] + timedelta(days=offset) for offset in (-3, 4, 5, 6)]
    items = [
        {"item": item, "time": update_time, "brand": rng.choice("pq"), "price": rng.random()}
        for item in sorted({item.strip() for item in ITEMS[3:]})
        for update_time in update_times
    ]
    vector_rng = np.random.default_rng(0)
    items = [item | {"text": vector_rng.normal(size=12)} for item in items]
    users = [{"user": user, "age (years)": rng.randrange(90), "town": "x"} for user in USERS[2:]]

    project.write_file("events.csv", events)
    project.write_file("impressions/known.csv", [row for row in impressions if row["time"].day != 16])
    project.write_file("impressions/unlabeled.csv", unlabeled_rows)
    project.write_file("items.csv", items)
    project.write_file("users.csv", users)
    # The codes order simultaneous events, and the requests send the types as they were logged.
    typed_events = zip(apply_event_weights(events, EVENT_WEIGHTS), events, strict=True)
    return [typed_event | event for typed_event, event in typed_events], scoring_rows


def extract_features(rows):
    return {
        "device": rows[0]["device"],
        "position": [float(row["position"]) for row in rows],
        "badges": [row["badges"].split("|") for row in rows],
    }


def read_score_rows(project, version=1, lake="lake"):
    return [row for row in project.read_table("scores", SCORING_DAY, lake) if row["model_version"] == version]


def read_sorted_scores(project, version=1, lake="lake"):
    return sorted(row["score"] for row in read_score_rows(project, version, lake))


@pytest.fixture(scope="module")
def trained(spark, tmp_path_factory):
    """Train version 1, and score SCORING_DAY with it."""
    project = ProjectDirectory(tmp_path_factory.mktemp("a shop"))
    events, scoring_rows = write_logs(project)
    api = project.open(
        sources=SOURCES,
        graph={
            "relations": {name: {} for name in ("q2q", "i2i", "i2q", "i2i_user")} | {"q2i": {"event_types": ["view"]}}
        },
        features={"embedding_size": 4, "window_days": 7},
        samples={"history": 5, "history_delay": 30, "candidates_per_row": 4, "keep_unclicked": 0.8},
        model={"depth": 2, "aggregator": "hierarchical", "co_action": True},
        train={"days": 4, "valid_days": 2, "epochs": 3, "batch_size": 32, "seed": 0},
    )
    result = api.train(VALID_DAY)
    api.score(SCORING_DAY, model="challenger")
    return SimpleNamespace(
        project=project,
        api=api,
        client=create_client(api.config),
        result=result,
        scoring_rows=scoring_rows,
        requests=build_online_requests(scoring_rows, events, extract_features),
    )


@pytest.fixture(scope="module")
def serving_process(trained, tmp_path_factory):
    """Score the requests in a new process that has only the downloaded model, and return what it reports."""
    directory = tmp_path_factory.mktemp("serving")
    with use_tracking_uri(trained.api.config):
        model_directory = mlflow.artifacts.download_artifacts("models:/hopline/1", dst_path=str(directory / "model"))
    for name in ("train", "graph", "etl"):
        (directory / f"{name}.py").write_text("raise RuntimeError('a module in the working directory was imported')")
    (directory / "pyspark.py").write_text("raise ImportError")
    process = subprocess.run(
        [sys.executable, "-c", SERVING_SCRIPT, model_directory],
        input=json.dumps(trained.requests),
        cwd=directory,
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stderr
    return SimpleNamespace(model_directory=model_directory, **json.loads(process.stdout))


@pytest.fixture(scope="module")
def served_model(trained):
    return load_pyfunc_model(trained.api.config, "models:/hopline/1")


def test_train_logs_settings_and_table_versions(trained):
    parameters = trained.client.get_run(trained.result["run_id"]).data.params
    assert (parameters["train.seed"], parameters["train.reader"]) == ("0", "petastorm")
    assert parameters["table_version.samples"] == str(trained.project.get_table_versions()["samples"])
    assert trained.client.get_model_version("hopline", "1").tags["graph_date"] == str(SCORING_DAY)


def test_train_logs_the_auc_curve_and_the_final_auc(trained):
    run_id = trained.result["run_id"]
    aucs = [metric.value for metric in trained.client.get_metric_history(run_id, "valid_auc")]
    assert len(aucs) == 3
    metrics = trained.client.get_run(run_id).data.metrics
    assert metrics["tree_count"] > 0
    assert metrics["auc"] == trained.result["auc"] not in aucs  # The final model blends the network with trees.


def test_score_with_downsampling_covers_every_candidate(trained):
    actual = [(row["request"], row["user"], row["candidate"], row["label"]) for row in read_score_rows(trained.project)]
    expected = [(row["request"], row["user"], row["item"].strip(), None) for row in trained.scoring_rows]
    assert sorted(actual) == sorted(expected)


def test_served_model_imports_only_its_serving_code(serving_process):
    assert serving_process.package_file.startswith(serving_process.model_directory)
    assert "hopline.train.served" in serving_process.modules
    assert not {"deltalake", "pyspark", "hopline.train.training"} & set(serving_process.modules)


def test_served_model_returns_the_offline_scores(trained, serving_process):
    assert any(not request["item_history"] for request in trained.requests)
    served_rows = sorted(
        (request["request"], candidate.strip(), score)
        for request, scores in zip(trained.requests, serving_process.scores, strict=True)
        for candidate, score in zip(request["candidates"], scores, strict=True)
    )
    offline_rows = sorted((row["request"], row["candidate"], row["score"]) for row in read_score_rows(trained.project))
    offline_scores = [score for *_, score in offline_rows]
    assert np.std(offline_scores) > 0.003
    assert [score for *_, score in served_rows] == pytest.approx(offline_scores, abs=1e-6)


def test_served_model_accepts_empty_lists(trained, served_model):
    request = trained.requests[0] | {name: value for name, value in EMPTY_REQUEST.items() if value == []}
    request |= {"item_event_type": [], "query_event_type": []}
    assert served_model.predict(pd.DataFrame([request]))["scores"].tolist() == [[]]


def test_served_model_accepts_unknown_ids(served_model):
    assert 0 < served_model.predict(pd.DataFrame([UNKNOWN_IDS_REQUEST]))["scores"][0][0] < 1


@pytest.mark.parametrize(
    ("change", "message"),
    [({"item_age": [1]}, "item_history has 0 ids"), ({"position": [1.0, 2.0]}, "position has 2 values")],
)
def test_served_model_rejects_mismatched_lengths(served_model, change, message):
    with pytest.raises(mlflow.MlflowException, match=message):
        served_model.predict(pd.DataFrame([UNKNOWN_IDS_REQUEST | change]))


def test_served_model_rejects_a_missing_field(served_model):
    with pytest.raises(mlflow.MlflowException, match="item_history"):
        served_model.predict(pd.DataFrame([UNKNOWN_IDS_REQUEST]).drop(columns="item_history"))


def test_train_same_seed_gives_same_model_with_either_reader(trained):
    result = trained.project.open("train.reader=arrow").train(VALID_DAY)
    assert (result["auc"], result["logloss"]) == (trained.result["auc"], trained.result["logloss"])
    trained.api.score(SCORING_DAY, model=result["version"])
    assert read_sorted_scores(trained.project, result["version"]) == read_sorted_scores(trained.project)


def test_train_early_stopping_registers_the_best_epoch(trained):
    result = trained.project.open("train.seed=1", "train.epochs=60", "train.patience=1").train(VALID_DAY)
    assert result["logloss"] != trained.result["logloss"]
    assert len(trained.client.get_metric_history(result["run_id"], "valid_auc")) == result["best_epoch"] + 1
    assert int(trained.client.get_model_version_by_alias("hopline", "challenger").version) == result["version"]


@pytest.mark.parametrize("model", ["champion", "99"])
def test_score_missing_model_raises(trained, model):
    with pytest.raises(InputError, match=f"no version '{model}'; use --model challenger"):
        trained.api.score(SCORING_DAY, model=model)


@pytest.mark.parametrize(
    "overrides",
    [
        ["graph.top_n=2", "graph.relations={i2i: {}, u2i: {}}", "samples.history=2", "model={name: base}"],
        [
            "sources.impressions.features={position: category}",
            "sources.items.features={brand: category}",
            "sources.events.event_weights={view: 3, unlisted: 1}",
            "graph={}",
        ],
        ["sources.impressions.features={badges: categories, position: number, device: category}"],
    ],
    ids=["graph and samples", "features", "feature order"],
)
def test_score_ignores_later_changes_of_settings(trained, tmp_path, overrides):
    project, new_lake = trained.project, tmp_path / "lake"
    project.open(*overrides, f"lake={new_lake}").score(SCORING_DAY, model=1)
    assert read_sorted_scores(project, lake=new_lake) == pytest.approx(read_sorted_scores(project), abs=1e-6)
    assert not (new_lake / "neighbors").exists()


def test_train_with_downsampling_predicts_true_click_rates(project):
    rng, row_count = np.random.default_rng(0), 30_000
    times = pd.Timestamp("2021-06-01") + pd.to_timedelta(rng.integers(0, 3 * 86_400, row_count), "s")
    queries = rng.choice(["hot", "cold"], row_count)
    labels = rng.random(row_count) < np.where(queries == "hot", 0.3, 0.05)
    log = pd.DataFrame({"time": times, "user": np.arange(row_count), "query": queries, "label": labels})
    log.to_parquet(project.directory / "log.parquet")
    api = project.open(
        sources={"impressions": {"path": "log.parquet"}},
        samples={"candidate": "query", "keep_unclicked": 0.2, "history": 2, "candidates_per_row": 1},
        features={"window_days": 0},
        model={"name": "base"},
        train={"days": 2, "batch_size": 256},
    )
    train_result = api.train(20210603)
    score_result = api.score(20210603)
    assert train_result["rows"] == pytest.approx(20_000 * (0.175 + 0.825 * 0.2), rel=0.05)
    click_rates = pd.DataFrame(project.read_table("scores")).groupby("candidate")["score"].mean()
    assert click_rates.to_dict() == pytest.approx({"hot": 0.3, "cold": 0.05}, rel=0.25)
    for metric in ("auc", "logloss", "calibration"):
        assert train_result[metric] == pytest.approx(score_result[metric], rel=0.05)


def test_train_unusable_validation_days_register_nothing(project):
    _, impressions = generate_logs(9, UTC)
    project.write_file("log.csv", [row | {"label": 0} if row["time"].day == 16 else row for row in impressions])
    api = project.open(
        sources={"impressions": {"path": "log.csv"}}, graph={"relations": {"i2i": {}}}, features={"window_days": 0}
    )
    with pytest.raises(InputError, match=r"validation days \(20210316\) have only one class \(0 clicked"):
        api.train(20210316)
    with pytest.raises(InputError, match=r"validation days \(20210312\) have no labeled rows"):
        api.train(20210312)
    assert not create_client(api.config).search_registered_models()
