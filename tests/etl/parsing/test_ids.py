"""Ids and times that another program has respelled or rounded, and ids that stand for no one."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hopline.errors import InputError
from tests.support.sources import ingest_days, read_indexed_rows

TIME = "2021-06-07 10:00:00"


def write_events(project, name, rows):
    project.write_file(name, "time;user;item;query\n" + "".join(f"{';'.join(row)}\n" for row in rows))


def test_ids_are_respelled_only_where_that_is_certain(project):
    placeholders = ["null", "NULL", "\\N", "NaN", "None", "undefined", "-1"]
    write_events(
        project, "logs/floats.csv", [(TIME, "41.0", "7.0", ""), (TIME, "", "7.5", ""), (TIME, "nan", "8.0", "")]
    )
    # The only value that is not a float comes after the first block of the file.
    write_events(project, "logs/late.csv", [(TIME, "5.0", "late", "")] * 300_000 + [(TIME, "5", "late", "")])
    write_events(project, "logs/placeholders.csv", [(TIME, user, "tent", "null") for user in placeholders])
    write_events(project, "logs/spaces.csv", [(TIME, "u", "spaces", "\u00a0Red\u00a0 shoe")])
    rounded_ids = ["4.00638E+12", "4,00638E+12", "1.2345678901234568e+17", "9007199254740992.0"]
    write_events(project, "logs/excel.csv", [(TIME, "u", item, "") for item in [*rounded_ids, "12e45", "A+B"]])
    write_events(project, "logs/times.csv", [("1.62306E+12", "u", "x", ""), ("1.623060010E+09", "u", "exact", "")])

    rows = read_indexed_rows(project, "events", distinct=True, path="logs", max_reject_share=1)

    assert {(row.user, row.item, row.query) for row in rows if not row.reason} == {
        *[("41", "7.0", None), (None, "7.5", None), (None, "8.0", None), ("5.0", "late", None), ("5", "late", None)],
        *[(None, "tent", "null"), ("u", "12e45", None), ("u", "A+B", None), ("u", "exact", None)],
        ("u", "spaces", "red shoe"),
    }
    assert {row.item for row in rows if "was rounded" in (row.reason or "")} == {*rounded_ids, "x"}


def test_float32_times_are_rejected_and_null_values_replace_the_defaults(project):
    for name, time_type in {"a": pa.float32(), "b": pa.float64()}.items():
        columns = {"time": pa.array([1623060010.0], time_type), "user": ["None"], "item": [name], "query": ["?"]}
        pq.write_table(pa.table(columns), project.directory / f"{name}.parquet")
    rejected, valid = sorted(
        read_indexed_rows(project, "events", path="*.parquet", null_values=["?"]), key=lambda row: row.item
    )
    assert "32-bit float" in rejected.reason
    assert (valid.reason, valid.time.second, valid.user, valid.query) == (None, 10, "None", None)


def test_source_whose_ids_match_nothing_stops_every_job(project):
    write_events(project, "events.csv", [(TIME, "u1", "41", "")])
    project.write_file("items.csv", "item,price\nsku41,1\n")
    sources = {"events": {"path": "events.csv"}, "items": {"path": "items.csv", "features": {"price": "number"}}}
    for _ in range(2):
        with pytest.raises(InputError, match=r"sources.items: none of its ids .* item 'sku41', and events has '41'"):
            ingest_days(project, sources=sources)
