"""`hopline compare`, from logs to nested runs, metrics and the report."""

import json
import re
from collections import Counter
from datetime import UTC
from types import SimpleNamespace

import mlflow
import pandas as pd
import pytest
from joblib.externals.loky import get_reusable_executor
from sklearn.metrics import roc_auc_score

from hopline.config.relations import resolve_relations
from hopline.errors import InputError
from hopline.features.sample_spec import SampleSpec
from hopline.storage.snapshot import Snapshot
from hopline.train.report.graph_health import measure_graph_health
from hopline.train.training_spec import DataSplit, TrainingSpec
from tests.reference import naive
from tests.support.html import ParsedPage
from tests.support.mlflow_access import create_client, use_tracking_uri
from tests.support.project import ProjectDirectory
from tests.support.random_logs import DAYS, generate_logs
from tests.support.ranking import compute_expected_ranking_metrics, select_ranking_metrics

VALID_DAY, TEST_DAY = DAYS[-2:]
MARKUP = '</td><script>alert("$x$")</script>{{7*7}}'  # It is both a model's name and the prefix of every query.
MODELS = ["base", "longer", "graph_context graph.top_n=2", MARKUP]


@pytest.fixture(scope="module")
def comparison(spark, tmp_path_factory):
    project = ProjectDirectory(tmp_path_factory.mktemp("compare"))
    events, impressions = generate_logs(4, UTC)
    events = [row | {"query": MARKUP + row["query"]} if row["query"] else row for row in events]
    for index in range(len(impressions) - 29, len(impressions)):
        impressions[index] = impressions[index] | {"item": f"new{index % 3}"}
    project.write_file("events.csv", events)
    project.write_file("impressions.csv", impressions)
    api = project.open(
        sources={"events": {"path": "events.csv"}, "impressions": {"path": "impressions.csv"}},
        samples={"history": 8},
        features={"window_days": 7},
        train={"days": 5, "epochs": 2, "batch_size": 64},
        compare={
            "models": {"longer": {"model.name": "base", "samples.history": 30}, MARKUP: {"model.fusion": "all"}},
            "seeds": 2,
            "workers": 1,
        },
    )
    result = api.compare(VALID_DAY, MODELS)
    client = create_client(api.config)
    return SimpleNamespace(
        project=project,
        api=api,
        client=client,
        events=events,
        impressions=impressions,
        result=result,
        registered_models=client.search_registered_models(),
        table_versions=project.get_table_versions(),
    )


@pytest.fixture(scope="module")
def report_page(comparison):
    with use_tracking_uri(comparison.api.config):
        return ParsedPage(mlflow.artifacts.load_text(comparison.result["report"]))


def train_and_score(project, *overrides):
    """Train a model with `overrides`, and return its rows of the `scores` table for TEST_DAY."""
    api = project.open(*overrides)
    version = api.score(TEST_DAY, model=api.train(VALID_DAY)["version"])["version"]
    scores = pd.DataFrame(project.read_table("scores", TEST_DAY))
    return scores[scores["model_version"] == version]


def build_segment_predicates(comparison):
    """Return, for each segment, a function that tells whether a row of `scores` belongs to it."""
    item_counts = Counter(row["item"].strip() for row in comparison.impressions if row["time"].day < 15)
    history_lengths = {
        row["request"]: max(sum(map(bool, row[column])) for column in ("query_seq", "item_seq"))
        for row in comparison.project.read_table("samples", TEST_DAY)
    }
    min_common_count, min_long_length = (
        int(re.search(r"\d+", comparison.result["slices"][segment]["rule"])[0])
        for segment in ("common", "long_history")
    )
    return {
        "new": lambda row: item_counts[row.candidate] == 0,
        "rare": lambda row: 0 < item_counts[row.candidate] < min_common_count,
        "common": lambda row: item_counts[row.candidate] >= min_common_count,
        "no_history": lambda row: history_lengths[row.request] == 0,
        "long_history": lambda row: history_lengths[row.request] >= min_long_length,
        "all": lambda row: True,
    }


