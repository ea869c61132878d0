"""The counters, `i2i_user` and the embeddings of a long random log equal those of the reference implementation.

The reference reads only the rows before a day, and the same Spark jobs also build later days.
"""

import random
from collections import defaultdict
from datetime import timedelta
from functools import cache
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from hopline.etl.counters import aggregates, user_item_graph
from hopline.features.counter_spec import CONTEXT_COUNTERS, RANKED_COUNTERS, Subject
from hopline.jobs.pipeline.build import build_samples
from hopline.jobs.pipeline.context import open_context
from hopline.jobs.pipeline.counter_stage import list_windows
from hopline.jobs.pipeline.model_inputs import create_training_spec
from hopline.schema.keys import combine_keys
from hopline.train.training_spec import DataSplit
from tests.reference import counters as reference
from tests.reference.event_types import apply_event_weights, get_type_weight
from tests.reference.naive import add_days, compute_key
from tests.support.project import ProjectDirectory
from tests.support.random_logs import EVENT_WEIGHTS, add_event_types

ZONE = ZoneInfo("America/New_York")
DAYS = [20210313, 20210314, 20210315]  # Daylight saving time starts on the second.
WINDOW_DAYS, DELAY_SECONDS, EMBEDDING_SIZE, TOP_N = 130, 600, 6, 4
USERS, QUERIES, ITEMS = (
    [f"{prefix}{index}" for index in range(count)] for prefix, count in zip("uqi", (9, 3, 24), strict=True)
)
# The seconds before the end of a day that are on each side of the delay and of the windows within the day.
BOUNDARY_SECONDS = [1, 600, 601, 3600, 3601, 6 * 3600, 6 * 3600 + 1]
SIMILAR_ITEM_TYPES = list(EVENT_WEIGHTS)[:3]
SETTINGS = {
    "sources": {
        "events": {"path": "events.csv", "event_weights": EVENT_WEIGHTS},
        "impressions": {"path": "impressions.csv", "features": {"price": "number"}},
        "tickets": {"path": "tickets.csv"},
        "items": {"path": "items.csv", "features": {"brand": "category", "tags": "categories"}},
    },
    "timezone": ZONE.key,
    "graph": {"relations": {"i2i_user": {"top_n": TOP_N, "event_types": SIMILAR_ITEM_TYPES}}},
    "samples": {"history_delay": DELAY_SECONDS, "history_days": 1, "candidates_per_row": 4, "keep_unclicked": 0.6},
    "features": {"window_days": WINDOW_DAYS, "embedding_size": EMBEDDING_SIZE},
    "train": {"reader": "arrow"},
}


def generate_logs(rng):
    """Return logs that have rows on most of the last days, and on some days of every rollup and before the window."""
    logs = defaultdict(list)
    for age in (*range(10), *range(10, 88, 3), *range(88, 136, 1)):
        day = add_days(DAYS[-1], -age)
        day_end = reference.get_day_start(add_days(day, 1), ZONE)
        items = ITEMS[: 18 + 2 * max(0, 3 - age)]  # The last ones are new.

        def draw_time(day_end=day_end):
            return day_end - timedelta(seconds=rng.choice([*BOUNDARY_SECONDS, *rng.sample(range(1, 80_000), 9)]))

        for _ in range(20 if age < 4 else 2):
            query, item = rng.choice([*QUERIES, None]), rng.choice(items)
            item = rng.choice([item, item, None]) if query else item
            logs["events"].append(
                {"time": draw_time(), "user": rng.choice([*USERS[1:], None]), "query": query, "item": item}
            )
        for row in logs["impressions"][-40::2] if age < 4 else ():  # These are shown on the next day.
            if row["item"] in items:
                logs["events"].append({"time": draw_time()} | {role: row[role] for role in ("user", "query", "item")})
        for index in range(12 if age < 4 else age % 2):
            request = {"time": draw_time(), "user": rng.choice(USERS), "query": rng.choice([*QUERIES, None])}
            for item in rng.sample(items, rng.randint(1, 7)):
                cells = {"label": rng.choice([0, 0, 0, 1, 1, None]), "price": rng.choice([None, -1.5, 0, 2, 9])}
                logs["impressions"].append(request | {"request": f"{day}-{index}", "item": item} | cells)
        order = {"time": draw_time(), "order": f"o{day}", "buyer": rng.choice(USERS)}
        logs["tickets"] += [order | {"passenger": user} for user in rng.sample([*USERS, "child"], age % 3)]
    for item in ITEMS[1:]:
        for day in (20200101, DAYS[1]):
            time, tags = reference.get_day_start(day, ZONE), "|".join(rng.sample("xyz", rng.randrange(3)))
            logs["items"].append({"time": time, "item": item, "brand": rng.choice(["a", "b", ""]), "tags": tags})
    logs["events"] = add_event_types(logs["events"] + logs["events"][::5])  # Some differ only in their type.
    return logs


