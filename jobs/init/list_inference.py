"""Recognize a log whose rows hold lists: the shown and clicked items of a request, or the history of a user."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from hopline.jobs.init.column_inference import (
    ROLE_NAME_PATTERNS,
    TIME_NAME_PATTERNS,
    find_best_match,
    find_matching_pattern,
    split_words,
)

SHOWN_WORDS = {"shown", "inview", "impression", "displayed", "candidate", "slate", "result", "served", "recommended"}
HISTORY_WORDS = {"history", "hist", "past", "sequence", "seq"}
FILLER_WORDS = {"list", "array", "fixed", "in", "view", *SHOWN_WORDS, *HISTORY_WORDS}
CLICKED_NAME_PATTERN = ".*(click|purchased|bought|booked|chosen|selected).*"
REQUEST_NAME_PATTERN = "(impression|slate|event)id"  # only where a row is a whole request
SEPARATORS = ("|", ",", ";", " ")
MIN_CONFORMING_SHARE = 0.9  # of the rows


class ListShape(NamedTuple):
    rows: pd.DataFrame  # with one row per element
    roles: dict[str, str]
    separator: str | None = None
    is_shown: bool = False  # whether the elements were displayed, so that they are not events


def infer_list_shape(
    rows: pd.DataFrame, lists: Mapping[str, pd.Series], scalar_roles: Mapping[str, str], user_item: str | None
) -> ListShape:
    """Return the shape of `rows`, whose columns in `lists` hold lists. It has no roles if a row has a single item.

    `scalar_roles` are the roles that the columns' own names suggest, and `user_item` is the item's column, if given.
    """
    item_names = [user_item] if user_item else [name for name in rows if _is_item_list_name(name)]
    for name in sorted(item_names, key=lambda name: not _has_word(name, SHOWN_WORDS)):
        separator = None if name in lists else _detect_separator(name, rows[name])
        if name not in lists and not separator:
            continue
        all_lists = {**{other: rows[other].str.split(separator) for other in rows if separator}, **lists}
        if not any(all_lists[name].dropna()):
            continue
        shape = _build_shape(rows, all_lists, name)._replace(separator=separator)
        if shape.roles.keys() & {"time", "label", "clicked_items"} or scalar_roles.get("item", name) == name:
            return shape
    return ListShape(rows, {})


def _build_shape(rows: pd.DataFrame, lists: Mapping[str, pd.Series], item_name: str) -> ListShape:
    items = lists[item_name].dropna()
    items = items[items.str.len() > 0]
    sizes = items.str.len()
    parallel_names = [name for name in lists if _conforms(lists[name][items.index].str.len() == sizes)]
    roles = {"item": item_name}
    for role, patterns in (("time", TIME_NAME_PATTERNS), ("label", ROLE_NAME_PATTERNS["label"])):
        names = [name for name in parallel_names if find_matching_pattern(_singularize(name), patterns) is not None]
        roles |= {role: names[0]} if names else {}
    for name in rows.columns.drop(item_name):
        if find_matching_pattern(name, [CLICKED_NAME_PATTERN, *ROLE_NAME_PATTERNS["item"]]) is not None:
            clicked = lists.get(name, rows[name])[items.index].explode().dropna()
            if len(clicked) and _conforms(pd.Series([item in items[index] for index, item in clicked.items()])):
                roles = {"item": item_name, "clicked_items": name}
                break
    request_patterns = [*ROLE_NAME_PATTERNS["request"], REQUEST_NAME_PATTERN]
    if "time" not in roles and (request_name := find_best_match(rows, request_patterns)):
        roles["request"] = request_name

    elements = rows.assign(**{name: lists[name] for name in parallel_names}).loc[items.index]
    is_aligned = pd.concat([elements[name].str.len() == sizes for name in parallel_names], axis=1).all(axis=1)
    elements = elements[is_aligned].explode(parallel_names, ignore_index=True)
    return ListShape(elements, roles, is_shown=_has_word(item_name, SHOWN_WORDS))


def _detect_separator(name: str, column: pd.Series) -> str | None:
    """Return the separator in most cells, if `name` is that of a list. A single id can have any character."""
    is_list_name = _has_word(name, {"list", *SHOWN_WORDS, *HISTORY_WORDS}) or name.lower().endswith("s")
    shares = {separator: column.dropna().str.contains(separator, regex=False).mean() for separator in SEPARATORS}
    return next((separator for separator in SEPARATORS if is_list_name and shares[separator] >= 0.5), None)


def _is_item_list_name(name: str) -> bool:
    if (singular_name := _singularize(name)) in ("", "id"):
        return _has_word(name, SHOWN_WORDS | HISTORY_WORDS)
    return find_matching_pattern(singular_name, ROLE_NAME_PATTERNS["item"]) is not None


def _singularize(name: str) -> str:
    """Return the name of one element of a list: `articleid` for `article_ids_inview`."""
    return "".join(word for word in _list_singular_words(name.rpartition(".")[2]) if word not in FILLER_WORDS)


def _has_word(name: str, words: set[str]) -> bool:
    return not words.isdisjoint(_list_singular_words(name))


def _list_singular_words(name: str) -> list[str]:
    return [re.sub("(?<=..)s$", "", word) for word in split_words(name)]


def _conforms(is_true: pd.Series) -> bool:
    return bool(is_true.mean() >= MIN_CONFORMING_SHARE)
