"""Rejected rows, invalid sources, attribute tables and the published datasets."""

import gzip
import json
from collections import Counter

import numpy as np
import pytest

from hopline.config.published import AVAZU_FEATURES, CRITEO_FEATURES
from hopline.errors import InputError
from hopline.jobs.pipeline.build import ingest_sources
from hopline.jobs.pipeline.context import open_context
from tests.reference import naive
from tests.support.project import sort_rows
from tests.support.sources import DAYS, EVENTS_CSV, ingest_days, replace_times

IMPRESSION_COLUMNS = ("time", "user", "item", "label", "price")
VALID_LINES = ["2021-06-07,u,i,true,1", "2021-06-08,u,i,0.0,", "2021-06-08,u,i,,2"] * 40
REASONS_BY_INVALID_LINE = {
    "yesterday,u,i,1,1": "'time' is not an ISO time",
    "07062024,u,i,1,1": "'time' is not an ISO time",
    "7/6/2021,u,i,1,1": "day-first or month-first; set time_format",
    f"2021-06-08,{'é' * 5001},i,1,1": "'user' is longer than 10,000 bytes",
    ",u,i,1,1": "there is no time",
    "0001-01-01,u,i,1,1": "the year is not",
    "2021-06-08,,i,1,1": "there is no user",
    "2021-06-08,u,,1,1": "neither a query nor an item",
    "2021-06-08,u,i,2,1": "'label' is not 0, 1",
    "2021-06-08,u,i,1,cheap": "'price' is not a finite number",
    "2021-06-08,u,i,1,1,extra": "does not fit",
}
# Each case has the file's content, the source's settings and a pattern for the error message.
INVALID_SOURCES = {
    "ambiguous slashes": (replace_times("06/07/2021", "06/08/2021"), {}, "day-first or month-first; set time_format"),
    "hours or ddMMyyyy": (replace_times("07062021", "08062021"), {}, "could be hours or dates; set time_format"),
    "hours or yyyyMMdd": (replace_times("20101201", "20101202"), {}, "could be hours or dates; set time_format"),
    "ambiguous point": (
        "time;item;weight\n2021-06-07;a;1.234\n2021-06-07;a;2\n",
        {},
        "1.234 could also be 1234; set decimal",
    ),
    "ambiguous comma": ('time,item,weight\n2021-06-07,a,"1,234"\n', {}, "set decimal"),
    "mixed decimal marks": ("time;item;weight\n2021-06-07;a;1,5\n2021-06-07;a;2.5\n", {}, "set decimal"),
    "backslash escape": ('time,query\n2021-06-07,"27\\" screen"\n', {}, "set escape"),
    "too many columns": ("time," + "," * 10_000, {}, "more than 10,000 columns"),
    "long line": (EVENTS_CSV + "x" * 10_000_001, {}, "log.csv cannot be read: it has a line of more than 10,000,000"),
    "too many rejects": (
        EVENTS_CSV + "2021-06-07,u,q,i\n" * 20 + "2021-06-07,u,,\n2021-06-08,u,,\n",
        {},
        r"(?s)1 of the 2 rows of day 20210608.*For example, in \S+log.csv: .*2021-06-08",
    ),
    "cp1252": (EVENTS_CSV.encode("cp1252"), {}, "set encoding"),
    "utf-16": (EVENTS_CSV.encode("utf-16"), {}, "set 'encoding'"),
    "misspelled column": (EVENTS_CSV, {"columns": {"user": "usr"}}, "no column 'usr'.*did you mean 'user'"),
    "no time column": (EVENTS_CSV.replace("time", "when"), {}, "no column 'time'"),
    "duplicate column": (EVENTS_CSV.replace("query", "user"), {}, "two columns named 'user'"),
    "where unknown column": (EVENTS_CSV, {"where": "price > 0"}, "price"),
    "where syntax": (EVENTS_CSV, {"where": "item >"}, "where is not"),
    "where type": (EVENTS_CSV, {"where": "query > 0"}, "'query' is not the number"),
    "invalid time_format": (EVENTS_CSV, {"time_format": "qwerty"}, "qwerty"),
    "header only": (EVENTS_CSV.partition("\n")[0], {}, "no usable row: it is empty"),
    "json array": (json.dumps([{"time": "2021-06-07", "item": 1}], indent=2), {"format": "json"}, "not JSON Lines"),
    "json object value": (
        '{"time": "2021-06-07", "item": {"id": 1}}',
        {"format": "json"},
        "'item' holds lists or objects",
    ),
    "json key case": (
        '{"time": "2021-06-07", "item": 1}\n{"Time": "2021-06-07", "item": 1}',
        {"format": "json"},
        "two letter cases",
    ),
    "no files": (EVENTS_CSV, {"path": "none/*.csv"}, "no file"),
    "wrong format": (EVENTS_CSV, {"format": "parquet"}, "log.csv cannot be read"),
}


