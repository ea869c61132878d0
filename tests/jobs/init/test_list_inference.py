"""The roles that `hopline init` gives to columns of lists."""

import pandas as pd
import pytest

from hopline.jobs.init.list_inference import infer_list_shape


@pytest.mark.parametrize(
    ("lists", "scalar_roles", "expected_roles"),
    [
        ({"items": [["a", "b"]], "labels": [["0", "1"]]}, {}, {"item": "items", "label": "labels"}),
        ({"shown": [["a", "b"]], "clicks": [["b"]]}, {}, {"item": "shown", "clicked_items": "clicks"}),
        ({"history": [["a"]], "times": [["1623060000"]]}, {}, {"item": "history", "time": "times"}),
        ({"items.item_id": [["a"], []]}, {"item": "items.item_id"}, {"item": "items.item_id"}),
        ({"items.item_id": [[], None]}, {"item": "items.item_id"}, {}),
        ({"recommended_items": [["a", "b"]]}, {"item": "sku"}, {}),
    ],
)
def test_roles_follow_from_names_and_elements(lists, scalar_roles, expected_roles):
    columns = {name: pd.Series(cells, dtype=object) for name, cells in lists.items()}
    rows = pd.DataFrame(columns).astype(str)
    assert infer_list_shape(rows, columns, scalar_roles, None).roles == expected_roles
