"""Every supported file format and CSV dialect yields the same rows."""

import bz2
import gzip
import json
from datetime import date, datetime
from uuid import UUID

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from hopline.errors import InputError
from tests.reference import naive
from tests.support.sources import (
    DAYS,
    EVENTS_CSV,
    EXPECTED_EVENTS,
    ID_COLUMNS,
    TIMES,
    ingest_days,
    load_source_index,
    open_source_rows,
    read_events,
    replace_times,
)


def test_csv_dialects_are_detected(project):
    lines = EVENTS_CSV.splitlines()
    header, first_row, second_row = lines
    data_files = {
        "clean.csv": EVENTS_CSV,
        "semicolons.csv": EVENTS_CSV.replace(",", ";"),
        "tabs.tsv": EVENTS_CSV.replace(",", "\t"),
        "windows.CSV": "\ufeff" + EVENTS_CSV.replace("\n", "\r\n"),
        "quoted.csv": "\ufeff" + "".join('"' + line.replace(",", '","') + '"\n' for line in lines),
        "cased.csv": f" Time , USER,Query,ITEM\n{first_row}\n{second_row}",
        "titled.csv": (
            f'Export for June\n"By shop, in full",,,,,\n\n{header}\n{first_row}\n\n,,,\n{header}\n{second_row}\n\n'
        ),
        "spaced.csv": EVENTS_CSV.replace("red shoe", " Red   SHOE ").replace(",7,", ", 7 ,"),
        "reordered.csv": "".join(",".join(line.split(",")[::-1]) + "\n" for line in lines),
        "notes.csv": f',{header},a.note\n0,{first_row},"two\nlines, ""quoted"""\n1,{second_row},\n',
        "odd [name] 100%+{x}.csv.gz": gzip.compress(EVENTS_CSV.encode()),
        "log.csv.bz2": bz2.compress(EVENTS_CSV.encode()),
        "log.csv.zst": pa.compress(EVENTS_CSV.encode(), "zstd", asbytes=True),
        "colons.txt": EVENTS_CSV.replace(",", "::"),
        "stray quote.csv": f'{header},note\n{first_row},"open\n{second_row},x\n',
        "eu/day=1/log.csv": EVENTS_CSV,
        "us/item=hidden/log.csv": EVENTS_CSV,
        "iso.csv": replace_times("2021-06-07T12:00:00+02:00", "2021-06-08T00:00:00Z"),
        "slashes.csv": replace_times("2021/6/7 10:00", "2021/06/08"),
        "epochs.csv": replace_times("1623060000", "1623110400000"),
        "hours.csv": replace_times("21060710", "21060800"),
        "compact hours.csv": replace_times("2021060710", "20210608"),
        "compact minutes.csv": replace_times("20210607T100000", "202106080000"),
        "months.csv": replace_times("7 Jun 2021 10:00", "08-JUN-2021"),
        "carriage returns.csv": EVENTS_CSV.replace("\n", "\r"),
        "mixed line endings.csv": EVENTS_CSV.replace("\n", "\r\n", 1),
        "padded.csv": EVENTS_CSV.replace(",", ", ").replace("red shoe", '"red shoe"'),
        "multiline header.csv": f'{header},"two\nlines; or | more"\n{first_row},\n{second_row},',
    }
    ignored_files = {"_SUCCESS": "x", ".hidden.csv": "x", "empty.csv": "", "empty.csv.gz": gzip.compress(b"")}
    for name, content in (data_files | ignored_files).items():
        project.write_file(f"logs [2021]/{name}", content)
    assert read_events(project, path="logs [2021]/*") == sorted(EXPECTED_EVENTS * len(data_files))


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        (replace_times("6/7/2021 10:00", "6/8/2021 0:00"), {"time_format": "M/d/yyyy H:mm"}),
        (replace_times("2021-06-07 10:00", "2021-06-08").encode("cp1252"), {"encoding": "cp1252"}),
        (EVENTS_CSV.encode("utf-16"), {"encoding": "utf-16"}),
        (EVENTS_CSV.replace("time,user", "At,Customer Id"), {"columns": {"time": "at", "user": "Customer Id"}}),
    ],
    ids=["time_format", "cp1252", "utf-16", "columns"],
)
def test_csv_source_settings_are_applied(project, content, settings):
    project.write_file("2021-06-08T10:00:00.csv", content)
    assert read_events(project, path="*.csv", **settings) == EXPECTED_EVENTS


def test_csv_escape_setting_reads_backslash_quotes(project):
    project.write_file("log.csv", EVENTS_CSV.replace("red shoe", '"27\\", \\"red\\""'))
    _, _, _, query, _ = read_events(project, path="log.csv", escape="\\")[0]
    assert query == '27", "red"'


def test_json_lines_are_read(project):
    records = [dict(zip(["time", *ID_COLUMNS], event[1:], strict=True)) for event in EXPECTED_EVENTS]
    records[0]["item"] = int(records[0]["item"])  # This id exceeds 64 bits.
    project.write_file("a/log.jsonl", "\n\n".join(map(json.dumps, records)))
    project.write_file("b/time=2021-06-07/log.json.gz", gzip.compress("".join(map(json.dumps, records)).encode()))
    project.write_file("b/empty.json.gz", gzip.compress(b""))
    assert read_events(project, path=["a", "b", "a/*.jsonl"]) == sorted(EXPECTED_EVENTS * 2)


def test_json_key_may_be_absent_once_a_file_has_had_it(project):
    settings = {"path": "logs", "columns": {"query": "search.term"}}
    project.write_file("logs/8.jsonl", '{"time": "2021-06-08", "item": "b"}')
    with pytest.raises(InputError, match=r"no column 'search\.term'"):
        read_events(project, **settings)
    project.write_file("logs/7.jsonl", '{"time": "2021-06-07", "search": {"term": "q"}}')
    project.open().ingest(DAYS[1])
    assert [(row["query"], row["item"]) for row in project.read_table("events")] == [(None, "b")]


