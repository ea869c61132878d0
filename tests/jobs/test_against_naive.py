"""The graph and sample tables, built from random logs, equal those of the reference implementation."""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from itertools import product
from math import ceil
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from hopline.etl.samples import flatten
from hopline.etl.samples.clocks import detect_resolutions
from hopline.features.sample_spec import SampleSpec
from hopline.jobs.pipeline.context import open_context
from hopline.jobs.pipeline.sample_stage import compute_sample_rows
from hopline.schema.dates import get_day_start_micros
from hopline.train.serving.request_parser import parse_requests
from tests.reference import naive
from tests.reference.event_types import apply_event_weights, get_type_weight
from tests.support.project import ProjectDirectory
from tests.support.random_logs import DAYS, EVENT_WEIGHTS, add_event_types, generate_logs
from tests.support.rankers import make_model_spec

VIEW, CART, PURCHASE, _ = EVENT_WEIGHTS

# With these seeds, the impressions of every day share the events' round times, so those count as exact.
SCENARIOS = {
    "defaults": {"seed": 0, "timezone": "UTC", "graph": {}, "samples": {}},
    "cosine": {
        "seed": 1,
        "timezone": "America/New_York",
        "event_weights": EVENT_WEIGHTS,
        "graph": {
            "rank_by": "cosine",
            "top_n": 3,
            "window_days": 2,
            "max_group": 4,
            "relations": {
                "q2q": {},
                "q2i": {"event_types": [CART, PURCHASE]},
                "i2i": {"event_types": [VIEW, PURCHASE]},
                "i2q": {},
            },
        },
        "samples": {"history": 6, "history_days": 2, "history_delay": 60, "second_hop": 2, "candidates_per_row": 4},
        "model": {"depth": 2},
    },
    "queries": {
        "seed": 12,
        "timezone": "Asia/Kathmandu",
        "graph": {
            "window_days": 3,
            "relations": {"q2q": {"top_n": 2}, "i2q": {"rank_by": "cosine", "window_days": 1}, "q2q_next": {}},
        },
        "samples": {"candidate": "query", "history": 40, "history_days": 0, "candidates_per_row": 2},
    },
    "sampled": {  # This scenario has no impressions, so its negatives are sampled.
        "seed": 3,
        "timezone": "Pacific/Auckland",
        "event_weights": EVENT_WEIGHTS,
        "graph": {"relations": {"i2i": {"rank_by": "shrunk_cosine"}, "i2i_next": {"rank_by": "cosine", "top_n": 2}}},
        "model": {"depth": 2},
        "samples": {"history": 5, "negatives": 3, "positive_types": [CART, PURCHASE]},
    },
}
GRAPH_DEFAULTS = {"top_n": 5, "window_days": 7, "rank_by": "count", "max_group": 50}
BUILT_DAYS = [*DAYS, naive.add_days(DAYS[-1], 1)]


