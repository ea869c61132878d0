"""A command builds the missing and stale partitions, and no others."""

import os
import shutil
from datetime import UTC

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from hopline.errors import InputError
from hopline.etl.delta import lake
from tests.support.project import ProjectDirectory, sort_rows
from tests.support.random_logs import DAYS, generate_logs, select_day

SETTINGS = {
    "sources": {"events": {"path": "events.csv"}, "impressions": {"path": "impressions.csv"}},
    "graph": {"window_days": 2},
    "samples": {"history_days": 1},
    "features": {"window_days": 2},
}
EVENTS, IMPRESSIONS = generate_logs(7, UTC)


def create_project(project):
    project.write_file("events.csv", EVENTS)
    project.write_file("impressions.csv", IMPRESSIONS)
    project.configure(**SETTINGS)


def build_samples(project):
    """Build the samples of `DAYS`, and return the days that were written, by table."""
    return project.open().samples(DAYS[-1], first=DAYS[0])["built"]


def ingest_sources(project):
    return project.open().ingest(DAYS[-1], first=DAYS[0])["built"]


@pytest.fixture(scope="module")
def project_backup(spark, tmp_path_factory):
    """A project with the samples of `DAYS`, and the path of a copy of its directory."""
    project = ProjectDirectory(tmp_path_factory.mktemp("project"))
    create_project(project)
    build_samples(project)
    return project, shutil.copytree(project.directory, tmp_path_factory.mktemp("backup"), dirs_exist_ok=True)


@pytest.fixture
def built_project(project_backup):
    """The built project, restored at its original path because the source index stores absolute paths."""
    project, backup_directory = project_backup
    shutil.rmtree(project.directory)
    shutil.copytree(backup_directory, project.directory)
    return project


def test_up_to_date_build_does_not_start_spark(built_project, monkeypatch):
    build_samples(built_project)  # The restored source files have new metadata, so Spark indexes them once more.
    monkeypatch.setattr(lake, "start_spark", lambda *arguments: pytest.fail("start_spark was called"))
    assert not build_samples(built_project)


def test_new_modification_time_rebuilds_nothing(built_project):
    os.utime(built_project.directory / "events.csv", (1, 1))
    assert not build_samples(built_project)


def test_changes_rebuild_only_dependent_partitions(built_project):
    removed_events = select_day(EVENTS, DAYS[3])[:40]
    built_project.write_file("events.csv", [event for event in EVENTS if event not in removed_events])
    assert build_samples(built_project) == {
        "events": [DAYS[3]],
        "edges": [DAYS[3]],
        "neighbors": DAYS[4:6],
        "nodes": DAYS[4:6],
        "aggregates": [DAYS[3]],
        "counters": DAYS[4:6],
        "samples": DAYS[3:6],
    }

    overrides = ["samples.history=3", "graph.relations={i2i: {}}"]
    built_days = built_project.open(*overrides).samples(DAYS[5])["built"]
    assert built_days.keys() == {"edges", "neighbors", "nodes", "samples"}

    built_project.open(*overrides, "lake=fresh").samples(DAYS[5])
    for table in ("neighbors", "nodes", "samples"):
        expected = sort_rows(built_project.read_table(table, lake="fresh"))
        assert sort_rows(built_project.read_table(table, DAYS[5])) == expected


def test_external_properties_are_harmless_or_rejected(built_project, spark):
    events_table = f"delta.`{built_project.directory}/lake/events`"
    spark.sql(f"ALTER TABLE {events_table} SET TBLPROPERTIES ('owner.team' = 'search')")
    spark.sql(f"COMMENT ON TABLE {events_table} IS 'Clicks'")
    assert not ingest_sources(built_project)

    spark.sql(f"ALTER TABLE {events_table} SET TBLPROPERTIES ('delta.enableDeletionVectors' = true)")
    with pytest.raises(InputError, match="deletion vectors"):
        ingest_sources(built_project)


def test_days_that_another_tool_changes_are_rebuilt(built_project):
    expected = sort_rows(built_project.read_table("samples"))
    samples = DeltaTable(built_project.directory / "lake/samples")
    samples.delete(f"date = {DAYS[1]}")
    samples.optimize.z_order(["user"], partition_filters=[("date", "=", str(DAYS[3]))])
    assert built_project.open().samples(DAYS[1])["built"] == {"samples": [DAYS[1]]}
    assert built_project.open().status()["tables"]["samples"]["stale"] == [DAYS[3]]
    assert build_samples(built_project) == {"samples": [DAYS[3]]}
    assert sort_rows(built_project.read_table("samples")) == expected


def test_foreign_table_is_not_overwritten(project):
    create_project(project)
    write_deltalake(project.directory / "lake/events", pa.table({"date": [DAYS[0]], "value": [1]}), partition_by="date")
    with pytest.raises(InputError, match="did not write"):
        ingest_sources(project)
    assert project.get_table_versions()["events"] == 0
    assert pq.read_table(project.directory / "lake/events").num_rows == 1