def restore_csv_line(reject):
    """Return the source line of a rejected row, which is stored as JSON unless the line was malformed."""
    if not reject["row"].startswith("{"):
        return reject["row"]
    cells = json.loads(reject["row"])
    return ",".join(cells.get(column, "") for column in IMPRESSION_COLUMNS)


def ingest_query_attributes(project, content):
    project.write_file("log.csv", EVENTS_CSV)
    project.write_file("queries.csv", content)
    queries = {"path": "queries.csv", "features": {"length": "number", "tags": "categories"}, "max_categories": 4}
    ingest_days(project, sources={"events": {"path": "log.csv"}, "queries": queries})


def test_invalid_rows_stay_in_rejects_until_corrected(project, caplog):
    header = ",".join(IMPRESSION_COLUMNS)
    file = project.write_file("the log+1.csv", "\n".join([header, *REASONS_BY_INVALID_LINE, *VALID_LINES]))
    result = ingest_days(project, sources={"impressions": {"path": file.name, "features": {"price": "number"}}})

    assert result["rows"] == {"impressions": 120, "events": 40}
    assert result["rejected"] == {"impressions": len(REASONS_BY_INVALID_LINE)}
    assert {row["label"] for row in project.read_table("impressions")} == {0, 1, None}
    rejects = project.read_table("rejects")
    assert {(reject["source"], reject["file"]) for reject in rejects} == {("impressions", str(file))}
    assert len(rejects) == len(REASONS_BY_INVALID_LINE)
    for reject in rejects:
        assert REASONS_BY_INVALID_LINE[restore_csv_line(reject)] in reject["reason"]
    assert "2 rows went to rejects" in caplog.text

    project.write_file(file.name, "\n".join([header, *VALID_LINES]))
    ingest_days(project)
    assert project.read_table("rejects") == []


def test_row_counts_account_for_every_row(project):
    lines = [f"2021-06-07 10:00:{second:02},i,{shop}" for second in range(30) for shop in ("s", "other")]
    content = "\n".join(["time,item,shop", *lines, "", "never,i,other"])
    project.write_file("logs/1.csv", content + "\n2021-06-07,,s\nnever,i,s\n")
    project.write_file("logs/copy.csv.gz", gzip.compress(content.encode()))
    project.write_file("logs/part.csv", "\n".join(["time,item,shop", *lines[:10]]))
    project.configure(sources={"events": {"path": "logs", "where": "shop = 's'"}})
    output = project.run_command("ingest", "--date=20210607")
    assert "events: 134 rows read = 30 stored + 67 filtered + 35 deduplicated + 2 rejected" in output
    assert (len(project.read_table("events")), len(project.read_table("rejects"))) == (30, 2)


def test_small_files_are_duplicates_only_if_their_bytes_are_equal(project):
    content = replace_times("2021-06-07 10:00", "2021-06-07 11:00")
    project.write_file("logs/a.csv", content)
    project.write_file("logs/copy.csv.gz", gzip.compress(content.encode()))
    project.write_file("logs/other.csv", content.replace(",", ";"))
    row_counts = ingest_days(project, sources={"events": {"path": "logs"}})["row_counts"]["events"]
    assert (row_counts["stored"], row_counts["deduplicated"]) == (4, 2)


def test_new_files_are_read_once(project):
    file = project.write_file("log.csv", EVENTS_CSV)
    with open_context(project.configure(sources={"events": {"path": file.name}})) as context:
        file.unlink()
        ingest_sources(context, DAYS[:1])
    assert [row["user"] for row in project.read_table("events")] == ["007"]
    assert len(list(project.directory.rglob("*.parquet"))) == 1  # The other day was staged, and has been deleted.