@pytest.mark.parametrize("file_format", ["json", "parquet"])
def test_nested_fields_fill_roles_features_and_where(project, file_format):
    records = [
        {"time": "2021-06-07", "context": {"User": {"id": "u"}, "depth": depth}, "items": items}
        for depth, items in [(10, [{"id": "a", "tag": "x"}, {"id": "b", "tag": "y"}]), (2, []), (10, [])]
    ]
    file = project.write_file(f"log.{file_format}", "\n".join(map(json.dumps, records)))
    if file_format == "parquet":
        pq.write_table(pa.Table.from_pylist(records), file)
    source = {
        "path": file.name,
        "columns": {"user": "context.user.id", "item": "items[1].id"},
        "features": {"items.tag": "categories"},
        "max_categories": 2,
        "where": "context.depth > 9",
    }
    rows = open_source_rows(project.configure(sources={"impressions": source}), "impressions").collect()
    assert [row.reason for row in rows] == [None, "skipped", "there is neither a query nor an item"]
    tag_keys = [naive.compute_key("impressions.items.tag", tag) for tag in "xy"]
    assert (rows[0].user, rows[0].item, rows[0].categories) == ("u", "b", tag_keys)


def test_parquet_times_use_the_configured_timezone(project):
    local_times = [datetime(2021, 6, 7, 18), datetime(2021, 6, 8, 8)]
    time_columns = [
        *(pa.array(TIMES, pa.timestamp(unit, "UTC")) for unit in ("ms", "ns")),
        *(pa.array(local_times, pa.timestamp(unit)) for unit in ("us", "ns")),
        *(pa.array([int(time.timestamp()) * scale for time in TIMES]) for scale in (1, 10**3, 10**6, 10**9)),
        pa.array(map(str, local_times)),
        pa.array([21060718, 21060808]),
        pa.array([2021060718, 2021060808]),
    ]
    for index, time_column in enumerate(time_columns):
        pq.write_table(pa.table({"time": time_column, **ID_COLUMNS}), project.write_file(f"logs/{index}.parquet", ""))
    table = pa.table({"time": time_columns[0], **ID_COLUMNS})
    pq.write_table(table, project.directory / "logs/int96", use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_events(project, "Asia/Shanghai", path="logs") == sorted(EXPECTED_EVENTS * (len(time_columns) + 1))


def test_parquet_binary_ids_become_text_beside_unused_columns_of_any_type(project):
    user, item = UUID(int=7), UUID(int=2**127)
    duckdb.sql(
        f"SELECT '2021-06-07' AS time, UUID '{user}' AS user, encode('été') AS query, "
        f"{{'id': unhex('{item.hex}'), 'wait': INTERVAL 1 DAY, 'at': TIMETZ '10:00:00'}} AS product, "
        "uuid() AS delivery, INTERVAL 1 DAY AS wait, TIME '10:00:00' AS at, 1::UHUGEINT AS size, '1'::JSON AS extra"
    ).to_parquet(str(project.directory / "log"))
    events = read_events(project, path="log", columns={"item": "product.id"})
    assert [event[2:] for event in events] == [(str(user), "été", str(item))]


def test_parquet_numeric_and_partition_ids_become_text(project):
    for index, users in enumerate([[17850, None], [17850.0, float("nan")]]):
        table = pa.table({"time": [date(2021, 6, 7)] * 2, "user": users})
        pq.write_table(table, project.write_file(f"logs/item=007/{index}.parquet", ""))
    ingest_days(project, sources={"events": {"path": "logs"}})
    ids = sorted((row["user"] or "", row["item"]) for row in project.read_table("events"))
    assert ids == [("", "007")] * 2 + [("17850", "007")] * 2


def test_delta_source_has_every_partition(project):
    table = pa.table({"time": ["2021-06-07"] * 4, "item": list("abcd"), "region": ["e u/%", None, "", "us"]})
    write_deltalake(project.directory / "log", table, partition_by="region")
    assert [item for *_, item in read_events(project, path="log")] == list("abcd")


def test_delta_source_with_reader_features_is_read_incrementally(project, spark):
    path = project.directory / "log"
    spark.sql(
        f"CREATE TABLE mapped_log USING delta PARTITIONED BY (time) LOCATION '{path}' "
        "TBLPROPERTIES ('delta.enableDeletionVectors' = 'true', 'delta.columnMapping.mode' = 'name') "
        "AS SELECT date_add(DATE '2021-06-07', int(id DIV 3)) AS time, id AS item FROM range(0, 6, 1, 1)"
    )
    for uri, deleted_item in [(str(path), 4), ("table://mapped_log", 5)]:
        read_events(project, path=uri)
        spark.sql(f"DELETE FROM mapped_log WHERE item = {deleted_item}")
        assert load_source_index(project.configure(), "events").unindexed_files == [f"{uri}/time=2021-06-08"]
    assert any(path.glob("deletion_vector_*"))
    assert [item for *_, item in read_events(project, path=uri)] == list("0123")


def test_catalog_view_is_read_again_when_its_rows_change(project, spark):
    for item in "ab":
        spark.sql(f"SELECT '2021-06-07' AS time, named_struct('id', '{item}') AS product").createOrReplaceTempView(
            "log"
        )
        ingest_days(project, sources={"events": {"path": "table://log", "columns": {"item": "product.id"}}})
        assert [row["item"] for row in project.read_table("events")] == [item]
    assert ingest_days(project)["built"] == {}
    with pytest.raises(InputError, match="cannot open table://missing"):
        ingest_days(project, "sources.events.path=table://missing")
