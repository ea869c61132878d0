"""No graph or sample depends on data from after its own day or request time."""

import random
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from hopline.errors import InputError
from hopline.features.counter_spec import CounterSpec, Subject
from tests.reference import naive
from tests.support.project import sort_rows
from tests.support.random_logs import DAYS, ITEMS, QUERIES, generate_logs

DAY = DAYS[4]
DAY_START = datetime.strptime(str(DAY), "%Y%m%d").replace(tzinfo=UTC)
RELATIONS = {name: {} for name in (*naive.ENDPOINT_TYPES, "i2i_user")}
FEATURES = {"embedding_size": 4}
CANDIDATE_COLUMNS = (
    *("popularity", "candidate_i2i", "candidate_i2q", "candidate_i2i_next"),
    *("habits", "habits_in_i2i_next", "habits_in_q2i", "habits_out_i2q"),
    *("user_pair_counters", "context_pair_counters", "request_ranks", "i2i_user_matches", "embedding_cosines"),
)
REQUEST_COLUMNS = ("query_seq", "item_seq", "query_age", "item_age", *naive.ENDPOINT_TYPES, "i2q_q2i", "context")


def perturb_events(events, start_time, seed):
    """Drop 30% of the events at or after `start_time`, and give the remaining 70% a random item and query."""
    rng = random.Random(seed)
    perturbed_events = []
    for event in events:
        if event["time"] < start_time:
            perturbed_events.append(event)
        elif rng.random() < 0.7:
            perturbed_events.append(event | {"item": rng.choice(ITEMS), "query": rng.choice(QUERIES)})
    return perturbed_events


def extract_features(sample_rows):
    """Return the request features and the candidate features of each (request, time, candidate key)."""
    return {
        (row["request"], row["time"], candidate): (
            [row[column] for column in REQUEST_COLUMNS],
            [
                np.reshape(row[column], (len(row["candidate"]), -1))[slot].tolist()
                for column in CANDIDATE_COLUMNS
                if column in row
            ],
        )
        for row in sample_rows
        for slot, candidate in enumerate(row["candidate"])
        if candidate
    }


def create_impression(minute, item, click_minute=None):
    """Return an impression of the user "u". `minute` and `click_minute` count from `DAY_START`."""
    is_clicked = click_minute is not None
    return {
        "time": DAY_START + timedelta(minutes=minute),
        "user": "u",
        "item": item,
        "label": int(is_clicked),
        "click_time": DAY_START + timedelta(minutes=click_minute) if is_clicked else None,
    }


def test_graph_ignores_events_from_its_day_onward(project):
    events, _ = generate_logs(5, UTC)
    events_by_lake = {
        "original": events,
        "perturbed": perturb_events(events, DAY_START, 1),
        "truncated": [event for event in events if event["time"] < DAY_START],
    }
    for lake, lake_events in events_by_lake.items():
        project.write_file("events.csv", lake_events)
        graph = {"rank_by": "cosine", "relations": RELATIONS}
        api = project.open(lake=lake, sources={"events": {"path": "events.csv"}}, graph=graph)
        api.graph(DAYS[-1], first=DAY)  # The same Spark job reads the later days, so they could leak into `DAY`.

    def read_rows(table, day, lake):
        return sort_rows(project.read_table(table, day, lake))

    for table in ("neighbors", "nodes"):
        expected = read_rows(table, DAY, "original")
        assert expected
        assert read_rows(table, DAY, "perturbed") == expected
        assert read_rows(table, DAY, "truncated") == expected
    assert read_rows("neighbors", DAYS[5], "perturbed") != read_rows("neighbors", DAYS[5], "original")


@pytest.mark.parametrize("source_names", [("events", "impressions"), ("impressions",), ("events",)], ids="+".join)
def test_sample_ignores_events_from_its_time_onward(project, source_names):
    events, impressions = generate_logs(6, UTC)
    cutoff = sorted({row["time"] for row in impressions if row["time"] >= DAY_START})[4]

    def build_features(lake, lake_events, lake_impressions):
        project.write_file("events.csv", lake_events)
        project.write_file("impressions.csv", lake_impressions)
        sources = {name: {"path": f"{name}.csv"} for name in source_names}
        project.open(
            lake=lake, sources=sources, graph={"relations": RELATIONS}, features=FEATURES, model={"depth": 2}
        ).samples(DAY)
        return extract_features(row for row in project.read_table("samples", lake=lake) if row["time"] <= cutoff)

    # The events at `cutoff` are added back, because they are the requests if there are no impressions.
    perturbed_events = perturb_events(events, cutoff, 2) + [event for event in events if event["time"] == cutoff]
    flipped_impressions = [row | {"label": 1 - row["label"]} if row["time"] >= cutoff else row for row in impressions]
    expected = build_features("original", events, impressions)
    actual = build_features("perturbed", perturbed_events, flipped_impressions)

    common_keys = expected.keys() & actual.keys()
    assert any(time == cutoff for _, time, _ in common_keys)
    assert {key: actual[key] for key in common_keys} == {key: expected[key] for key in common_keys}


