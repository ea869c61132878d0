"""The Petastorm reader uses a private attribute, so these tests compare it with Petastorm's public iterator."""

from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from petastorm import make_batch_reader

from hopline.arrays import to_lists
from hopline.storage.data_files import DataFile
from hopline.train.data.readers import read_chunks

COLUMNS = ["candidate", "numbers", "user_key"]
ROW_GROUP_SIZE = 4


def write_sample_file(path, row_count):
    rng = np.random.default_rng(row_count)
    columns = {
        "candidate": to_lists(rng.integers(1, 2**62, (row_count, 3))),
        "numbers": to_lists(rng.normal(size=(row_count, 2))),
        "user_key": rng.integers(1, 2**62, row_count),
    }
    pq.write_table(pa.table(columns), path, row_group_size=ROW_GROUP_SIZE)
    return DataFile(str(path), day=20210601, row_count=row_count, byte_count=path.stat().st_size)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_petastorm_chunks_match_public_iterator(tmp_path):
    files = [write_sample_file(tmp_path / "a.parquet", 10), write_sample_file(tmp_path / "b.parquet", 5)]
    urls = [f"file://{file.uri}" for file in files]
    with make_batch_reader(urls, reader_pool_type="dummy", shuffle_row_groups=False, num_epochs=None) as reader:
        expected_chunks = list(islice(reader, 5))

    chunks = list(read_chunks("petastorm", files, COLUMNS))

    assert [len(chunk["user_key"]) for chunk in chunks] == [4, 4, 2, 4, 1]
    for chunk, expected in zip(chunks, expected_chunks, strict=True):
        for column in COLUMNS:
            np.testing.assert_array_equal(chunk[column], getattr(expected, column), strict=True)
