"""`hopline daily` with too few days, incomplete days, missed runs and late files.

Each fixture advances the same project by one step and records what it observes, and the tests read those records.
"""

from types import SimpleNamespace

import pytest

from tests.support import shop
from tests.support.project import ProjectDirectory, capture_input_error
from tests.support.shop import DAYS

EMPTY_DAY, SMALL_DAY, COMPLETE_DAY = DAYS[4:7]
LATE_REQUEST_COUNT = 9


@pytest.fixture(scope="module")
def shop_project(spark, tmp_path_factory):
    project = ProjectDirectory(tmp_path_factory.mktemp("incomplete logs"))
    shop.create_shop_project(project, DAYS[:4])
    return project


@pytest.fixture(scope="module")
def first_run(shop_project):
    api = shop_project.open()
    return SimpleNamespace(result=api.daily(DAYS[0]), rollback_error=capture_input_error(api.rollback))


@pytest.fixture(scope="module")
def incomplete_runs(shop_project, first_run):
    api = shop_project.open()
    shop.write_day(shop_project, SMALL_DAY, shop.generate_day_log(SMALL_DAY, requests=10))
    api.status()  # It indexes the new file, which is a write to the lake.
    times_before = shop.get_modification_times(shop_project)
    errors = {day: capture_input_error(api.daily, day) for day in (EMPTY_DAY, SMALL_DAY)}
    times_after = shop.get_modification_times(shop_project)
    return SimpleNamespace(errors=errors, times_before=times_before, times_after=times_after)


@pytest.fixture(scope="module")
def catch_up_run(shop_project, incomplete_runs):
    api = shop_project.open()
    shop.write_day(shop_project, COMPLETE_DAY)
    return SimpleNamespace(result=api.daily(COMPLETE_DAY), rollback_error=capture_input_error(api.rollback))


@pytest.fixture(scope="module")
def late_file_run(shop_project, catch_up_run):
    api = shop_project.open()
    shop.write_day(shop_project, DAYS[2], shop.generate_day_log(DAYS[2], LATE_REQUEST_COUNT, seed=1), "-late")
    return SimpleNamespace(status_before=api.status(), result=api.daily(COMPLETE_DAY))


def test_daily_on_the_first_day_skips_training(first_run):
    assert "too few earlier days" in first_run.result["skipped"]


def test_rollback_without_a_champion_raises(first_run):
    assert "no champion to roll back" in first_run.rollback_error


def test_daily_on_an_incomplete_day_raises(incomplete_runs):
    assert f"has no rows for {EMPTY_DAY}" in incomplete_runs.errors[EMPTY_DAY]
    assert f"only 60 rows for {SMALL_DAY}, against a usual 2,400" in incomplete_runs.errors[SMALL_DAY]


def test_daily_on_an_incomplete_day_writes_nothing(incomplete_runs):
    assert incomplete_runs.times_after == incomplete_runs.times_before


def test_daily_after_missed_runs_builds_their_days(catch_up_run):
    built = catch_up_run.result["built"]
    assert (built["samples"], built["neighbors"]) == (DAYS[1:7], DAYS[2:8])


def test_daily_does_not_validate_on_incomplete_days(catch_up_run):
    result = catch_up_run.result
    assert (result["trained"]["graph_date"], result["verdict"]) == (DAYS[4], "promoted")


def test_rollback_of_the_first_champion_raises(catch_up_run):
    assert "no previous champion" in catch_up_run.rollback_error


def test_status_lists_incomplete_days(late_file_run):
    assert late_file_run.status_before["holes"] == [EMPTY_DAY, SMALL_DAY]


def test_status_after_a_late_file_lists_stale_days(late_file_run):
    tables = late_file_run.status_before["tables"]
    assert tables["impressions"]["stale"] == [DAYS[2]]
    assert tables["neighbors"]["stale"] == DAYS[3:5]
    assert tables["samples"] == {"built": [*DAYS[:2], *DAYS[5:7]], "stale": DAYS[2:5], "missing": [], "expired": []}


def test_daily_after_a_late_file_rebuilds_stale_days(late_file_run):
    built = late_file_run.result["built"]
    assert (built["samples"], built["neighbors"]) == (DAYS[2:5], DAYS[3:5])


def test_daily_after_a_late_file_trains_on_its_rows(catch_up_run, late_file_run):
    late_row_count = LATE_REQUEST_COUNT * shop.CANDIDATES_PER_REQUEST
    assert late_file_run.result["trained"]["rows"] == catch_up_run.result["trained"]["rows"] + late_row_count
