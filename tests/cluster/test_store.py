"""Sources, locks and checkpoints on a real S3 server, with a local Spark."""

import os
import subprocess

import pytest
import torch
from deltalake import write_deltalake

from hopline.etl.ingestion.day_content import FILE_KEY
from hopline.train.training.checkpoint import Checkpoint
from tests.cluster.services import BIN_DIRECTORY, BUCKET
from tests.support import locks, shop
from tests.support.ports import HOST, find_free_port
from tests.support.project import sort_rows
from tests.support.shop import DAYS

pytestmark = pytest.mark.cluster


def upload_log(log, file_format, uri, s3_filesystem, temporary_directory):
    if file_format == "csv":
        log.to_csv(uri, index=False)
    elif file_format == "parquet":
        local_file = temporary_directory / "upload.parquet"
        log.to_parquet(local_file)
        s3_filesystem.put_file(str(local_file), uri)
    elif file_format == "json":
        log.to_json(uri, orient="records", lines=True, date_format="iso")
    else:
        write_deltalake(uri, log, mode="overwrite", storage_options={"allow_http": "true"})


def ingest_impressions(project, source_path, lake):
    project.open(sources={"impressions": {"path": source_path}}, lake=lake).ingest(DAYS[0])
    # `FILE_KEY` depends on the location of the source.
    return sort_rows(row | {FILE_KEY: None} for row in project.read_table("impressions", lake=lake))


@pytest.mark.parametrize(
    ("file_format", "object_name", "source_path"),
    [
        ("csv", "csv/a day+1 %20.csv.gz", "csv"),
        ("parquet", "pattern/day=1/part.parquet", "pattern/*/*.parquet"),
        ("json", "json/log.jsonl", "json/log.jsonl"),
        ("delta", "delta", "delta"),
    ],
)
def test_ingest_from_s3_equals_local_ingest(s3_filesystem, project, file_format, object_name, source_path):
    prefix = f"s3://{BUCKET}/formats"
    for request_count in (20, 30):  # The second round overwrites the source, and ingestion must notice that.
        log = shop.generate_day_log(DAYS[0], request_count)
        upload_log(log, file_format, f"{prefix}/{object_name}", s3_filesystem, project.directory)
        expected_rows = ingest_impressions(project, str(shop.write_day(project, DAYS[0], log)), "local")
        assert len(expected_rows) == len(log)
        assert ingest_impressions(project, f"{prefix}/{source_path}", "lake") == expected_rows


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "wrong"}, "lake: cannot open"),
        ({"AWS_ENDPOINT_URL": f"http://{HOST}:{find_free_port()}", "AWS_MAX_ATTEMPTS": "1"}, "check AWS_ENDPOINT_URL"),
    ],
)
def test_ingest_inaccessible_store_exits_with_a_message(s3_filesystem, project, variables, message):
    project.configure(sources={"events": {"path": "logs"}}, lake=f"s3://{BUCKET}/lake")
    command = [BIN_DIRECTORY / "hopline", "ingest", f"--date={DAYS[0]}"]
    process = subprocess.run(
        command, cwd=project.directory, env=os.environ | variables, capture_output=True, text=True, timeout=120
    )
    assert process.returncode == 2, process.stderr
    assert message in process.stderr
    assert "Traceback" not in process.stderr


def test_lock_on_s3_has_one_holder_at_a_time(s3_filesystem, monkeypatch):
    locks.check_exclusion(f"s3://{BUCKET}/locks/shared", monkeypatch)


def test_lock_on_s3_expired_lease_is_taken_over(s3_filesystem, monkeypatch):
    locks.check_takeover(f"s3://{BUCKET}/locks/dead", monkeypatch)


def test_checkpoint_on_s3_is_replaced_and_removed(s3_filesystem):
    checkpoint = Checkpoint(f"s3a://{BUCKET}/checkpoints/state.pt", 0)
    for size in (3, 2_000_000):
        checkpoint.save({"weights": torch.arange(size)})
        assert torch.equal(checkpoint.load()["weights"], torch.arange(size))
    checkpoint.remove()
    assert not s3_filesystem.find(f"{BUCKET}/checkpoints")
