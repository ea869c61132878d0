"""The Arrow readers that Spark's tasks run, without Spark."""

import csv
import io
import json
import random
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hopline.config.sources import EventsSource
from hopline.etl.sources import text_files
from hopline.etl.sources.file_layout import UNPARSED_COLUMN, FileSplit
from hopline.etl.sources.json_reader import StructureMerger, build_json_layout, detect_structure
from hopline.etl.sources.readers import detect_layout

HEADER = "time,user,item,title\n"


def read_rows(file, content=None, split_count=1, **settings):
    """Return a tuple for each row of `file`: its values, or only its text if it is malformed."""
    source = EventsSource(path=str(file), **settings)
    if content is not None:
        file.write_bytes(content.encode(source.encoding))
    splits = [FileSplit(str(file), file.stat().st_size, index, split_count) for index in range(split_count)]
    if file.suffix == ".json":
        merger = StructureMerger(None)
        structure = merger.merge(detect_structure(split, source.encoding, merger) for split in splits)
        layout = build_json_layout(structure, source, ())
    else:
        layout = detect_layout(str(file), file.suffix[1:], source)
    rows = [row for split in splits for table in layout.read(split, layout.schema) for row in table.to_pylist()]
    return [(text,) if (text := row.pop(UNPARSED_COLUMN, None)) else tuple(row.values()) for row in rows]


@pytest.fixture
def short_blocks(monkeypatch):
    monkeypatch.setattr(text_files, "FIRST_BLOCK_LENGTH", 30)
    monkeypatch.setattr(text_files, "BLOCK_LENGTH", 100)


@pytest.mark.usefixtures("short_blocks")
@pytest.mark.parametrize("alphabet", ["abé", 'ab,"é', 'ab"\né'])
@pytest.mark.parametrize("split_count", [1, 7])
def test_csv_reader_returns_what_python_wrote(tmp_path, alphabet, split_count):
    rng = random.Random(1)
    rows = [(str(index), *(f"<{''.join(rng.choices(alphabet, k=5))}>" for _ in range(3))) for index in range(300)]
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    assert Counter(read_rows(tmp_path / "log.csv", HEADER + text.getvalue(), split_count)) == Counter(rows)


@pytest.mark.usefixtures("short_blocks")
@pytest.mark.parametrize("seed", range(5))
def test_stray_quotes_affect_only_their_own_cells(tmp_path, seed):
    rng = random.Random(seed)
    cells = ["a"] * 20 + ['"open', 'the 12"', 'in"side']
    rows = [(str(index), "u", "i", rng.choice(cells)) for index in range(200)]
    assert Counter(read_rows(tmp_path / "log.csv", HEADER + "\n".join(map(",".join, rows)))) == Counter(rows)


def test_stray_quotes_do_not_join_rows_around_a_malformed_one(tmp_path):
    lines = ['1,u,i,"open', "2,u,i,a", "3,u", "4,u,i,a", '5,u,i,12"']
    rows = read_rows(tmp_path / "log.csv", HEADER + "\n".join(lines))
    assert sorted(row[0] for row in rows) == ["1", "2", "3,u", "4", "5"]


@pytest.mark.parametrize(
    ("delimiter", "settings"), [("::", {}), ("\x01", {"delimiter": "\x01"}), ("¦", {"delimiter": "¦"})]
)
def test_delimiter_is_detected_or_configured(tmp_path, delimiter, settings):
    rows = [("1", "a,b", "10:00"), ("2", None, "11:00")]
    content = "".join(delimiter.join(cell or "" for cell in row) + "\n" for row in rows)
    assert read_rows(tmp_path / "log.csv", content, header=["user", "item", "time"], **settings) == rows


@pytest.mark.usefixtures("short_blocks")
@pytest.mark.parametrize(("split_count", "encoding"), [(1, "utf-8"), (3, "utf-8"), (3, "utf-16")])
def test_json_reader_finds_every_object_of_a_line(tmp_path, split_count, encoding):
    rng = random.Random(1)
    rows = [(f"}}{{é{index}", [str(index)]) for index in range(60)]
    content = "".join(json.dumps({"a": a, "b": b}) + rng.choice(["", " ", ",", "\n", "\r\n"]) for a, b in rows)
    assert sorted(read_rows(tmp_path / "log.json", content, split_count, encoding=encoding)) == sorted(rows)


def test_json_reader_keeps_text_that_is_not_an_object(tmp_path):
    content = '{"a": 1}{"a": 2\n[{"a": 3}, {"a": 4}]\n7\n{"a": true}\n'
    assert sorted(read_rows(tmp_path / "log.json", content)) == [
        (text,) for text in ("1", "3", "4", "7", "true", '{"a": 2')
    ]


def test_json_reader_accepts_an_empty_key_and_half_a_surrogate_pair(tmp_path):
    assert read_rows(tmp_path / "log.json", r'{"a": "cut \ud83d", "": 1}') == [("cut ?",)]


def test_json_numbers_keep_their_digits(tmp_path):
    numbers = ["123456789012345678901234567890", "9007199254740993", "-7", "7.0", "0.1"]
    assert read_rows(tmp_path / "log.json", "\n".join(f'{{"a": {number}}}' for number in numbers)) == [*zip(numbers)]


def test_parquet_splits_cover_each_row_once(tmp_path):
    pq.write_table(pa.table({"item": range(100)}), tmp_path / "log.parquet", row_group_size=30)
    for split_count in (1, 3, 7):
        assert read_rows(tmp_path / "log.parquet", split_count=split_count) == [*zip(range(100))]
