import pandas as pd
import pytest

from hopline.jobs.init.event_types import infer_event_type_settings


def infer_settings(name, values, user_column=None):
    rows = pd.DataFrame({"item": "a", name: values}, dtype=object)
    # `infer_source` gives the role to any column that is named after it.
    columns = {"item": "item"} | ({name: name} if name == "event_type" else {})
    return infer_event_type_settings(rows, columns, user_column)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("event", {"view": 1, "addtocart": 3, "transaction": 5}),
        ("behavior", {"pv": 1, "fav": 2, "cart": 3, "buy": 5}),
        ("event_type", {"remove_from_cart": 0, "view": 1, "cart": 3, "purchase": 5}),
        ("type", {"clicks": 1, "carts": 3, "orders": 5}),
        ("eventName", {"view_item": 1, "view_cart": 1, "scroll": 1, "add_to_wishlist": 2, "begin_checkout": 4}),
        ("Action", {"order refunded": 0, "product viewed": 1, "product added": 3, "order completed": 5}),
        ("behavior_type", {"1": 1, "2": 1, "4": 1}),
    ],
)
def test_event_type_column_gets_role_and_weights(name, expected):
    settings = infer_settings(name, [None, *expected, *map(str.upper, expected)])
    assert settings == {"columns": {"item": "item", "event_type": name}, "event_weights": expected}


@pytest.mark.parametrize(
    ("name", "values"),
    [("type", ["shoe", "hat"]), ("event_type", list(map(str, range(99)))), ("event", [None]), ("page", ["view"])],
)
def test_other_column_gets_no_role(name, values):
    assert infer_settings(name, values) == {"columns": {"item": "item"}}


def test_user_column_with_too_many_types_keeps_the_weighted_ones():
    weights = infer_settings("Art", [*map(str, range(30))] * 2 + ["buy"], user_column="Art")["event_weights"]
    assert (len(weights), weights["buy"]) == (16, 5)
