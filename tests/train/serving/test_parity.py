"""Seeded property tests: a served value gets the key and the score that the ETL gives it, in any type and spelling."""

import io
import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

from hopline.etl.parsing import values
from hopline.schema.keys import hash_tiebreak
from hopline.spark import build_key_column, build_tiebreak_column
from hopline.train.model.serialization import save_ranker
from hopline.train.serving.scorer import Scorer
from hopline.train.serving.tabular_parser import parse_table_rows
from hopline.train.serving.values import parse_node_key
from tests.support.project import ProjectDirectory
from tests.support.rankers import score_rows
from tests.support.sources import open_source_rows
from tests.support.tables import fit_ranker, make_rows

ROW_COUNT = 150
TIMEZONE = "Asia/Shanghai"
TEXTS = ["007", "7", "7.0", "1.1", "1.10", "NA", " a\t", "", "Red  Shoe", "İSTANBUL ΟΔΟΣ", "\u00a0b", "1e5", "😀"]


def generate_table():
    """Return one column of each type, with nulls. `tags` is delimited text, and `x0` and `x1` are numeric features."""
    rng = np.random.default_rng(0)

    def draw_column(population, data_type=None):
        cells = [population[index] for index in rng.integers(len(population), size=ROW_COUNT)]
        return pa.array([None if rng.random() < 0.1 else cell for cell in cells], data_type)

    floats = [*(rng.normal(size=40) * 10.0 ** rng.integers(-9, 7, 40)), 0.0005, 0.001, 0.1, 1.0, -0.0, 123456.0]
    midnight = datetime(2021, 6, 7)
    times = [midnight + timedelta(microseconds=offset) for offset in (0, 10**7, 500_000, 123_456, 16 * 3600 * 10**6)]
    columns = {
        "double": draw_column([*floats, 12345678.5, 1e15]),
        "float": draw_column(floats, pa.float32()),
        "integer": draw_column([0, 1, -5, 20, 123456, 10**12]),
        "decimal": draw_column(list(map(Decimal, ["1", "0", "1.5", "-0.25", "100", "1E-8"])), pa.decimal128(20, 9)),
        "boolean": draw_column([True, False]),
        "date": draw_column([date(2021, 6, 7), date(1999, 12, 31)]),
        "local_time": draw_column(times),
        "instant": draw_column([time.replace(tzinfo=UTC) for time in times]),
        "text": draw_column(TEXTS),
        "bytes": draw_column([*map(str.encode, TEXTS), b"\xff\xfe"]),
        "tags": draw_column(["a|b", "b| a", "|c", "c"]),
        "x0": draw_column(floats),
        "x1": draw_column([1, 2, 10**12]),
    }
    return pa.table(columns)


TABLE = generate_table()
FEATURES = dict.fromkeys(TABLE.column_names, "category") | {"tags": "categories", "x0": "number", "x1": "number"}
CATEGORY_SLOTS = {name: 1 for name, kind in FEATURES.items() if kind != "number"}
UNAMBIGUOUS_COLUMNS = [name for name in FEATURES if name not in ("text", "bytes")]


def convert_to_csv(frame):
    return frame.assign(bytes=frame["bytes"].str.decode("utf-8", "ignore")).to_csv(index=False)


def generate_requests():
    """Return `TABLE` as several clients would send it, by name."""
    frame = TABLE.to_pandas()
    objects = pd.DataFrame(TABLE.to_pylist(), dtype=object)
    csv_text = convert_to_csv(frame)
    json_rows = json.loads(json.dumps(TABLE.to_pylist(), default=lambda cell: str(cell).replace(" ", "T")))
    return {
        "pandas": frame,
        "nullable": frame.convert_dtypes(),
        "objects": objects,
        "categorical": frame.astype("category"),
        "text": pd.read_csv(io.StringIO(csv_text), dtype=str, keep_default_na=False),
        "inferred": pd.read_csv(io.StringIO(csv_text), float_precision="round_trip"),
        "json": pd.DataFrame(json_rows, dtype=object).assign(decimal=objects["decimal"].astype(float)),
        "uppercase": frame.assign(boolean=frame["boolean"].map({True: "TRUE", False: " False"})),
    }


@pytest.fixture(scope="module", params=["parquet", "csv"])
def logged(request, spark, tmp_path_factory):
    """`TABLE` in one file format, and the rows of `samples` that Spark parses from it."""
    project = ProjectDirectory(tmp_path_factory.mktemp("parity"))
    path = project.directory / f"rows.{request.param}"
    if request.param == "csv":
        path.write_text(convert_to_csv(TABLE.to_pandas()))
    else:
        pq.write_table(TABLE, path)
    source = {"path": path.name, "features": FEATURES, "max_categories": 1}
    config = project.configure(timezone=TIMEZONE, sources={"table": source})
    rows = open_source_rows(config, "table").where("reason IS NULL").select("categories", "numbers").collect()
    assert len(rows) == ROW_COUNT
    categories, numbers = zip(*rows, strict=True)
    return SimpleNamespace(rows=make_rows(categories, numbers), format=request.param)


@pytest.mark.parametrize("coding", [{"min_count": 1}, {"hash": 50, "scale": "buckets"}], ids=["plain", "hashed"])
def test_served_scores_equal_offline_scores(logged, coding, tmp_path):
    spec_fields = {"list_features": ["table.tags"], "timezone": TIMEZONE}
    ranker = fit_ranker(logged.rows, CATEGORY_SLOTS, spec_fields=spec_fields, coding=coding, embedding_deviation=1)
    save_ranker(ranker, tmp_path)
    scorer, expected_scores = Scorer(tmp_path), score_rows(ranker, logged.rows)
    requests = generate_requests()
    # Only the logged text distinguishes 007 from 7, and NA from null.
    text_columns = requests["pandas" if logged.format == "parquet" else "text"][["text", "bytes"]]
    for client, frame in requests.items():
        frame = frame[UNAMBIGUOUS_COLUMNS].join(text_columns)
        keys = parse_table_rows(frame, ranker.model_spec, ranker.vocabulary)["categories"]
        is_different = ranker.vocabulary.get_rows(keys) != ranker.vocabulary.get_rows(logged.rows["categories"])
        assert not [(client, name) for name, mask in zip(CATEGORY_SLOTS, is_different.T, strict=True) if mask.any()]
        assert scorer.predict(frame)["score"].to_numpy() == pytest.approx(expected_scores, abs=1e-6), client


@pytest.mark.parametrize("node_type", ["item", "query"])
def test_served_id_keys_equal_offline_keys(spark, tmp_path, node_type):
    table = TABLE.drop_columns("instant")  # Its text depends on the session's time zone.
    pq.write_table(table, tmp_path / "ids.parquet")
    frame = spark.read.parquet(str(tmp_path / "ids.parquet"))
    ids = {field.name: values.parse_text(F.col(field.name), field.dataType) for field in frame.schema}
    if node_type == "query":
        ids = {name: values.normalize_query(text) for name, text in ids.items() if name != "bytes"}
    rows = frame.select(*(build_key_column(node_type, text).alias(name) for name, text in ids.items())).collect()
    for name in ids:
        cells = table[name].to_numpy() if name == "float" else table[name].to_pylist()
        assert [parse_node_key(name, node_type, cell) for cell in cells] == [row[name] for row in rows], name


def test_hash_tiebreak_equals_spark_column(spark):
    tiebreak = spark.sql("SELECT 20210607 AS date").select(build_tiebreak_column(F.lit("red shoe"))).first()[0]
    assert hash_tiebreak(20210607, "query", " Red  Shoe") == tiebreak
