"""Time each command through `hopline` and through `spark-submit`, on the same log and from an empty lake.

`--impressions N` generates the log, and also times the ingestion of each source format. `--config FILE --date DAY` uses
an existing project's sources, and does not change that project's lake or registry.
"""

import argparse
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet as pq
from common import (
    BENCHMARK_DIRECTORY,
    DAY,
    DAY_COUNT,
    CommandResult,
    open_temporary_directory,
    run_command,
    write_search_project,
)
from deltalake import write_deltalake

from hopline.schema.dates import add_days, parse_day

INTERFACES = ["hopline", "spark-submit"]
SCRIPT_NAMES = {"graph": "build_graph", "samples": "build_samples", "train": "train_model"}  # where the names differ

Timing = tuple[str, str]  # the title of a measurement, and its formatted result


def time_commands(directory: Path, config_file: Path, day: int, interface: str) -> Iterator[Timing]:
    """Time each command after its inputs are built, so that its time excludes the earlier stages."""
    options = [
        f"--config={config_file}",
        f"--set=lake={directory}/lake",
        f"--set=mlflow.tracking_uri=sqlite:///{directory}/mlflow.db",
        "--set=train.days=2",
        "--set=train.epochs=1",
    ]

    def run_stage(command: str, *arguments: object) -> CommandResult:
        script = BENCHMARK_DIRECTORY.parent / "jobs" / f"{SCRIPT_NAMES.get(command, command)}.py"
        target = script if interface == "spark-submit" else command
        return run_command(directory, interface, target, *options, *arguments)

    previous_day = add_days(day, -1)
    run_stage("ingest", "--from", add_days(day, -30), "--date", previous_day)
    run_stage("samples", "--from", add_days(day, -3), "--date", previous_day)
    for command in ("ingest", "graph", "samples"):
        yield f"`{command}`", f"{run_stage(command, '--date', day).seconds:.0f} s"
    run_stage("train", "--date", previous_day)  # This untimed run builds the affinities that the model is served with.
    for reader in ("petastorm", "arrow"):
        seconds, stdout = run_stage("train", "--date", previous_day, "--set", f"train.reader={reader}", "--json")
        throughput = json.loads(stdout.splitlines()[-1])["rows_per_second"]
        yield f"`train` through {reader}, with its report", f"{seconds:.0f} s, at {throughput / 1000:.0f}k rows/s"
    yield "`score`", f"{run_stage('score', '--date', day).seconds:.0f} s"
    seconds = run_stage("compare", "base", "graph_context", "--seeds", 1, "--date", previous_day).seconds
    yield "`compare` of two models", f"{seconds:.0f} s"


def time_source_formats(directory: Path, parquet_file: Path) -> Iterator[Timing]:
    """Convert `parquet_file` to each source format, and time its ingestion."""
    table = pq.read_table(parquet_file)
    shutil.copy(parquet_file, directory / "day.parquet")
    for name in ("day.csv", "day.csv.gz"):
        with pyarrow.output_stream(directory / name) as file:
            pyarrow.csv.write_csv(table, file)
    table.to_pandas().to_json(directory / "day.jsonl", orient="records", lines=True, date_format="iso")
    write_deltalake(directory / "delta", table)
    for name in ("day.parquet", "delta", "day.csv", "day.csv.gz", "day.jsonl"):
        (directory / "hopline.yaml").write_text(f"lake: lake-{name}\nsources: {{impressions: {{path: {name}}}}}")
        seconds = run_command(directory, "hopline", "ingest", "--date", DAY).seconds
        yield f"`ingest` of `{name}`", f"{seconds:.0f} s"


def print_timings(interface: str, timings: Iterator[Timing]) -> None:
    for title, result in timings:
        print(f"| {title} | {interface} | {result} |", flush=True)


def main(impressions_per_day: int, config_file: Path | None, day: int, interfaces: list[str]) -> None:
    with open_temporary_directory() as root:
        print("| measurement | interface | time |\n|---|---|---|")
        if not config_file:
            write_search_project(root, DAY_COUNT, impressions_per_day, seed=3, skew=0.8)
            config_file = root / "hopline.yaml"
            format_directory = root / "formats"
            format_directory.mkdir()
            print_timings("hopline", time_source_formats(format_directory, root / f"log/impressions/{DAY}.parquet"))
        for interface in interfaces:
            interface_directory = root / interface
            interface_directory.mkdir()
            print_timings(interface, time_commands(interface_directory, config_file.resolve(), day, interface))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--impressions", type=int, default=1_000_000, help="impressions per day")
    parser.add_argument("--config", type=Path)
    parser.add_argument("--date", default=DAY)
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    arguments = parser.parse_args()
    main(arguments.impressions, arguments.config, parse_day(arguments.date), arguments.interfaces)
