"""`hopline clean` deletes what is no longer needed, and nothing else.

Each module fixture advances the same project by one step and records what it observes. The tests read those records.
"""

import os
import re
import time
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from hopline.etl.delta.maintenance import TableMaintenance
from hopline.etl.delta.writer import commit_partitions
from hopline.storage.snapshot import Snapshot
from hopline.train.tracking.registry import Registry
from tests.support import shop
from tests.support.project import ProjectDirectory
from tests.support.shop import DAYS

SHORT_RETENTION = "clean={keep_days: 4, grace_hours: 0}"
CHECKPOINT_INTERVAL = 100  # Delta writes a checkpoint after this many commits.


def count_rows_at_version(project, table, version):
    files = DeltaTable(project.directory / "lake" / table, version).file_uris()
    return pq.read_table(files, partitioning=None).num_rows


def list_partition_files(project, table, day):
    return list((project.directory / f"lake/{table}/date={day}").glob("*"))


def read_retained_day(project):
    return {table: project.read_table(table, DAYS[8]) for table in ("samples", "neighbors", "nodes", "events")}


@pytest.fixture(scope="module")
def lake(spark, tmp_path_factory):
    """Build ten days, with a champion from the fourth and a refused challenger from the tenth, and add stray files."""
    project = ProjectDirectory(tmp_path_factory.mktemp("clean"))
    config = shop.create_shop_project(project, DAYS[:11], shop.FULL_SETTINGS)
    project.run_command("daily", f"--from={DAYS[0]}", f"--date={DAYS[3]}", overrides=[SHORT_RETENTION])
    pinned_version = Registry(config.mlflow).get_oldest_table_versions(config.lake)["samples"]
    pinned_row_count = count_rows_at_version(project, "samples", pinned_version)
    # The challenger is refused, so the champion pins an older table version than the challenger does.
    project.open("promote.calibration=[8, 9]").daily(DAYS[9])
    # The grace period must start when a file is replaced, and not at its modification time.
    for file in project.directory.glob("lake/*/date=*/*"):
        os.utime(file, (0, 0))
    return SimpleNamespace(
        project=project,
        pinned_version=pinned_version,
        pinned_row_count=pinned_row_count,
        retained_rows=read_retained_day(project),
        orphan_file=project.write_file(f"lake/events/date={DAYS[9]}/part-00000-of-a-killed-job.parquet", "truncated"),
        checkpoint_file=project.write_file("lake/_hopline/training/old.pt", "x"),
        user_file=project.write_file("lake/notes/readme.txt", "x"),
    )


@pytest.fixture(scope="module")
def dry_run(lake):
    times_before = shop.get_modification_times(lake.project)
    result = lake.project.open(SHORT_RETENTION).clean(dry_run=True)
    output = lake.project.run_command("clean", "--dry-run", overrides=[SHORT_RETENTION])
    times_after = shop.get_modification_times(lake.project)
    return SimpleNamespace(result=result, output=output, times_before=times_before, times_after=times_after)


@pytest.fixture(scope="module")
def default_clean(lake, dry_run):
    return SimpleNamespace(result=lake.project.open().clean(), has_checkpoint=lake.checkpoint_file.exists())


@pytest.fixture(scope="module")
def first_clean(lake, default_clean):
    project = lake.project
    result = project.open(SHORT_RETENTION).clean()
    stray_files = (lake.orphan_file, lake.checkpoint_file, lake.user_file)
    return SimpleNamespace(
        result=result,
        retained_rows=read_retained_day(project),
        sample_file_count=len(DeltaTable(project.directory / "lake/samples").file_uris()),
        remaining_stray_files=[file for file in stray_files if file.exists()],
        expired_impression_files=list_partition_files(project, "impressions", DAYS[0]),
        pinned_row_count=count_rows_at_version(project, "samples", lake.pinned_version),
    )


@pytest.fixture(scope="module")
def second_clean(lake, first_clean):
    times_before = shop.get_modification_times(lake.project)
    output = lake.project.run_command("clean", overrides=[SHORT_RETENTION])
    times_after = shop.get_modification_times(lake.project)
    return SimpleNamespace(output=output, times_before=times_before, times_after=times_after)


