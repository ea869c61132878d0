"""Time the ETL and training against their baselines, in one run. docs/benchmarks.md describes the method."""

import argparse
import json
import shutil
from collections.abc import Callable
from itertools import product
from pathlib import Path
from statistics import median

import pyarrow.parquet as pq
from chart import draw_ratios
from common import (
    CORE_COUNT,
    DAY,
    DAY_COUNT,
    build_previous_day,
    measure_rechub_throughput,
    open_temporary_directory,
    run_command,
    run_spark_baseline,
    write_search_project,
    write_table_project,
)

from hopline.schema.dates import add_days, parse_day
from hopline.storage.snapshot import Snapshot

BACKFILL_DAY_COUNT = 60
BACKFILL_IMPRESSIONS_PER_DAY = 10_000
TABLE_ROW_COUNT = 1_000_000
PREVIOUS_LAKE = "previous-lake"  # the lake that every timed ETL run starts from

Measurement = Callable[[Path], tuple[float, float]]
Ratios = dict[str, float]  # by chart label


def time_etl(directory: Path) -> tuple[float, float]:
    """Return the seconds that hopline and textbook Spark take for one day."""
    for name in ("lake", "textbook"):
        shutil.rmtree(directory / name, ignore_errors=True)
    shutil.copytree(directory / PREVIOUS_LAKE, directory / "lake")
    hopline_seconds = run_command(directory, "hopline", "samples", "--date", DAY).seconds
    baseline_seconds = run_spark_baseline(directory, "textbook_spark.py", "log", "textbook", DAY).seconds
    return hopline_seconds, baseline_seconds


def measure_graph_context_throughput(directory: Path) -> tuple[float, float]:
    """Return the training rows per second of hopline's `graph_context` and of torch-rechub's DIN."""
    result = json.loads(run_command(directory, "hopline", "train", "--date", DAY, "--json").stdout)
    return result["rows_per_second"], measure_rechub_throughput(directory, "din")


def measure_deepfm_throughput(directory: Path) -> tuple[float, float]:
    """Return the training rows per second of hopline's DeepFM and of torch-rechub's."""
    result = json.loads(run_command(directory, "hopline", "train", "--json").stdout)
    return result["rows_per_second"], measure_rechub_throughput(directory, "deepfm")


def time_backfill(directory: Path) -> tuple[float, float]:
    """Return the seconds to build the last `BACKFILL_DAY_COUNT` days, and the last day alone, from an empty lake."""
    first_day = add_days(parse_day(DAY), 1)
    last_day = add_days(first_day, BACKFILL_DAY_COUNT - 1)

    def time_build(start_day: int) -> float:
        shutil.rmtree(directory / "lake", ignore_errors=True)
        return run_command(directory, "hopline", "samples", "--from", start_day, "--date", last_day).seconds

    return time_build(first_day), time_build(last_day)


def time_idle_commands(directory: Path) -> tuple[float, float]:
    """Return the seconds that an up-to-date stage and `status` take. Either fails if it starts Spark."""
    hopline_without_java = ["env", f"JAVA_HOME={directory}/none", "hopline"]
    stage_seconds = run_command(directory, *hopline_without_java, "samples", "--date", DAY).seconds
    status_seconds = run_command(directory, *hopline_without_java, "status").seconds
    return stage_seconds, status_seconds


def count_sample_bytes(directory: Path) -> tuple[int, int, int]:
    """Return the bytes of hopline's samples, of their columns that the baseline also has, and of the baseline's."""
    hopline_files = Snapshot.load_latest(str(directory / "lake"), "samples").list_files([parse_day(DAY)])
    baseline_files = list(directory.glob("textbook/samples/*.parquet"))
    # hopline stores the baseline's `item` as `candidate`, and its `query` as `context`.
    shared_columns = {*pq.read_schema(baseline_files[0]).names, "candidate", "context"}
    shared_bytes = 0
    for file in hopline_files:
        metadata = pq.read_metadata(file.uri)
        for row_group_index, column_index in product(range(metadata.num_row_groups), range(metadata.num_columns)):
            chunk = metadata.row_group(row_group_index).column(column_index)
            if chunk.path_in_schema.split(".")[0] in shared_columns:
                shared_bytes += chunk.total_compressed_size
    hopline_bytes = sum(file.byte_count for file in hopline_files)
    baseline_bytes = sum(file.stat().st_size for file in baseline_files)
    return hopline_bytes, shared_bytes, baseline_bytes


def measure_medians(measurement: Measurement, directory: Path, repeat_count: int) -> list[float]:
    """Repeat `measurement`, and return the median of each of its two values."""
    results = [measurement(directory) for _ in range(repeat_count)]
    return [median(values) for values in zip(*results, strict=True)]


