"""The request format of models that are trained on logs, and the histories that it yields."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from hopline.config.model import ModelSettings
from hopline.config.settings import SampleSettings
from hopline.errors import InputError
from hopline.features.sample_spec import SampleSpec
from hopline.schema.dates import from_date
from hopline.schema.event_types import EventTypes
from hopline.schema.keys import hash_id
from hopline.train.served import build_signature
from hopline.train.serving.request_parser import parse_requests
from tests.reference import naive
from tests.reference.event_types import apply_event_weights
from tests.support.random_logs import EVENT_WEIGHTS, add_event_types
from tests.support.rankers import generate_rows, make_model_spec, make_ranker, score_rows

TIMEZONE = "America/New_York"
SETTINGS = SampleSettings(history=4, history_days=2, history_delay=5, habits=False)
REQUEST = {
    "candidates": ["a", "b"],
    "item_history": ["c"],
    "item_age": [60],
    "device": "phone",
    "tags": ["x", "y"],
    "price": 2,
}


def make_spec(history_types=("item",), context=None, tag_slots=2, event_weights=None):
    slots = {"device": 1, "tags": tag_slots}
    sample_spec = SampleSpec(
        SETTINGS,
        [],
        list(history_types),
        context=context,
        category_slots=slots,
        numbers=["price"],
        event_types=event_weights and EventTypes.from_weights(event_weights),
    )
    model_spec = make_model_spec(ModelSettings(name="base").apply_preset(), sample_spec)
    return replace(model_spec, list_features=["impressions.tags"], timezone=TIMEZONE)


def parse_request(model_spec=None, **fields):
    rows = parse_requests({name: [value] for name, value in (REQUEST | fields).items()}, model_spec or make_spec())
    return {name: column[0].tolist() for name, column in rows.items()}


@pytest.mark.parametrize(
    "fields",
    [
        {"device": ["phone", "phone"]},
        {"device": b" phone"},
        {"tags": [["x", "y"], ("x", "x", "y", "z")]},
        {"tags": "x|y"},
        {"tags": ["x|y", ["x", "y"]]},
        {"price": np.array([2, 2])},
        {"price": ["2.0", " 2e0"]},
        {"candidates": (b"a", "b ")},
        {"item_age": ["60"]},
        {"item_age": np.array([1], "timedelta64[m]")},
        {"item_age": [timedelta(minutes=1)]},
        {"item_history": ["c", "c", None, "d"], "item_age": [60, 70, 80, 10**8]},
    ],
    ids=str,
)
def test_parse_requests_equivalent_forms_give_equal_rows(fields):
    assert parse_request(**fields) == parse_request()


def test_parse_requests_lists_give_one_value_per_candidate():
    rows = parse_request(make_spec(tag_slots=1), device=["phone", None], tags=["x|y", "y|x"], price=[1, 2])
    phone, x_tag, y_tag = hash_id("impressions.device", "phone"), *(hash_id("impressions.tags", tag) for tag in "xy")
    assert (rows["categories"], rows["numbers"]) == ([phone, x_tag, 0, y_tag], [1, 2])


def test_request_format_ignores_roles_found_in_logs():
    successor_spec = make_spec(["query", "item"], context="query")
    assert build_signature(successor_spec) == build_signature(make_spec())
    assert parse_request(successor_spec) == parse_request(successor_spec, query=None, query_history=[], query_age=[])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"item_age": [1623405600]}, "item_age: .* not an epoch time"),
        ({"item_age": [1623405600000]}, "item_age: .* not an epoch time"),
        ({"item_age": [pd.Timestamp("2021-06-07")]}, "item_age: .* is not a number"),
        ({"item_age": [-timedelta(seconds=1)]}, "item_age: an age is negative"),
        ({"item_history": None}, "item_history: give a list"),
        ({"item_history": None, "item_age": None}, "needs item_history, item_age"),
        ({"candidates": np.array([1, 2**24 + 1], np.float32)}, "candidates: .* has lost digits"),
        ({"device": ["phone"]}, "device has 1 values for 2 candidates"),
        ({"price": "1,5"}, "price: '1,5' is not a number"),
        ({"request_time": "yesterday"}, "request_time: 'yesterday' is not a time"),
    ],
)
def test_parse_requests_invalid_value_names_the_field(fields, message):
    with pytest.raises(InputError, match=message):
        parse_request(**fields)


@pytest.mark.parametrize("seed", range(20))
def test_history_with_request_time_equals_naive_history(seed):
    rng, zone = np.random.default_rng(seed), ZoneInfo(TIMEZONE)
    request_time = datetime(2021, 3, 15, tzinfo=UTC) + timedelta(seconds=rng.integers(86_400).item())
    ages = rng.choice([0, 5, *rng.integers(4 * 86_400, size=3)], 12).tolist()  # most events share their time
    items = rng.choice(list("abcde"), 12).tolist()
    events = [
        {"user": "u", "item": item, "time": request_time - timedelta(seconds=age)}
        for item, age in zip(items, ages, strict=True)
    ]
    event_weights = EVENT_WEIGHTS if seed % 2 else None  # Without them, the request's types must be ignored.
    events = add_event_types(events)
    types = [event["event_type"] for event in events]
    events = apply_event_weights(events, event_weights) if event_weights else events
    day = int(request_time.astimezone(zone).strftime("%Y%m%d"))
    expected = naive.build_history(naive.clean_rows(events, zone), "u", request_time, day, "item", SETTINGS)
    fields = {
        "item_history": items,
        "item_age": ages,
        "item_event_type": types,
        "request_time": request_time.isoformat(),
    }
    rows = parse_request(make_spec(event_weights=event_weights), **fields)
    codes = rows["item_event_type"] if event_weights else [0] * SETTINGS.history
    history = [position for position in zip(rows["item_seq"], rows["item_age"], codes, strict=True) if position[0]]
    assert history == [(hash_id("item", item), age, code) for item, age, code in expected]


@pytest.mark.parametrize(
    ("types", "message"),
    [
        (None, "item_history has 1 ids, but item_event_type has 0 types"),
        (["view", "view"], "item_event_type has 2 types"),
        ("view", "item_event_type: give a list"),
        ([["view"]], "item_event_type: .* is not a single value"),
    ],
)
def test_parse_requests_invalid_event_types_name_the_field(types, message):
    with pytest.raises(InputError, match=message):
        parse_request(make_spec(event_weights=EVENT_WEIGHTS), item_event_type=types)


def test_parse_requests_numeric_event_types_match_their_text():
    history = {"item_history": list("ccc"), "item_age": [60, 70, 80], "item_event_type": [4, 1.0, 9]}
    assert parse_request(make_spec(event_weights={"1": 1, "4": 5}), **history)["item_event_type"] == [2, 1, 0, 0]


def test_live_model_defaults_to_the_current_time():
    now = datetime.now(ZoneInfo(TIMEZONE))
    request = {name: [value] for name, value in REQUEST.items()}
    request |= {"item_history": [list("abcdefghijkl")], "item_age": [[3600] * 12]}
    actual = parse_requests(request, make_spec(), serving_day=from_date(now))["item_seq"]
    assert (actual == parse_requests(request | {"request_time": [now]}, make_spec())["item_seq"]).all()
    assert (actual != parse_requests(request, make_spec(), serving_day=20210607)["item_seq"]).any()


@pytest.mark.parametrize("preset", ["graph_context", "dien", "can"])
def test_scores_ignore_the_order_of_simultaneous_events(preset):
    ranker, rows = make_ranker(name=preset), generate_rows(0, 40)
    rows["item_age"] = np.array([60, 60, 60, 900, 900, 4000]) * (rows["item_seq"] != 0)
    rows = {name: column[rows["item_seq"].all(1)] for name, column in rows.items()}
    shuffled_rows = {
        name: column.reshape(len(column), 6, -1)[:, [2, 0, 1, 4, 3, 5]].reshape(column.shape)
        for name, column in rows.items()
        if name.startswith(("item_", "i2i", "i2q"))
    }
    assert score_rows(ranker, rows | shuffled_rows) == pytest.approx(score_rows(ranker, rows), abs=1e-6)
