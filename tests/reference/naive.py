"""A reference implementation of the graph and the samples that processes one row at a time.

It follows the documented definitions directly and imports nothing from hopline.
"""

import re
from collections import Counter, defaultdict
from datetime import date, datetime, timedelta
from fractions import Fraction
from itertools import groupby, permutations
from math import ceil
from operator import itemgetter

import xxhash

from tests.reference.event_types import get_type_code, get_type_weight

# The source and destination node types of each relation.
ENDPOINT_TYPES = {
    "q2q": ("query", "query"),
    "q2i": ("query", "item"),
    "i2i": ("item", "item"),
    "i2q": ("item", "query"),
    "q2q_next": ("query", "query"),
    "i2i_next": ("item", "item"),
}
DEFAULT_RELATIONS = ("q2q", "q2i", "i2i", "i2q")
CLICK_ENDPOINT_TYPES = {"u2i": ("user", "item"), "i2u": ("item", "user")}
TRAVEL_RELATIONS = ("companion", "bought_for", "bought_by")


def compute_spark_hash(text):
    """Return the signed 64-bit result of Spark's `xxhash64`."""
    unsigned_hash = xxhash.xxh64_intdigest(text.encode(), seed=42)
    return unsigned_hash - 2**64 if unsigned_hash >= 2**63 else unsigned_hash


def compute_key(node_type, node):
    return compute_spark_hash(f"{node_type}:{node}") if node else 0


def add_days(day, count):
    return int((date.fromisoformat(str(day)) + timedelta(count)).strftime("%Y%m%d"))


def clean_rows(rows, zone):
    """Return `rows` with normalized ids and with the `day` of each row in the time zone `zone`."""
    cleaned_rows = []
    for row in rows:
        ids = {role: (row.get(role) or "").strip() or None for role in ("user", "session", "query", "item")}
        if ids["query"]:
            ids["query"] = re.sub(" +", " ", ids["query"]).lower()
        day = int(row["time"].astimezone(zone).strftime("%Y%m%d"))
        cleaned_rows.append(row | ids | {"day": day})
    return cleaned_rows


def sort_newest_first(events, node_type):
    """Sort the events that have a `node_type` id. A hash of the day and the id, then the type, breaks ties."""
    return sorted(
        (event for event in events if event[node_type]),
        key=lambda event: (
            -event["time"].timestamp(),
            compute_spark_hash(f"{event['day']}:{event[node_type]}"),
            -get_type_code(event),
        ),
    )


def select_window(events, day, window_days):
    """Return the events of the `window_days` days before `day`."""
    first_day = add_days(day, -window_days)
    return [event for event in events if first_day <= event["day"] < day]


def count_edges(events, relation, max_group):
    """Return the total weight and the last day of each (src, dst) pair of `relation`, as two counters."""
    if relation in TRAVEL_RELATIONS:
        return sum_pair_weights(list_ticket_pairs(events, relation, max_group))
    events = list(filter(get_type_weight, events))
    src_type, dst_type = (ENDPOINT_TYPES | CLICK_ENDPOINT_TYPES)[relation]
    if relation.endswith("_next"):
        return sum_pair_weights(_list_transitions(events, src_type, max_group))
    if src_type == dst_type:
        return sum_pair_weights(_list_session_pairs(events, src_type, max_group))
    return sum_pair_weights(
        (
            event[src_type],
            event[dst_type],
            Fraction(str(event.get("weight") or 1)) * get_type_weight(event),
            event["day"],
        )
        for event in events
        if event[src_type] and event[dst_type]
    )


def _group_sessions(events, node_type):
    """Return the events that have a `node_type` id, newest first, for each (day, user, session)."""
    events_by_session = defaultdict(list)
    for event in sort_newest_first(events, node_type):
        if event["user"] or event["session"]:
            events_by_session[event["day"], event["user"], event["session"]].append(event)
    return events_by_session


def _list_session_pairs(events, node_type, max_group):
    """Yield (src, dst, weight, day) for each pair among the `max_group` newest distinct nodes of each session."""
    for (day, _, _), session in _group_sessions(events, node_type).items():
        newest_nodes = list(dict.fromkeys(event[node_type] for event in session))[:max_group]
        weights = {
            node: max(get_type_weight(event) for event in session if event[node_type] == node) for node in newest_nodes
        }
        yield from ((src, dst, min(weights[src], weights[dst]), day) for src, dst in permutations(newest_nodes, 2))


