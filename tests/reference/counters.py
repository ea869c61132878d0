"""A reference implementation of docs/counters.md that processes one row at a time and imports nothing from hopline.

Every row of a log has `time`, and the ids `user`, `query` and `item` or None. The candidates are items.
"""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from math import log, log1p, sqrt

import numpy as np

from tests.reference.event_types import get_type_weight
from tests.reference.naive import add_days

WINDOWS = ("1h", "6h", "1d", "7d", "28d", "90d", "all")


def get_day_start(day, zone):
    return datetime.strptime(str(day), "%Y%m%d").replace(tzinfo=zone).astimezone(UTC)


class ReferenceCounters:
    """The counters at the start of `day`. Each method returns values by counter name, and {} for an unseen subject."""

    def __init__(self, logs, day, zone, window_days, delay_seconds, type_names=()):
        self.type_names = type_names
        self.zone, self.day_start = zone, get_day_start(day, zone)
        self.starts = {f"{hours}h": self.day_start - timedelta(hours=hours) for hours in (1, 6)}
        self.starts |= {f"{days}d": get_day_start(add_days(day, -days), zone) for days in (1, 7, 28, 90)}
        self.starts["all"] = get_day_start(add_days(day, -window_days), zone)
        cutoff = self.day_start - timedelta(seconds=delay_seconds)
        self.events, self.impressions, self.tickets = (
            [row for row in logs[name] if self.starts["all"] <= row["time"] < cutoff]
            for name in ("events", "impressions", "tickets")
        )
        self.totals = self._count_rows(self.events, self.impressions)

    def describe_node(self, node_type, node):
        events, impressions = self._select_rows(**{node_type: node})
        return self._describe_rows(events, impressions, "user") if events or impressions else {}

    def describe_user(self, user):
        events, impressions = self._select_rows(user=user)
        bought = [row for row in self.tickets if row["buyer"] == user]
        trips = [row for row in self.tickets if row["passenger"] == user]
        if not (events or impressions or bought or trips):
            return {}
        return self._describe_rows(events, impressions, "item") | {
            "orders_28d": len({row["order"] for row in bought if row["time"] >= self.starts["28d"]}),
            "orders_all": len({row["order"] for row in bought}),
            "trips_all": len(trips),
            "tickets_for_others_all": sum(row["passenger"] != user for row in bought),
            "days_since_ticket": min(map(self.get_age, bought + trips), default=0),
        }

    def describe_context_pair(self, query, item):
        counters = self._describe_rows(*self._select_rows(query=query, item=item), "user")
        is_stored = counters["events_all"] or counters["clicks_all"] or counters["impressions_all"] >= 3
        return counters if is_stored and query else {}

    def describe_user_pair(self, user, item):
        events, _ = self._select_rows(user=user, item=item)
        return self._describe_rows(events, [], "user") if events else {}

    def get_age(self, row):
        return (self.day_start - row["time"]) / timedelta(1)

    def _select_rows(self, **ids):
        return [
            [row for row in rows if all(row[role] == value for role, value in ids.items())]
            for rows in (self.events, self.impressions)
        ]

    def _count_rows(self, events, impressions):
        counts = {}
        for window, start in self.starts.items():
            labels = [row["label"] for row in impressions if row["time"] >= start and row["label"] is not None]
            counts[f"events_{window}"] = sum(row["time"] >= start for row in events)
            counts[f"impressions_{window}"], counts[f"clicks_{window}"] = len(labels), sum(labels)
        return counts

    def _describe_rows(self, events, impressions, partner_role):
        counters, totals = self._count_rows(events, impressions), self.totals
        for window in WINDOWS:
            click_rate = totals[f"clicks_{window}"] / max(totals[f"impressions_{window}"], 1)
            expected_clicks = counters[f"impressions_{window}"] * click_rate
            counters[f"click_lift_{window}"] = log((counters[f"clicks_{window}"] + 2) / (expected_clicks + 2))
            counters[f"event_share_{window}"] = (counters[f"events_{window}"] + 5) / (totals[f"events_{window}"] + 5)
            recent_events = [row for row in events if row["time"] >= self.starts[window]]
            counters[f"weighted_events_{window}"] = float(sum(map(get_type_weight, recent_events)))
            for name in self.type_names:
                counters[f"events_{window}:{name}"] = sum(row["event_type"] == name for row in recent_events)
        for name in self.type_names:
            ages = [self.get_age(row) for row in events if row["event_type"] == name]
            counters[f"days_since_last:{name}"] = min(ages, default=0)
            counters[f"type_share_all:{name}"] = len(ages) / (len(events) + 5)
        paired = [row for row in events if row[partner_role]]
        partner_count = len({row[partner_role] for row in paired})
        partner_days = {(row[partner_role], row["time"].astimezone(self.zone).date()) for row in paired}
        return counters | {
            "days_since_first": max(map(self.get_age, events + impressions), default=0),
            "days_since_last": min(map(self.get_age, events + impressions), default=0),
            "active_days": len({row["time"].astimezone(self.zone).date() for row in events}),
            "partners_7d": len({row[partner_role] for row in paired if row["time"] >= self.starts["7d"]}),
            "partners_all": partner_count,
            "repeat_rate": (len(partner_days) + 1) / (partner_count + 1),
            "trend_1d": (counters["events_1d"] + 1) / (counters["events_7d"] + 5),
            "trend_7d": (counters["events_7d"] + 1) / (counters["events_all"] + 5),
        }


