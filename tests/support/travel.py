"""A random project with tickets, links and shared attributes, and its graph by the reference implementation."""

import random
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from itertools import permutations
from math import ceil

from tests.reference import naive
from tests.support.random_logs import ITEMS, USERS, generate_logs, generate_tickets

MAX_GROUP = 6
MAX_PARTNERS = 12
MARKUP_USER = "</text><script>alert(1)</script>\x1b[2J"  # This id needs escaping in HTML and in a terminal.
MARKUP_TITLE = "<script>\x1b[2J"
TAGS = "abcd"
RELATIONS = {
    "i2i": {"top_n": 3, "window_days": 40, "rank_by": "cosine"},
    "i2i_next": {"top_n": 2, "window_days": 40, "rank_by": "count"},
    "companion": {"top_n": 3, "window_days": 365, "rank_by": "count"},
    "bought_for": {"top_n": 20, "window_days": 365, "rank_by": "count"},
    "bought_by": {"top_n": 2, "window_days": 60, "rank_by": "cosine"},
    "u2i": {"top_n": 6, "window_days": 2, "rank_by": "count"},
    "i2u": {"top_n": 3, "window_days": 3, "rank_by": "shrunk_cosine"},
    "friends": {"top_n": 4, "window_days": 50, "rank_by": "count"},
    "wishes": {"top_n": 4, "window_days": 1, "rank_by": "cosine"},
    "same_tag": {"top_n": 4, "window_days": 1, "rank_by": "count"},
}
ENDPOINT_TYPES = {
    **dict.fromkeys((*naive.TRAVEL_RELATIONS, "friends"), ("user", "user")),
    **naive.CLICK_ENDPOINT_TYPES,
    "wishes": ("user", "item"),
    **dict.fromkeys(("i2i", "i2i_next", "same_tag"), ("item", "item")),
}
SETTINGS = {
    "sources": {
        "events": {"path": "events.csv"},
        "impressions": {"path": "impressions.csv"},
        "tickets": {"path": "tickets.csv"},
        "items": {"path": "items.csv", "features": {"kind": "category", "tags": "categories"}},
        "users": {"path": "users.csv", "features": {"age": "category"}},
        "links": {
            "friends": {"path": "friends.csv", "symmetric": True},
            "wishes": {"path": "wishes.csv", "dst_type": "item"},
        },
    },
    "graph": {
        "max_group": MAX_GROUP,
        "max_partners": MAX_PARTNERS,
        "pagerank": True,
        "shared": {"same_tag": "items.tags"},
        "relations": RELATIONS,
    },
    "samples": {"history": 5, "candidates_per_row": 4},
    "model": {"name": "wide_deep_gr", "statistics": ["degree", "group_size", "pagerank"], "cartesian_buckets": 997},
    "train": {"days": 1, "epochs": 2, "batch_size": 32, "min_count": 2, "reader": "arrow"},
    "promote": {"calibration": [8, 9]},  # No model is within these bounds, so the report has a warning.
}


def generate_sources():
    """Return the rows of each source in `SETTINGS`, by the stem of its file name."""
    rng = random.Random(0)
    events, impressions = generate_logs(11, UTC)
    item_ids = sorted({item.strip() for item in ITEMS})
    user_ids = [*USERS, "p1", "hermit", MARKUP_USER]
    times = [datetime(2021, 3, 16, tzinfo=UTC) - timedelta(age_days) for age_days in (0, 1, 2, *range(20, 56))]
    friends = [
        {
            "src": rng.choice(user_ids),
            "dst": rng.choice(user_ids),
            "time": rng.choice(times),
            "weight": rng.choice([0.1, 2]),
        }
        for _ in range(90)
    ]
    wishes = [{"src": rng.choice(USERS), "dst": rng.choice([*item_ids, "wished"])} for _ in range(40)]
    item_versions = [
        {"item": item, "time": time, "kind": "k", "tags": "|".join(rng.sample(TAGS, rng.randint(0, 2)))}
        | {"Title": f"{MARKUP_TITLE} {time:%d %H}"}
        for item in item_ids
        for time in rng.sample([*times[:4], times[1] + timedelta(hours=5)], 2)
    ]
    return {
        "events": events,
        "impressions": impressions,
        "tickets": generate_tickets(0),
        "items": item_versions,
        "users": [{"user": user, "age": rng.choice("ab")} for user in user_ids],
        "friends": friends,
        "wishes": wishes,
    }


def clean_sources(sources):
    """Apply `naive.clean_rows` to each source that has a time column."""
    return {name: naive.clean_rows(rows, UTC) if "time" in rows[0] else rows for name, rows in sources.items()}


def group_items_by_tag(item_versions, day):
    """Return the items of each tag, according to the latest version of each item before `day`."""
    versions = sorted((row for row in item_versions if row["day"] < day), key=lambda row: row["time"])
    latest_tags = {row["item"]: row["tags"] for row in versions}
    return {tag: [item for item, tags in latest_tags.items() if tag in tags] for tag in TAGS}


def count_edges(logs, day, relation):
    """Return the weights and last days of all pairs of `relation` on `day`. `logs` comes from `clean_sources`."""
    window_days = RELATIONS[relation]["window_days"]
    if relation == "wishes":
        return naive.sum_pair_weights((row["src"], row["dst"], 1, 0) for row in logs["wishes"])
    if relation == "same_tag":
        subgroups = _split_tag_groups(group_items_by_tag(logs["items"], day))
        return naive.sum_pair_weights((*pair, 1, 0) for items in subgroups for pair in permutations(items, 2))
    if relation == "friends":
        return naive.sum_pair_weights(
            (*pair, row["weight"], row["day"])
            for row in naive.select_window(logs["friends"], day, window_days)
            for pair in permutations({row["src"], row["dst"]}, 2)
        )
    rows = logs["tickets"] if relation in naive.TRAVEL_RELATIONS else logs["events"]
    return naive.count_edges(naive.select_window(rows, day, window_days), relation, MAX_GROUP)


def _split_tag_groups(items_by_tag):
    """Split the items of each tag, in key order, into balanced subgroups of at most `MAX_GROUP` items."""
    subgroups = defaultdict(list)
    for tag, items in items_by_tag.items():
        subgroup_count = ceil(len(items) / MAX_GROUP)
        for index, item in enumerate(sorted(items, key=lambda item: naive.compute_key("item", item))):
            subgroups[tag, index * subgroup_count // len(items)].append(item)
    assert max(map(len, subgroups.values())) <= MAX_GROUP
    return subgroups.values()


def count_popularity(logs, day):
    """Return the event count of each (type, id) in the longest window among the relations of `events`."""
    events = naive.select_window(logs["events"], day, RELATIONS["i2i"]["window_days"])
    return Counter(
        (node_type, row[node_type]) for row in events for node_type in ("user", "query", "item") if row[node_type]
    )


def list_nodes(logs, day):
    """Return the set of (type, id) pairs in the graph of `day`."""
    tickets = naive.select_window(logs["tickets"], day, RELATIONS["companion"]["window_days"])
    friends = naive.select_window(logs["friends"], day, RELATIONS["friends"]["window_days"])
    return {
        *count_popularity(logs, day),
        *(("item", item) for items in group_items_by_tag(logs["items"], day).values() for item in items),
        *(("user", row[role]) for row in tickets for role in ("buyer", "passenger") if row[role]),
        *(("user", row[role]) for row in friends for role in ("src", "dst")),
        *(("user", row["src"]) for row in logs["wishes"]),
        *(("item", row["dst"]) for row in logs["wishes"]),
    }