def _list_transitions(events, node_type, max_group):
    """Yield (src, dst, weight, day) once for each session in which `dst` is 1 to 3 timestamps after `src`."""
    for (day, _, _), session in _group_sessions(events, node_type).items():
        visits = list(dict.fromkeys((event["time"], event[node_type]) for event in session))[:max_group]
        times = sorted({time for time, _ in visits})
        type_weights, weights = Counter(), Counter()
        for event in session:
            visit = event["time"], event[node_type]
            type_weights[visit] = max(type_weights[visit], get_type_weight(event))
        for (src_time, src), (dst_time, dst) in permutations(visits, 2):
            if src != dst and times.index(dst_time) - times.index(src_time) in (1, 2, 3):
                minutes = Fraction((dst_time - src_time) // timedelta(microseconds=1), 60_000_000)
                type_weight = min(type_weights[src_time, src], type_weights[dst_time, dst])
                weight = type_weight * Fraction(ceil(1000 / (1 + minutes / 10)), 1000)
                weights[src, dst] = max(weights[src, dst], weight)
        yield from ((src, dst, weight, day) for (src, dst), weight in weights.items())


def group_orders(tickets):
    """Return the set of (buyer, passenger) pairs of each (day, order)."""
    orders = defaultdict(set)
    for ticket in tickets:
        orders[ticket["day"], ticket["order"]].add((ticket["buyer"], ticket["passenger"]))
    return orders


def list_ticket_pairs(tickets, relation, max_group):
    """Yield (src, dst, weight, day) for each pair that an order contributes to a travel relation."""
    for (day, _), order_rows in group_orders(tickets).items():
        passengers = {passenger for _, passenger in order_rows}
        purchases = [(buyer, passenger) for buyer, passenger in order_rows if buyer and buyer != passenger]
        pairs_by_relation = {
            "companion": permutations(passengers, 2) if len(passengers) <= max_group else [],
            "bought_for": purchases,
            "bought_by": [(passenger, buyer) for buyer, passenger in purchases],
        }
        yield from ((src, dst, 1, day) for src, dst in pairs_by_relation[relation])


def sum_pair_weights(pairs):
    """Aggregate (src, dst, weight, day) tuples into the exact total weight and the last day of each (src, dst)."""
    weights, last_days = Counter(), Counter()
    for src, dst, weight, day in pairs:
        weights[src, dst] += weight if isinstance(weight, int) else Fraction(str(weight))
        last_days[src, dst] = max(last_days[src, dst], day)
    return weights, last_days


def compute_neighbors(events, day, relation, top_n, window_days, rank_by, max_group):
    """Return the list of (neighbor, weight) pairs of each source node in the graph of `day`."""
    weights, last_days = count_edges(select_window(events, day, window_days), relation, max_group)
    return select_top_neighbors(weights, last_days, top_n, rank_by)


def select_top_neighbors(weights, last_days, top_n, rank_by):
    """Return the `top_n` (neighbor, weight) pairs of each source node, ordered by score, recency and UTF-8 id."""
    out_weights, in_weights = Counter(), Counter()
    for (src, dst), weight in weights.items():
        out_weights[src] += weight
        in_weights[dst] += weight

    sort_keys = {}
    for (src, dst), weight in weights.items():
        # The squared cosine gives the same order as the cosine, and it is an exact fraction.
        score = weight if rank_by == "count" else Fraction(weight**2, out_weights[src] * in_weights[dst])
        if rank_by == "shrunk_cosine":
            score *= Fraction(weight, weight + 5) ** 2
        sort_keys[src, dst] = (-score, -last_days[src, dst], dst.encode())

    neighbor_lists = defaultdict(list)
    for src, dst in sorted(sort_keys, key=sort_keys.get):
        neighbor_lists[src].append((dst, float(weights[src, dst])))
    return {src: neighbors[:top_n] for src, neighbors in neighbor_lists.items()}


def find_components(members, pairs):
    """Map each member to the smallest member of its connected component, using union-find."""
    parents = {member: member for member in members}

    def find_root(member):
        while parents[member] != member:
            member = parents[member]
        return member

    for src, dst in pairs:
        if src in parents and dst in parents:
            smaller_root, larger_root = sorted([find_root(src), find_root(dst)], key=str.encode)
            parents[larger_root] = smaller_root
    return {member: find_root(member) for member in members}


def compute_pagerank(nodes, pairs, iteration_count=20):
    """Return the PageRank of each node over the directed edges `pairs`, scaled to a mean of 1."""
    ranks = dict.fromkeys(nodes, 1.0)
    out_degrees = Counter(src for src, _ in pairs)
    for _ in range(iteration_count):
        incoming_ranks = Counter()
        for src, dst in pairs:
            incoming_ranks[dst] += ranks[src] / out_degrees[src]
        ranks = {node: 0.15 + 0.85 * incoming_ranks[node] for node in nodes}
    mean_rank = sum(ranks.values()) / len(nodes)
    return {node: rank / mean_rank for node, rank in ranks.items()}


def find_burst_start(events, user, time, day):
    """Return the earliest time that the user's events on `day` connect to `time` by gaps of less than a second."""
    times = {event["time"] for event in events if event["user"] == user and event["day"] == day and event["item"]}
    for earlier_time in sorted(times, reverse=True):
        if timedelta(0) < time - earlier_time < timedelta(seconds=1):
            time = earlier_time
    return time


def build_history(events, user, time, day, node_type, settings, cutoff=None, get_end_time=itemgetter("time")):
    """Return the user's (id, age in seconds, type code) as of `time`, newest first, without consecutive repeats.

    The events are those whose `get_end_time` is more than `history_delay` before `cutoff`, which defaults to `time`.
    """
    cutoff = (cutoff or time) - timedelta(seconds=settings.history_delay)
    first_day = add_days(day, -settings.history_days)
    user_events = [
        event | {"time": get_end_time(event), "age": (time - event["time"]) // timedelta(seconds=1)}
        for event in events
        if event["user"] == user and event["day"] >= first_day and get_end_time(event) < cutoff
    ]
    runs = groupby(
        sort_newest_first(user_events, node_type), key=lambda event: (event[node_type], get_type_code(event))
    )
    return [(node, next(run)["age"], type_code) for (node, type_code), run in runs][: settings.history]


def compute_end_time(event, day, zone, resolutions):
    """Return the last microsecond at which an event of `day` can have happened, given resolutions in microseconds."""
    if event["day"] != day:
        return event["time"]
    offset = event["time"] - datetime.strptime(str(day), "%Y%m%d").replace(tzinfo=zone)
    resolution = max(step for step in resolutions if not offset % timedelta(microseconds=step))
    return event["time"] + timedelta(microseconds=resolution - 1)


def count_affinities(events, user, day, zone, settings):
    """Count the user's events before `day` by (type, id), and in total under the key "all".

    Return two counters: the plain counts, and the counts with each event discounted by its age in weeks.
    """
    day_start = datetime.strptime(str(day), "%Y%m%d").replace(tzinfo=zone).timestamp()
    counts, decayed_counts = Counter(), Counter()
    for event in select_window(events, day, settings.history_days):
        if event["user"] != user:
            continue
        age_seconds = day_start - event["time"].timestamp()
        if age_seconds > settings.history_delay:
            nodes = [(node_type, event[node_type]) for node_type in ("query", "item") if event[node_type]]
            for node in ("all", *nodes):
                counts[node] += 1
                decayed_counts[node] += 1 / (1 + age_seconds / 604_800)
    return counts, decayed_counts


def compute_affinity_sums(candidate, edges, decayed_counts, popularity):
    """Return the four affinity features of `candidate`, whose `edges` are (adjacent node, weight) pairs."""
    matches = [
        (decayed_counts[node], weight / ((1 + popularity[candidate]) * (1 + popularity[node])) ** 0.5)
        for node, weight in edges
        if decayed_counts[node]
    ]
    return [
        len(matches),
        sum(affinity for affinity, _ in matches),
        sum(similarity for _, similarity in matches),
        sum(affinity * similarity for affinity, similarity in matches),
    ]


def pad_list(values, length):
    return [*values, *[0] * (length - len(values))]


def list_neighbor_keys(neighbor_lists, relation, nodes, top_n, length):
    """Return `top_n` neighbor keys for each of `nodes` as one flat list, zero-padded to `length * top_n` values."""
    _, dst_type = ENDPOINT_TYPES[relation]
    keys = []
    for node in nodes:
        keys += pad_list([compute_key(dst_type, dst) for dst, _ in neighbor_lists.get(node, [])], top_n)
    return pad_list(keys, length * top_n)
