"""A file that cannot be read stops the job, unless it is still being written for a later day."""

import io
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hopline.errors import InputError
from hopline.etl.ingestion.unfinished_files import infer_day_from_name
from tests.support.event_files import DAYS, EventFiles


def truncate(file, byte_count):
    file.write_bytes(file.read_bytes()[:byte_count])


def test_truncated_text_files_block_only_their_own_days(project):
    files = EventFiles(project, random.Random(1))
    rows = files.create_rows(DAYS[0])
    files.write("b.csv", rows)
    truncate(files.write("a.csv.gz", files.create_rows(DAYS[1], 20_000)), 100_000)
    truncate(files.write("c.csv", files.create_rows(DAYS[2], 2)), -25)

    files.ingest(DAYS[:1])
    files.assert_stored(rows)
    with pytest.raises(InputError, match=r"a\.csv\.gz.*still being written"):
        files.ingest(DAYS[1:2])


def test_truncated_parquet_file_needs_a_name_that_gives_its_day(project):
    buffer = io.BytesIO()
    pq.write_table(pa.table({"time": ["2021-06-01"], "item": ["a"]}), buffer)
    project.write_file("logs/01.parquet", buffer.getvalue())
    file = project.write_file("logs/02.parquet", buffer.getvalue()[:-9])
    api = project.open(sources={"events": {"path": "logs"}})
    assert api.ingest(DAYS[0])["rows"] == {"events": 1}

    file.rename(file.with_stem("other"))
    with pytest.raises(InputError, match=r"other\.parquet cannot be read"):
        api.ingest(DAYS[0])


@pytest.mark.parametrize(
    ("previous", "file", "expected"),
    [
        ("/logs/year=2021/month=06/day=01/a7.parquet", "/logs/year=2021/month=06/day=03/19.parquet", 20210603),
        ("/logs/exported-20210602.parquet", "/logs/exported-20210603.parquet", 20210602),
        ("/logs/dt=2021-06-01/part-0.parquet", "/logs/dt=2021-06-01/part-1.parquet", 20210601),
        ("/logs/part-7.parquet", "/logs/part-8.parquet", None),
        ("/logs/02.parquet", "/logs/01.parquet", None),
    ],
)
def test_infer_day_from_name(previous, file, expected):
    assert infer_day_from_name(file, {previous: 20210601}) == expected