@pytest.fixture(scope="module")
def lake(spark, tmp_path_factory):
    logs, project = generate_logs(random.Random(0)), ProjectDirectory(tmp_path_factory.mktemp("counters"))
    for name, rows in logs.items():
        project.write_file(f"{name}.csv", rows)
    with open_context(project.configure(**SETTINGS)) as context:
        report = build_samples(context, DAYS, serving_days=DAYS[-1:])
        training_spec = create_training_spec(context, DataSplit(DAYS[:-1], DAYS[-1:]))
    assert {"aggregates_blocks8", "aggregates_totals62", "aggregates_totals40"} <= report.built.keys()
    logs["events"] = apply_event_weights(logs["events"], EVENT_WEIGHTS)
    counters = {
        day: reference.ReferenceCounters(logs, day, ZONE, WINDOW_DAYS, DELAY_SECONDS, EVENT_WEIGHTS) for day in DAYS
    }

    @cache
    def list_pairs(day, user):
        return {item: pair for item in ITEMS if (pair := counters[day].describe_user_pair(user, item))}

    return SimpleNamespace(
        logs=logs,
        context=context,
        read_table=cache(project.read_table),
        training_spec=training_spec,
        spec=training_spec.sample_spec.counters,
        counters=counters,
        list_pairs=list_pairs,
    )


def select_values(lake, subject, counters):
    return [counters[name] if counters else 0 for name in lake.spec.list_counters(subject)]


def assert_tables_equal(actual, expected):
    assert actual.keys() == expected.keys()
    assert np.any(list(expected.values()), 0).all()  # Every column is tested.
    for key, values in expected.items():
        assert actual[key] == pytest.approx(values, rel=1e-4, abs=1e-4), key


def read_candidate_values(lake, column):
    """Return the values of `column` by day, request, user, query and item."""
    ids = {compute_key("item", item): item for item in ITEMS} | {
        compute_key("query", query): query for query in QUERIES
    }
    return {
        (row["date"], row["request"], row["user"], ids.get(row["context"]), ids[key]): values.tolist()
        for row in lake.read_table("samples")
        for key, values in zip(row["candidate"], np.reshape(row[column], (len(row["candidate"]), -1)), strict=True)
        if key
    }


def assert_column_matches(lake, column, compute_values):
    actual = read_candidate_values(lake, column)
    assert_tables_equal(actual, {key: compute_values(*key) for key in actual})


def list_past_events(lake, day, selected_types=None):
    """The graph, unlike the counters, ignores `history_delay`."""
    events = reference.ReferenceCounters(lake.logs, day, ZONE, WINDOW_DAYS, delay_seconds=0).events
    return apply_event_weights(events, EVENT_WEIGHTS, selected_types)


@pytest.mark.parametrize("subject", list(Subject), ids=lambda subject: subject.name)
def test_counter_tables_match_reference(lake, subject):
    expected = {}
    for day, counters in lake.counters.items():
        if subject == Subject.NODE:
            for node_type, nodes in {"query": QUERIES, "item": ITEMS}.items():
                expected |= {
                    (day, compute_key(node_type, node), 0): counters.describe_node(node_type, node) for node in nodes
                }
        elif subject == Subject.USER:
            expected |= {
                (day, compute_key("user", user), 0): counters.describe_user(user) for user in [*USERS, "child"]
            }
        elif subject == Subject.CONTEXT_PAIR:
            for query, item in ((query, item) for query in QUERIES for item in ITEMS):
                [key] = combine_keys(np.array([compute_key("query", query)]), compute_key("item", item))
                expected[day, key, 0] = counters.describe_context_pair(query, item)
        elif day == DAYS[-1]:
            for user in USERS:
                for item, pair in lake.list_pairs(day, user).items():
                    expected[day, compute_key("user", user), compute_key("item", item)] = pair
    rows = [row for table in ("counters", "pair_counters") for row in lake.read_table(table) if row["kind"] == subject]
    actual = {(row["date"], row["key"], row["partner"]): row["values"] for row in rows}
    assert len(actual) == len(rows)
    assert_tables_equal(
        actual, {key: select_values(lake, subject, values) for key, values in expected.items() if values}
    )


