from dataclasses import replace

import pyarrow as pa
import pytest

from hopline.duckdb_session import open_task_database
from hopline.graph.edge_queries import build_pair_queries
from hopline.schema.relations import RELATIONS

MINUTE_MICROS = 60_000_000


def compute_transition_weights(items_by_minute, max_group=50):
    """Return the `i2i_next` weight of each pair of one session. Each character is an item."""
    rows = [
        {"date": 20210601, "meeting": 1, "time": minute * MINUTE_MICROS, "item": item, "item_tie": ord(item)}
        for minute, items in items_by_minute.items()
        for item in items
    ]
    sql = build_pair_queries([RELATIONS["i2i_next"]], {}, "events", max_group)["i2i_next"]
    with open_task_database(source=pa.Table.from_pylist(rows)) as database:
        pairs = database.sql(sql).fetchall()
    return sorted((src + dst, weight) for _, src, dst, weight in pairs)


def test_transitions_skip_pairs_within_a_basket():
    assert compute_transition_weights({0: "ab", 10: "cd"}) == [("ac", 0.5), ("ad", 0.5), ("bc", 0.5), ("bd", 0.5)]


def test_transitions_end_after_three_steps():
    weights = compute_transition_weights({0: "a", 10: "b", 30: "c", 90: "d", 91: "e"})
    assert [entry for entry in weights if entry[0].startswith("a")] == [("ab", 0.5), ("ac", 0.25), ("ad", 0.1)]


def test_transitions_count_the_closest_occurrence_once():
    assert compute_transition_weights({0: "a", 30: "b", 120: "a", 130: "b"}) == [("ab", 0.5), ("ba", 0.1)]


def test_transitions_use_the_latest_events_of_a_long_session():
    assert compute_transition_weights({0: "a", 10: "b", 20: "c"}, max_group=2) == [("bc", 0.5)]


@pytest.mark.parametrize(
    ("rank_by", "expected"), [("count", ["i2i_next"]), ("cosine", ["i2i_next", "i2i_next reversed"])]
)
def test_reverse_transitions_are_stored_only_for_cosine_ranking(rank_by, expected):
    assert list(build_pair_queries([replace(RELATIONS["i2i_next"], rank_by=rank_by)], {}, "events", 50)) == expected
