"""The expected digests were computed by hopline 0.6.0. If one changes, existing lakes become stale."""

from dataclasses import fields, replace
from datetime import date, datetime
from pathlib import Path

import pytest
from dateutil.tz import tzutc

from hopline.config.loader import build_config
from hopline.etl.ingestion.source_index import FileDayStatistics
from hopline.etl.sources.listing import _compute_file_fingerprint
from hopline.features.sample_spec import SampleSpec
from hopline.fingerprint import compute_fingerprint
from hopline.results import Caveats
from hopline.schema.relations import RELATIONS
from hopline.storage.data_files import DataFile

SOURCES = {
    "events": {"path": "events", "where": "kind = 'click'"},
    "impressions": {"path": "impressions", "features": {"price": "number"}},
    "tickets": {"path": "tickets"},
    "links": {"friend": {"path": "friends"}},
    "users": {"path": "users"},
    "items": {"path": "items"},
    "queries": {"path": "queries"},
}
CONFIG = build_config({"sources": SOURCES, "graph": {"relations": {"i2i": {"top_n": 3}}}}, Path("/data"), "test")
TABLE_CONFIG = build_config({"sources": {"table": {"path": "rows", "published": "criteo"}}}, Path("/data"), "test")
SAMPLE_SPEC = SampleSpec(
    CONFIG.samples, [RELATIONS["q2i"]], ["query", "item"], True, "query", {"device": 1}, ["price"], 2, ["degree"]
)
DATA_FILE = DataFile("/data/part.parquet", 20210607, 10, 2048)
STATISTICS = FileDayStatistics("/data/log.csv", 20210607, "there is no time", 3, 12345, ["user", "item"], False)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (RELATIONS["companion"], "cba977ff47c59c40"),
        (SAMPLE_SPEC, "63bd8feb7e16ede3"),
        (CONFIG.sources, "7d20b839099a166b"),
        (TABLE_CONFIG.sources, "c9fdf270247be1e9"),
        (CONFIG.graph, "87fcdcb283ed4f1f"),
        (CONFIG.promote, "ad5370b48a47078d"),
        (DATA_FILE, "e4c65280cef5c6d5"),
        (range(1, 3), "18d7ac5dc1fce817"),
        ({"since": date(2021, 6, 7)}, "20bef95d5edd0d1a"),  # A custom head's options can have any type.
        ([STATISTICS], "57c0b0b5fe7cb0d7"),
    ],
)
def test_fingerprint_matches_release(value, expected):
    assert compute_fingerprint(value) == expected


@pytest.mark.parametrize(
    ("details", "expected"),
    [
        ({"size": 10, "mtime": 1.5, "created": 2.5}, "683b6bb26fcd9535"),
        (
            {"size": 10, "ETag": '"9a0364b9"', "LastModified": datetime(2021, 6, 7, 1, 2, 3, tzinfo=tzutc())},
            "7733632ae81bb5cc",
        ),
    ],
    ids=["local", "s3"],
)
def test_source_file_fingerprint_matches_release(details, expected):
    assert _compute_file_fingerprint(details) == expected


@pytest.mark.parametrize("value", [RELATIONS["q2i"], SAMPLE_SPEC, DATA_FILE])
def test_fingerprint_covers_every_field(value):
    names = [field.name for field in fields(value) if field.name != "is_table"]
    assert [
        name for name in names if compute_fingerprint(replace(value, **{name: 99})) == compute_fingerprint(value)
    ] == []


def test_fingerprint_ignores_class_name():
    renamed = type("RenamedSettings", (type(CONFIG.promote),), {})
    assert compute_fingerprint(renamed()) == compute_fingerprint(CONFIG.promote)


def test_fingerprint_rejects_hopline_type_without_serializer():
    with pytest.raises(TypeError, match="cannot fingerprint a Caveats"):
        compute_fingerprint(Caveats(False, []))