def build_training_spec(comparison):
    """Return a `TrainingSpec` over the public tables, with validation on VALID_DAY."""
    config = comparison.api.config
    relations = resolve_relations(config, event_roles=comparison.events[0].keys())
    sample_spec = SampleSpec(config.samples, relations, history_types=["query", "item"])
    snapshots = {table: Snapshot.load_latest(config.lake, table) for table in ("samples", "neighbors", "nodes")}
    return TrainingSpec(config, sample_spec, snapshots, DataSplit.from_last_day(VALID_DAY, config))


def test_compare_logs_a_nested_run_per_model_and_seed(comparison):
    client, result = comparison.client, comparison.result
    parent = client.get_run(result["run_id"])
    runs = client.search_runs([parent.info.experiment_id], f"tags.mlflow.parentRunId = '{parent.info.run_id}'")
    assert {run.info.run_name: (run.data.metrics["test_auc"], run.data.params["train.seed"]) for run in runs} == {
        f"{name}, seed {seed}": (auc, str(seed))
        for name in MODELS
        for seed, auc in enumerate(result["models"][name]["auc_by_seed"], 1)
    }
    for run in runs:
        assert [artifact.path for artifact in client.list_artifacts(run.info.run_id)] == ["report.html"]


def test_compare_registers_no_model(comparison):
    assert not comparison.registered_models


def test_compare_result_is_strict_json(comparison):
    assert json.loads(json.dumps(comparison.result, allow_nan=False))["test_days"] == str(TEST_DAY)


def test_compare_output_has_a_row_per_model(comparison):
    arguments = ["compare", *MODELS[:2], f"--date={VALID_DAY}", "--seeds=1"]
    output = comparison.project.run_command(*arguments, overrides=["train.epochs=1"])
    for name in ("longer", "popularity", "yesterday's click rate"):
        assert len(re.findall(rf"\n{name} +\d", output)) == 2  # the pooled metrics and the ranking metrics


def test_compare_other_settings_do_not_change_public_tables(comparison):
    assert {len(row["item_seq"]) for row in comparison.project.read_table("samples")} == {8}
    assert max(len(row["dst"]) for row in comparison.project.read_table("neighbors")) == 5
    assert comparison.table_versions["samples"] == comparison.table_versions["neighbors"] == 1


def test_compare_metrics_equal_those_of_train_and_score(comparison):
    scores_by_trial = {
        (name, seed): train_and_score(comparison.project, override, f"train.seed={seed}")
        for name, override in {"base": "model.name=base", MARKUP: "model.fusion=all"}.items()
        for seed in (1, 2)
    }
    result, metrics = comparison.result, comparison.result["models"][MARKUP]
    aucs_by_segment = {}
    for segment, is_in_segment in build_segment_predicates(comparison).items():
        segment_scores = {
            trial: scores[list(map(is_in_segment, scores.itertuples()))] for trial, scores in scores_by_trial.items()
        }
        aucs = pd.Series({trial: roc_auc_score(rows["label"], rows["score"]) for trial, rows in segment_scores.items()})
        lift = metrics["lift"] if segment == "all" else metrics["lift_by_slice"][segment]
        assert lift["value"] == pytest.approx(aucs[MARKUP].mean() - aucs["base"].mean(), abs=1e-5)
        assert result["slices"].get(segment, result)["candidates"] == len(segment_scores["base", 1])
        aucs_by_segment[segment] = aucs
    assert metrics["auc_by_seed"] == pytest.approx(aucs_by_segment["all"][MARKUP].tolist(), abs=1e-3)
    assert metrics["lift"]["low"] < metrics["lift"]["value"] < metrics["lift"]["high"]

    ranking_by_trial = {trial: compute_expected_ranking_metrics(scores) for trial, scores in scores_by_trial.items()}
    ranking = pd.DataFrame(ranking_by_trial).T.groupby(level=0).mean()
    assert select_ranking_metrics(metrics) == pytest.approx(ranking.loc[MARKUP].to_dict(), abs=5e-3)
    for name, expected in (ranking.loc[MARKUP] - ranking.loc["base"]).items():
        assert metrics["lift_by_metric"][name]["value"] == pytest.approx(expected, abs=5e-3)


