"""A signal or a full disk ends a command without a traceback, and a dead job's temporary files can be deleted."""

import os
import resource
import signal
import sqlite3
import subprocess
import sys
from contextlib import contextmanager

import duckdb
import numpy as np
import pyarrow as pa
import pytest
import torch
from deltalake import write_deltalake

from hopline.jobs.cli.disk_space import describe_full_disk
from hopline.storage.temporary_files import delete_if_unlocked
from hopline.train.training.checkpoint import Checkpoint

# The command writes a temporary file, and then waits for a thread that never ends.
BLOCKED_COMMAND = """
import tempfile, threading
from hopline.jobs import cli

def block():
    tempfile.mkstemp()
    thread = threading.Thread(target=threading.Event().wait, daemon={is_daemon})
    thread.start()
    try:
        print("started", flush=True)
        thread.join()
    finally:
        {cleanup}

cli.COMMANDS["schema"] = cli.COMMANDS["schema"]._replace(function="__main__:block")
cli.main(["schema"])
"""
FILE_SIZE_LIMIT = 1 << 20


@contextmanager
def start_blocked_command(temporary_directory, cleanup="pass"):
    with subprocess.Popen(
        [sys.executable, "-c", BLOCKED_COMMAND.format(cleanup=cleanup, is_daemon="wait" not in cleanup)],
        env=os.environ | {"TMPDIR": str(temporary_directory)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert process.stdout.readline() == "started\n"
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("number", "status", "cleanup"),
    [(signal.SIGINT, 130, "1 / 0"), (signal.SIGTERM, 143, "pass"), (signal.SIGTERM, 143, "threading.Event().wait()")],
)
def test_stop_signal_ends_the_command_and_deletes_its_files(tmp_path, number, status, cleanup):
    with start_blocked_command(tmp_path, cleanup) as process:
        process.send_signal(number)
        assert process.communicate(timeout=60) == ("", f"hopline: stopped by {number.name}\n")
    assert process.returncode == status
    assert not list(tmp_path.iterdir())


def test_job_directory_is_deleted_only_after_its_job_dies(tmp_path):
    with start_blocked_command(tmp_path):
        (directory,) = tmp_path.iterdir()
        assert not delete_if_unlocked(directory, dry_run=False)
        assert len(list(directory.iterdir())) == 1
    assert delete_if_unlocked(directory, dry_run=False)
    assert not directory.exists()


WRITERS = {
    "numpy": lambda path, values: values.tofile(path),
    "torch": lambda path, values: torch.save(torch.from_numpy(values), path),
    "checkpoint": lambda path, values: Checkpoint(str(path), 0).save({"values": torch.from_numpy(values)}),
    "deltalake": lambda path, values: write_deltalake(path, pa.table({"value": values})),
    "duckdb": lambda path, values: duckdb.connect().from_arrow(pa.table({"value": values})).write_csv(str(path)),
    "sqlite": lambda path, values: sqlite3.connect(path).execute("CREATE TABLE t AS SELECT ?", [values.tobytes()]),
}


@pytest.mark.parametrize("library", WRITERS)
def test_failed_write_of_each_library_is_described(tmp_path, library):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (FILE_SIZE_LIMIT, limits[1]))
    try:
        with pytest.raises(Exception) as raised:  # noqa: PT011
            WRITERS[library](tmp_path / "output", np.random.default_rng(0).random(FILE_SIZE_LIMIT))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "free some disk space" in describe_full_disk(raised.value, None)
    assert not list(tmp_path.glob("output.*"))


def test_other_error_is_not_described_as_a_full_disk():
    assert describe_full_disk(PermissionError(13, "Permission denied"), None) is None