def test_dataset_gathers_each_rows_counters_from_its_own_day(lake):
    items = {compute_key("item", item): item for item in ITEMS}
    queries = {compute_key("query", query): query for query in QUERIES}
    columns = ["candidate_counters", "user_counters", "context_counters"]
    chunks = list(lake.training_spec.open_dataset(DAYS).iter_chunks([*columns, "user"]))
    assert {chunk["date"][0] for chunk in chunks} == set(DAYS)
    for chunk in chunks:
        counters = lake.counters[chunk["date"][0]]
        for row, user in enumerate(chunk["user"]):
            expected = select_values(lake, Subject.USER, counters.describe_user(user))
            assert chunk["user_counters"][row] == pytest.approx(expected, rel=1e-5)
            query = counters.describe_node("query", queries.get(chunk["context"][row], "none"))
            assert chunk["context_counters"][row] == pytest.approx(
                [query.get(name, 0) for name in CONTEXT_COUNTERS], rel=1e-5
            )
            for key, values in zip(chunk["candidate"][row], np.split(chunk["candidate_counters"][row], 4), strict=True):
                expected = select_values(lake, Subject.NODE, counters.describe_node("item", items.get(key, "none")))
                assert not key or values == pytest.approx(expected, rel=1e-5)


def test_pair_columns_match_reference(lake):
    def describe_user_pair(day, request, user, query, item):
        counters, pair = lake.counters[day], lake.list_pairs(day, user).get(item)
        derived = reference.derive_pair_features(
            pair, counters.describe_user(user), counters.describe_node("item", item)
        )
        return [*select_values(lake, Subject.USER_PAIR, pair), *derived]

    def describe_context_pair(day, request, user, query, item):
        return select_values(lake, Subject.CONTEXT_PAIR, lake.counters[day].describe_context_pair(query, item))

    assert_column_matches(lake, "user_pair_counters", describe_user_pair)
    assert_column_matches(lake, "context_pair_counters", describe_context_pair)


def test_attribute_counters_use_the_attributes_of_earlier_days(lake):
    def count_attributes(day, request, user, query, item):
        versions = {row["item"]: row for row in lake.logs["items"] if row["time"] < lake.counters[day].day_start}
        features = []
        for name in ("brand", "tags"):
            values = defaultdict(set, {other: set(row[name].split("|")) - {""} for other, row in versions.items()})
            features += reference.count_attribute_events(lake.list_pairs(day, user), values, item)
        return features

    assert_column_matches(lake, "attribute_counters", count_attributes)


def test_ranks_cover_the_whole_request_before_downsampling(lake):
    @cache
    def describe_request(day, request):
        counters, values = lake.counters[day], {}
        for row in (row for row in lake.logs["impressions"] if row["request"] == request):
            item = counters.describe_node("item", row["item"])
            lift = counters.describe_context_pair(row["query"], row["item"]).get("click_lift_all", 0)
            values[row["item"]] = [*(item.get(name, 0) for name in RANKED_COUNTERS), lift, row["price"]]
        return values, np.mean([not counters.describe_node("item", item) for item in values])

    def rank_candidate(day, request, user, query, item):
        values, new_share = describe_request(day, request)
        columns = zip(*values.values(), strict=True)
        return [*map(reference.compute_rank, values[item], columns), len(values), new_share]

    assert_column_matches(lake, "request_ranks", rank_candidate)
    logged_count = sum(row["request"] >= str(DAYS[0]) for row in lake.logs["impressions"])
    assert len(read_candidate_values(lake, "request_ranks")) < logged_count


def assert_lists_match(rows, similarities):
    assert {row["src"] for row in rows} == similarities.keys()
    for row in rows:
        weights = similarities[row["src"]]
        assert row["weight"] == pytest.approx(sorted(weights.values(), reverse=True)[:TOP_N], rel=1e-5)
        assert row["weight"] == pytest.approx([weights[dst] for dst in row["dst"]], rel=1e-5)
        assert [row["src_key"], *row["dst_key"]] == [compute_key("item", item) for item in (row["src"], *row["dst"])]