def derive_pair_features(pair, user, item):
    """Return the values that follow a pair's own counters in `user_pair_counters`."""
    if not pair:
        return [0] * 10
    windows = ("28d", "90d", "all")
    shares = [pair[f"events_{window}"] / (user[f"events_{window}"] + 5) for window in windows]
    interval = (pair["days_since_first"] - pair["days_since_last"]) / max(pair["active_days"] - 1, 1)
    return [
        *shares,
        *(share / item[f"event_share_{window}"] for share, window in zip(shares, windows, strict=True)),
        pair["active_days"] / max(user["active_days"], 1),
        interval,
        pair["days_since_last"] / (interval + 1),
        max(pair["days_since_last"] - user["days_since_last"], 0),
    ]


def count_attribute_events(pairs, values_by_item, item):
    """Return one attribute's part of `attribute_counters`. `pairs` has the user's pair counters by item."""
    counts, totals = [], []
    for name in ("events_all", "events_28d"):
        shared = {other: len(values_by_item[other] & values_by_item[item]) for other in pairs}
        counts.append(sum(pair[name] * shared[other] for other, pair in pairs.items()))
        totals.append(sum(pair[name] for pair in pairs.values()) + 5)
    return [counts[0], counts[0] / totals[0], counts[1] / totals[1]]


def compute_profiles(pairs):
    """Return the weights of a user's items in the long-term profile and in the recent one."""
    weights = {item: log1p(pair["active_days"]) for item, pair in pairs.items()}
    return weights, {item: weight / (1 + pairs[item]["days_since_last"] / 7) for item, weight in weights.items()}


def compute_rank(value, values):
    value, *values = (-np.inf if each is None or np.isnan(each) else np.float32(each) for each in (value, *values))
    return sum(1 if other < value else 0.5 * (other == value) for other in values) / len(values)


def compute_item_similarities(events, max_items):
    """Return the weights of `i2i_user` by source and then by destination."""
    users_by_item, type_weights = defaultdict(set), compute_pair_type_weights(events)
    events = list(filter(get_type_weight, events))
    for user in {event["user"] for event in events} - {None}:
        history = sorted((row for row in events if row["user"] == user and row["item"]), key=lambda row: row["time"])
        for item in list(dict.fromkeys(row["item"] for row in reversed(history)))[:max_items]:
            users_by_item[item].add(user)
    users_by_item = {item: users for item, users in users_by_item.items() if len(users) > 1}
    similarities, user_totals = defaultdict(dict), defaultdict(float)
    for item, users in users_by_item.items():
        for user in users:
            user_totals[user] += type_weights[user, item]
    for src, src_users in users_by_item.items():
        for dst, dst_users in users_by_item.items():
            if src != dst and (common_users := src_users & dst_users):
                src_total = sum(type_weights[user, src] for user in src_users)
                dst_total = sum(type_weights[user, dst] for user in dst_users)
                similarities[src][dst] = sum(
                    type_weights[user, src] * type_weights[user, dst] / sqrt(user_totals[user] + 1)
                    for user in common_users
                ) / sqrt((src_total + 3) * (dst_total + 3))
    return similarities


