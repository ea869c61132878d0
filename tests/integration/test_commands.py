"""The command line, the scripts for `spark-submit`, and the demos."""

import json
import os
import shlex
import subprocess
import sys
from datetime import UTC
from pathlib import Path

import pandas as pd
import pytest

from hopline.jobs import cli
from tests.support.project import preserve_logging
from tests.support.random_logs import generate_logs

BIN_DIRECTORY = Path(sys.executable).parent
JOBS_DIRECTORY = Path(__file__).parents[2] / "jobs"

# The demos run on smaller logs, which these module constants of their generators give.
DEMO_SIZES = {
    "shop": {
        "USER_COUNT": 1200,
        "INTENT_COUNT": 80,
        "INITIAL_ITEM_COUNT": 1200,
        "NEW_ITEMS_PER_DAY": 40,
        "SESSIONS_PER_DAY": 500,
    },
    "travel": {
        "FAMILY_COUNT": 800,
        "TICKET_DAY_COUNT": 30,
        "FAMILY_ORDERS_PER_YEAR": 50,
        "REQUESTS_PER_DAY": 1500,
        "AD_DAY_COUNT": 12,
    },
}
# The window of the counters covers the smaller logs, and needs no rollups.
DEMO_OVERRIDES = ("features.window_days=30", "model.hidden=[32]", "model.boosting.rounds=30", "train.days=3")


@pytest.fixture
def run_cli(project, monkeypatch, capsys):
    """Yield a function that runs the command line in the project directory and returns its standard output."""

    def run_arguments(*arguments):
        cli.main(list(arguments))
        return capsys.readouterr().out

    monkeypatch.chdir(project.directory)
    with preserve_logging():
        yield run_arguments


@pytest.fixture
def event_logs(project):
    project.write_file("events.csv", generate_logs(0, UTC)[0])
    project.write_file("items.csv", "item,price\n7,1.5\n")
    items = {"path": "items.csv", "features": {"price": "number"}}
    project.configure(
        sources={"events": {"path": "events.csv"}, "items": items},
        graph={"relations": {"i2i": {}}},
        features={"window_days": 2},
        train={"epochs": 1, "days": 1},
    )


def shrink_demo_logs(monkeypatch, scenario):
    for name, value in DEMO_SIZES[scenario].items():
        monkeypatch.setattr(f"hopline.jobs.synthetic_logs.{scenario}.{name}", value)


def submit_script(project, script, *arguments):
    """Run a script with `spark-submit`, check that it succeeds with little output, and return its standard output."""
    process = subprocess.run(
        [BIN_DIRECTORY / "spark-submit", JOBS_DIRECTORY / script, "--date", "2021-03-15", *arguments],
        cwd=project.directory,
        env=os.environ | {"PATH": f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        text=True,
        check=False,
    )
    output = process.stdout + process.stderr
    assert process.returncode == 0, output
    assert len(output.splitlines()) < 12
    return process.stdout


def test_spark_submit_scripts_run_beside_user_modules(project, event_logs):
    for name in ("train", "graph", "etl", "jobs"):
        project.write_file(f"{name}.py", "raise RuntimeError('a module in the working directory was imported')")

    assert "rows in neighbors" in submit_script(project, "build_graph.py")
    project.open().samples(20210316, first=20210314)  # The running session builds the inputs of training faster.
    trained = json.loads(submit_script(project, "train_model.py", "--json"))
    assert {"version", "auc", "logloss", "rows_per_second"} <= trained.keys()
    assert "not click rates" in submit_script(project, "score.py")
    for script in ("ingest.py", "build_samples.py"):
        assert "up to date" in submit_script(project, script)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("graph --date 2021-13-01", "not a date"),
        ("graph --date=", "give --date"),
        ("samples", "give --date"),
        ("graph --date 20210301 --from 20210302", "is after"),
        ("graph --date 20210301 --config none.yaml", "none.yaml: No such file"),
        ("samples --date 20210315 --set sources.events.path=none", "no file"),
        ("train --date 20210315 --from 20210315", "no day to train on"),
        ("score --date 20210315", "run 'hopline train' first"),
    ],
)
def test_cli_input_error_exits_with_2_and_one_line(event_logs, run_cli, capsys, arguments, message):
    with pytest.raises(SystemExit, match="2"):
        run_cli(*arguments.split())
    output = capsys.readouterr()
    assert not output.out
    assert message in output.err
    assert len(output.err.splitlines()) == 1


def test_shop_demo_ranks_the_graph_model_above_base(project, run_cli, monkeypatch):
    shrink_demo_logs(monkeypatch, "shop")
    project.write_file("hopline.yaml", "an invalid configuration, which the demo must not read")
    overrides = (*DEMO_OVERRIDES, "train.epochs=1", "train.batch_size=512")
    output = run_cli("demo", *(f"--set={override}" for override in overrides))
    model_rows = [line.split() for line in output.splitlines() if line.startswith(("base", "graph_context"))]
    aucs = {row[0]: float(row[1]) for row in model_rows}
    assert aucs["graph_context"] > aucs["base"] + 0.01 > 0.6
    assert "data is generated" in output
    assert "mlflow ui" in output

    log_files = sorted((project.directory / "demo/logs/impressions").iterdir())
    items_by_day = [pd.read_parquet(file)["item"] for file in log_files]
    assert len(items_by_day) == 15
    assert len(set(items_by_day[-1]) - set(pd.concat(items_by_day[:-1]))) > 20


def test_travel_demo_compares_models_and_suggests_a_command(project, run_cli, monkeypatch):
    shrink_demo_logs(monkeypatch, "travel")
    overrides = (*DEMO_OVERRIDES, "train.epochs=2", "train.batch_size=256", "compare.workers=1")
    lines = run_cli("demo", "--scenario", "travel", *(f"--set={override}" for override in overrides)).splitlines()
    header_index = next(index for index, line in enumerate(lines) if line.startswith("model"))
    model_rows = [line.split() for line in lines[header_index + 1 : header_index + 5]]
    aucs = {row[0]: float(row[2]) for row in model_rows}
    assert aucs["wide_deep_gr"] > max(aucs["wide_deep"], aucs["fm"], aucs["item_cf"]) + 0.5

    suggested_command = next(line for line in lines if line.startswith("  hopline neighbors"))
    assert "user user-7 on 20210614" in run_cli(*shlex.split(suggested_command)[1:])
    assert len(list(project.directory.glob("neighbors-*.html"))) == 1
