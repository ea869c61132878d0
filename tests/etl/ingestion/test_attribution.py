"""A `clicks` source and repeated deliveries, compared with a naive implementation."""

import random
from datetime import UTC, datetime, timedelta

from tests.support.sources import DAYS, ingest_days

START = datetime(2021, 6, 7, 23, 30, tzinfo=UTC)
ATTRIBUTION = timedelta(minutes=10)
SOURCES = {
    "impressions": {"path": "shown"},
    "clicks": {"path": "clicks", "attribution_seconds": ATTRIBUTION.seconds, "columns": {"event_id": "id"}},
}


def make_logs(rng):
    """Return impressions in the hour around midnight, and clicks that have a request, a user or both."""
    impressions, clicks = [], []
    for index, seconds in enumerate(rng.sample(range(0, 3600, 2), 80)):
        request = {"time": START + timedelta(seconds=seconds), "user": rng.choice("uv"), "request": f"r{index}"}
        impressions += [request | {"query": f"q{index}", "item": item} for item in rng.sample("abcde", 2)]
    for index, shown in enumerate(rng.sample(impressions, 70)):
        click = {name: shown[name] for name in ("user", "request", "item")} | {
            rng.choice(["user", "request", "id"]): None
        }
        clicks.append(
            click | {"id": f"e{index}", "time": shown["time"] + timedelta(seconds=rng.randrange(-61, 900, 2))}
        )
    return impressions, clicks


def find_impression(click, impressions):
    matches = []
    for shown in impressions:
        delay = click["time"] - shown["time"]
        is_match = shown["request"] == click["request"] if click["request"] else delay >= timedelta(0)
        if (
            is_match
            and abs(delay) <= ATTRIBUTION
            and shown["item"] == click["item"]
            and click["user"] in (None, shown["user"])
        ):
            matches.append(shown)
    return max(matches, key=lambda shown: shown["time"], default=None)


def assert_tables_match(project, impressions, clicks):
    matches = [find_impression(click, impressions) for click in clicks]
    last_click_day = max(click["time"] for click in clicks).day
    assert {(row["request"], row["item"]): row["label"] for row in project.read_table("impressions")} == {
        (shown["request"], shown["item"]): 1 if shown in matches else 0 if shown["time"].day <= last_click_day else None
        for shown in impressions
    }
    expected_events = []
    for click, shown in zip(clicks, matches, strict=True):
        time = max(click["time"], shown["time"]) if shown and shown["time"].day == click["time"].day else click["time"]
        expected_events.append((time, (shown or click)["user"], shown and shown["query"], click["item"]))
    events = [(row["time"], row["user"], row["query"], row["item"]) for row in project.read_table("events")]
    assert sorted(events, key=lambda event: (event[0], str(event[1:]))) == sorted(
        expected_events, key=lambda event: (event[0], str(event[1:]))
    )


def test_late_and_repeated_clicks_label_impressions_whose_files_are_gone(project):
    impressions, clicks = make_logs(random.Random(0))
    first_clicks = [click for click in clicks[:50] if click["time"].day == 7]
    shown_files = [
        project.write_file(f"shown/{day}.csv", [shown for shown in impressions if shown["time"].day == day])
        for day in (7, 8)
    ]
    first_click_file = project.write_file("clicks/1.csv", first_clicks)
    ingest_days(project, sources=SOURCES)
    assert_tables_match(project, impressions, first_clicks)

    shown_files[0].unlink()
    first_click_file.unlink()
    retries = [click | {"time": click["time"] + timedelta(milliseconds=5)} for click in first_clicks[:5]]
    project.write_file(
        "clicks/2.csv", [*retries, *(click for click in clicks if click not in first_clicks), clicks[-1]]
    )
    for day in DAYS:  # A day's rows must not depend on which other days are written with it.
        project.open().ingest(day)
    assert_tables_match(project, impressions, clicks)
    assert not ingest_days(project)["built"]


def test_column_named_event_id_removes_only_identical_rows(project):
    lines = ["1,2021-06-07 10:00:00,a", "1,2021-06-07 11:00:00,a", "1,2021-06-07 10:00:00,b", ",2021-06-07 10:00:00,c"]
    project.write_file("log.csv", "\n".join(["event_id,time,item", *lines, *lines]))
    ingest_days(project, sources={"events": {"path": "log.csv"}})
    assert sorted(row["item"] for row in project.read_table("events")) == ["a", "a", "b", "c", "c"]
