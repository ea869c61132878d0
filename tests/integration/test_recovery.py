"""After any failure or change of inputs, rerunning `hopline daily` gives the same result as a build from nothing."""

import json
import os
import random
import signal
import subprocess
import sys
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import mlflow
import pytest
from deltalake import DeltaTable

from hopline.storage.locks import acquire_lock
from hopline.train.tracking.registry import Registry
from hopline.train.training.checkpoint import Checkpoint
from tests.support import shop
from tests.support.mlflow_access import create_client
from tests.support.project import ProjectDirectory, sort_rows
from tests.support.shop import DAYS

SEED_COUNT = int(os.environ.get("HOPLINE_TEST_SEEDS", 1))
CHANGES = ["late file", "edited file", "removed file", "new setting", "new day"]
OVERRIDES = ["graph.top_n=2", "graph.window_days=3", "samples.history=3", "samples.history_days=1", "train.seed=2"]
DURABLE_WRITES = [
    (DeltaTable, "create_write_transaction"),
    (Checkpoint, "save"),
    (mlflow.MlflowClient, "create_model_version"),
    (mlflow.MlflowClient, "set_model_version_tag"),
    (mlflow.MlflowClient, "set_registered_model_alias"),
]


class InjectedFailure(BaseException):
    """It simulates a kill, so `except Exception` must not catch it."""


def run_with_write_limit(write_limit, command, *arguments):
    """Call `command`, and fail each durable write after the first `write_limit`, on any thread.

    Return the command's result, or None if an injected failure ended it.
    """
    write_indices = count()

    def limit_writes(write):
        def write_or_fail(*args, **kwargs):
            if next(write_indices) >= write_limit:
                raise InjectedFailure
            return write(*args, **kwargs)

        return write_or_fail

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in DURABLE_WRITES:
            patch.setattr(owner, name, limit_writes(getattr(owner, name)))
        try:
            result = command(*arguments)
        except InjectedFailure:
            return None
    assert next(write_indices) <= write_limit, "the command suppressed an injected failure"
    return result


def edit_file_keeping_size_and_mtime(api, file):
    original_stat = file.stat()
    api.status()  # It indexes the file as it is before the edit.
    file.write_text(file.read_text().replace(",i1,", ",i2,"))
    os.utime(file, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))


def start_process(stack, command, directory):
    """Start `command`, and kill it when the `ExitStack` closes."""
    process = subprocess.Popen(command, cwd=directory, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    stack.enter_context(process)
    stack.callback(process.kill)
    return process


def wait_for_log_line(process, text):
    assert any(text in line for line in process.stderr), f"the process ended without logging {text!r}"


@pytest.fixture(scope="module")
def built_project(spark, tmp_path_factory):
    """Return a project with six days of samples. The tests that share it use different model names."""
    project = ProjectDirectory(tmp_path_factory.mktemp("recovery"))
    shop.create_shop_project(project, DAYS[:6])
    project.open().samples(DAYS[5], first=DAYS[0])
    return project


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_daily_after_changes_and_failures_equals_fresh_build(project, seed):
    rng = random.Random(seed)
    last_day, overrides, failure_count = DAYS[3], [], 0
    shop.create_shop_project(project, DAYS[:4], shop.FULL_SETTINGS)
    api = project.open()
    api.daily(last_day, first=DAYS[0])
    first_file = project.directory / f"logs/{DAYS[0]}.csv"
    for change_number, change in enumerate(rng.sample(CHANGES, len(CHANGES)), 1):
        day = rng.choice(range(DAYS[0], last_day + 1))
        if change == "late file":
            shop.write_day(project, day, shop.generate_day_log(day, 30, seed=change_number), "-late")
        elif change == "edited file":
            edit_file_keeping_size_and_mtime(api, shop.write_day(project, day))
        elif change == "removed file":
            api.ingest(DAYS[0])
            first_file.rename(project.directory / "removed.csv")
        elif change == "new setting":
            overrides = [rng.choice(OVERRIDES)]
            api = project.open(*overrides)
        else:
            last_day += 1
            shop.write_day(project, last_day)
        write_limit = rng.choice([rng.randrange(8), rng.randrange(30)])
        if run_with_write_limit(write_limit, api.daily, last_day) is None:
            failure_count += 1
        assert Registry(api.config.mlflow).get_version_by_alias("champion")
    assert failure_count > 0

    recovered = api.daily(last_day)
    if not first_file.exists():  # Only the recovered lake has kept its rows.
        (project.directory / "removed.csv").rename(first_file)
    expected = project.open(*overrides, "lake=fresh", "mlflow.model=fresh").daily(last_day, first=DAYS[0])
    for table in ("impressions", "events", "neighbors", "nodes", "samples"):
        assert sort_rows(project.read_table(table)) == sort_rows(project.read_table(table, lake="fresh")), table
    assert (recovered["auc"], recovered["logloss"]) == (expected["auc"], expected["logloss"])
    assert recovered["champion"]["graph_date"] == last_day + 1
    assert not any(states["stale"] or states["missing"] for states in api.status()["tables"].values())


def test_promote_rerun_recovers_from_a_failure_at_any_write(built_project):
    api = built_project.open("mlflow.model=promotion")
    champion = api.daily(DAYS[3])["champion"]
    challenger = api.train(DAYS[3])["version"]
    registry = Registry(api.config.mlflow)
    failure_count = 0
    while (result := run_with_write_limit(failure_count, api.promote, DAYS[4])) is None:
        assert registry.get_version_by_alias("champion").number == champion["version"]
        failure_count += 1
    assert failure_count > 10
    assert result["champion"] == champion | {"version": challenger + 1, "weights": challenger, "graph_date": DAYS[5]}
    assert api.rollback()["champion"]["weights"] == champion["weights"]


def test_daily_waits_for_another_job_and_resumes_after_kill(built_project):
    slow_training = ["train.epochs=7", "train.patience=7", "train.batch_size=32"]
    expected = built_project.open(*slow_training, "mlflow.model=uninterrupted").daily(DAYS[3])
    config, directory = built_project.configure(), built_project.directory
    command = [Path(sys.executable).with_name("hopline"), "daily", "--json", f"--date={DAYS[3]}"]
    command += [f"--set={override}" for override in slow_training]

    with ExitStack() as stack:
        with acquire_lock(f"{config.lake}/_hopline/lock", "the lake"):
            first_job = start_process(stack, command, directory)
            wait_for_log_line(first_job, "waiting for another job on the lake")
        wait_for_log_line(first_job, "epoch 2")
        first_job.send_signal(signal.SIGSTOP)
        second_job = start_process(stack, command, directory)
        wait_for_log_line(second_job, "waiting for another job on the same training")
        first_job.kill()
        assert first_job.wait() == -signal.SIGKILL
        wait_for_log_line(second_job, "resuming after")
        result = json.loads(second_job.communicate()[0])

    for key in ("auc", "logloss", "verdict"):
        assert result[key] == expected[key]
    client = create_client(config)
    runs = client.search_runs([client.get_experiment_by_name("hopline").experiment_id])
    assert sorted(run.info.status for run in runs) == ["FINISHED", "KILLED"]
    assert not list((directory / "lake/_hopline/training").glob("*.pt"))
