"""Vector features, in the formats that users save them in."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hopline.config.settings import Config
from hopline.errors import InputError
from hopline.etl.ingestion.day_content import VECTOR_SLOT_COUNT
from hopline.etl.ingestion.feature_layout import convert_features
from hopline.etl.sources.tables import SKIPPED
from tests.support.sources import EVENTS_CSV, ingest_days, open_source_rows

VECTOR = [0.5, -2.0, 0.125]
VECTOR_TEXTS = ["[0.5, -2, 1.25e-1]", "[ 0.5  -2.\n  0.125]", "0.5|-2|0.125", "0,5;-2;0,125", "{.5,-2,.125}"]
VECTOR_TEXTS.append("[np.float32(0.5), np.float32(-2.0), np.float32(0.125)]")
MISSING_TEXTS = ["", "[]", "NaN"]
REASONS_BY_TEXT = {
    "[1 2\n 3 4]": "does not have 3 values",
    "[1 2 ... 3]": "has '...' instead of some values",
    **dict.fromkeys(["[1, nan, 3]", "1|-inf|3", "1|1e39|3", "1,,3", "0,1 0,2", "red"], "is not a list of finite"),
}


def make_sources(path, **features):
    return {"events": {"path": "logs"}, "items": {"path": path, "features": features}}


def test_vectors_are_parsed_from_text_and_lists(project):
    texts = [*VECTOR_TEXTS, *MISSING_TEXTS, *REASONS_BY_TEXT]
    project.write_file("items.csv", [{"item": index, "text": text} for index, text in enumerate(texts)])
    lists = [VECTOR, VECTOR, None, [], [1.0], [1.0, None, 3.0]]
    records = [{"item": index, "text": vector} for index, vector in enumerate(lists)]
    project.write_file("items.json", "\n".join(map(json.dumps, records)))
    pq.write_table(pa.Table.from_pylist(records), project.directory / "items.parquet")

    expected_from_text = [VECTOR] * len(VECTOR_TEXTS) + [None] * len(MISSING_TEXTS) + [*REASONS_BY_TEXT.values()]
    expected_from_lists = [VECTOR, VECTOR, None, None, "does not have 3 values", "is not a list of finite"]
    for suffix in ("csv", "json", "parquet"):
        expected = expected_from_text if suffix == "csv" else expected_from_lists
        config = project.configure(sources=make_sources(f"items.{suffix}", text="vector"))
        rows = open_source_rows(config, "items").select("vectors", "reason", "line_count").collect()
        for row, outcome in zip((row for row in rows if row.reason != SKIPPED), expected, strict=True):
            assert row.line_count == 1
            if isinstance(outcome, str):
                assert row.reason.startswith(f"'text' {outcome}")
            else:
                assert (row.vectors, row.reason) == ([outcome], None)


@pytest.mark.parametrize(
    ("value", "message"),
    [([0.5] * 4097, "have 4,097 values, and the limit is 4,096"), ([[0.5]], "must be a flat list of numbers")],
    ids=["too long", "nested"],
)
def test_unusable_vector_column_raises(project, value, message):
    pq.write_table(pa.table({"item": ["a"], "text": [value]}), project.directory / "items.parquet")
    with pytest.raises(InputError, match=message):
        open_source_rows(project.configure(sources=make_sources("items.parquet", text="vector")), "items")


@pytest.mark.parametrize("source", ["impressions", "table"])
def test_vector_is_refused_as_row_feature(source):
    with pytest.raises(ValueError, match="'text' is a vector, which only 'items', 'queries' and 'users' can have"):
        Config(sources={source: {"path": "unused", "features": {"text": "vector"}}})


def test_files_with_different_vector_sizes_raise(project):
    project.write_file("logs/1.csv", EVENTS_CSV)
    project.write_file("items/1.csv", "item,text\na,1|2\n")
    project.write_file("items/2.csv", "item,text\nb,1|2|3\n")
    with pytest.raises(InputError, match=r"'text' have 2 values in .*1\.csv, but 3 values in .*2\.csv"):
        ingest_days(project, sources=make_sources("items", text="vector"))


def test_retained_vectors_follow_a_new_layout(spark):
    old_slots = [("text", VECTOR_SLOT_COUNT), ("brand", 1)]
    new_slots = [("brand", 1), ("image", VECTOR_SLOT_COUNT), ("text", VECTOR_SLOT_COUNT)]
    rows = spark.sql("SELECT array(7L) AS categories, array(array(0.5F)) AS vectors")
    (row,) = rows.withColumns(convert_features(old_slots, new_slots)).collect()
    assert row.asDict() == {"categories": [7], "numbers": None, "vectors": [None, [0.5]]}
