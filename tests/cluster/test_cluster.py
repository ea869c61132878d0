"""`hopline daily` on a standalone cluster with S3 and an MLflow server, compared with a local run."""

import json
import os
import random
import re
import subprocess
import sys
from datetime import UTC
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable

from hopline.etl.ingestion.day_content import FILE_KEY
from hopline.storage.data_files import read_files
from hopline.storage.snapshot import Snapshot
from hopline.train.tracking.registry import Registry
from tests.cluster.services import BIN_DIRECTORY, BUCKET, kill_process_group
from tests.support.mlflow_access import load_pyfunc_model
from tests.support.ports import HOST, find_free_port
from tests.support.project import ProjectDirectory, sort_rows
from tests.support.random_logs import DAYS, ITEMS, generate_logs, generate_tickets

pytestmark = pytest.mark.cluster

JOBS_DIRECTORY = Path(__file__).parents[2] / "jobs"
DAY = DAYS[-2]
TABLES = ("events", "tickets", "items", "neighbors", "nodes", "habits", "negative_pools", "samples")
SETTINGS = {
    "sources": {
        "events": {"path": "events.csv"},
        "tickets": {"path": "tickets.csv"},
        "items": {"path": "items.csv", "features": {"kind": "category"}},
    },
    "graph": {"window_days": 3, "top_n": 3, "pagerank": True, "max_partners": 12},
    "samples": {"history": 4, "history_days": 2},
    "model": {"dim": 4, "hidden": [8]},
    "train": {"days": 2, "epochs": 2, "batch_size": 64, "min_count": 1, "checkpoint_minutes": 0},
    "daily": {"min_share": 0},
}


def read_sorted_rows(project, table):
    lake = project.configure().lake
    snapshot = Snapshot.load_latest(lake, table)
    schema = pa.schema(DeltaTable(f"{lake}/{table}").schema().to_arrow())
    schema = pa.schema(field for field in schema if field.name != FILE_KEY)  # It depends on the source's location.
    return sort_rows(read_files(snapshot.list_files(snapshot.files_by_day), schema).to_pylist())


def assert_same_tables(project, expected_project):
    for table in TABLES:
        expected_rows = read_sorted_rows(expected_project, table)
        assert expected_rows
        assert read_sorted_rows(project, table) == expected_rows, table


def create_s3_project(directory, tracking_uri, name):
    """Return a project whose sources and lake are on S3. `name` names both its lake and its registered model."""
    sources = {
        source_name: source | {"path": f"s3a://{BUCKET}/logs/{source['path']}"}
        for source_name, source in SETTINGS["sources"].items()
    }
    locations = {"lake": f"s3a://{BUCKET}/{name}", "mlflow": {"tracking_uri": tracking_uri, "model": name}}
    project = ProjectDirectory(directory)
    project.configure(**SETTINGS | {"sources": sources} | locations)
    return project