@pytest.fixture(scope="module", params=SCENARIOS)
def scenario(request, spark, tmp_path_factory):
    """A project with the samples of `BUILT_DAYS`, together with its logs and its reference graph."""
    settings = dict(SCENARIOS[request.param])
    zone = ZoneInfo(settings["timezone"])
    events, impressions = generate_logs(settings.pop("seed"), zone)
    event_weights = settings.pop("event_weights", {})
    events = add_event_types(events)  # Without `event_weights`, the column must be ignored.
    logs = {"events": events} if request.param == "sampled" else {"events": events, "impressions": impressions}
    project = ProjectDirectory(tmp_path_factory.mktemp(request.param))
    sources = {name: {"path": project.write_file(f"{name}.csv", rows).name} for name, rows in logs.items()}
    sources["events"]["event_weights"] = event_weights
    # test_counters.py checks the counters. Only the scenario that ranks queries also builds them here.
    features = {} if request.param == "queries" else {"window_days": 0}
    project.open(sources=sources, features=features, **settings).samples(BUILT_DAYS[-1], first=BUILT_DAYS[0])

    events = naive.clean_rows(events, zone)
    relations = resolve_relation_settings(settings["graph"])

    def weigh_events(selected_types=None):
        return apply_event_weights(events, event_weights, selected_types) if event_weights else events

    events_by_relation = {name: weigh_events(relation.pop("event_types", None)) for name, relation in relations.items()}
    window_days = max(relation["window_days"] for relation in relations.values())
    return SimpleNamespace(
        project=project,
        config=project.configure(),
        samples=project.read_table("samples"),
        events=weigh_events(),
        events_by_relation=events_by_relation,
        positive_events=list(filter(get_type_weight, weigh_events(settings["samples"].get("positive_types")))),
        impressions=naive.clean_rows(impressions, zone) if "impressions" in logs else None,
        relations=relations,
        neighbors={
            (day, name): naive.compute_neighbors(events_by_relation[name], day, name, **relations[name])
            for day, name in product(BUILT_DAYS, relations)
        },
        popularity={day: count_node_events(naive.select_window(events, day, window_days)) for day in BUILT_DAYS},
    )


def resolve_relation_settings(graph_settings):
    common_settings = GRAPH_DEFAULTS | graph_settings
    overrides = common_settings.pop("relations", {name: {} for name in naive.DEFAULT_RELATIONS})
    return {name: common_settings | relation_overrides for name, relation_overrides in overrides.items()}


def count_node_events(events):
    return Counter(
        (node_type, event[node_type]) for event in events for node_type in ("query", "item") if event[node_type]
    )


def index_ids_by_key(rows, node_type):
    return {naive.compute_key(node_type, row[node_type]): row[node_type] for row in rows}


def list_outgoing_relations(scenario, node_type):
    return [name for name in scenario.relations if naive.ENDPOINT_TYPES[name][0] == node_type]


def test_neighbors_match_reference(scenario):
    expected = {
        (day, name, src): neighbors
        for (day, name), neighbor_lists in scenario.neighbors.items()
        for src, neighbors in neighbor_lists.items()
    }
    rows = scenario.project.read_table("neighbors")
    actual = {
        (row["date"], row["relation"], row["src"]): list(zip(row["dst"], row["weight"], strict=True)) for row in rows
    }
    assert len(rows) == len(expected) > 100
    assert actual == expected


def test_nodes_match_reference(scenario):
    degrees = Counter()
    for (day, name), neighbor_lists in scenario.neighbors.items():
        src_type, dst_type = naive.ENDPOINT_TYPES[name]
        for src, neighbors in neighbor_lists.items():
            degrees[day, src_type, src] += len(neighbors)
            degrees.update((day, dst_type, dst) for dst, _ in neighbors)
    expected = [
        (day, *node, degrees[day, *node], event_count)
        for day in BUILT_DAYS
        for node, event_count in scenario.popularity[day].items()
    ]
    rows = scenario.project.read_table("nodes")
    actual = [(row["date"], row["type"], row["id"], row["degree"], row["popularity"]) for row in rows]
    assert sorted(actual) == sorted(expected)
    assert sum(row["degree"] for row in rows) == degrees.total()


@pytest.mark.parametrize("whole", [False, True], ids=["top_n", "whole"])
def test_graph_frame_matches_reference(scenario, whole):
    day = DAYS[-1]
    expected = {}
    for name, relation in scenario.relations.items():
        if whole:
            events = naive.select_window(scenario.events_by_relation[name], day, relation["window_days"])
            weights, _ = naive.count_edges(events, name, relation["max_group"])
        else:
            neighbor_lists = scenario.neighbors[day, name]
            weights = {(src, dst): weight for src, neighbors in neighbor_lists.items() for dst, weight in neighbors}
        expected |= {(name, *pair): float(weight) for pair, weight in weights.items()}
    triplets = scenario.project.open().graph_frame(day, whole=whole).triplets.collect()
    actual = {(row.edge.relation, row.src.name, row.dst.name): row.edge.weight for row in triplets}
    assert actual == pytest.approx(expected)