def test_similar_items_and_their_matches_match_reference(lake):
    lists = {}
    for day in DAYS:
        rows = lake.read_table("neighbors", day)
        events = list_past_events(lake, day, SIMILAR_ITEM_TYPES)
        assert_lists_match(rows, reference.compute_item_similarities(events, max_items=300))
        assert {row["src"] for row in rows} <= {row["id"] for row in lake.read_table("nodes", day)}
        lists |= {(day, row["src"]): dict(zip(row["dst"], row["weight"], strict=True)) for row in rows}

    def match_items(day, request, user, query, item):
        neighbors = lists.get((day, item), {})
        shares = {
            other: lake.counters[day].describe_node("item", other).get("event_share_all", 0) for other in neighbors
        }
        return reference.match_similar_items(neighbors, lake.list_pairs(day, user), shares)

    assert_column_matches(lake, "i2i_user_matches", match_items)


def compute_similar_items(lake, day):
    """Run the Spark task of `i2i_user` in this process, where its limits can be patched."""
    plan, windows = lake.context.plan, list_windows(lake.context.lake, lake.context.plan.counters, [day])
    ddl = "src string, dst array<string>, weight array<double>, src_key bigint, dst_key array<bigint>"
    rows = user_item_graph.build_similar_items(lake.context.lake.spark, plan.graph.similar_item_relation, windows, ddl)
    return [row for table in rows.transform([rows.frame.toArrow()]) for row in table.to_pylist()]


def test_similar_items_use_the_first_users_and_their_latest_items(lake, monkeypatch):
    day = DAYS[0]
    events = list_past_events(lake, day, SIMILAR_ITEM_TYPES)
    events = [event for event in events if event["user"] and event["item"] and get_type_weight(event)]
    users = sorted({event["user"] for event in events}, key=lambda user: compute_key("user", user))[:5]
    events = [event for event in events if event["user"] in users]
    monkeypatch.setattr(user_item_graph, "MAX_PAIR_COUNT", len({(event["user"], event["item"]) for event in events}))
    monkeypatch.setattr(aggregates, "count_rows", lambda files: 3 * user_item_graph.MAX_PAIR_COUNT)
    monkeypatch.setattr(user_item_graph, "MAX_ITEMS_PER_USER", 8)
    monkeypatch.setattr(user_item_graph, "LISTS_PER_BATCH", 2)
    assert_lists_match(compute_similar_items(lake, day), reference.compute_item_similarities(events, max_items=8))


def test_embeddings_and_their_cosines_match_reference(lake):
    vectors, audiences, reference_items = {}, {}, {}
    for day in DAYS:
        rows = lake.read_table("embeddings", day)
        vectors[day] = reference.compute_embeddings(
            list_past_events(lake, day), lake.counters[day].day_start, ZONE, EMBEDDING_SIZE
        )
        assert {(row["type"], row["id"]) for row in rows} == {("item", item) for item in vectors[day]}
        actual, expected = (
            np.array([row["vector"] for row in rows]),
            np.array([vectors[day][row["id"]] for row in rows]),
        )
        assert actual @ actual.T == pytest.approx(expected @ expected.T, abs=1e-4)
        undelayed = reference.ReferenceCounters(lake.logs, day, ZONE, WINDOW_DAYS, delay_seconds=0)
        type_weights = reference.compute_pair_type_weights(undelayed.events)
        pairs_by_user = {
            user: {item: undelayed.describe_user_pair(user, item) for item in ITEMS if type_weights[user, item]}
            for user in USERS
        }
        audiences[day] = reference.compute_audiences(vectors[day], pairs_by_user, EMBEDDING_SIZE)
        reference_items[day] = [row["id"] for row in rows for _ in range(row["reference_count"])]
        assert len(reference_items[day]) == user_item_graph.REFERENCE_DRAW_COUNT

    def compute_cosines(day, request, user, query, item):
        arguments = reference_items[day], lake.list_pairs(day, user), item, EMBEDDING_SIZE
        return [
            *reference.compute_cosines(vectors[day], *arguments),
            *reference.match_audience(vectors[day], audiences[day], *arguments),
        ]

    assert_column_matches(lake, "embedding_cosines", compute_cosines)
