"""The names of nested fields, such as `properties.product_id`, `items[0].item_id` and `items.item_id`."""

import re


def split_field_name(name: str) -> list[str | int]:
    """Return the keys and the list indices in `name`."""
    return [int(index) if index else key for index, key in re.findall(r"\[(\d+)\]|([^.\[]+)", name)] or [name]