def describe_event_clock(scenario, row):
    """Return the arguments of `build_history` for a log without impressions, whose round times count as coarse."""
    day, timezone = row["date"], scenario.config.timezone
    times = {(event["user"], event["time"]) for event in scenario.events if event["user"] and event["day"] == day}
    offsets = np.array([round(time.timestamp() * 1e6) for _, time in times]) - get_day_start_micros(day, timezone)
    resolutions = detect_resolutions(offsets)
    assert len(resolutions) > 1
    return {
        "cutoff": naive.find_burst_start(scenario.positive_events, row["user"], row["time"], day),
        "get_end_time": partial(naive.compute_end_time, day=day, zone=ZoneInfo(timezone), resolutions=resolutions),
    }


def test_histories_and_their_neighbors_match_reference(scenario):
    settings = scenario.config.samples
    assert {any(row["item_seq"]) for row in scenario.samples} == {False, True}
    for row, node_type in product(scenario.samples, ("query", "item")):
        clock = {} if scenario.impressions else describe_event_clock(scenario, row)
        history = naive.build_history(
            scenario.events, row["user"], row["time"], row["date"], node_type, settings, **clock
        )
        nodes = [node for node, _, _ in history]
        keys = [naive.compute_key(node_type, node) for node in nodes]
        assert row[f"{node_type}_seq"] == naive.pad_list(keys, settings.history)
        assert row[f"{node_type}_age"] == naive.pad_list([age for _, age, _ in history], settings.history)
        type_codes = naive.pad_list([code for _, _, code in history], settings.history)
        assert row.get(f"{node_type}_event_type") == (type_codes if scenario.config.sources.event_types else None)
        for name in list_outgoing_relations(scenario, node_type):
            neighbor_lists = scenario.neighbors[row["date"], name]
            top_n = scenario.relations[name]["top_n"]
            assert row[name] == naive.list_neighbor_keys(neighbor_lists, name, nodes, top_n, settings.history)


def test_served_histories_equal_stored_histories(scenario):
    """A client sends every earlier event. That includes a view less than a second before a purchase."""
    config, min_age = scenario.config, np.inf
    settings = config.samples.model_copy(update={"habits": False})
    sample_spec = SampleSpec(settings, [], ["item"], event_types=config.sources.event_types)
    model_spec = replace(
        make_model_spec(config.model.model_copy(update={"name": "base"}), sample_spec), timezone=config.timezone
    )
    for row in scenario.samples:
        events = [event for event in scenario.events if event["user"] == row["user"] and event["time"] < row["time"]]
        if not scenario.impressions:  # A server knows neither a log's coarse timestamps nor its bursts of positives.
            build_history = partial(
                naive.build_history, events, row["user"], row["time"], row["date"], "item", settings
            )
            if build_history(**describe_event_clock(scenario, row)) != build_history():
                continue
        request = {
            "candidates": ["a"],
            "request_time": row["time"],
            "item_history": [event["item"] for event in events],
            "item_age": [row["time"] - event["time"] for event in events],
            "item_event_type": [event["event_type"] for event in events],
        }
        served = parse_requests({name: [value] for name, value in request.items()}, model_spec)
        columns = [name for name in ("item_seq", "item_age", "item_event_type") if name in row]
        assert [served[name][0].tolist() for name in columns] == [row[name] for name in columns]
        min_age = min(min_age, row["item_age"][0] if row["item_seq"][0] else np.inf)
    assert min_age == settings.history_delay