@pytest.fixture(scope="module")
def later_builds(lake, second_clean):
    """Add a late file for an expired day, build that day, and promote a new champion."""
    project, api = lake.project, lake.project.open(SHORT_RETENTION)
    shop.write_day(project, DAYS[1], shop.generate_day_log(DAYS[1], 9, seed=1), "-late")
    return SimpleNamespace(
        expired_day=api.samples(DAYS[1]),
        retained_days=api.samples(DAYS[9], first=DAYS[6]),
        daily=project.open("promote.calibration=[0, 9]", "promote.margin=0.5").daily(DAYS[10]),
        status=api.status(),
    )


def test_clean_dry_run_writes_nothing(dry_run):
    assert dry_run.times_after == dry_run.times_before


def test_clean_within_the_grace_period_deletes_nothing(default_clean):
    assert not any(table["deleted_files"] for table in default_clean.result["tables"].values())
    assert default_clean.has_checkpoint


def test_clean_expires_the_days_that_the_dry_run_lists(dry_run, first_clean):
    tables = first_clean.result["tables"]
    assert tables["samples"]["expired"] == dry_run.result["tables"]["samples"]["expired"] == DAYS[:6]
    assert tables["events"]["expired"] == DAYS[:4]
    assert f"samples: expired {DAYS[0]} to {DAYS[5]}" in dry_run.output


def test_clean_compacts_retained_days_and_keeps_their_rows(lake, first_clean):
    assert first_clean.retained_rows == lake.retained_rows
    assert first_clean.sample_file_count == 4


def test_clean_deletes_unused_files_but_not_user_files(lake, first_clean):
    assert first_clean.remaining_stray_files == [lake.user_file]
    assert not first_clean.expired_impression_files


def test_clean_keeps_the_version_that_the_champion_pins(lake, first_clean):
    assert first_clean.pinned_row_count == lake.pinned_row_count


def test_clean_rerun_writes_nothing(second_clean):
    assert "nothing to clean" in second_clean.output
    assert second_clean.times_after == second_clean.times_before


def test_building_one_expired_day_rebuilds_no_other_day(later_builds):
    assert len(later_builds.expired_day["built"]["samples"]) == 1
    assert not later_builds.retained_days["built"]
    assert (later_builds.daily["built"]["samples"], later_builds.daily["verdict"]) == ([DAYS[10]], "promoted")
    assert later_builds.status["tables"]["samples"]["expired"] == [DAYS[0], *DAYS[2:6]]


def test_clean_deletes_a_version_that_no_alias_pins(lake, later_builds):
    lake.project.open(SHORT_RETENTION).clean()
    assert not list_partition_files(lake.project, "samples", DAYS[0])


def backdate_delta_log(log_directory, day_count):
    timestamp = int(time.time()) - day_count * 86_400
    for file in log_directory.iterdir():
        if file.suffix == ".json":
            file.write_text(re.sub(r'(?i)(timestamp"):\d+', rf"\1:{timestamp}000", file.read_text()))
        os.utime(file, (timestamp, timestamp))


def test_pinned_version_outlives_delta_log_retention(project):
    config = shop.create_shop_project(project, DAYS[:1])
    project.open().ingest(DAYS[0])
    table_directory = project.directory / "lake/impressions"
    pinned = Snapshot.load_latest(config.lake, "impressions")
    for _ in range(2):  # Each round passes a checkpoint, at which Delta would delete commits older than 30 days.
        table = DeltaTable(table_directory)
        for _ in range(CHECKPOINT_INTERVAL):
            commit_partitions(table, [], DAYS[:1], pinned.format_metadata())
            table.update_incremental()
        backdate_delta_log(table_directory / "_delta_log", day_count=40)
    assert TableMaintenance(config.lake, "impressions", dry_run=False).vacuum_files(pinned.version, grace_hours=0) == 0
    assert count_rows_at_version(project, "impressions", pinned.version) == 2400

    assert TableMaintenance(config.lake, "impressions", dry_run=False).vacuum_files(None, grace_hours=0) > 0
    assert len(list((table_directory / "_delta_log").iterdir())) < 20
    assert Snapshot.load_latest(config.lake, "impressions").fingerprints == pinned.fingerprints
