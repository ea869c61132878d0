"""Helpers that the benchmarks share: running and timing a command, and writing a project with generated data."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from field_rows import FIELDS, write_field_rows
from search_log import write_search_log

from hopline.etl.spark.session import get_local_tuning
from hopline.schema.dates import list_preceding_days, parse_day
from hopline.storage.snapshot import Snapshot

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
BIN_DIRECTORY = Path(sys.executable).parent
CORE_COUNT = os.cpu_count() or 1

DAY_COUNT = 8  # the default seven training days and one validation day
DAY = "2021-06-07"  # the last day of a search log of DAY_COUNT days
PREVIOUS_DAY = "2021-06-06"

SEARCH_CONFIG = """\
sources: {events: {path: log/events}, impressions: {path: log/impressions}}
samples: {history_days: 7}
"""
TRAIN_CONFIG = "train: {epochs: 1, reader: petastorm, device: cpu}\n"


class CommandResult(NamedTuple):
    seconds: float  # the wall-clock time of the whole process
    stdout: str


def run_command(directory: Path, *command: object) -> CommandResult:
    """Run `command` in `directory`, with this environment's executables first on PATH. Raise if it fails."""
    arguments = list(map(str, command))
    print("$", *arguments[:4], file=sys.stderr)
    environment = os.environ | {"PATH": f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}"}
    start_time = time.monotonic()
    process = subprocess.run(arguments, cwd=directory, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    return CommandResult(time.monotonic() - start_time, process.stdout)


def run_spark_baseline(directory: Path, script_name: str, *arguments: object) -> CommandResult:
    """Run a baseline script through `spark-submit`, with the same Spark tuning that hopline uses."""
    options = []
    for key, value in get_local_tuning(CORE_COUNT).items():
        options += ["--conf", f"{key}={value}"]
    return run_command(directory, "spark-submit", *options, BENCHMARK_DIRECTORY / script_name, *arguments)


def measure_rechub_throughput(directory: Path, model_name: str, *options: object) -> float:
    """Return torch-rechub's training rows per second, on the rows that hopline trains on in `directory`."""
    train_days = list_preceding_days([parse_day(DAY)], DAY_COUNT - 1)
    sample_files = Snapshot.load_latest(str(directory / "lake"), "samples").list_files(train_days)
    paths = [os.path.relpath(file.uri, directory) for file in sample_files] or ["rows.parquet"]
    script = BENCHMARK_DIRECTORY / "rechub_peer.py"
    return float(run_command(directory, sys.executable, script, model_name, *paths, *options).stdout.split()[-1])


@contextmanager
def open_temporary_directory() -> Iterator[Path]:
    with TemporaryDirectory(prefix="hopline-benchmark-") as directory:
        yield Path(directory)


def write_search_project(
    directory: Path, day_count: int, impressions_per_day: int, seed: int, skew: float, hot_item_fraction: float = 0
) -> None:
    """Write a generated search log and a hopline.yaml that reads it."""
    write_search_log(directory / "log", day_count, impressions_per_day, seed, skew, hot_item_fraction)
    (directory / "hopline.yaml").write_text(SEARCH_CONFIG + TRAIN_CONFIG)


def write_table_project(directory: Path, row_count: int, seed: int, skew: float) -> None:
    """Write a generated table of categorical fields and a hopline.yaml that reads it."""
    directory.mkdir()
    write_field_rows(directory / "rows.parquet", row_count, seed, skew)
    sources = {"table": {"path": "rows.parquet", "features": dict.fromkeys(FIELDS, "category")}}
    (directory / "hopline.yaml").write_text(f"sources: {json.dumps(sources)}\n{TRAIN_CONFIG}")


def build_previous_day(directory: Path, stage: str) -> None:
    """Run `stage` for `PREVIOUS_DAY`, with the log files of `DAY` hidden as if they had not yet arrived."""
    hidden_paths = {file: file.with_name(f"_{file.name}") for file in directory.glob(f"log/*/{DAY}.parquet")}
    for file, hidden_path in hidden_paths.items():
        file.rename(hidden_path)
    run_command(directory, "hopline", stage, "--date", PREVIOUS_DAY)
    for file, hidden_path in hidden_paths.items():
        hidden_path.rename(file)