def compute_pair_type_weights(events):
    """Return the greatest weight among the event types of each (user, item)."""
    weights = defaultdict(float)
    for event in events:
        pair = event["user"], event["item"]
        weights[pair] = max(weights[pair], float(get_type_weight(event)))
    return weights


def match_similar_items(neighbors, pairs, event_shares):
    """Return a candidate's `i2i_user_matches`. `neighbors` has the weights of its list by item."""
    profiles = compute_profiles(pairs)
    total = sum(neighbors.values())
    expected = sum(weight * event_shares[item] for item, weight in neighbors.items())
    sums = [sum(weight * profile.get(item, 0) for item, weight in neighbors.items()) for profile in profiles]
    means = [each and each / sum(profile.values()) for each, profile in zip(sums, profiles, strict=True)]
    return [
        sum(profiles[0].get(item, 0) > 0 for item in neighbors),
        total,
        *means,
        *(each and each / total for each in sums),
        *(each and each / expected for each in means),
    ]


def compute_embeddings(events, day_start, zone, size):
    """Return the unit vector of each item with at least two users, from an exact SVD."""
    events_by_pair, type_weights = defaultdict(list), compute_pair_type_weights(events)
    for event in events:
        if event["user"] and event["item"] and type_weights[event["user"], event["item"]]:
            events_by_pair[event["user"], event["item"]].append(event)
    users, items = (sorted({pair[index] for pair in events_by_pair}) for index in (0, 1))
    matrix = np.zeros((len(users), len(items)))
    for (user, item), pair_events in events_by_pair.items():
        day_count = len({event["time"].astimezone(zone).date() for event in pair_events})
        age = (day_start - max(event["time"] for event in pair_events if get_type_weight(event))) / timedelta(1)
        matrix[users.index(user), items.index(item)] = type_weights[user, item] * log1p(day_count / (1 + age / 30))
    normalized = matrix / np.sqrt((matrix.sum(1, keepdims=True) + 1) * (matrix.sum(0) + 3))
    factors = np.linalg.svd(normalized)[2][:size].T
    return {item: normalize(factors[index]) for index, item in enumerate(items) if (matrix[:, index] > 0).sum() > 1}


def compute_cosines(vectors, reference_items, pairs, item, size):
    """Return the first ten `embedding_cosines`. `reference_items` has each item as many times as it was drawn."""
    features, zero = [], np.zeros(size)
    for length in (-(-size // 4), size):
        candidate = normalize(vectors.get(item, zero)[:length])
        references = np.array([normalize(vectors[other][:length]) for other in reference_items])
        features.append(np.mean(references @ candidate))
        for profile in compute_profiles(pairs):
            user = normalize(
                sum((weight * vectors.get(other, zero) for other, weight in profile.items()), zero)[:length]
            )
            cosines = references @ user
            features += [
                user @ candidate,
                candidate.any() * (user @ candidate - cosines.mean()) / sqrt(cosines.var() + 1e-4),
            ]
    return features


def compute_user_vector(vectors, profile, size):
    return normalize(
        sum((weight * vectors[item] for item, weight in profile.items() if item in vectors), np.zeros(size))
    )


def compute_audiences(vectors, pairs_by_user, size):
    """Return the `audience` of each item of `vectors`."""
    users = {
        user: compute_user_vector(vectors, compute_profiles(pairs)[0], size) for user, pairs in pairs_by_user.items()
    }
    prior = np.mean([users[user] for user, pairs in pairs_by_user.items() for _ in pairs], 0)
    return {
        item: np.mean([prior, *(users[user] for user, pairs in pairs_by_user.items() if item in pairs)], 0)
        for item in vectors
    }


def match_audience(vectors, audiences, reference_items, pairs, item, size):
    """Return the last five of a candidate's `embedding_cosines`."""
    center = np.mean([audiences[other] for other in reference_items], 0)
    audience = audiences.get(item, center) - center
    users = [compute_user_vector(vectors, profile, size) for profile in compute_profiles(pairs)]
    long_term, recent = (user - center if user.any() else user for user in users)
    norms = np.linalg.norm(audience), np.linalg.norm(long_term)
    return [long_term @ audience, recent @ audience, *norms, long_term @ audience / (norms[0] * norms[1] + 1e-4)]


def normalize(vector):
    return vector / np.linalg.norm(vector) if vector.any() else vector
