"""Write Frappe's benchmark split as three CSV files, and rebuild the training rows if their file is missing."""

import sys
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd

FIELDS = ["user", "item", "daytime", "weekday", "isweekend", "homework", "cost", "weather", "country", "city"]
NEGATIVES_PER_POSITIVE = 2


def find_file(data_directory: Path, name: str) -> Path:
    file = next(data_directory.rglob(name), None)
    if file is None:
        sys.exit(f"{data_directory} does not contain {name}; this example's README.md says where to get it")
    return file


def read_libfm(file: Path) -> pd.DataFrame:
    """Read lines of a label and one `id:1` per field. The label -1 becomes 0."""
    cells = pd.read_csv(file, sep=" ", names=["label", *FIELDS], dtype=str)
    rows = cells.apply(lambda column: column.str.removesuffix(":1").astype(int))
    return rows.assign(label=rows["label"].clip(lower=0))


def read_usage_log(zip_file: Path) -> pd.DataFrame:
    """Read the original log with the benchmark's ids, which number the values by field and then by first occurrence."""
    with ZipFile(zip_file) as archive, archive.open("Mobile_Frappe/frappe/frappe.csv") as csv_file:
        codes = pd.read_csv(csv_file, sep="\t")[FIELDS].apply(lambda column: pd.factorize(column)[0])
    field_offsets = (codes.max() + 1).cumsum().shift(fill_value=0)
    return codes + field_offsets


def subtract_rows(rows: pd.DataFrame, removed_rows: pd.DataFrame) -> pd.DataFrame:
    """Return the multiset difference: each of `removed_rows` removes one equal row from `rows`."""
    remaining_counts = rows.value_counts().sub(removed_rows.value_counts(), fill_value=0).astype(int)
    if (remaining_counts < 0).any():
        sys.exit("the validation and test files contain rows that are not in the log in Mobile_Frappe.zip")
    return remaining_counts.index.repeat(remaining_counts).to_frame(index=False)


def rebuild_training_rows(usage_log: pd.DataFrame, holdout: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of the benchmark that are not in `holdout`.

    A negative is a row of the log whose item is replaced by an app that its user never used. Only those apps cannot be
    recovered, so they are resampled.
    """
    rng = np.random.default_rng(0)
    context_fields = [field for field in FIELDS if field != "item"]
    positives = subtract_rows(usage_log, holdout.loc[holdout["label"] == 1, FIELDS])
    all_negatives = pd.concat([usage_log[context_fields]] * NEGATIVES_PER_POSITIVE)
    negatives = subtract_rows(all_negatives, holdout.loc[holdout["label"] == 0, context_fields])
    apps = usage_log["item"].unique()
    apps_by_user = usage_log.groupby("user")["item"].unique()

    def sample_unused_apps(user_rows: pd.Series) -> np.ndarray:
        return rng.choice(np.setdiff1d(apps, apps_by_user[user_rows.name]), len(user_rows))

    sampled_apps = negatives.groupby("user")["user"].transform(sample_unused_apps)
    return pd.concat([positives.assign(label=1), negatives.assign(item=sampled_apps, label=0)])[["label", *FIELDS]]


def write_split(data_directory: Path, output_directory: Path) -> bool:
    """Write train.csv, validation.csv and test.csv, and return whether the training rows are the published ones."""
    splits = {name: read_libfm(find_file(data_directory, f"frappe.{name}.libfm")) for name in ("validation", "test")}
    published_training_file = next(data_directory.rglob("frappe.train.libfm"), None)
    if published_training_file:
        splits["train"] = read_libfm(published_training_file)
    else:
        usage_log = read_usage_log(find_file(data_directory, "Mobile_Frappe.zip"))
        splits["train"] = rebuild_training_rows(usage_log, pd.concat(splits.values()))
    output_directory.mkdir(exist_ok=True)
    for name, rows in splits.items():
        rows.to_csv(output_directory / f"{name}.csv", index=False)
    return published_training_file is not None
