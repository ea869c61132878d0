"""Eight consecutive runs of `hopline daily`, with good and bad challengers among them."""

import json
import sqlite3
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from unittest import mock

import pandas as pd
import pytest

from hopline.errors import InputError
from hopline.etl.sources import listing
from hopline.train.tracking.registry import Registry
from tests.support import shop
from tests.support.mlflow_access import create_client, load_pyfunc_model
from tests.support.project import ProjectDirectory
from tests.support.ranking import compute_expected_ranking_metrics, select_ranking_metrics
from tests.support.shop import DAYS

# The run of a day trains on the third and second days before it, validates on the day before, and is gated on the day.
RUN_DAYS = DAYS[3:11]
FIRST_DAY = RUN_DAYS[0]
FLIPPED_DAY = RUN_DAYS[1]  # Its labels are inverted.
DIVERGED_DAY = RUN_DAYS[2]
POISONED_DAYS = RUN_DAYS[3:5]  # Their training days include FLIPPED_DAY.
BETTER_DAY = RUN_DAYS[5]  # From this day on, the challenger has the position feature.
WORSE_DAY = RUN_DAYS[6]
LAST_DAY = RUN_DAYS[7]

POSITION_FEATURE = "sources.impressions.features={position: category}"
OVERRIDES_BY_DAY = {
    DIVERGED_DAY: ["train.learning_rate=1.0e+30"],
    BETTER_DAY: [POSITION_FEATURE],
    WORSE_DAY: [
        POSITION_FEATURE,
        "train.learning_rate=0.0001",
        "model.trees=false",
        "samples.history=2",
        "graph.top_n=2",
        "promote.calibration=[0, 9]",
    ],
    LAST_DAY: [POSITION_FEATURE],
}


@dataclass(frozen=True)
class DailyRun:
    result: dict  # The output of `--json`.
    listing_counts: Counter  # The number of times that each source path was listed.
    rerun_output: str  # The text output of an immediate rerun.
    new_version_count: int  # The number of model versions that the run and the rerun registered.


def count_model_versions(project):
    return len(create_client(project.configure()).search_model_versions())


def run_daily(project, day):
    previous_version_count = 0 if day == FIRST_DAY else count_model_versions(project)
    arguments, overrides = ("daily", f"--date={day}"), OVERRIDES_BY_DAY.get(day, [])
    with mock.patch.object(listing, "list_path", wraps=listing.list_path) as list_path:
        result = json.loads(project.run_command(*arguments, "--json", overrides=overrides))
    rerun_output = project.run_command(*arguments, overrides=overrides)
    return DailyRun(
        result=result,
        listing_counts=Counter(call.args[0] for call in list_path.call_args_list),
        rerun_output=rerun_output,
        new_version_count=count_model_versions(project) - previous_version_count,
    )


@pytest.fixture(scope="module")
def project(spark, tmp_path_factory):
    return ProjectDirectory(tmp_path_factory.mktemp("daily"))


@pytest.fixture(scope="module")
def runs(project):
    shop.create_shop_project(project, [*DAYS[:3], *RUN_DAYS, LAST_DAY + 1], shop.FULL_SETTINGS)
    shop.write_day(project, FLIPPED_DAY, shop.generate_day_log(FLIPPED_DAY).eval("label = 1 - label"))
    project.open().samples(BETTER_DAY, first=DAYS[0])  # One build of many days is much faster than one build per day.
    return {day: run_daily(project, day) for day in RUN_DAYS}


@pytest.fixture(scope="module")
def results(runs):
    return {day: run.result for day, run in runs.items()}


@pytest.fixture
def api(project, runs):
    """Yield the `hopline.Project` of the last run, and undo the test's changes to the registry afterwards."""
    database_file = project.directory / "mlflow.db"
    with closing(sqlite3.connect(database_file)) as database, closing(sqlite3.connect(":memory:")) as backup:
        database.backup(backup)
        yield project.open(POSITION_FEATURE)
        backup.backup(database)