def test_click_enters_history_after_click_and_impression(project):
    impressions = [
        create_impression(-1, "overnight", click_minute=1),
        create_impression(0, "x"),
        create_impression(10, "early", click_minute=9),
        create_impression(20, "late", click_minute=40),
        create_impression(30, "x"),
        create_impression(50, "x"),
    ]
    project.write_file("log.csv", impressions)
    project.open(sources={"impressions": {"path": "log.csv"}}, samples={"history": 3}).samples(DAY)

    histories_by_minute = {row["time"].minute: row["item_seq"] for row in project.read_table("samples")}
    overnight, early, late = (naive.compute_key("item", item) for item in ("overnight", "early", "late"))
    assert histories_by_minute[0] == [0, 0, 0]
    assert histories_by_minute[10] == [overnight, 0, 0]
    assert histories_by_minute[30] == [early, overnight, 0]
    assert histories_by_minute[50] == [late, early, overnight]
    assert project.read_table("nodes") == []
    # The overnight impression is counted, but not its click, which happened after the counters' day had begun.
    [counters] = [row["values"] for row in project.read_table("counters") if row["key"] == overnight]
    names = CounterSpec(365, has_impressions=True).list_counters(Subject.NODE)
    assert [counters[names.index(name)] for name in ("impressions_1d", "clicks_1d")] == [1, 0]


def test_history_omits_own_click_under_each_faulty_clock(project):
    """Each day has another fault. Every user views an item at 8:00, and later clicks the first of two candidates."""
    get_click_times = [
        lambda time: time.replace(second=0),
        lambda time: time.replace(hour=0, minute=0, second=0),
        lambda time: time - timedelta(seconds=100),
        lambda time: time + timedelta(seconds=1),  # before the second candidate is logged
        lambda time: time - timedelta(hours=17),
    ]
    days = [naive.add_days(DAY, offset) for offset in range(len(get_click_times))]
    events, impressions = [], []
    for day_index, get_click_time in enumerate(get_click_times):
        for index in range(20):
            user, view_time = f"{day_index}-{index}", DAY_START + timedelta(day_index, hours=8, minutes=index)
            time = view_time + timedelta(hours=3, seconds=30 + index)
            events += [
                {"time": view_time, "user": user, "item": "viewed", "query": "viewed"},
                {"time": get_click_time(time), "user": user, "item": "clicked", "query": "clicked"},
            ]
            impressions += [
                {"time": time, "user": user, "item": "clicked", "label": 1},
                {"time": time + timedelta(seconds=2), "user": user, "item": "ignored", "label": 0},
            ]
    # This click is logged on the previous day, so it is in the graph of its own request.
    time = DAY_START + timedelta(2, seconds=30)
    impressions.append({"time": time, "user": "midnight", "item": "clicked", "label": 1})
    events.append({"time": get_click_times[2](time), "user": "midnight", "item": "clicked", "query": "clicked"})
    sources = {
        name: {"path": project.write_file(f"{name}.csv", rows).name}
        for name, rows in {"events": events, "impressions": impressions}.items()
    }
    api = project.open(
        sources=sources, samples={"history": 2}, graph={"relations": {"i2i": {}}}, features={"window_days": 0}
    )
    api.samples(days[-2], first=days[0])

    assert {row["user"] for row in project.read_table("samples") if row["label"][0] == -1} == {"midnight"}
    rows = [row for row in project.read_table("samples") if row["user"] != "midnight"]
    assert len(rows) == 4 * 20 * 2
    for node_type in ("query", "item"):
        assert {tuple(row[f"{node_type}_seq"]) for row in rows} == {(naive.compute_key(node_type, "viewed"), 0)}
    with pytest.raises(InputError, match=f"65536 seconds before their impressions \\({days[-1]}\\)"):
        api.samples(days[-1])
