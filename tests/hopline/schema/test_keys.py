from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from hopline.etl.parsing import values
from hopline.schema.keys import hash_id
from hopline.spark import build_key_column
from tests.support.random_logs import ITEMS, QUERIES

IDS = [*ITEMS, *QUERIES, "", " \t", "\r\nA \t B\n", "İSTANBUL", "ΟΔΟΣ ΟΔΟΣ", "Straße", "\u3000牛排  刀叉", "x" * 200]


def test_python_and_spark_compute_the_same_keys(spark):
    id_column = values.parse_text(F.col("id"), StringType())
    item_key = build_key_column("item", id_column)
    query_key = build_key_column("query", values.normalize_query(id_column))
    rows = spark.createDataFrame([[raw_id] for raw_id in IDS], "id string").select(item_key, query_key).collect()
    assert list(map(tuple, rows)) == [(hash_id("item", raw_id), hash_id("query", raw_id)) for raw_id in IDS]