def submit_job(project, master_url, script, *arguments):
    """Start `spark-submit`, and return its process. The executors use a Python with no packages installed."""
    command = [BIN_DIRECTORY / "spark-submit", "--master", master_url, "--executor-memory", "1500m"]
    command += ["--conf", "spark.sql.shuffle.partitions=3"]
    command += ["--conf", "spark.executor.extraJavaOptions=-XX:TieredStopAtLevel=1"]
    variables = {
        "PYSPARK_DRIVER_PYTHON": sys.executable,
        "PYSPARK_PYTHON": str(Path(sys.executable).resolve()),
        "PATH": f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}",
        "SPARK_LOCAL_IP": HOST,
    }
    return subprocess.Popen(
        [*command, script, *map(str, arguments)],
        cwd=project.directory,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def wait_for_output(process, expected_exit_code=0):
    output = process.communicate(timeout=900)[0]
    assert process.returncode == expected_exit_code, output[-6000:]
    return output


@pytest.fixture(scope="module")
def local_run(s3_filesystem, spark, tmp_path_factory):
    """Write the logs, upload a copy of them to S3, and run `daily` locally."""
    project, rng = ProjectDirectory(tmp_path_factory.mktemp("local")), random.Random(0)
    items = [{"item": item, "kind": rng.choice("abc")} for item in sorted({item.strip() for item in ITEMS})]
    for name, rows in {"events": generate_logs(11, UTC)[0], "tickets": generate_tickets(0), "items": items}.items():
        s3_filesystem.put_file(str(project.write_file(f"{name}.csv", rows)), f"{BUCKET}/logs/{name}.csv")
    return SimpleNamespace(project=project, result=project.open(**SETTINGS).daily(DAY))


@pytest.fixture(scope="module")
def master_url(services):
    master_url = services.start_spark_master()
    services.start_spark_worker("first", master_url)
    return master_url


@pytest.fixture(scope="module")
def second_worker(services, master_url):
    return services.start_spark_worker("second", master_url)


@pytest.fixture(scope="module")
def cluster_run(local_run, master_url, second_worker, tracking_uri, tmp_path_factory):
    project = create_s3_project(tmp_path_factory.mktemp("cluster"), tracking_uri, "cluster")
    output = wait_for_output(submit_job(project, master_url, JOBS_DIRECTORY / "daily.py", "--date", DAY, "--json"))
    return SimpleNamespace(project=project, result=json.loads(output.splitlines()[-1]))


def test_daily_on_two_workers_gives_the_local_tables(local_run, cluster_run, services, s3_filesystem):
    assert_same_tables(cluster_run.project, local_run.project)
    assert cluster_run.result["built"] == local_run.result["built"]
    assert cluster_run.result["trained"]["rows"] == local_run.result["trained"]["rows"]
    for worker in ("first", "second"):
        assert any("Finished task" in log.read_text() for log in (services.directory / worker).glob("*/*/stderr"))
    assert not s3_filesystem.glob(f"{BUCKET}/cluster/_hopline/training/*.pt*")


def test_model_loads_from_the_server_with_files_on_s3(cluster_run, s3_filesystem):
    config = cluster_run.project.configure()
    assert Registry(config.mlflow).get_version_by_alias("challenger").graph_date == DAY
    assert s3_filesystem.glob(f"{BUCKET}/mlflow/**/weights.pt")
    request = {"user": "1", "candidates": ["a", "b"]}
    request |= {name: [] for name in ("item_history", "item_age", "query_history", "query_age")}
    (scores,) = load_pyfunc_model(config, "models:/cluster@challenger").predict(pd.DataFrame([request]))["scores"]
    assert [0 < score < 1 for score in scores] == [True, True]


def test_score_on_the_cluster_equals_local_scores(local_run, cluster_run, master_url, tracking_uri):
    wait_for_output(submit_job(cluster_run.project, master_url, JOBS_DIRECTORY / "score.py", "--date", DAY))
    local_run.project.open(f"mlflow.tracking_uri={tracking_uri}", "mlflow.model=cluster").score(DAY)
    expected = pd.DataFrame(read_sorted_rows(local_run.project, "scores"))
    actual = pd.DataFrame(read_sorted_rows(cluster_run.project, "scores"))
    assert len(expected)
    pd.testing.assert_frame_equal(expected, actual, atol=1e-6)


def test_train_two_ranks_read_s3_and_register_once(cluster_run):
    project = cluster_run.project
    command = [BIN_DIRECTORY / "torchrun", "--nproc-per-node=2"]
    command += [f"--master-addr={HOST}", f"--master-port={find_free_port()}"]
    command += [JOBS_DIRECTORY / "train_model.py", f"--date={DAYS[-3]}", "--set=mlflow.model=ranks", "--json"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    process = subprocess.run(
        command, cwd=project.directory, env=environment, capture_output=True, text=True, timeout=600
    )
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout)["rows"] == cluster_run.result["trained"]["rows"]
    registry = Registry(project.configure("mlflow.model=ranks").mlflow)
    assert registry.get_aliases() == {"challenger": 1}
    assert len(registry.find_runs(registry.get_version(1).tags["inputs"])) == 1


def test_status_on_s3_equals_the_local_status(local_run, cluster_run):
    assert cluster_run.project.open().status()["tables"] == local_run.project.open().status()["tables"]


def test_clean_on_s3_compacts_and_loses_no_row(local_run, cluster_run):
    api = cluster_run.project.open("clean.grace_hours=0")
    assert any(table["compacted"] for table in api.clean()["tables"].values())
    assert not any(table["deleted_files"] for table in api.clean(dry_run=True)["tables"].values())
    assert_same_tables(cluster_run.project, local_run.project)


def test_executors_without_libraries_exit_with_a_message(cluster_run, master_url, tmp_path):
    script = tmp_path / "without_archives.py"
    script.write_text(
        "from hopline.etl.spark import executors\n"
        "executors.ARCHIVE_DIRECTORY /= 'none'\n"
        "from hopline.jobs.cli import main\n"
        f"main(['graph', '--date={DAYS[1]}'])\n"
    )
    output = wait_for_output(submit_job(cluster_run.project, master_url, script), expected_exit_code=2)
    assert "the executors' Python lacks deltalake, duckdb" in output
    assert "run 'hopline pack'" in output


def test_daily_killed_worker_changes_no_table(local_run, services, master_url, tracking_uri, tmp_path):
    worker = services.start_spark_worker("killed", master_url)
    project = create_s3_project(tmp_path, tracking_uri, "killed")
    process = submit_job(project, master_url, JOBS_DIRECTORY / "daily.py", "--date", DAY)
    # The worker now holds shuffle files and partitions of the ranked lists, from which two tables will be written.
    assert any(re.search("ranked neighbors", line) for line in process.stdout)
    kill_process_group(worker)
    wait_for_output(process)
    assert_same_tables(project, local_run.project)
