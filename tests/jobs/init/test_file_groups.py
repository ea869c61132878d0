import gzip

import pandas as pd
import pytest

from hopline.config.sources import EventsSource
from hopline.jobs.init.file_groups import group_files

HEADER = b"time,user,item\n"


@pytest.mark.parametrize(
    ("input_names", "unrelated_names", "expected_pattern"),
    [
        (["d/jan.csv", "d/feb.csv"], [], "d"),
        (["2021-06-07.csv.gz", "2021-06-08.csv.gz"], ["users.csv"], "*.csv.gz"),
        (["2021-06-07.csv", "2021-06-08.csv"], ["users.csv"], "[0-9]*.csv"),
        (["dt=1/clicks.csv", "dt=2/clicks.csv"], ["dt=1/shown.csv"], "dt=*/clicks.csv"),
        (["log_2011-01.csv", "log_2011-02.csv"], ["log_2010-12.csv"], "log_2011-0*.csv"),
    ],
)
def test_group_pattern_matches_only_the_input_files(tmp_path, input_names, unrelated_names, expected_pattern):
    for name in (*input_names, *unrelated_names):
        file = tmp_path / name
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(gzip.compress(HEADER) if name.endswith(".gz") else HEADER)
    groups, _ = group_files([str(tmp_path / name) for name in input_names], EventsSource(path=""))
    assert [group.path for group in groups] == [str(tmp_path / expected_pattern)]


def test_unreadable_and_empty_files_are_left_out(tmp_path):
    for name in ("1", "3"):
        pd.DataFrame({"time": [1], "item": [1]}).to_parquet(tmp_path / name)
    (tmp_path / "2").write_bytes(b"PAR1 and nothing else")
    (tmp_path / "4.csv.gz").write_bytes(gzip.compress(b""))
    groups, skipped = group_files([str(tmp_path)], EventsSource(path=""))
    assert [(group.format, group.paths) for group in groups] == [("parquet", [f"{tmp_path}/1", f"{tmp_path}/3"])]
    assert list(skipped) == [f"{tmp_path}/2"]
    assert skipped[f"{tmp_path}/2"].startswith("it cannot be read: ")
