import pyarrow as pa
import pytest

from hopline.errors import InputError
from hopline.etl.delta import writer
from hopline.etl.delta.lake import Lake
from hopline.etl.delta.maintenance import TableMaintenance


def open_lake(project):
    return Lake(str(project.directory / "lake"), "UTC")


def write_day(lake, day):
    rows = lake.spark.createDataFrame([(day, 7)], "date int, value int")
    lake.overwrite_partitions("days", rows, {day: "fingerprint"})


def test_commit_after_a_concurrent_write_is_rejected(project):
    # Both objects take their snapshots before the concurrent write, as in a job that has lost its lock.
    stale_lake = open_lake(project)
    write_day(stale_lake, 20210601)
    stale_maintenance = TableMaintenance(stale_lake.root, "days", dry_run=False)
    assert stale_lake.find_stale_partitions("days", {20210603: "fingerprint"})

    write_day(open_lake(project), 20210602)

    with pytest.raises(InputError, match="another job wrote"):
        write_day(stale_lake, 20210603)
    with pytest.raises(InputError, match="another job wrote"):
        stale_maintenance.expire_days([20210601])
    assert sorted(row["date"] for row in project.read_table("days")) == [20210601, 20210602]


def test_files_invisible_to_the_driver_are_not_committed(project, monkeypatch):
    lake = open_lake(project)
    executor_files = pa.table(
        {"date": [20210601], "path": ["date=20210601/on-an-executor.parquet"], "size": [9], "rows": [1]}
    )
    monkeypatch.setattr(writer.ArrowFrame, "to_spark", lambda self: lake.spark.createDataFrame(executor_files))
    with pytest.raises(InputError, match=r"the executors wrote .* disks"):
        write_day(lake, 20210601)
    assert not (project.directory / "lake/days/_delta_log").exists()