def print_row(title: str, hopline_value: str, baseline_value: str, ratio: str) -> None:
    print(f"| {title} | {hopline_value} | {baseline_value} | {ratio} |", flush=True)


def report_etl(directory: Path, repeat_count: int) -> Ratios:
    seconds, baseline_seconds = measure_medians(time_etl, directory, repeat_count)
    speedup = baseline_seconds / seconds
    print_row("one day's ETL", f"{seconds:.0f} s", f"textbook Spark, {baseline_seconds:.0f} s", f"{speedup:.1f}×")
    total_mb, shared_mb, baseline_mb = (byte_count / 1e6 for byte_count in count_sample_bytes(directory))
    sizes = {"size of `samples`": total_mb, "size of `samples`, counting only the baseline's columns": shared_mb}
    for title, size_mb in sizes.items():
        ratio = f"{baseline_mb / size_mb:.1f}× smaller"
        print_row(title, f"{size_mb:.0f} MB", f"textbook Spark, {baseline_mb:.0f} MB", ratio)
    return {
        "one day's ETL\nbaseline: textbook Spark": speedup,
        "size reduction of samples\nbaseline: textbook Spark": baseline_mb / total_mb,
    }


def report_training(
    model_name: str, baseline_name: str, measurement: Measurement, directory: Path, repeat_count: int
) -> Ratios:
    throughput, baseline_throughput = measure_medians(measurement, directory, repeat_count)
    speedup = throughput / baseline_throughput
    baseline_value = f"torch-rechub's {baseline_name}, {baseline_throughput:,.0f} rows/s"
    print_row(f"one epoch of `{model_name}`", f"{throughput:,.0f} rows/s", baseline_value, f"{speedup:.1f}×")
    return {f"training {model_name}\nbaseline: torch-rechub's {baseline_name}": speedup}


def report_backfill(directory: Path, repeat_count: int) -> None:
    seconds, single_day_seconds = measure_medians(time_backfill, directory, repeat_count)
    title = f"a backfill of {BACKFILL_DAY_COUNT} small days"
    ratio = f"{seconds / single_day_seconds:.1f}× the time"
    print_row(title, f"{seconds:.0f} s", f"one small day, {single_day_seconds:.0f} s", ratio)


def report_idle_commands(directory: Path, repeat_count: int) -> None:
    stage_seconds, status_seconds = measure_medians(time_idle_commands, directory, repeat_count)
    times = f"{stage_seconds:.1f} s; {status_seconds:.1f} s"
    print_row("a stage with nothing to do; `status`", times, "", "no Spark session")


def main(impressions_per_day: int, seed: int, skew: float, repeat_count: int, chart_file: Path | None) -> None:
    with open_temporary_directory() as root:
        etl_project, graph_project = root / "etl", root / "graph"
        backfill_project, table_project = root / "small", root / "fields"
        write_search_project(etl_project, DAY_COUNT, impressions_per_day, seed, skew)
        # Training reads all DAY_COUNT days, which together have as many impressions as one day of the ETL.
        write_search_project(graph_project, DAY_COUNT, impressions_per_day // DAY_COUNT, seed, skew)
        write_search_project(backfill_project, DAY_COUNT + BACKFILL_DAY_COUNT, BACKFILL_IMPRESSIONS_PER_DAY, seed, skew)
        write_table_project(table_project, TABLE_ROW_COUNT, seed, skew)
        build_previous_day(etl_project, "samples")
        (etl_project / "lake").rename(etl_project / PREVIOUS_LAKE)

        data_description = f"Generated logs, {impressions_per_day:,} impressions per day"
        print(f"{data_description}; {CORE_COUNT} cores; median of {repeat_count}\n")
        print("| measurement | hopline | baseline | ratio |\n|---|---|---|---|")
        ratios = report_etl(etl_project, repeat_count)
        ratios |= report_training("graph_context", "DIN", measure_graph_context_throughput, graph_project, repeat_count)
        ratios |= report_training("deepfm", "DeepFM", measure_deepfm_throughput, table_project, repeat_count)
        report_backfill(backfill_project, repeat_count)
        report_idle_commands(etl_project, repeat_count)
    if chart_file:
        draw_ratios(ratios, chart_file)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--impressions", type=int, default=4_000_000, help="impressions per day")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--skew", type=float, default=1.0, help="the exponent of the popularity distribution")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each measurement")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="write a bar chart of the ratios, as SVG")
    arguments = parser.parse_args()
    main(arguments.impressions, arguments.seed, arguments.skew, arguments.repeats, arguments.chart)