@pytest.fixture(scope="module")
def champion_history(results):
    """Return the trained versions that have been the champion, oldest first."""
    return list(dict.fromkeys(result["champion"]["weights"] for result in results.values()))


def test_daily_first_model_is_promoted(results):
    result = results[FIRST_DAY]
    assert (result["verdict"], result["selection_metric"]) == ("promoted", "request_auc")
    assert result["trained"]["selection_metric"] == "request_auc"
    assert "no worse than popularity and yesterday's click rate" in result["reason"]


def test_daily_first_model_is_compared_with_yesterdays_click_rate(results):
    previous_log, log = map(shop.generate_day_log, (FIRST_DAY - 1, FIRST_DAY))
    labels = previous_log.groupby("item")["label"]
    rates = (labels.sum() + 2) / (labels.size() * previous_log["label"].mean() + 2)
    expected = compute_expected_ranking_metrics(log.assign(score=log["item"].map(rates)))
    assert select_ranking_metrics(results[FIRST_DAY]["references"]["click_rate"]) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("day", "reason"), [(DIVERGED_DAY, "diverged"), (FLIPPED_DAY, "chance"), (WORSE_DAY, "worse than the champion")]
)
def test_daily_refusal_states_its_reason(results, day, reason):
    assert reason in results[day]["reason"]


@pytest.mark.parametrize("day", [FLIPPED_DAY, DIVERGED_DAY, *POISONED_DAYS, WORSE_DAY])
def test_daily_bad_challenger_keeps_the_champion(results, day):
    assert results[day]["verdict"] == "refused"
    assert results[day]["champion"]["weights"] == results[day - 1]["champion"]["weights"]


def test_daily_better_challenger_is_promoted(results):
    result = results[BETTER_DAY]
    assert result["verdict"] == "promoted"
    assert result["lift_low"] > 0.05
    assert result["champion"]["weights"] == result["challenger"]


def test_daily_champion_gets_the_next_days_graph(api, results):
    registry = Registry(api.config.mlflow)
    for day, result in results.items():
        tags = registry.get_version(result["champion"]["version"]).tags
        assert (tags["graph_date"], tags["weights"]) == (str(day + 1), str(result["champion"]["weights"]))


def test_daily_challenger_is_tagged_with_the_verdict(api, results):
    registry = Registry(api.config.mlflow)
    for day, result in results.items():
        if day != DIVERGED_DAY:
            tags = registry.get_version(result["challenger"]).tags
            assert (tags["gate.verdict"], float(tags["gate.auc"])) == (result["verdict"], result["auc"])
            assert int(tags["trained_to"]) < int(tags["gate.judged_on"]) == day


def test_daily_output_has_the_reason_and_the_auc(runs):
    for day, run in runs.items():
        assert run.result["reason"] in run.rerun_output
        if day != DIVERGED_DAY:
            assert f"{run.result['auc']:.4f}" in run.rerun_output


@pytest.mark.parametrize("day", [FLIPPED_DAY, LAST_DAY], ids=["refused", "promoted"])
def test_daily_with_a_champion_lists_each_source_once(project, runs, day):
    assert runs[day].listing_counts == {str(project.directory / "logs"): 1}


def test_daily_registers_nothing_twice(runs):
    """A run registers its challenger, unless training diverged, and one copy with the next day's graph."""
    version_counts = {day: run.new_version_count for day, run in runs.items()}
    assert version_counts == dict.fromkeys(RUN_DAYS, 2) | {DIVERGED_DAY: 1}


def test_gate_scores_the_champion_on_its_own_inputs(api, results):
    """The challenger of WORSE_DAY has different graph and sample settings from the champion."""
    result = results[WORSE_DAY]
    scored = api.score(WORSE_DAY, model=result["champion"]["version"])
    assert scored["auc"] == pytest.approx(result["champion_auc"], abs=1e-5)
    assert scored["ndcg"] == pytest.approx(result["references"]["champion"]["ndcg"], abs=1e-3)


