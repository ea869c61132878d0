"""Rows that hold lists, compared with the same log written with one row per element."""

import json
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

from hopline.errors import InputError
from hopline.etl.parsing.lists import is_damaged_list, parse_bracketed_list
from tests.support.sources import read_indexed_rows

ITEMS = ["a", "b'c", 'd"e', "f, g", "é", "17", "h i"]
ELEMENTS_BY_TEXT = {
    '["a", "b\\"c", "\\u00e9"]': ["a", 'b"c', "é"],
    "['a', \"b'c\", 'd\\'\"']": ["a", "b'c", "d'\""],
    "[11 12\n 13]": ["11", "12", "13"],
    "[ 1. nan  3.]": ["1", None, "3"],
    "[1.0, 2.5, None]": ["1", "2.5", None],
    "[np.int64(4), np.str_('x')]": ["4", "x"],
    "[Timestamp('2021-06-07 10:00:00+0000', tz='UTC')]": ["2021-06-07 10:00:00+0000"],
    "[red shoe, 2021-06-07 10:00:00]": ["red shoe", "2021-06-07 10:00:00"],
    "[]": [],
    str(list(range(20_000))): list(map(str, range(20_000))),
    "[new] tent [blue]": None,
    "tent": None,
}
DAMAGED_TEXTS = ["[1 2 3 ... 8 9]", "['a', 'b", '[{"id": 1}]', "[[1, 2], [3]]", "[1, 2"]


def make_requests(seed, count):
    rng = random.Random(seed)
    requests = []
    for index in range(count):
        items = rng.sample(ITEMS, rng.randint(0, 4))
        requests.append(
            {
                "time": f"2021-06-07 10:{index:02}:00",
                "user": f"u{seed}",
                "shown": items,
                "clicked": rng.sample(items, rng.randint(0, min(2, len(items)))),
                "price": [rng.randint(1, 9) + 0.5 for _ in items],
                "age": index,
            }
        )
    return requests


def test_list_text_is_parsed_or_reported(spark):
    texts = [*ELEMENTS_BY_TEXT, *DAMAGED_TEXTS]
    elements = parse_bracketed_list(F.col("text"))
    frame = spark.createDataFrame(pd.DataFrame({"text": texts}))
    rows = frame.select(
        "text", elements.alias("elements"), is_damaged_list(F.col("text"), elements).alias("is_damaged")
    )
    assert {row.text: row.elements for row in rows.collect() if not row.is_damaged} == ELEMENTS_BY_TEXT


def test_every_spelling_of_a_request_gives_one_row_per_shown_item(project):
    requests = {name: make_requests(name, 12) for name in ("typed", "json", "pandas", "numpy", "delimited")}
    formatters = {"json": json.dumps, "pandas": str, "numpy": lambda values: str(np.array(values))}
    formatters["delimited"] = lambda values: "|".join(map(str, values))
    for name, format_list in formatters.items():
        frame = pd.DataFrame(requests[name]).map(lambda cell: format_list(cell) if isinstance(cell, list) else cell)  # noqa: B023
        frame.to_parquet(project.directory / f"{name}.parquet")
    pq.write_table(pa.Table.from_pylist(requests["typed"]), project.directory / "typed.parquet")
    source = {"path": "*.parquet", "columns": {"item": "shown", "clicked_items": "clicked"}, "list_separator": "|"}

    rows = read_indexed_rows(project, "impressions", **source, features={"price": "number", "age": "number"})

    all_requests = [request for group in requests.values() for request in group]
    assert sorted(
        (row.user, row.time.minute, row.item, row.label, row.numbers) for row in rows if not row.reason
    ) == sorted(
        (request["user"], request["age"], item, int(item in request["clicked"]), [price, request["age"]])
        for request in all_requests
        for item, price in zip(request["shown"], request["price"], strict=True)
    )
    assert [row.reason for row in rows if row.reason] == ["skipped"] * sum(
        not request["shown"] for request in all_requests
    )


def test_history_lists_are_found_in_text_and_filtered_by_element(project):
    lines = [
        "user,times,items,weight,query,when,item",
        "u1,\"[1623060000, 1623146400, 1623146401]\",\"['a', 'b', 'c']\",\"[1, 2, 0]\",[PS5],,",
        'u2,"[1623060000, 1623060001]","[7]",1,,,',
        'u3,"[1623060000]","[1 2 ... 9]",1,,,',
        'u4,,,3,"[1, 2]",2021-06-09,[new] tent',
    ]
    project.write_file("log.csv", "\n".join(lines))
    columns = {"time": ["times", "when"], "item": ["items", "item"]}

    rows = read_indexed_rows(project, "events", path="log.csv", columns=columns, where="weight > 0", max_reject_share=1)

    assert [(row.user, row.date, row.item, row.query, row.weight) for row in rows if not row.reason] == [
        ("u1", 20210607, "a", "[ps5]", 1),
        ("u1", 20210608, "b", "[ps5]", 2),
        ("u4", 20210609, "[new] tent", "[1, 2]", 3),
    ]
    reasons = {row.user: row.reason for row in rows if row.reason}
    assert reasons["u1"] == "skipped"
    assert reasons["u2"] == "the row's lists have different lengths"
    assert "is a list that is abbreviated" in reasons["u3"]


def test_space_separator_does_not_split_times_or_queries(project):
    project.write_file("log.csv", "time,user,query,item,label\n2021-06-07 10:00:00,u,red shoe,a  b,0 1\n")
    rows = read_indexed_rows(project, "impressions", path="log.csv", list_separator=" ")
    assert [(row.time.minute, row.query, row.item, row.label) for row in rows] == [
        (0, "red shoe", "a", 0),
        (0, "red shoe", "b", 1),
    ]


def test_time_format_with_brackets_is_not_a_list(project):
    project.write_file("log.csv", "time,item\n[07/Jun/2021:10:05:00 +0000],a\n")
    rows = read_indexed_rows(project, "events", path="log.csv", time_format="'['dd/MMM/yyyy:HH:mm:ss Z']'")
    assert [(row.reason, row.time.minute) for row in rows] == [(None, 5)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"impressions": {"path": "a", "columns": {"label": "a", "clicked_items": "b"}}}, "remove one"),
        ({"impressions": {"path": "a", "features": {"clicked_items": "categories"}}}, "reveals the label"),
        ({"impressions": {"path": "a", "columns": {"label": "a"}}, "clicks": {"path": "b"}}, "remove one"),
        ({"events": {"path": "a"}, "clicks": {"path": "b"}}, "'impressions', which is missing"),
    ],
)
def test_conflicting_label_settings_are_refused(project, settings, message):
    with pytest.raises(InputError, match=message):
        project.configure(sources=settings)