def test_second_hops_match_reference(scenario):
    paths = [
        (first_hop, second_hop)
        for first_hop in scenario.relations
        for second_hop in list_outgoing_relations(scenario, naive.ENDPOINT_TYPES[first_hop][1])
    ]
    if scenario.config.model.depth != 2:
        assert not any(f"{first_hop}_{second_hop}" in scenario.samples[0] for first_hop, second_hop in paths)
        return
    for first_hop, second_hop in paths:
        column = f"{first_hop}_{second_hop}"
        width = min(scenario.relations[second_hop]["top_n"], scenario.config.samples.second_hop)
        ids = index_ids_by_key(scenario.events, naive.ENDPOINT_TYPES[second_hop][0])
        truncated_lists = {
            day: {src: neighbors[:width] for src, neighbors in scenario.neighbors[day, second_hop].items()}
            for day in BUILT_DAYS
        }
        assert any(any(row[column]) for row in scenario.samples)
        for row in scenario.samples:
            nodes = [ids.get(key) for key in row[first_hop]]
            expected = naive.list_neighbor_keys(truncated_lists[row["date"]], second_hop, nodes, width, len(nodes))
            assert row[column] == expected


def compute_edge_affinities(scenario, day, candidate, decayed_counts):
    """Return the expected `habits_out_*` and `habits_in_*` values of `candidate`, a (type, id) pair, by column."""
    candidate_type, candidate_id = candidate
    popularity = scenario.popularity[day]
    values_by_column = {}
    for name in scenario.relations:
        src_type, dst_type = naive.ENDPOINT_TYPES[name]
        neighbor_lists = scenario.neighbors[day, name]
        if src_type == candidate_type:
            out_edges = [((dst_type, dst), weight) for dst, weight in neighbor_lists.get(candidate_id, [])]
            sums = naive.compute_affinity_sums(candidate, out_edges, decayed_counts, popularity)
            values_by_column[f"habits_out_{name}"] = [*sums, sum(weight for _, weight in out_edges)]
        if dst_type == candidate_type:
            in_edges = [
                ((src_type, src), weight)
                for src, neighbors in neighbor_lists.items()
                for dst, weight in neighbors
                if dst == candidate_id
            ]
            sums = naive.compute_affinity_sums(candidate, in_edges, decayed_counts, popularity)
            values_by_column[f"habits_in_{name}"] = sums
    return values_by_column


def test_affinity_features_match_reference(scenario):
    settings = scenario.config.samples
    zone = ZoneInfo(scenario.config.timezone)
    ids = index_ids_by_key(scenario.impressions or scenario.events, settings.candidate)
    match_counts = Counter()
    for row in scenario.samples:
        counts, decayed_counts = naive.count_affinities(scenario.events, row["user"], row["date"], zone, settings)
        candidates = [(settings.candidate, ids[key]) for key in row["candidate"] if key]
        expected = defaultdict(list)
        for candidate in candidates:
            expected["habits"] += [counts[candidate], decayed_counts[candidate], counts["all"]]
            for column, values in compute_edge_affinities(scenario, row["date"], candidate, decayed_counts).items():
                expected[column] += values
        for column, values in expected.items():
            padded_length = len(values) // len(candidates) * settings.candidates_per_row
            assert row[column] == pytest.approx(naive.pad_list(values, padded_length), rel=1e-5)
            match_counts[column] += values[0]
    assert {count > 0 for count in match_counts.values()} == {settings.history_days > 0}


def test_candidate_columns_match_reference(scenario):
    node_type = scenario.config.samples.candidate
    width = scenario.config.samples.candidates_per_row
    ids = index_ids_by_key(scenario.impressions or scenario.events, node_type)
    for row in scenario.samples:
        nodes = [ids[key] for key in row["candidate"] if key]
        popularity = scenario.popularity[row["date"]]
        assert row["popularity"] == naive.pad_list([popularity[node_type, node] for node in nodes], width)
        for name in list_outgoing_relations(scenario, node_type):
            neighbor_lists = scenario.neighbors[row["date"], name]
            top_n = scenario.relations[name]["top_n"]
            assert row[f"candidate_{name}"] == naive.list_neighbor_keys(neighbor_lists, name, nodes, top_n, width)


