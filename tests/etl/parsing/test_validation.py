"""The parsing of cells, the `where` filter and the size of the resulting query plans."""

from itertools import cycle

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.reference import naive
from tests.support.sources import EVENTS_CSV, ingest_days, open_source_rows, read_events


def test_ambiguous_hour_is_resolved_by_other_files(project):
    project.write_file("logs/1.csv", "time,item\n14102010,a\n")  # This could also be October 14, 2010.
    project.write_file("logs/2.csv", "time,item\n14102110,a\n")
    assert [day for day, *_ in read_events(project, path="logs")] == [20141020, 20141021]


def test_decimal_mark_is_inferred_per_file(project):
    delimiters_and_numbers = {
        "points": (",", ["1234", "1.234", "0.5", "1234567.5"]),
        "thousands": (",", ['"1,234"', "1.234", ".5", '"1,234,567.5"']),
        "commas": (";", ["1234", "1,234", "0,5", "1234567,5"]),
        "quoted": (",", ["1.234", '"1,234"', '"5,0e-1"', '"1.234.567,5"']),
        "spaces": ("\t", ["1\u00a0234", "1,234", "0,50", "1 234 567,5"]),
    }
    for name, (delimiter, numbers) in delimiters_and_numbers.items():
        rows = [("time", "item", "weight", "Cost"), *(("2021-06-07", "a", text, text) for text in (*numbers, "0"))]
        project.write_file(f"logs/{name}.csv", "\r\n".join(map(delimiter.join, rows)))
    ingest_days(project, sources={"events": {"path": "logs", "where": "cost > 0.4"}})
    assert sorted(row["weight"] for row in project.read_table("events")) == sorted([1234, 1.234, 0.5, 1234567.5] * 5)


def test_decimal_setting_resolves_an_ambiguous_number(project):
    project.write_file("log.csv", "time;item;weight;cost\n2021-06-07;a;1.234;1\n")
    ingest_days(project, sources={"events": {"path": "log.csv", "where": "cost > 0.4", "decimal": ","}})
    assert [row["weight"] for row in project.read_table("events")] == [1234]


def test_where_compares_text_cells_numerically(project):
    project.write_file(
        "log.csv",
        "time,user,query,item,price,cost,invoice\n"
        "2021-06-07,u,q,cheap,0.85,0.5,1\n"
        "2021-06-07,u,q,big,10,9,2\n"
        "2021-06-07,u,q,free,0,-1,3\n"
        "2021-06-07,u,q,loss,9,10,4\n"
        "2021-06-07,u,q,return,5,1,C5",
    )
    events = read_events(project, path="log.csv", where="Price > 0 AND price > cost AND invoice NOT LIKE 'C%'")
    assert [item for *_, item in events] == ["big", "cheap"]


@pytest.mark.parametrize("condition", ["reason IS NULL AND date = 20210607", "reason != 'skipped'"])
def test_filter_does_not_duplicate_parsing_in_the_plan(project, capsys, condition):
    file = project.write_file("log.csv", EVENTS_CSV)
    rows = open_source_rows(project.configure(sources={"events": {"path": file.name}}), "events")
    rows.where(condition).explain("formatted")
    assert capsys.readouterr().out.count("$1-$2-$3") == 1  # This replacement pattern belongs to timestamp parsing.


def test_features_of_mixed_types_keep_their_order(project):
    cells = {"a": [1, 1], "b": [" 2 ", "x"], "c": [3.0, 3.0], "d": [4, 4], "e": ["NA", "5"]}
    table = pa.table({f"{kind} {name}": values for kind in ("number", "category") for name, values in cells.items()})
    pq.write_table(table, project.directory / "rows.parquet")
    features = {name: name.split()[0] for name in table.column_names}
    config = project.configure(sources={"table": {"path": "rows.parquet", "features": features}})
    valid_row, invalid_row = open_source_rows(config, "table").collect()

    assert str(valid_row.numbers) == "[1.0, 2.0, 3.0, 4.0, nan]"
    texts = dict(zip(cells, ["1", "2", "3", "4", "NA"], strict=True))
    assert valid_row.categories == [naive.compute_key(f"table.category {name}", text) for name, text in texts.items()]
    assert valid_row.reason is None
    assert invalid_row.reason.startswith("'number b' is not a finite number")


def test_plan_depth_does_not_grow_with_feature_count(project):
    feature_names = [f"f{index}" for index in range(40)]
    file = project.write_file("rows.csv", [dict.fromkeys(["label", *feature_names], 1)])

    def count_projections(feature_count):
        features = dict(zip(feature_names[:feature_count], cycle(["number", "category"])))
        config = project.configure(sources={"table": {"path": file.name, "features": features}})
        rows = open_source_rows(config, "table")
        return rows._jdf.queryExecution().analyzed().toString().count("Project [")

    assert 1 < count_projections(40) <= count_projections(2)
