"""Time the travel graphs: one day with and without outliers, and a one-year window against textbook Spark."""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from common import DAY, PREVIOUS_DAY, open_temporary_directory, run_command, run_spark_baseline
from ticket_log import generate_outlier_tickets, generate_tickets, write_tickets

CONFIG = "sources: {tickets: {path: tickets}}"
LAST_TICKET_DAY = pd.Timestamp(PREVIOUS_DAY, tz="UTC")
# The number of users, as a multiple of the number of tickets per day.
OUTLIER_USERS_PER_TICKET = 2.5
YEAR_USERS_PER_TICKET = 25


def report_outliers(directory: Path, ticket_count: int, rng: np.random.Generator) -> None:
    """Time the graph of one day's tickets, without and then with the outliers."""
    user_count = int(ticket_count * OUTLIER_USERS_PER_TICKET)
    write_tickets(directory / "tickets", "day", generate_tickets(LAST_TICKET_DAY, ticket_count, user_count, rng))
    baseline_seconds = run_command(directory, "hopline", "graph", "--date", DAY, "--set", "lake=baseline").seconds
    write_tickets(directory / "tickets", "outliers", generate_outlier_tickets(LAST_TICKET_DAY, user_count, rng))
    seconds, stdout = run_command(directory, "hopline", "graph", "--date", DAY)
    print(stdout, file=sys.stderr)
    title = f"one day of {ticket_count:,} tickets, with the outliers"
    times = f"{seconds:.0f} s | without the outliers, {baseline_seconds:.0f} s"
    print(f"| {title} | {times} | {seconds / baseline_seconds:.2f}× the time |", flush=True)


def report_year(directory: Path, tickets_per_day: int, rng: np.random.Generator) -> None:
    """Time the first graph of a year of tickets, and then the next day's graph against textbook Spark."""
    user_count = tickets_per_day * YEAR_USERS_PER_TICKET

    def write_day(day: pd.Timestamp) -> None:
        write_tickets(directory / "tickets", f"{day:%Y%m%d}", generate_tickets(day, tickets_per_day, user_count, rng))

    *earlier_days, last_day = pd.date_range(end=LAST_TICKET_DAY, periods=366)
    for day in earlier_days:
        write_day(day)
    first_day_seconds = run_command(directory, "hopline", "graph", "--date", PREVIOUS_DAY).seconds
    write_day(last_day)
    seconds = run_command(directory, "hopline", "graph", "--date", DAY).seconds
    baseline_seconds = run_spark_baseline(directory, "textbook_travel.py", "tickets", "textbook", DAY).seconds
    title = f"one more day after a year of {tickets_per_day:,} tickets per day"
    times = f"{seconds:.0f} s; the first day, {first_day_seconds:.0f} s | textbook Spark, {baseline_seconds:.0f} s"
    print(f"| {title} | {times} | {baseline_seconds / seconds:.1f}× as fast |", flush=True)


def main(outlier_day_ticket_count: int, year_tickets_per_day: list[int], seed: int) -> None:
    scenarios = [(report_outliers, outlier_day_ticket_count)] if outlier_day_ticket_count else []
    scenarios += [(report_year, ticket_count) for ticket_count in year_tickets_per_day]
    print("| measurement | hopline | baseline | ratio |\n|---|---|---|---|")
    for report_scenario, ticket_count in scenarios:
        with open_temporary_directory() as directory:
            (directory / "hopline.yaml").write_text(CONFIG)
            report_scenario(directory, ticket_count, np.random.default_rng(seed))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--day", type=int, default=2_000_000, help="tickets on the day with outliers; 0 skips that day")
    parser.add_argument("--year", type=int, nargs="*", default=[2_000, 20_000], help="tickets per day, for each year")
    parser.add_argument("--seed", type=int, default=2)
    arguments = parser.parse_args()
    main(arguments.day, arguments.year, arguments.seed)