def group_impressions(impressions, node_type):
    """Return the sorted (key, label) pairs of each (day, user, time, request id, context key)."""
    context_type = "query" if node_type == "item" else "item"
    rows_by_request = defaultdict(list)
    for row in impressions:
        rows_by_request[row["request"]].append(row)
    candidates_by_request = defaultdict(list)
    for rows in rows_by_request.values():
        request_time = min(row["time"] for row in rows)
        for row in rows:
            context_key = naive.compute_key(context_type, row[context_type])
            request = (row["day"], row["user"], request_time, row["request"], context_key)
            candidates_by_request[request].append((naive.compute_key(node_type, row[node_type]), row["label"]))
    return {request: sorted(candidates) for request, candidates in candidates_by_request.items()}


def check_sampled_negatives(candidates_by_request, events, negatives_per_positive):
    """Assert that the positives of each (day, user, time) are its events, and its negatives other items of the day."""
    positives_by_request, keys_by_day = defaultdict(set), defaultdict(set)
    for event in events:
        if event["user"] and event["item"]:
            key = naive.compute_key("item", event["item"])
            positives_by_request[event["day"], event["user"], event["time"]].add(key)
            keys_by_day[event["day"]].add(key)
    assert candidates_by_request.keys() == positives_by_request.keys()
    for (day, user, time), positives in positives_by_request.items():
        candidates = candidates_by_request[day, user, time]
        negatives = [key for key, label in candidates if not label]
        assert sorted(key for key, label in candidates if label) == sorted(positives)
        assert len(negatives) == negatives_per_positive * len(positives)
        assert set(negatives) <= keys_by_day[day] - positives


def test_requests_hold_their_candidates_and_labels(scenario):
    settings = scenario.config.samples
    width = settings.candidates_per_row
    request_columns = ["date", "user", "time"]
    if scenario.impressions:
        request_columns += ["request", "context"]
    candidates_by_request = defaultdict(list)
    row_counts = Counter()
    for row in scenario.samples:
        assert len(row["candidate"]) == width
        request = tuple(row[column] for column in request_columns)
        slots = zip(row["candidate"], row["label"], strict=True)
        candidates_by_request[request] += [(key, label) for key, label in slots if key]
        row_counts[request] += 1
    actual = {request: sorted(candidates) for request, candidates in candidates_by_request.items()}

    assert row_counts == {request: ceil(len(candidates) / width) for request, candidates in actual.items()}
    assert max(row_counts.values()) > 1 or width > 9  # A logged request has up to 9 candidates.
    if scenario.impressions:
        assert actual == group_impressions(scenario.impressions, settings.candidate)
    else:
        check_sampled_negatives(actual, scenario.positive_events, settings.negatives)


def test_negative_pools_count_only_the_positives(scenario):
    if scenario.impressions:
        assert "negative_pools" not in scenario.project.get_table_versions()
        return
    positives = {(event["day"], event["user"], event["time"], event["item"]) for event in scenario.positive_events}
    actual = Counter()
    for row in scenario.project.read_table("negative_pools"):
        actual[row["date"], row["key"]] += row["count"]
    assert actual == Counter(
        (day, naive.compute_key("item", item)) for day, user, _, item in positives if user and item
    )


def load_flattener_input(config, days):
    """Return the Arrow transform that produces the samples of `days`, and all of its input as one table."""
    with open_context(config) as context:
        rows = compute_sample_rows(context, context.plan.build_sample_spec(config.samples), days)
        return rows.transform, rows.frame.toArrow()


def test_samples_do_not_depend_on_user_block_size(scenario, monkeypatch):
    transform, partition = load_flattener_input(scenario.config, DAYS[-2:])
    expected_blocks = list(transform([partition]))
    for rows_per_block in (3, 40):
        monkeypatch.setattr(flatten, "ROWS_PER_BLOCK", rows_per_block)
        blocks = list(transform([partition]))
        assert len(blocks) > len(expected_blocks)
        assert pa.concat_tables(blocks).equals(pa.concat_tables(expected_blocks))
