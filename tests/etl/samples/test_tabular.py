"""The assignment of the rows of an undated `table` source to the train, validation and test splits."""

import gzip

import numpy as np
import pytest

from hopline.errors import InputError
from tests.support.project import sort_rows

TRAIN, VALID, TEST = 1, 2, 3  # The values that the `date` column stores.
FEATURES = {"town": "category", "price": "number"}
DUPLICATED_ROWS = [{"label": index % 2, "town": "b" if index % 3 == 0 else "a", "price": 1.5} for index in range(900)]
SPLIT_NAMES = ["train", "Training", "VAL", "validation", "dev", " test"]
NAMED_ROWS = [
    {"id": index, "label": 1, "town": "a", "price": 1, "time": "2021-06-01", "fold": SPLIT_NAMES[index % 6]}
    for index in range(60)
]


def build_samples(project, lake="lake", **source):
    return project.open(lake=lake, sources={"table": source | {"features": FEATURES}}).samples()


def read_splits(project):
    return {row["request"]: row["date"] for row in project.read_table("samples")}


def test_random_split_depends_on_seed_not_file_layout(project):
    project.write_file("plain.csv", DUPLICATED_ROWS)
    build_samples(project, path="plain.csv")
    samples = sort_rows(project.read_table("samples"))
    # Each of the 4 distinct rows has copies in all 3 splits.
    assert len({(row["date"], *row["label"], *row["categories"]) for row in samples}) == 12

    lines = [f"{row['price']};{row['label']};{row['town']}\n" for row in reversed(DUPLICATED_ROWS)]
    project.write_file("export/1.csv", "".join(["Export of ads\n\n", "PRICE;Label; Town\n", *lines[:300], ";;\n"]))
    project.write_file("export/2.csv.gz", gzip.compress("".join(lines[300:]).encode()))
    build_samples(project, lake="export_lake", path="export", header=["price", "label", "town"])
    assert sort_rows(project.read_table("samples", lake="export_lake")) == samples

    original_splits = read_splits(project)
    result = build_samples(project, path="plain.csv", split_seed=2, split=[2, 1, 1])
    splits = read_splits(project)
    assert list(result["built"]) == ["samples"]
    assert np.bincount(list(splits.values()))[1:] / 900 == pytest.approx([0.5, 0.25, 0.25], abs=0.06)
    assert {splits[request] for request, split in original_splits.items() if split == TEST} == {TRAIN, VALID, TEST}


def test_split_column_overrides_the_time_column(project):
    project.write_file("rows.csv", [*NAMED_ROWS, NAMED_ROWS[0] | {"fold": "holdout"}])
    result = build_samples(project, path="rows.csv", columns={"split": "fold"})
    expected_splits = [TRAIN, TRAIN, VALID, VALID, VALID, TEST]
    assert read_splits(project) == {str(index): expected_splits[index % 6] for index in range(60)}
    assert result["rejected"] == {"table": 1}
    assert project.read_table("rejects")[0]["reason"] == "'fold' is not train, valid or test"


def test_split_files_assign_every_file_by_pattern(project):
    split_files = {"train": "train (*).csv", "valid": "validation/*", "test": "test.csv"}
    for index, name in enumerate(["train (1).csv", "train (2).csv", "validation/a+b.csv", "test.csv"]):
        project.write_file(f"files/{name}", [NAMED_ROWS[index]])
    build_samples(project, path="files", split_files=split_files)
    assert read_splits(project) == {"0": TRAIN, "1": TRAIN, "2": VALID, "3": TEST}

    project.write_file("files/latest.csv", NAMED_ROWS)
    with pytest.raises(InputError, match="matches none of split_files"):
        build_samples(project, path="files", split_files=split_files)