def test_compare_popularity_equals_the_naive_implementation(comparison):
    samples = pd.DataFrame(comparison.project.read_table("samples", TEST_DAY))
    rows = samples.explode(["candidate", "label", "popularity"]).query("candidate != 0 and label >= 0")
    expected = compute_expected_ranking_metrics(rows.assign(score=rows["popularity"]))
    result = comparison.result
    popularity = result["heuristics"]["popularity"]
    assert list(result["heuristics"]) == ["popularity", "click_rate"]
    assert select_ranking_metrics(popularity) == pytest.approx(expected)
    best_ndcg = result["models"][result["best_model"]]["ndcg"]
    assert popularity["lift_by_metric"]["ndcg"]["value"] == pytest.approx(best_ndcg - expected["ndcg"])


def test_report_is_self_contained(report_page):
    assert not report_page.tags.keys() & {"script", "link", "img", "iframe"}
    assert all(link.startswith("#") for link in report_page.links)


def test_report_escapes_user_text(report_page):
    assert MARKUP in report_page.text
    assert f"popular query, {MARKUP.lower()}" in report_page.text


def test_report_has_every_section(report_page):
    titles = ["Lift over base", "ROC", "Calibration", "by neighbou?r rank", "short of N", "overlap", "relation q2i"]
    for title in [*titles, "NDCG@10", "Over yesterday's click rate"]:
        assert re.search(title, report_page.text), title
    assert report_page.tags["svg"] >= 7


def test_graph_health_equals_the_naive_implementation(comparison):
    all_health = measure_graph_health(build_training_spec(comparison))
    events = naive.clean_rows(comparison.events, UTC)
    assert len(all_health) == 4
    for health in all_health:
        previous_lists, current_lists = (
            naive.compute_neighbors(events, day, health.relation.name, 5, 7, "count", 50) for day in DAYS[-3:-1]
        )
        nodes = {event[health.relation.src] for event in naive.select_window(events, VALID_DAY, 7)} - {None}
        assert health.short_fraction == pytest.approx(
            sum(len(current_lists.get(node, ())) < 5 for node in nodes) / len(nodes)
        )
        overlaps = [
            len(dict(neighbors).keys() & dict(current_lists.get(node, ()))) / len(neighbors)
            for node, neighbors in previous_lists.items()
        ]
        assert health.overlap[VALID_DAY] == pytest.approx(sum(overlaps) / len(overlaps))
        assert health.example_lists[VALID_DAY] == current_lists[health.example]


def test_compare_without_test_days_uses_validation_days(comparison, tmp_path, monkeypatch):
    """This comparison has two workers, and must reproduce the validation AUCs of the one with a single worker.

    The workers start with a partial copy of hopline first on `sys.path`, as after `mlflow.pyfunc.load_model`.
    """
    (tmp_path / "hopline").mkdir()
    (tmp_path / "hopline/__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    get_reusable_executor().shutdown(kill_workers=True)
    result = comparison.project.open("compare.test_days=0", "compare.workers=2").compare(VALID_DAY, MODELS[:2])
    assert result["judged_on"] == "validation"
    assert result["graph_lift"] is None
    for name, metrics in result["models"].items():
        assert metrics["auc"] == pytest.approx(comparison.result["models"][name]["valid_auc"], abs=2e-3)


@pytest.mark.parametrize(
    ("day", "models", "message"),
    [
        (TEST_DAY, [], r"test days \(20210317\) have no labeled rows"),
        (VALID_DAY, ["base", "model.relations=q2q graph.relations.i2i={}"], r"model\.relations: q2q is not built"),
    ],
    ids=["empty test days", "unbuilt relation"],
)
def test_compare_input_error_raises_before_training(comparison, day, models, message):
    run_count = len(comparison.client.search_runs(["1"]))
    with pytest.raises(InputError, match=message):
        comparison.api.compare(day, models)
    assert len(comparison.client.search_runs(["1"])) == run_count > 0
