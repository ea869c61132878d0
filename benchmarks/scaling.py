"""Measure one day's ETL and one epoch at two sizes, a factor of ten apart, and the smaller ETL with a hot item.

The hot item is in 30% of the rows. The executor runs in a separate process, so the driver's memory excludes it.
"""

import argparse
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
from common import (
    CORE_COUNT,
    DAY,
    DAY_COUNT,
    PREVIOUS_DAY,
    CommandResult,
    build_previous_day,
    open_temporary_directory,
    run_command,
    write_search_project,
)

from hopline.etl.spark.install import SPARK_HOME
from hopline.schema.dates import parse_day
from hopline.storage.snapshot import Snapshot

HOT_ITEM_FRACTION = 0.3
MEMORY_POLL_SECONDS = 0.2
PARTITION_BY_TABLE = {
    "events": DAY,
    "impressions": DAY,
    "edges": PREVIOUS_DAY,
    "neighbors": DAY,
    "nodes": DAY,
    "samples": DAY,
}
PREPARE_TRAINING_DATA_SCRIPT = f"""
from hopline.config.loader import load_config
from hopline.jobs.pipeline.context import open_context
from hopline.jobs.pipeline.model_inputs import prepare_training_data
with open_context(load_config(overrides=["train.days=1"])) as context:
    prepare_training_data(context, context.plan.create_split({parse_day(DAY)}), with_serving_features=True)
"""


def run_with_memory_monitor(directory: Path, *command: object) -> tuple[CommandResult, float]:
    """Return the result of `command`, and the peak MB of its process and its JVM, excluding memory-mapped files."""
    peak_bytes = 0
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(run_command, directory, *command)
        while not future.done():
            with suppress(psutil.Error):  # A process can exit between two calls.
                for process in psutil.Process().children():
                    usages = (member.memory_info() for member in (process, *process.children()))
                    peak_bytes = max(peak_bytes, sum(usage.rss - usage.shared for usage in usages))
            time.sleep(MEMORY_POLL_SECONDS)
    return future.result(), peak_bytes / 1e6


def get_machine_core_seconds() -> float:
    """Return the user and system time of all cores since boot."""
    cpu_times = psutil.cpu_times()
    return cpu_times.user + cpu_times.system


def build_cluster_variables(event_log_directory: Path) -> list[str]:
    """Return the `env` assignments that make hopline start a one-executor local cluster and write an event log."""
    log_settings = {"enabled": "true", "dir": event_log_directory, "compress": "false", "rolling.enabled": "false"}
    submit_arguments = [
        *(f"--conf spark.eventLog.{key}={value}" for key, value in log_settings.items()),
        f"--master local-cluster[1,{CORE_COUNT},4096] --executor-memory 4g --driver-memory 1g",
        f"--conf spark.sql.shuffle.partitions={2 * CORE_COUNT} pyspark-shell",
    ]
    return [f"SPARK_HOME={SPARK_HOME}", "SPARK_SCALA_VERSION=2.13", f"PYSPARK_SUBMIT_ARGS={' '.join(submit_arguments)}"]


def count_shuffle_bytes(event_log_directory: Path) -> int:
    events = map(json.loads, next(event_log_directory.glob("app-*")).read_text().splitlines())
    task_metrics = (event.get("Task Metrics") for event in events)
    return sum(metrics["Shuffle Write Metrics"]["Shuffle Bytes Written"] for metrics in task_metrics if metrics)


def measure_etl(directory: Path) -> dict[str, float]:
    event_log_directory = directory / "spark-events"
    event_log_directory.mkdir()
    variables = build_cluster_variables(event_log_directory)
    start_core_seconds = get_machine_core_seconds()
    result, peak_mb = run_with_memory_monitor(directory, "env", *variables, "hopline", "samples", "--date", DAY)
    metrics = {
        "ETL, s": result.seconds,
        "ETL, core-seconds": get_machine_core_seconds() - start_core_seconds,
        "driver, MB": peak_mb,
        "shuffle, MB": count_shuffle_bytes(event_log_directory) / 1e6,
    }
    for table, day in PARTITION_BY_TABLE.items():
        snapshot = Snapshot.load_latest(str(directory / "lake"), table)
        metrics[f"{table}, rows"] = snapshot.count_rows([parse_day(day)])
        metrics[f"{table}, MB"] = snapshot.count_bytes([parse_day(day)]) / 1e6
    return metrics


def measure_training(directory: Path) -> dict[str, float]:
    """Measure `hopline train`. Its tables are built first, so the measured process does not start Spark."""
    run_command(directory, sys.executable, "-c", PREPARE_TRAINING_DATA_SCRIPT)
    command = ["hopline", "train", "--date", DAY, "--set", "train.days=1", "--json"]
    result, peak_mb = run_with_memory_monitor(directory, *command)
    throughput = json.loads(result.stdout)["rows_per_second"]
    return {"train, s": result.seconds, "train, rows/s": throughput, "trainer, MB": peak_mb}


def measure_scenario(impressions_per_day: int, hot_item_fraction: float = 0) -> dict[str, float]:
    """Measure the ETL on a new search log, and also training unless the log has a hot item."""
    with open_temporary_directory() as directory:
        write_search_project(
            directory, DAY_COUNT, impressions_per_day, seed=2, skew=1.1, hot_item_fraction=hot_item_fraction
        )
        build_previous_day(directory, "graph")
        metrics = measure_etl(directory)
        if not hot_item_fraction:
            metrics |= measure_training(directory)
    print(metrics, file=sys.stderr)
    return metrics


def main(impressions_per_day: int) -> None:
    scenarios = {
        "baseline": measure_scenario(impressions_per_day),
        "hot item": measure_scenario(impressions_per_day, HOT_ITEM_FRACTION),
        "tenfold": measure_scenario(10 * impressions_per_day),
    }
    table = pd.DataFrame(scenarios)
    table["growth"] = table["tenfold"] / table["baseline"]
    table["hot item ratio"] = table["hot item"] / table["baseline"]
    print(table.to_string(float_format="{:,.2f}".format, na_rep=""))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--impressions", type=int, default=4_000_000, help="impressions per day, at the smaller size")
    main(parser.parse_args().impressions)