def test_champion_is_served_with_its_own_inputs(project, api, results):
    day, version = WORSE_DAY + 1, results[WORSE_DAY]["champion"]["version"]
    api.score(day, model=version)
    offline_scores = pd.DataFrame(project.read_table("scores", day)).groupby("request")["score"]
    model = load_pyfunc_model(api.config, f"models:/hopline/{version}")
    clicks = pd.concat(map(shop.generate_day_log, range(day - 2, day + 1))).query("label == 1")

    checked_history_count = 0
    for request_id, rows in shop.generate_day_log(day).groupby("request"):
        request_time, user = rows.iloc[0][["time", "user"]]
        history = clicks[(clicks["user"] == user) & (clicks["time"] < request_time)]
        if not history["time"].is_unique:  # Other tests cover the order of simultaneous events.
            continue
        request = {
            "user": user,
            "candidates": rows["item"].tolist(),
            "position": rows["position"].tolist(),
            "item_history": history["item"].tolist(),
            "item_age": (request_time - history["time"]).dt.total_seconds().tolist(),
        }
        served_scores = model.predict(pd.DataFrame([request]))["scores"][0]
        assert sorted(served_scores) == pytest.approx(sorted(offline_scores.get_group(request_id)), abs=1e-5)
        checked_history_count += len(history) > 0
    assert checked_history_count


def test_rerun_with_no_new_data_writes_nothing(project, api, results):
    modification_times = shop.get_modification_times(project)
    rerun = api.daily(LAST_DAY)
    assert (rerun["built"], rerun["trained"]) == ({}, None)
    assert rerun["champion"] == results[LAST_DAY]["champion"]
    assert api.promote(LAST_DAY)["champion"] == rerun["champion"]
    api.status()
    assert shop.get_modification_times(project) == modification_times


def test_daily_on_an_earlier_day_moves_no_alias(api):
    registry = Registry(api.config.mlflow)
    aliases = registry.get_aliases()
    assert "later day" in api.daily(BETTER_DAY)["skipped"]
    assert registry.get_aliases() == aliases


def test_promote_on_a_validation_day_raises(api, results):
    version = results[WORSE_DAY]["challenger"]
    with pytest.raises(InputError, match=f"version {version} was trained .* up to {WORSE_DAY - 1}"):
        api.promote(WORSE_DAY - 1, model=version)


def test_rollback_steps_back_and_keeps_the_current_graph(api, results, champion_history):
    assert champion_history[-1] == results[LAST_DAY]["challenger"]
    champion = api.rollback()["champion"]
    assert (champion["weights"], champion["graph_date"]) == (champion_history[-2], LAST_DAY + 1)
    assert api.rollback()["champion"]["weights"] == champion_history[-3]


def test_rollback_without_sources_restores_the_last_published_versions(project, api, results, champion_history):
    """A champion's last version has the lists of the run that replaced it."""
    api = project.open(POSITION_FEATURE, "sources.impressions.path=missing")
    champions = [api.rollback()["champion"] for _ in range(2)]
    assert [(champion["weights"], champion["graph_date"]) for champion in champions] == [
        (champion_history[-2], LAST_DAY + 1),
        (champion_history[-3], BETTER_DAY + 1),
    ]


def test_daily_rerun_does_not_undo_a_rollback(api):
    champion = api.rollback()["champion"]
    rerun = api.daily(LAST_DAY)
    assert (rerun["verdict"], rerun["champion"]) == ("refused", champion)


def test_promote_by_version_undoes_a_rollback(api, results, champion_history):
    api.rollback()
    api.rollback()
    assert api.promote(LAST_DAY, model=champion_history[-1])["champion"] == results[LAST_DAY]["champion"]


def test_status_names_the_champions_trained_version(project, champion_history):
    output = project.run_command("status", overrides=[POSITION_FEATURE])
    assert f"with the weights of version {champion_history[-1]}" in output