def test_rejects_omit_unnamed_columns_and_outlive_their_file(project):
    lines = ["time,email,item,shop", *["2021-06-07,a@example.com,i,s"] * 40, "2021-06-07,a@example.com,,s"]
    lines += ["2021-06-07,x,a@example.com,i,s", '2021-06-07,x,"i', 'a@example.com",s']
    file = project.write_file("logs/1.csv", "\n".join(lines))
    renamed_lines = ["time,item,shop", *["2021-06-07,j,s"] * 20, "2021-06-07 01:00:00,,s"]
    renamed_file = project.write_file("logs/2.csv", "\n".join(renamed_lines))
    ingest_days(project, sources={"events": {"path": "logs", "where": "shop = 's'"}})
    file.unlink()
    renamed_file.rename(renamed_file.with_name("3.csv"))
    ingest_days(project)

    time = "2021-06-07T00:00:00.000Z"
    assert sort_rows(json.loads(reject["row"]) for reject in project.read_table("rejects")) == [
        {"time": "2021-06-07 01:00:00", "shop": "s"},
        {"time": "2021-06-07", "shop": "s"},
        {"time": time, "characters": 30},
        {"time": time, "characters": 58},
    ]


@pytest.mark.parametrize(("content", "settings", "message"), INVALID_SOURCES.values(), ids=INVALID_SOURCES)
def test_invalid_source_raises_and_writes_no_table(project, content, settings, message):
    project.write_file("log.csv", content)
    with pytest.raises(InputError, match=message):
        ingest_days(project, sources={"events": {"path": "log.csv"} | settings})
    assert project.get_table_versions() == {}


def test_attributes_are_hashed_and_may_not_conflict(project):
    ingest_query_attributes(project, "query,tags,length\nRed  Shoe,b| a |b|c,2\nred shoe,b|a|c,2\nété,,\n")
    attributes = {row["key"]: (row["categories"], str(row["numbers"])) for row in project.read_table("queries")}
    tag_keys = [naive.compute_key("queries.tags", tag) for tag in "bac"]
    assert attributes == {
        naive.compute_key("query", "red shoe"): ([*tag_keys, 0], "[2.0]"),
        naive.compute_key("query", "été"): ([0] * 4, "[nan]"),
    }

    with pytest.raises(InputError, match="'été' has 2 rows that disagree"):
        ingest_query_attributes(project, "query,tags,length\nété,a,1\nété,a,2\n")


def test_criteo_loads_with_or_without_header_and_label(project):
    numbers = ["", "-1", "1000000", *[""] * 10]
    categories = ["68fd1e64", "00123456", "1e100000", *[""] * 23]
    line = "\t".join(numbers + categories) + "\n"
    project.write_file("criteo/train.txt", f"0\t{line}")
    project.write_file(
        "criteo/named.csv", ",".join(["Label", *CRITEO_FEATURES]) + "\n" + ",".join(["1", *numbers, *categories])
    )
    project.write_file("criteo/test.txt", line)
    project.open(sources={"table": {"path": "criteo", "published": "criteo"}}).ingest()

    rows = project.read_table("table")
    assert Counter(row["label"] for row in rows) == {0: 1, 1: 1, None: 1}
    keys = [naive.compute_key(f"table.C{index}", value) for index, value in enumerate(categories[:3], 1)]
    for row in rows:
        assert row["categories"] == keys + [0] * 23
        np.testing.assert_equal(row["numbers"], [np.nan, -1, 1e6] + [np.nan] * 10)


def test_avazu_loads_with_or_without_header(project):
    header = ",".join(["id", "click", *AVAZU_FEATURES])
    cells = ",".join(["1", "14102100", *["-1"] * 21])
    ids = ["10000169349117863715", "10000169349117863716"]
    project.write_file("avazu/train.gz", gzip.compress(f"{header}\n{ids[0]},{cells}\n".encode()))
    project.write_file("avazu/more", f"{ids[1]},{cells}\n")
    source = {"path": "avazu", "published": "avazu", "columns": {"time": "hour"}, "time_format": "yyMMddHH"}
    project.open(sources={"table": source}).ingest(20141021)

    actual = {(row["id"], row["label"], row["categories"][-1]) for row in project.read_table("table", 20141021)}
    assert actual == {(row_id, 1, naive.compute_key("table.C21", "-1")) for row_id in ids}
