"""Tickets, links and shared attributes, from random files to the served model, against the reference implementation."""

import json
from collections import Counter
from itertools import product

import mlflow
import numpy as np
import pandas as pd
import pytest

from hopline.errors import InputError
from hopline.etl.spark import session
from hopline.graph import edges, windows
from tests.reference import naive
from tests.support import travel
from tests.support.html import ParsedPage
from tests.support.mlflow_access import load_pyfunc_model, use_tracking_uri
from tests.support.project import ProjectDirectory, build_online_requests
from tests.support.random_logs import DAYS, select_day
from tests.support.travel import ENDPOINT_TYPES, MARKUP_TITLE, MARKUP_USER, MAX_GROUP, MAX_PARTNERS, RELATIONS

BUILT_DAYS = DAYS[-3:]
VALID_DAY, SCORED_DAY = DAYS[-2:]
USER_RELATIONS = [name for name in RELATIONS if ENDPOINT_TYPES[name][0] == "user"]
SOURCES = travel.generate_sources()
LOGS = travel.clean_sources(SOURCES)


@pytest.fixture(scope="module")
def travel_project(spark, tmp_path_factory):
    """A project whose samples of `BUILT_DAYS` were built with many small Spark tasks."""
    project = ProjectDirectory(tmp_path_factory.mktemp("travel [1]"))  # Spark would read the brackets as a glob.
    for name, rows in SOURCES.items():
        project.write_file(f"{name}.csv", rows)
    tuning = session.get_local_tuning(spark.sparkContext.defaultParallelism) | {"spark.sql.shuffle.partitions": "23"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(edges, "ROWS_PER_TASK", 300)
        patch.setattr(windows, "EDGE_BYTES_PER_TASK", 50_000)
        patch.setattr(session, "get_local_tuning", lambda core_count: tuning)
        project.open(**travel.SETTINGS).samples(BUILT_DAYS[-1], first=BUILT_DAYS[0])
    assert spark.conf.get("spark.sql.shuffle.partitions") == "23"
    assert spark.conf.get("spark.sql.adaptive.enabled") == "true"
    return project


@pytest.fixture(scope="module")
def expected_edges():
    """The (weights, last days) counters of each (day, relation)."""
    return {(day, name): travel.count_edges(LOGS, day, name) for day, name in product(BUILT_DAYS, RELATIONS)}


@pytest.fixture(scope="module")
def expected_neighbors(expected_edges):
    """The neighbor lists of each (day, relation), by source node."""
    return {
        (day, name): naive.select_top_neighbors(*counters, RELATIONS[name]["top_n"], RELATIONS[name]["rank_by"])
        for (day, name), counters in expected_edges.items()
    }


@pytest.fixture(scope="module")
def samples(travel_project):
    """The sample rows, each with the ids of its candidates under "items". A padding slot has the id None."""
    ids = {naive.compute_key("item", row["item"]): row["item"] for row in LOGS["impressions"]}
    rows = travel_project.read_table("samples")
    return [row | {"items": [ids.get(key) for key in row["candidate"]]} for row in rows]


@pytest.fixture(scope="module")
def training(travel_project):
    return travel_project.open().train(VALID_DAY)


@pytest.fixture(scope="module")
def score_output(travel_project, training):
    return travel_project.run_command("score", f"--date={SCORED_DAY}", f"--model={training['version']}")


def read_nodes(project, day):
    return {(row["type"], row["id"]): row for row in project.read_table("nodes", day)}


def add_node_types(relation, pairs):
    src_type, dst_type = ENDPOINT_TYPES[relation]
    return [((src_type, src), (dst_type, dst)) for src, dst in pairs]


def test_neighbors_match_reference(travel_project, expected_neighbors):
    expected = {
        (day, name, src): neighbors
        for (day, name), neighbor_lists in expected_neighbors.items()
        for src, neighbors in neighbor_lists.items()
    }
    rows = travel_project.read_table("neighbors")
    actual = {
        (row["date"], row["relation"], row["src"]): list(zip(row["dst"], row["weight"], strict=True)) for row in rows
    }
    assert len(rows) == len(expected)
    assert actual == expected
    assert {row["relation"] for row in rows} == RELATIONS.keys()
    assert max(map(len, travel.group_items_by_tag(LOGS["items"], SCORED_DAY).values())) > MAX_GROUP


@pytest.mark.parametrize("table", ["blocks8_tickets", "blocks64_tickets", "totals365_tickets", "totals50_friends"])
def test_long_windows_use_rollups(travel_project, table):
    assert travel_project.read_table(table)


@pytest.mark.parametrize("day", BUILT_DAYS)
def test_degrees_and_popularity_match_reference(travel_project, expected_neighbors, day):
    degrees = Counter()
    for name in RELATIONS:
        pairs = [(src, dst) for src, neighbors in expected_neighbors[day, name].items() for dst, _ in neighbors]
        degrees.update(node for pair in add_node_types(name, pairs) for node in pair)
    popularity = travel.count_popularity(LOGS, day)
    expected = {node: (degrees[node], popularity[node]) for node in travel.list_nodes(LOGS, day)}

    actual = {node: (row["degree"], row["popularity"]) for node, row in read_nodes(travel_project, day).items()}
    assert len(travel_project.read_table("nodes", day)) == len(expected)
    assert actual == expected


@pytest.mark.parametrize("day", BUILT_DAYS)
def test_pagerank_matches_reference(travel_project, expected_edges, day):
    pairs = [pair for name in RELATIONS for pair in add_node_types(name, expected_edges[day, name][0])]
    expected = naive.compute_pagerank(travel.list_nodes(LOGS, day), pairs)
    assert {node: row["pagerank"] for node, row in read_nodes(travel_project, day).items()} == pytest.approx(expected)


@pytest.mark.parametrize("day", BUILT_DAYS)
def test_partners_and_groups_match_reference(travel_project, expected_edges, day):
    nodes = travel.list_nodes(LOGS, day)
    users = {node_id for node_type, node_id in nodes if node_type == "user"}
    undirected_pairs = {frozenset(pair) for name in naive.TRAVEL_RELATIONS for pair in expected_edges[day, name][0]}
    partner_counts = Counter(user for pair in undirected_pairs for user in pair)
    normal_users = {user for user in users if partner_counts[user] <= MAX_PARTNERS}
    groups = naive.find_components(normal_users, expected_edges[day, "companion"][0])
    group_sizes = Counter(groups.values())
    assert "tout" in users - groups.keys()
    assert (group_sizes["loner"], group_sizes["chain0"]) == (1, 121)

    expected = {node: [None] * 4 for node in nodes}
    for user in users:
        group = groups.get(user)
        expected["user", user] = [partner_counts[user], user not in groups, group, group_sizes.get(group)]
    assert expected == {
        node: [row["partners"], row["abnormal"], row["group"], row["group_size"]]
        for node, row in read_nodes(travel_project, day).items()
    }


def test_sample_neighbor_columns_match_reference(samples, expected_neighbors):
    def check_column(row, column, relation, source_nodes):
        top_n = RELATIONS[relation]["top_n"]
        _, dst_type = ENDPOINT_TYPES[relation]
        keys, weights = [], []
        for src in source_nodes:
            neighbors = expected_neighbors[row["date"], relation].get(src, [])
            keys += naive.pad_list([naive.compute_key(dst_type, dst) for dst, _ in neighbors], top_n)
            weights += naive.pad_list([weight for _, weight in neighbors], top_n)
        assert row[column] == keys
        assert row[f"{column}_weight"] == pytest.approx(weights)

    for row in samples:
        for name in USER_RELATIONS:
            check_column(row, name, name, [row["user"]])
        check_column(row, "candidate_i2u", "i2u", row["items"])


def compute_social_features(neighbors, items_by_user, item):
    """Return the four `social_*` values of the candidate `item` for a user with the (id, weight) list `neighbors`."""
    total_weight = sum(weight for _, weight in neighbors)
    matches = []  # The weight share of each neighbor who has `item`, and the share of `item` among that user's items.
    active_count = 0
    for neighbor, weight in neighbors:
        item_weights = dict(items_by_user.get(neighbor, []))
        if item and item_weights:
            active_count += 1
        if item in item_weights:
            matches.append((weight / total_weight, item_weights[item] / sum(item_weights.values())))
    return [
        len(matches),
        sum(neighbor_share for neighbor_share, _ in matches),
        sum(neighbor_share * item_share for neighbor_share, item_share in matches),
        active_count,
    ]


@pytest.mark.parametrize("relation", [*naive.TRAVEL_RELATIONS, "friends"])
def test_sample_social_features_match_reference(samples, expected_neighbors, relation):
    match_count = 0
    for row in samples:
        neighbors = expected_neighbors[row["date"], relation].get(row["user"], [])
        for item, actual in zip(row["items"], np.reshape(row[f"social_{relation}"], (-1, 4)), strict=True):
            expected = compute_social_features(neighbors, expected_neighbors[row["date"], "u2i"], item)
            assert actual == pytest.approx(expected, rel=1e-5)
            match_count += expected[0]
    assert match_count > 0


def test_sample_statistics_come_from_the_same_day(travel_project, samples):
    nodes_by_day = {day: read_nodes(travel_project, day) for day in BUILT_DAYS}
    for row in samples:
        nodes = nodes_by_day[row["date"]]
        for statistic in ("degree", "group_size", "pagerank"):
            expected = nodes.get(("user", row["user"]), {}).get(statistic) or 0
            assert row[f"user_{statistic}"] == pytest.approx([expected])
        for statistic in ("degree", "pagerank"):
            expected = [nodes.get(("item", item), {}).get(statistic, 0) for item in row["items"]]
            assert row[f"candidate_{statistic}"] == pytest.approx(expected)


@pytest.mark.usefixtures("score_output")
def test_served_scores_match_offline_scores(travel_project, training):
    requests = build_online_requests(select_day(SOURCES["impressions"], SCORED_DAY), SOURCES["events"])
    model = load_pyfunc_model(travel_project.configure(), f"models:/hopline/{training['version']}")
    served_rows = sorted(
        (request["request"], candidate.strip(), score)
        for request, scores in zip(requests, model.predict(pd.DataFrame(requests))["scores"], strict=True)
        for candidate, score in zip(request["candidates"], scores, strict=True)
    )
    offline_rows = sorted(
        (row["request"], row["candidate"], row["score"]) for row in travel_project.read_table("scores")
    )
    offline_scores = [score for *_, score in offline_rows]
    assert np.std(offline_scores) > 0.003
    assert [score for *_, score in served_rows] == pytest.approx(offline_scores, abs=1e-6)


def test_run_report_shows_example_lists_of_items_only(travel_project, training):
    with use_tracking_uri(travel_project.configure()):
        text = ParsedPage(mlflow.artifacts.load_text(training["report"])).text
    assert "relation companion" in text
    assert "user group size" in text
    assert f"of a popular item, {MARKUP_TITLE}" in text
    assert "a neighbor list in i2u" in text
    assert "the final model" in text
    assert training["warnings"]["calibration"] in text
    assert "links of wishes are undated" in text
    example_relations = [line.split(":")[0].strip() for line in text.splitlines() if "of a popular" in line]
    assert example_relations == ["i2i", "i2i_next", "same_tag"]


def test_score_output_warns_about_undated_links(score_output):
    assert "links of wishes are undated" in score_output


@pytest.mark.usefixtures("training")
def test_score_rejects_model_whose_links_were_removed(travel_project):
    with pytest.raises(InputError, match=r"does not fit today's sources.*friends"):
        travel_project.open("sources.links={}", "graph.relations=", "model={}").score(SCORED_DAY, model="1")


def test_graph_reports_large_orders(travel_project):
    orders = naive.group_orders(naive.select_window(LOGS["tickets"], SCORED_DAY, 365))
    sizes = [(len({passenger for _, passenger in rows}), order_id) for (_, order_id), rows in orders.items()]
    large_orders = [
        {"id": order_id, "size": size} for size, order_id in sorted(sizes, reverse=True) if size > MAX_GROUP
    ]
    assert large_orders

    result = travel_project.open().graph(SCORED_DAY)
    assert result["large_orders"] == {"limit": MAX_GROUP, "count": len(large_orders), "largest": large_orders}
    assert not result["built"]


def test_graph_output_reports_abnormal_accounts(travel_project):
    partner_count = read_nodes(travel_project, SCORED_DAY)["user", "tout"]["partners"]
    assert f"The largest: tout ({partner_count})" in travel_project.run_command("graph", f"--date={SCORED_DAY}")


def test_neighbors_lists_and_draws_a_node(travel_project, expected_neighbors, tmp_path):
    result = travel_project.open().neighbors(" ann ", SCORED_DAY, output=tmp_path / "page.html")
    (node,) = json.loads(json.dumps(result))["nodes"]
    actual = {name: [(edge["id"], edge["weight"]) for edge in edges] for name, edges in node["lists"].items()}
    expected = {
        name: expected_neighbors[SCORED_DAY, name]["ann"]
        for name in USER_RELATIONS
        if "ann" in expected_neighbors[SCORED_DAY, name]
    }
    assert actual == expected

    text = ParsedPage((tmp_path / "page.html").read_text()).text
    friend, _ = expected["friends"][0]
    assert f"friends: ann → {friend}," in text
    assert f"friends: {friend} → " in text
    assert all(f"03-{day % 100}" in text for day in BUILT_DAYS)


def test_neighbors_escapes_markup_in_ids(travel_project, tmp_path):
    page_file = tmp_path / "page.html"
    options = [f"--date={SCORED_DAY}", "--type=user", f"--output={page_file}"]
    output = travel_project.run_command("neighbors", MARKUP_USER, *options)
    page = ParsedPage(page_file.read_text())
    assert MARKUP_USER in page.text
    assert "script" not in page.tags
    assert "\x1b" not in output


def test_neighbors_names_items_by_their_latest_title(travel_project, tmp_path):
    titles = {row["item"]: row["Title"] for row in sorted(SOURCES["items"], key=lambda row: row["time"])}
    page_file = tmp_path / "page.html"
    (node,) = travel_project.open().neighbors("007", SCORED_DAY, type="item", output=page_file)["nodes"]
    items = [node, *node["lists"]["i2i_next"], *node["lists"]["i2i"]]
    assert [item.get("title") for item in items] == [titles.get(item["id"]) for item in items]
    assert not any("title" in user for user in node["lists"]["i2u"])

    page = ParsedPage(page_file.read_text())
    assert f"The item {titles['007']} (007)" in page.text
    assert "script" not in page.tags
    output = travel_project.run_command("neighbors", "007", f"--date={SCORED_DAY}", f"--output={page_file}")
    assert repr(titles["007"]) in output
    assert "\x1b" not in output


def test_neighbors_returns_every_type_with_the_id(travel_project, tmp_path):
    result = travel_project.open().neighbors("007", SCORED_DAY, output=tmp_path / "page.html")
    assert [node["type"] for node in result["nodes"]] == ["item", "query"]


def test_neighbors_rejects_an_unknown_node(travel_project):
    with pytest.raises(InputError, match="has no item 'ann'"):
        travel_project.open().neighbors("ann", SCORED_DAY, type="item")
