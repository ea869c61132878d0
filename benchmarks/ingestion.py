"""Compare `hopline ingest` with DuckDB's conversion of the same files to Parquet, and time the start of a wide source.

The start of Spark is the time that the same command takes for `STARTUP_ROW_COUNT` rows.
"""

import argparse
import json
import time
from pathlib import Path

import duckdb
import pandas as pd
from common import DAY, open_temporary_directory, run_command

COPY_OPTIONS_BY_SUFFIX = {
    "csv": "FORMAT csv",
    "csv.gz": "FORMAT csv, COMPRESSION gzip",
    "jsonl": "FORMAT json",
    "parquet": "FORMAT parquet",
}
STARTUP_ROW_COUNT = 100
WIDE_COLUMN_COUNT = 300
# The lake stores every column, so that hopline and DuckDB convert the same values.
EVENTS_QUERY = """
SELECT TIMESTAMP '{day}' + to_seconds(n * 86400 // {row_count}) AS time,
    'u' || hash(n, 1) % 500000 AS user, 'i' || hash(n, 2) % 100000 AS item, 's' || hash(n, 3) % 2000000 AS session,
    hash(n, 4) % 50 / 10 AS weight
FROM range({first_row}, {end_row}) AS numbers(n)
"""


def write_events_project(directory: Path, suffix: str, row_count: int, file_count: int) -> None:
    (directory / "log").mkdir(parents=True)
    for index in range(file_count):
        first_row, end_row = (row_count * (index + offset) // file_count for offset in (0, 1))
        query = EVENTS_QUERY.format(day=DAY, row_count=row_count, first_row=first_row, end_row=end_row)
        duckdb.execute(f"COPY ({query}) TO ? ({COPY_OPTIONS_BY_SUFFIX[suffix]})", [f"{directory}/log/{index}.{suffix}"])
    (directory / "hopline.yaml").write_text("sources: {events: {path: log}}\n")


def write_wide_project(directory: Path, column_count: int) -> None:
    """Write a table whose features are alternately numbers and categories."""
    directory.mkdir()
    features = {f"f{index}": ("number", "category")[index % 2] for index in range(column_count)}
    rows = pd.DataFrame(dict.fromkeys(features, range(STARTUP_ROW_COUNT)) | {"label": 1})
    rows.to_csv(directory / "rows.csv", index=False)
    (directory / "hopline.yaml").write_text(
        json.dumps({"sources": {"table": {"path": "rows.csv", "features": features}}})
    )


def time_ingestion(directory: Path, row_count: int, *options: str) -> float:
    result = run_command(directory, "hopline", "ingest", "--json", *options)
    if (stored_count := sum(json.loads(result.stdout)["rows"].values())) != row_count:
        raise RuntimeError(f"{directory}: {stored_count:,} rows were stored instead of {row_count:,}")
    return result.seconds


def measure_format(suffix: str, row_count: int, file_count: int) -> dict[str, float]:
    with open_temporary_directory() as directory:
        write_events_project(directory / "small", suffix, STARTUP_ROW_COUNT, file_count)
        write_events_project(directory / "large", suffix, row_count, file_count)
        startup_seconds = time_ingestion(directory / "small", STARTUP_ROW_COUNT, "--date", DAY)
        seconds = time_ingestion(directory / "large", row_count, "--date", DAY) - startup_seconds
        start_time = time.monotonic()
        duckdb.execute(f"COPY (FROM '{directory}/large/log/*.{suffix}') TO '{directory}/duckdb.parquet'")
        duckdb_seconds = time.monotonic() - start_time
    return {
        "start, s": startup_seconds,
        "hopline beyond its start, s": seconds,
        "DuckDB, s": duckdb_seconds,
        "ratio": seconds / duckdb_seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--files", type=int, default=4, help="the number of files that the rows are divided among")
    parser.add_argument("--formats", nargs="*", choices=COPY_OPTIONS_BY_SUFFIX, default=list(COPY_OPTIONS_BY_SUFFIX))
    options = parser.parse_args()
    measurements = {suffix: measure_format(suffix, options.rows, options.files) for suffix in options.formats}
    print(pd.DataFrame(measurements).T.round(1).to_string())
    for column_count in (2, WIDE_COLUMN_COUNT):
        with open_temporary_directory() as directory:
            write_wide_project(directory / "wide", column_count)
            seconds = time_ingestion(directory / "wide", STARTUP_ROW_COUNT)
        print(f"{STARTUP_ROW_COUNT} rows of {column_count} features, including the start of Spark: {seconds:.1f} s")


if __name__ == "__main__":
    main()
