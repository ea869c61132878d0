"""Seeded random logs with many edge cases: near-identical ids, tied times, day boundaries and an empty day."""

import csv
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

# Daylight saving time starts in New York on March 14.
DAYS = [20210310, 20210311, 20210312, 20210313, 20210314, 20210315, 20210316]
EMPTY_DAY = 20210312
ITEMS = [
    *("7", "007", "7.0", " 7"),
    *("A", "a", "é", "z", "😀", "ｱ"),
    *("12345678901234567890", "12345678901234567891"),
    "x'); --",
    *(f"i{index}" for index in range(12)),
]
QUERIES = [
    *("red shoe", "Red  Shoe", " RED SHOE\t"),
    *("7", "007", "a"),
    *("tea, green", 'say "hi"'),
    *("ÉTÉ", "été"),
    *("null", "NA"),
]
USERS = ["1", "01", "u", "U", "ann", "bo", "cy"]
EVENT_WEIGHTS = {"view": 1, "add_to: cart": 2.5, "it's acheté": 5, "remove": 0}
EVENT_TYPE_CELLS = [*EVENT_WEIGHTS, " View\t", "VIEW", "IT'S ACHETÉ", "unlisted", None]


def generate_times(rng, zone, day):
    """Return the few timestamps that the rows of `day` share, including its first and last microsecond."""
    local_start = datetime.strptime(str(day), "%Y%m%d").replace(tzinfo=zone)
    start = local_start.astimezone(UTC)
    end = (local_start + timedelta(1)).astimezone(UTC)
    random_times = [start + timedelta(seconds=rng.randrange(80_000)) for _ in range(5)]
    nearby_times = [random_times[0] + timedelta(seconds=offset) for offset in (0.25, 59, 60, 61)]
    return [start, end - timedelta(microseconds=1), *random_times, *nearby_times]


def generate_logs(seed, zone):
    """Return a list of events and a list of impressions for `DAYS` in the time zone `zone`."""
    rng = random.Random(seed)
    events, impressions = [], []
    for day in DAYS:
        if day != EMPTY_DAY:
            times = generate_times(rng, zone, day)
            events += _generate_events(rng, times)
            impressions += _generate_impressions(rng, times, day)
    return events, impressions


def add_event_types(events):
    """Return `events` with a random `event_type` each."""
    rng = random.Random(0)
    return [event | {"event_type": rng.choice(EVENT_TYPE_CELLS)} for event in events]


def _generate_events(rng, times):
    events = []
    for _ in range(120):
        query, item = rng.choice(QUERIES), rng.choice(ITEMS)
        query, item = rng.choice([(query, item), (query, item), (query, None), (None, item)])
        user = rng.choice([*USERS, None])
        session = rng.choice(["1", "u", None])
        weight = rng.choice([None, 1, 2, 0.1, 0.2, 0.3])
        time = rng.choice(times)
        events.append({"time": time, "user": user, "session": session, "query": query, "item": item, "weight": weight})

    # This session has more distinct nodes than the default `graph.max_group`.
    robot_session = {"user": "robot", "session": "1", "weight": None}
    for index in range(70):
        events.append(robot_session | {"time": rng.choice(times[:3]), "query": f"r{index}", "item": f"i{index}"})
    return events


def _generate_impressions(rng, times, day):
    impressions = []
    for index in range(25):
        user = rng.choice([*USERS, "robot", f"new{day}"])
        request = {"request": f"{day}-{index}", "user": user, "query": rng.choice(QUERIES)}
        request_time = rng.choice(times)
        for _ in range(rng.choice([1, 3, 4, 9])):
            time = request_time if rng.random() < 0.8 else rng.choice(times)
            item = rng.choice([*ITEMS, "unseen"])
            impressions.append(request | {"time": time, "item": item, "label": int(rng.random() < 0.3)})
    return impressions


def generate_tickets(seed, last_day=DAYS[-1], day_count=400):
    """Return tickets with UTC times in the `day_count` days that end with `last_day`.

    A buyer may or may not be a passenger, some rows are duplicated, and order ids recur on different days.
    """
    rng = random.Random(seed)
    end = datetime.strptime(str(last_day), "%Y%m%d").replace(tzinfo=UTC) + timedelta(1)
    users = [*USERS, "é", "😀", "x'); --", *(f"p{index}" for index in range(60))]
    tickets = []

    def add_order(age_days, buyer, passengers, order_id=None):
        time = end - timedelta(age_days) + timedelta(seconds=rng.choice([0, 86_399]))
        order_id = order_id or f"o{len(tickets) % 97}"
        rows = [{"time": time, "order": order_id, "buyer": buyer, "passenger": passenger} for passenger in passengers]
        duplicates = rng.choices(rows, k=rng.choice([0, 0, 2]))
        tickets.extend(rows + duplicates)

    # Few days have tickets, which limits the file count. They include both boundaries of a 365-day window.
    ages = [
        *range(1, 12),
        *rng.sample(range(12, day_count), min(day_count // 2, 25)),
        *range(day_count - 38, day_count - 30),
    ]
    for _ in range(160):  # Users travel in households of five, and rarely with a member of the next household.
        first_index = rng.randrange(0, len(users), 5)
        member_count = 6 if rng.random() < 0.05 else 5
        passengers = rng.choices(users[first_index : first_index + member_count], k=rng.randint(1, 4))
        buyers = [passengers[0], users[first_index], f"agent{first_index}", None]
        add_order(rng.choice(ages), rng.choice(buyers), passengers)
    for customer in rng.sample(users, 30):  # The reseller "tout" has abnormally many partners.
        add_order(rng.choice(ages), "tout", [customer, "tout"] if rng.random() < 0.5 else [customer])
    for index in range(120):  # These orders form one connected component with a large diameter.
        add_order(rng.choice(ages[3:11]), None, [f"chain{index}", f"chain{index + 1}"], f"link{index}")
    for size in (5, 6, 7, 8):  # These sizes lie on both sides of the `graph.max_group` values that the tests use.
        add_order(rng.choice(ages), "school", [f"pupil{index}" for index in range(size)], f"class of {size}")
    add_order(5, "loner", ["loner"], "alone")
    return tickets


def select_day(rows, day):
    """Return the rows whose time lies on `day` in UTC."""
    return [row for row in rows if row["time"].strftime("%Y%m%d") == str(day)]


def write_csv(path, rows):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
